"""Ordinary loops under `Training` end as if nothing had happened, or are refused."""

import os
import shutil
import signal

import psutil
import pytest
import torch

from tests.support.launches import PATIENCE, TRAPPED, Launches
from tests.support.runs import is_gone
from tests.support.waiting import until

pytestmark = [pytest.mark.training, pytest.mark.timeout(900)]

SCRIPT = TRAPPED.with_name("ordinary_training.py")
STEPS = 20


def alone(run, *words, ranks=2, steps=STEPS):
    return run.launch(f"--nproc-per-node={ranks}", SCRIPT, steps, *words)


def undisturbed(folder, *words, ranks=2):
    with Launches(folder / "undisturbed") as run:
        assert alone(run, *words, ranks=ranks).wait(PATIENCE) == 0
        assert len(run.results()) == ranks
        return run.results()


def saved(run):
    return sorted(int(each.stem[5:]) for each in run.folder.glob("checkpoints/step-*"))


def start_pod(run, number, *words):
    place = "--nnodes=2", f"--node-rank={number}", "--nproc-per-node=2"
    job = f"--server={run.address}", "--rdzv-id=llm"
    return run.launch(*job, *place, SCRIPT, STEPS, *words, NODE_NAME=f"node-{number}")


@pytest.mark.parametrize("kind", ["ddp", "fsdp", "hsdp", "zero"])
def test_no_kill_changes_the_weights_or_loses_more_than_a_step(tmp_path, kind):
    expected = undisturbed(tmp_path, kind, ranks=4)
    assert [each[3] for _, each in sorted(expected.items())] == [f"shard-{n}" for n in range(4)]
    with Launches(tmp_path / "disturbed") as run:
        kills = [run.trap(1, 2, "before"), run.trap(0, 5, "in"), run.trap(3, 8, "after")]
        whole_pod, twice = run.trap(0, 11, "after"), run.trap(2, 15, "before")
        run.serve()
        pods = [start_pod(run, number, kind) for number in range(2)]
        for trap in kills:
            trap.kill()

        whole_pod.sprung()
        family = psutil.Process(pods[0].pid).children(recursive=True)
        pods[0].kill()
        until(lambda: all(map(is_gone, family)), "the pod's processes to end")
        pods[0] = start_pod(run, 0, kind)

        twice.sprung()
        successor = run.trap(2, 0, "start")
        twice.kill()
        successor.kill()
        assert [pod.wait(PATIENCE) for pod in pods] == [0, 0]
        assert run.results() == expected
        # A peer may have begun the next step, and a copy may have been on its way.
        assert set(run.repeats()) <= {2, 5, 6, 8, 10, 11, 12, 15}
        assert saved(run) == [12, 18, 20]


@pytest.mark.parametrize(
    "words",
    [
        "stateful workers",
        "indexed",
        "augmented workers",
        "accumulates",
        "seldom",
        "fsdp wide seldom",
    ],
)
def test_other_habits_end_in_the_same_weights(tmp_path, words):
    expected = undisturbed(tmp_path, *words.split())
    with Launches(tmp_path / "disturbed") as run:
        # The second is in the loader's second epoch.
        kills = run.trap(1, 5, "before"), run.trap(0, 17, "after")
        launcher = alone(run, *words.split())
        for trap in kills:
            trap.kill()
        assert launcher.wait(PATIENCE) == 0
        assert run.results() == expected
        assert set(run.repeats()) <= {3, 4, 5, 14, 15, 16, 17, 18}


def test_an_update_is_not_kept_if_a_peer_did_not_finish_its_step(tmp_path):
    expected = undisturbed(tmp_path, "alike")
    with Launches(tmp_path / "disturbed") as run:
        (run.folder / "spoil-0-7").touch()
        behind, ahead = run.trap(1, 7, "in"), run.trap(0, 8, "before")
        launcher = alone(run, "alike")
        ahead.sprung()
        behind.kill()
        ahead.release()
        assert launcher.wait(PATIENCE) == 0
        assert run.results() == expected


@pytest.mark.parametrize("kind", ["ddp", "fsdp", "zero"])
def test_a_checkpoint_holds_everything(tmp_path, kind):
    with Launches(tmp_path) as run:
        assert alone(run, kind).wait(PATIENCE) == 0
        expected = run.results()
        for path in tmp_path.glob("checkpoints/step-*"):
            if path.stem != "step-12":
                shutil.rmtree(path) if path.is_dir() else path.unlink()
        (tmp_path / "notes").unlink()
        assert alone(run, kind).wait(PATIENCE) == 0
        assert "begun 0 11" not in (tmp_path / "notes").read_text()
        assert run.results() == expected
        resized = alone(run, kind, ranks=1)
        assert resized.wait(PATIENCE) == 1
        assert "2 ranks" in run.output(resized)


@pytest.mark.parametrize(
    ("kind", "number", "whom"),
    [
        ("fsdp", signal.SIGTERM, "launcher"),
        ("fsdp", signal.SIGTERM, "all"),
        ("ddp", signal.SIGUSR1, "all"),
    ],
)
def test_a_preemption_saves(tmp_path, kind, number, whom):
    expected = undisturbed(tmp_path, kind, "workers")
    with Launches(tmp_path / "disturbed") as run:
        trap = run.trap(0, 7, "before")
        launcher = alone(run, kind, "workers")
        trap.sprung()
        family = psutil.Process(launcher.pid).children(recursive=True) if whom == "all" else []
        for process in (launcher, *family):
            os.kill(process.pid, number)
        trap.release()
        assert launcher.wait(PATIENCE) == 128 + number
        assert 7 < saved(run)[-1] < STEPS
        assert alone(run, kind, "workers").wait(PATIENCE) == 0
        assert run.results() == expected
        assert min(run.repeats(), default=8) > 7


def test_weights_that_are_not_finite_end_the_job_and_displace_nothing(tmp_path):
    with Launches(tmp_path) as run:
        launcher = alone(run, "nan", "alike")
        assert launcher.wait(PATIENCE) == 1
        assert "the weights are not finite after 18 steps" in run.output(launcher)
        assert saved(run) == [6, 12]
        weights = torch.load(tmp_path / "checkpoints/step-12.pt")["model"].values()
        assert all(each.isfinite().all() for each in weights)
        assert run.repeats() == dict.fromkeys(range(12, 18), 1)


@pytest.mark.parametrize(
    ("word", "advice", "last_step"),
    [
        ("unnamed-second", "has a SGD that a recovery would not restore", None),
        ("unnamed-schedule", 'state={"exponentiallr": ...}', None),
        ("averaged unnamed-averaged", 'state={"averagedmodel": ...}', None),
        ("twin unnamed-twin", "has a Sequential that a recovery would not restore", 0),
        ("early", "Batches(loader)", 0),
        ("plain", "Batches(loader)", 1),
    ],
)
def test_what_could_not_be_restored_is_refused(tmp_path, word, advice, last_step):
    with Launches(tmp_path) as run:
        launcher = run.launch("--max-restarts=0", SCRIPT, STEPS, *word.split())
        assert launcher.wait(PATIENCE) == 1
        assert advice in run.output(launcher)
        assert 'ordinary_training.py", line' in run.output(launcher)
        notes = (tmp_path / "notes").read_text().split() if last_step is not None else [None]
        assert str(notes[-1]) == str(last_step)
        assert (tmp_path / "notes").exists() == (last_step is not None)


def test_other_models_that_are_named_or_only_read_pass_and_workers_end_quietly(tmp_path):
    with Launches(tmp_path) as run:
        launcher = alone(run, "twin", "averaged", "workers")
        assert launcher.wait(PATIENCE) == 0
        assert "Traceback" not in run.output(launcher)
