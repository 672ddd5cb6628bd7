"""What the standby does for a restart of a script with real libraries."""

import json
import os
import signal

import psutil
import pytest

from tests.support.launches import PATIENCE, Launches
from tests.support.runs import lines_of
from tests.support.waiting import until

pytestmark = [pytest.mark.training, pytest.mark.timeout(900)]

SCRIPT = """
import json, os, sys, time

early = "transformers.trainer" in sys.modules
os.environ["HF_HOME"] = os.getcwd() + "/home" + os.environ["RANK"]
import lightning, huggingface_hub.constants as hub
from lightning.pytorch.utilities import rank_zero_only
from torch import nn, optim
from clusterd.client.training import Training

Training(model := nn.Linear(1, 1), optim.SGD(model.parameters()))  # it patches torch
from transformers import Trainer

with open("seen", "a") as file:
    print(json.dumps([rank_zero_only.rank, hub.HF_HOME[-5:], early, os.getpid()]), file=file)
time.sleep(1000)
"""


def is_serving(standby):
    """It sleeps at the usual priority only once it has done its imports."""
    return standby.status() == "sleeping" and os.sched_getscheduler(standby.pid) == os.SCHED_OTHER


def test_transformers_and_lightning_are_ready_with_each_ranks_variables(tmp_path):
    with Launches(tmp_path) as run:
        (tmp_path / "train.py").write_text(SCRIPT)
        run.launch("--standalone", "--nproc-per-node=2", "train.py")

        def seen(start):
            until(lambda: len(lines_of(tmp_path / "seen")) == start + 2, "the ranks", PATIENCE)
            return sorted(map(json.loads, lines_of(tmp_path / "seen")[start:]))

        ranks = [psutil.Process(pid) for *_, pid in seen(0)]

        def ready():
            standbys = set(ranks[0].parent().children()) - set(ranks)
            return len(standbys) == 2 and all(map(is_serving, standbys))

        until(ready, "the imports", PATIENCE)
        for rank in ranks:
            rank.send_signal(signal.SIGKILL)
        assert [rank[:3] for rank in seen(2)] == [[0, "home0", True], [1, "home1", True]]
