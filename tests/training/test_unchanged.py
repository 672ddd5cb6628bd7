"""What a launcher finds out about a script that knows nothing of it."""

import pytest

from tests.support.launches import PATIENCE, TRAPPED, Launches

pytestmark = [pytest.mark.training, pytest.mark.timeout(900)]

SCRIPT = TRAPPED.with_name("unchanged_training.py")


@pytest.fixture
def run(tmp_path):
    with Launches(tmp_path) as launches:
        launches.serve()
        yield launches


def train(run, how, *flags):
    """In two pods. Returns what `why` says."""
    job = f"--server={run.address}", "--rdzv-id=llm", "--nnodes=2", "--hang-timeout=2", *flags
    pods = [run.launch(*job, f"--node-rank={number}", SCRIPT, how) for number in range(2)]
    assert [pod.wait(PATIENCE) for pod in pods] == [0, 0]
    if how in ("freeze", "sleep"):
        assert "rank 1 hung, and was killed\n  File" in run.output(pods[1])
    return " ".join(run.get("why?subject=llm")["sentences"])


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("raise", "rank 1 raised IndexError: no such sample"),
        ("freeze", "rank 1 hangs, while rank 0 waits in all_reduce"),
        ("sleep", "rank 1 hangs, while rank 0 waits in all_reduce"),
        ("skip", "the job hangs: rank 0 waits in barrier and rank 1 waits in all_reduce"),
    ],
)
def test_the_cause_is_named_with_its_stack_and_its_true_cost(run, how, cause):
    why, incident = train(run, how), run.incident(1)
    assert incident["cause"] == cause
    assert any("in go_wrong" in line for line in incident["diagnoses"][0]["lines"])
    assert "must resume by itself" in why
    assert "trained again is unknown" in why
    assert incident["redone_steps"] is None
    assert sum(incident["seconds"].values()) > 2  # which the script sleeps after a restart


def test_ranks_that_pause_or_wait_for_rank_0_do_not_hang(run):
    assert "No fault has stopped it" in train(run, "pause")


def test_the_optimisers_count_of_steps_refills_the_budget(run):
    train(run, "die", "--max-restarts=1")
    assert len(run.get("incidents")["items"]) == 2
