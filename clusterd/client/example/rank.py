"""A training process: for each weight that it is sent, it returns the gradient on its shard."""

import contextlib
import json
import os
import socket
import sys
import time
from pathlib import Path

SLOPE = 3.0
STEP_SECONDS = 0.05


def main(rank: int) -> None:
    shard = [(rank + 1) / (index + 2) % 1 for index in range(32)]
    address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    slow = Path(os.environ.get("EXAMPLE_FOLDER", "example-job"), f"slow-{rank}")  # its device is
    with socket.create_connection(address) as connection, connection.makefile("rw") as controller:
        print(json.dumps({"rank": rank, "pid": os.getpid()}), file=controller, flush=True)
        for line in controller:
            task, began = json.loads(line), time.monotonic()
            time.sleep(STEP_SECONDS * (2 if slow.exists() else 1))
            gradient = sum(2 * x * (task["weight"] - SLOPE) * x for x in shard) / len(shard)
            answer = {"gradient": gradient, "seconds": time.monotonic() - began}
            print(json.dumps(task | answer), file=controller, flush=True)


if __name__ == "__main__":
    with contextlib.suppress(OSError):  # the controller is gone, and with it the job
        main(int(sys.argv[1]))
