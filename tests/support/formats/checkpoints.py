"""Runs `training.py` apart, so that PyTorch stays out of the tests' own process."""

import json
import subprocess
import sys
from pathlib import Path

from tests.support.process import clean_environment


def train(folder, steps):
    """The replicated and the sharded state, before the first step and after the last."""
    command = [sys.executable, "-P", Path(__file__).with_name("training.py"), ".", str(steps)]
    environment = clean_environment(GLOO_SOCKET_IFNAME="lo")
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
