"""A scheduler's signal saves a checkpoint, whichever processes it reaches."""

import os
import re
import signal

import psutil
import pytest

from tests.support.launches import PATIENCE, TRAPPED, Launches
from tests.support.waiting import until

pytestmark = [pytest.mark.training, pytest.mark.timeout(900)]

ENDLESS = 10**6


def saved_step(run, why, number):
    step = re.search(f"{number.name} stopped the .* a checkpoint of step (\\d+) was saved", why)[1]
    assert list(run.folder.glob(f"checkpoints/step-{step}*"))
    return int(step)


@pytest.mark.parametrize("kind", ["replicated", "sharded"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_every_process_saves_and_is_no_fault(tmp_path, kind, number):
    with Launches(tmp_path) as run:
        database, trap = f"sqlite:///{tmp_path}/history.db", run.trap(0, 5, "forward")
        flags = "--nproc-per-node=2", "--rdzv-id=llm"
        launcher = run.launch(*flags, TRAPPED, ENDLESS, kind, CLUSTERD_DATABASE=database)
        trap.sprung()
        for process in reversed(psutil.Process(launcher.pid).children(recursive=True)):
            process.send_signal(number)
        launcher.send_signal(number)
        trap.release()
        assert launcher.wait(PATIENCE) == 128 + number
        run.serve(f"database={database}")
        run.await_server()
        why = " ".join(run.get("why?subject=llm")["sentences"])
        assert saved_step(run, why, number) >= 5
        assert "No fault has stopped it" in why


def test_all_pods_save_together_when_one_is_preempted_and_go_on_from_there(tmp_path):
    with Launches(tmp_path) as run:

        def start(pod_rank):
            job = f"--server={run.address}", "--rdzv-id=llm", "--nnodes=2", "--max-restarts=0"
            return run.launch(*job, f"--node-rank={pod_rank}", TRAPPED, ENDLESS, "sharded")

        run.serve()
        trap, (_, second) = run.trap(0, 5, "forward"), map(start, range(2))
        trap.sprung()
        second.terminate()
        until(lambda: run.get("incidents")["items"], "the stop", PATIENCE)
        trap.release()
        assert second.wait(PATIENCE) == 128 + signal.SIGTERM
        run.said(second, "a checkpoint of step . is saved")
        start(1)
        incident = run.incident(1)
        why = " ".join(run.get("why?subject=1")["sentences"])
        assert (incident["outcome"], incident["redone_steps"]) == ("recovered", 0)
        assert re.search(r"checkpoint of step (\d) was saved.*goes on from step \1", why)
        assert "through no fault of the job's code" in why


def test_a_signal_to_one_rank_is_its_death(tmp_path):
    with Launches(tmp_path) as run:
        run.serve()
        trap = run.trap(1, 5, "forward")
        launcher = run.launch(f"--server={run.address}", "--nproc-per-node=2", TRAPPED, 9)
        os.kill(trap.sprung(), signal.SIGTERM)
        assert launcher.wait(PATIENCE) == 0
        assert run.incident(1)["cause"] == "rank 1 was killed by signal 15"


def test_an_unchanged_script_gets_the_signal_that_its_launcher_got(tmp_path):
    script = "trap 'echo warned; exit' USR1; echo ready; while :; do sleep 0.1; done"
    with Launches(tmp_path) as run:
        launcher = run.launch("--no-standby", "--no-python", "sh", "-c", script)
        run.said(launcher, "ready")
        launcher.send_signal(signal.SIGUSR1)
        assert launcher.wait(PATIENCE) == 128 + signal.SIGUSR1
        assert "warned" in run.output(launcher)
