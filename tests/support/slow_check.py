"""The check of `clusterd launch`, on a node whose device or link is as the argument says."""

import os
import sys
import time

from clusterd.client.training import check

name, node = sys.argv[1:]


def slowly(device):
    time.sleep(0.4 if os.environ["NODE_NAME"] == node else 0)
    sound(device)


check.multiply = check.exchange = lambda _: time.sleep(0.05)
sound = check.multiply if name == "multiply" else lambda _: check.dist.barrier() or time.sleep(0.05)
setattr(check, name, slowly)
check.main()
