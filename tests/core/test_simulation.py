"""A quick share of the simulation. benchmarks/simulation.py runs many more seeds."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from clusterd.core.model.nodes import NodePhase
from clusterd.core.model.repairs import LADDER
from clusterd.drivers.mindcluster.state import Phase
from tests.support.simulation import run
from tests.support.simulation_bugs import BUGS, REPAIR_BUGS, first_catch
from tests.support.simulation_repairs import RepairSimulation

SEEDS = range(400)


def test_every_invariant_holds_through_every_phase():
    seen = sum((run(seed).seen for seed in SEEDS), Counter())
    upsets = {"crash", "outage", "failover", "exception", "clock jump", "freeze", "lost report"}
    assert {*Phase, *upsets, "twin", "deletion", "held deletion", "kill"} <= seen.keys()
    assert seen["trial"] and seen["crash loop"]


COMPLAINTS = (
    "was not offered",
    "reaches the replacement",
    "left paused",
    "over its budget",
    "over the cap",
    "no signal came while awaiting-",
    "a rank that the controller waits for",
    "no signal came while never-started",
    "no signal came while",
    "called recovered too soon",
    "a crash loop is several incidents",
    "a job that ran on is billed",
)


@pytest.mark.parametrize(("bug", "complaint"), list(zip(BUGS, COMPLAINTS, strict=True)))
def test_a_planted_bug_is_caught(bug, complaint):
    assert complaint in first_catch(bug, range(3000))


def test_every_invariant_of_repair_holds():
    seen = sum((run(seed, RepairSimulation).seen for seed in range(100)), Counter())
    assert {*LADDER, "crash", "failover", *(f"node {phase}" for phase in NodePhase)} <= seen.keys()


REPAIR_COMPLAINTS = ("hits a running job", "returns unverified", "cap on repairs", "out twice")


@pytest.mark.parametrize(
    ("bug", "complaint"), list(zip(REPAIR_BUGS, REPAIR_COMPLAINTS, strict=True))
)
def test_a_planted_bug_in_repair_is_caught(bug, complaint):
    assert complaint in first_catch(bug, range(1000))


def test_a_seed_replays_exactly_whatever_the_hash_seed():
    code = "from tests.support.simulation import run; print([run(n).story() for n in range(30)])"
    first, second = (
        subprocess.run(
            [sys.executable, "-c", code],
            cwd=Path(__file__).parents[2],
            env=os.environ | {"PYTHONHASHSEED": hash_seed},
            capture_output=True,
            check=True,
        ).stdout.split(b"\\n")
        for hash_seed in ("1", "2")
    )
    assert len(first) > 1000
    assert first == second
