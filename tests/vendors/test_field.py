"""Inputs after public bug reports, through the real commands. See field/README.md."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

from clusterd.core.model.faults import Level
from tests.support.process import clean_environment

FOLDER = Path(__file__).with_name("field")
ROWS = csv.DictReader((FOLDER / "expected.tsv").read_text().splitlines(), delimiter="\t")
COMMANDS = {row["file"]: row["command"] for row in ROWS}

# The cause, whom it blames, and words of the first remedy.
VERDICTS = {
    "cuda-802.log": ("device_fabric", "infrastructure", "fabric manager"),
    "nccl-nvls.log": ("device_fabric", "infrastructure", "fabric manager"),
    "rocm-gpu-hang.log": ("device_hang", "undetermined", "kernel log"),
    "slurm-time-limit.log": ("time_limit", "none", "more time"),
}
# The one faulty GPU, and the level and words of the meaning of one of its faults.
FAULTS = {
    "dmesg-amdgpu-uncorrectable.log": ("GPU 0000:46:00", Level.RESTART, "uncorrectable"),
    "dmesg-adapter-init-failed.log": ("GPU 0000:3b:00", Level.RESTART, "could not start"),
    "nvidia-smi-q-remap-pending.txt": ("GPU 0000:18:00", Level.RESTART, "reset"),
}


def run(file):
    command = [sys.executable, "-m", "clusterd", COMMANDS[file], "--json", FOLDER / file]
    done = subprocess.run(command, env=clean_environment(), capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (1, b"")
    return json.loads(done.stdout)


def test_every_row_is_checked():
    assert COMMANDS.keys() == VERDICTS.keys() | FAULTS.keys()


@pytest.mark.parametrize("file", VERDICTS)
def test_diagnose(file):
    cause, blames, remedy = VERDICTS[file]
    verdict = run(file)
    assert (verdict["cause"], verdict["blames"]) == (cause, blames)
    assert remedy in verdict["remedies"][0]


@pytest.mark.parametrize("file", FAULTS)
def test_probe(file):
    subject, level, words = FAULTS[file]
    summary = run(file)
    faults = summary["faults"]
    assert {probe["state"] for probe in summary["probes"]} == {"ok"}
    assert {fault["subject"] for fault in faults} == {subject}
    assert any(fault["level"] == level and words in fault["meaning"] for fault in faults)
