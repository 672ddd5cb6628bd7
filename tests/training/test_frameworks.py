"""Trainer and Lightning, with their one added line, take fault after fault and end as if not."""

import functools
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.launches import PATIENCE, TRAPPED, Launches
from tests.support.process import clean_environment
from tests.support.runs import is_gone
from tests.support.waiting import until

pytestmark = [pytest.mark.training, pytest.mark.timeout(900)]

PRELOADS = {
    "trainer": ["transformers.trainer", "transformers.models.gpt2.modeling_gpt2"],
    "lightning": ["lightning", "torchdata.stateful_dataloader", "torch.distributed.fsdp"],
}


def script(job):
    framework, *options = job.split()
    return TRAPPED.with_name(f"trapped_{framework}.py"), *options


def launch(run, job, *flags, ranks=2, **variables):
    preload = [f"--preload={module}" for module in PRELOADS[job.split()[0]]]
    flags = f"--nproc-per-node={ranks}", "--max-restarts=20", *preload, *flags
    return run.launch(*flags, *script(job), **variables)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    @functools.cache
    def results(job, ranks=2):
        with Launches(tmp_path_factory.mktemp("undisturbed")) as run:
            assert launch(run, job, ranks=ranks).wait(PATIENCE) == 0
            assert (run.repeats(), len(run.results())) == ({}, ranks)
            return run.results()

    return results


def first_steps(run):
    """Of each of rank 0's processes."""
    return [int(step) for rank, step in run._notes("first") if rank == "0"]


def kill_pod(launcher):
    family = psutil.Process(launcher.pid).children(recursive=True)
    launcher.kill()
    until(lambda: all(map(is_gone, family)), "the pod's processes to end")


def start_pod(run, job, pod):
    flags = f"--server={run.address}", "--rdzv-id=llm", "--nnodes=2", f"--node-rank={pod}"
    return launch(run, job, *flags, "--hang-timeout=10", NODE_NAME=f"node-{pod}")


@pytest.mark.parametrize(
    "job",
    [
        "trainer resume",
        "trainer resume sharded",
        "lightning resume",
        "lightning resume sharded epochs",
    ],
)
def test_every_kind_of_fault_ends_in_the_same_weights(tmp_path, undisturbed, job):
    """Steps 5, 10 and 15 begin an epoch, and a checkpoint follows step 7."""
    expected = undisturbed(job, 4)
    with Launches(tmp_path) as run:
        inside = "within" if "trainer" in job else "update"
        kills = [
            run.trap(2, 1, "forward"),
            run.trap(1, 2, inside),
            run.trap(0, 4, "update"),
            run.trap(3, 5, "forward"),
            run.trap(0, 7, "save"),
        ]
        evaluation = run.trap(1, 8, "evaluation")
        run.trap(1, 10, "forward", "raise")
        first, whole_pod = run.trap(3, 12, "update"), run.trap(0, 14, "forward")
        run.trap(2, 17, "forward")  # it never comes out
        run.serve()
        pods = [start_pod(run, job, pod) for pod in range(2)]
        for trap in (*kills, evaluation):
            trap.kill()

        first.sprung()
        successor = run.trap(0, 0, "start")
        first.kill()
        successor.kill()

        whole_pod.sprung()
        kill_pod(pods[0])
        pods[0] = start_pod(run, job, 0)

        assert [pod.wait(PATIENCE) for pod in pods] == [0, 0]
        assert run.results() == expected
        *before, after_pod, after_hang = first_steps(run)
        assert (before, after_hang) == ([0, 1, 2, 4, 5, 7, 8, 10, 12], 17)
        assert after_pod in (13, 14)  # its last copy may have been on its way
        assert run.incident(7)["cause"] == "rank 1 raised ValueError: a bad batch in step 10"
        hang = run.incident(10)
        assert "rank 2 hangs, with 17 steps finished" in str(hang["evidence"])
        assert "spring_trap" in str(hang["diagnoses"])
        assert "other data" not in run.output(pods[1])


@pytest.mark.parametrize(
    "job",
    [
        "trainer plateau workers",
        "trainer stream",
        "lightning average workers stateful",
        "lightning manual stream",
    ],
)
def test_other_loops_recover_with_no_checkpoint_named(tmp_path, undisturbed, job):
    with Launches(tmp_path) as run:
        last = "within" if "manual" in job else "update"
        traps = [run.trap(1, 3, "forward"), run.trap(0, 10, "forward"), run.trap(1, 11, last)]
        launcher = launch(run, job)
        for trap in traps:
            trap.kill()
        assert launcher.wait(PATIENCE) == 0
        assert run.results() == undisturbed(job)
        assert first_steps(run) == [0, 3, 10, 11]
        assert "other data" not in run.output(launcher)


@pytest.mark.parametrize(
    ("job", "notice", "checkpoints"),
    [
        ("trainer resume", signal.SIGTERM, "checkpoint-*/trainer_state.json"),
        ("trainer resume sharded", signal.SIGUSR1, "checkpoint-*/optimizer.bin"),
        ("lightning resume", signal.SIGTERM, "last.ckpt"),
        ("lightning resume sharded epochs", signal.SIGUSR1, "last.ckpt/meta.pt"),
    ],
)
def test_a_preempted_job_saves_and_goes_on_from_there(
    tmp_path, undisturbed, job, notice, checkpoints
):
    """SIGTERM goes to every process, and SIGUSR1 to the launcher alone."""
    with Launches(tmp_path) as run:
        early = run.trap(1, 1, "forward")
        launcher = launch(run, job, ranks=4)
        rank = early.sprung()
        launcher.send_signal(notice)
        for each in psutil.Process(rank).parent().children() if notice == signal.SIGTERM else ():
            each.send_signal(notice)
        run.said(launcher, "save a checkpoint together")
        early.release()
        assert launcher.wait(PATIENCE) == 128 + notice
        saved = int(run.said(launcher, r"a checkpoint of step (\d+) is saved")[1])
        assert list(tmp_path.glob(f"out/{checkpoints}"))

        assert launch(run, job, ranks=4).wait(PATIENCE) == 0
        assert (run.results(), run.repeats()) == (undisturbed(job, 4), {})
        assert first_steps(run) == [0, saved]


@pytest.mark.parametrize(
    ("job", "step"),
    [
        ("trainer resume", 8),
        ("trainer resume plateau", 5),
        ("trainer resume plateau epochs stream", 5),
        ("lightning resume simple", 8),
        ("lightning resume simple by-epoch", 5),
    ],
)
def test_with_all_memory_lost_it_goes_on_from_a_periodic_checkpoint(
    tmp_path, undisturbed, job, step
):
    with Launches(tmp_path) as run:
        late = run.trap(0, 9, "forward")
        launcher = launch(run, job)
        late.sprung()
        kill_pod(launcher)
        launcher = launch(run, job)
        assert launcher.wait(PATIENCE) == 0
        assert first_steps(run) == [0, step]
        # Lightning's lacks the script's own numbers, which follow the digest.
        kept = slice(1 if "lightning" in job else None)
        assert run.results()[1][kept] == undisturbed(job)[1][kept]
        assert ("the run may differ" in run.output(launcher)) == ("lightning" in job)


def test_weights_that_are_not_finite_are_never_saved(tmp_path):
    with Launches(tmp_path) as run:
        launcher = launch(run, "trainer nan", ranks=1)
        assert launcher.wait(PATIENCE) == 1
        assert "the weights are not finite" in run.output(launcher)
        assert [path.name for path in (tmp_path / "out").iterdir()] == ["checkpoint-8"]


@pytest.mark.parametrize(
    ("job", "advice"),
    [
        ("trainer unordered workers", "remove the loader's in_order=False"),
        ("lightning unordered workers", "remove the loader's in_order=False"),
        ("lightning resume versioned", "add ModelCheckpoint(dirpath="),
    ],
)
def test_what_cannot_be_exact_is_refused_before_the_first_step(tmp_path, job, advice):
    with Launches(tmp_path) as run:
        launcher = launch(run, job, "--max-restarts=0", ranks=1)
        assert launcher.wait(PATIENCE) == 1
        assert advice in run.output(launcher)
        assert not (tmp_path / "notes").exists()


def test_data_that_cannot_be_read_again_is_remarked(tmp_path):
    with Launches(tmp_path) as run:
        trap = run.trap(0, 2, "forward")
        launcher = launch(run, "trainer unseeded", ranks=1)
        trap.kill()
        assert launcher.wait(PATIENCE) == 0
        assert "rank 0 now reads other data" in run.output(launcher)


def test_the_line_changes_nothing_without_a_launcher():
    program = """
import sys, clusterd.client.training
assert not {"transformers", "lightning"} & set(sys.modules)
from clusterd.client.training import huggingface, lightning
untouchable = object()
assert huggingface.protect(untouchable) is lightning.protect(untouchable) is untouchable
"""
    subprocess.run([sys.executable, "-c", program], env=clean_environment(), check=True)
