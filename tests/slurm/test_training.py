"""Real PyTorch ranks under `srun clusterd launch`."""

import shutil
from pathlib import Path

import pytest

from tests.support.launches import TRAPPED, Launches
from tests.support.slurm import Slurm
from tests.support.slurm_site import Site
from tests.support.waiting import until

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]
EXAMPLES = Path(__file__).parents[2] / "examples"
STEPS = 12


class Run(Launches):
    """A job of two ranks, on a node each."""

    def __init__(self, slurm):
        super().__init__(slurm.folder)
        self._slurm = slurm

    def submit(self, spares=0, steps=STEPS):
        launch = "clusterd", "launch", *[f"--spares={spares}"] * bool(spares), TRAPPED, steps
        flags = f"--nodes={2 + spares}", "--gpus-per-node=1", "--no-kill"
        self.job = self._slurm.submit(("srun", "--no-kill", *launch), *flags)
        return self.job

    def _is_launching(self):
        return self._slurm.job(self.job) in ("PENDING", "RUNNING", "COMPLETING")

    def weights(self):
        until(lambda: len(self.results()) == 2, "the last step", 200)
        [digest] = {result[0] for result in self.results().values()}
        return digest


@pytest.fixture(scope="module")
def weights():
    """Of a run with no fault. It has no server but its own, and no flag."""
    with Slurm() as slurm, Run(slurm) as run:
        slurm.await_job(run.submit(), "COMPLETED")
        return run.weights()


def test_a_rank_and_then_a_node_are_replaced_within_the_step(weights):
    with Slurm(slurmd_timeout=300) as slurm, Site(slurm) as site, Run(slurm) as run:
        kill, loss = run.trap(0, 3, "forward"), run.trap(1, 7, "forward")
        job = run.submit(spares=1)
        kill.kill()
        loss.sprung()
        shown = site.await_job(job, status="running", pod_count=2)
        assert {pod["node"]: pod["ranks"] for pod in shown["pods"]} == {
            "n1": [0],
            "n2": [1],
            "n3": [],
        }
        slurm.lose("n2")

        assert run.weights() == weights
        assert run.repeats() == {3: 1, 7: 1}
        assert "DOWN" not in slurm.state("n2")
        assert slurm.job(job, "RestartCnt") == "0"
        assert slurm.run("squeue", "--steps", "-h", "-o%i").stdout.split() == ["1.0", "1.batch"]
        until(lambda: slurm.reason("n2").startswith("clusterd: n2: its agent is silent"), "a drain")
        spare, in_place = site.incidents(job)
        assert (in_place["action"], in_place["outcome"]) == ("recover-in-place", "recovered")
        assert (spare["action"], spare["outcome"], spare["node"]) == ("recover", "recovered", "n2")
        assert spare["reason"].startswith("The spare n3 takes over rank 1")


def test_a_spare_needs_no_server_of_the_site(slurm, weights):
    with Run(slurm) as run:
        loss = run.trap(1, 5, "forward")
        job = run.submit(spares=1)
        loss.sprung()
        slurm.lose("n2")
        slurm.await_job(job, "COMPLETED")
        assert (run.weights(), run.repeats()) == (weights, {5: 1})
        assert slurm.job(job, "RestartCnt") == "0"


def test_with_no_spare_the_job_saves_and_is_requeued_once_wherever_the_server_dies(slurm, weights):
    # It dies just before its drain and its requeue reach Slurm, and then just after each.
    slurm.program(
        "scontrol",
        f"""
        case "$*" in *State=DRAIN*) step=drain;; requeue*) step=requeue;; esac
        die() {{ [ "$step" ] && mkdir {slurm.folder}/$1-$step 2>&- && kill -9 $PPID && exit; }}
        die before; /usr/bin/scontrol "$@"; status=$?; die after; exit $status""",
    )
    with Site(slurm) as site, Run(slurm) as run:
        loss = run.trap(1, 5, "forward")
        job = run.submit()
        loss.sprung()
        slurm.lose("n2")
        site.restart()
        for _ in range(4):
            site.process.wait(120)
            site.start()

        slurm.await_job(job, "COMPLETED", within=200)
        assert (run.weights(), run.repeats()) == (weights, {5: 1})
        assert slurm.job(job, "RestartCnt") == "1"
        assert slurm.reason("n2").startswith("clusterd: ")
        assert site.await_job(job, status="succeeded")["reschedulings"] == 1


def test_the_example_saves_at_its_signal_before_the_limit(slurm):
    for name in ("train.py", "train.sbatch"):
        shutil.copy(EXAMPLES / name, slurm.folder)
    job = slurm.run("sbatch", "--parsable", "train.sbatch", "--steps=1000000").stdout.strip()
    until(lambda: "step 0:" in slurm.output(job), "training", 200)
    slurm.run("scancel", "--signal=USR1", job)
    slurm.await_job(job, "FAILED")  # it is unfinished
    assert list(slurm.folder.glob(f"checkpoints-{job}/step-*"))
    assert slurm.job(job, "RestartCnt") == "0"


@pytest.mark.parametrize(
    ("state", "words"),
    [("TIMEOUT", "its time limit"), ("PREEMPTED", "preempted"), ("CANCELLED", "cancelled")],
)
def test_a_job_that_slurm_stops_saves_and_blames_nobody(slurm, state, words):
    with Site(slurm, agents=["n1", "n2"]) as site, Run(slurm) as run:
        trap = run.trap(0, 2, "forward")
        job = run.submit(steps=10**7)
        trap.sprung()
        trap.release()
        if state == "TIMEOUT":
            slurm.scontrol("update", f"JobId={job}", "EndTime=now+2")
        elif state == "PREEMPTED":
            slurm.submit("true", "--partition=urgent", "--nodes=4", "--exclusive")
        else:
            slurm.run("scancel", job)

        slurm.await_job(job, state)
        assert "is saved" in slurm.output(job)
        assert list(slurm.folder.glob("checkpoints/step-*"))
        shown = site.await_job(job, status="deleted", reschedulings=0)
        assert words in shown["reason"]
        assert slurm.job(job, "RestartCnt") == "0"
        assert not [node for node in slurm.nodes if "DRAIN" in slurm.state(node)]
        for incident in site.incidents(job):
            assert (incident["outcome"], incident["category"]) == (
                "cancelled",
                "stopped by the platform",
            )
            assert not incident["needs_person"]
