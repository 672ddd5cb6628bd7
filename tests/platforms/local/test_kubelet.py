import asyncio
import os

import psutil
import pytest

from clusterd.core.model.pods import Pod, PodPhase
from clusterd.platforms.local.containers import Launch
from clusterd.platforms.local.kubelet import LocalPod, back_off
from tests.support.manifests import ascend_job, workload_of
from tests.support.runs import is_gone, lines_of


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


@pytest.fixture
async def start(tmp_path):
    pods = []

    def start(*scripts, restart="Never"):
        replica = workload_of(ascend_job(restart=restart)).replicas[0]
        state = Pod("uid", "job", "default", "pod")
        pod = LocalPod(replica, state, lambda _: None, lambda _: None, lambda *_: None)
        argvs = [["sh", "-c", one] if isinstance(one, str) else one for one in scripts]
        pod.start("n", (), [Launch(a, dict(os.environ), str(tmp_path), "pod", 1) for a in argvs])
        pods.append(pod)
        return pod

    yield start
    for pod in pods:
        pod.delete(0)
    await until(lambda: all(pod.state.phase is PodPhase.GONE for pod in pods))


@pytest.mark.parametrize(
    ("scripts", "restart", "phase", "code"),
    [
        (["exit 0"], "OnFailure", PodPhase.SUCCEEDED, 0),
        (["exit 3"], "Never", PodPhase.FAILED, 3),
        (["kill -9 0"], "ExitCode", PodPhase.FAILED, 137),
        (["exit 3", "sleep 0.2"], "Never", PodPhase.FAILED, 3),
        ([["/no/such/program"]], "Never", PodPhase.FAILED, 127),
    ],
)
async def test_how_a_pod_ends(start, scripts, restart, phase, code):
    pod = start(*scripts, restart=restart)
    await until(lambda: not pod.state.is_live)
    assert (pod.state.phase, pod.state.exit_code, pod.state.restarts) == (phase, code, 0)


@pytest.mark.parametrize(("restart", "code"), [("OnFailure", 3), ("Always", 0)])
async def test_restarts_in_place_at_once_and_then_backs_off(start, restart, code):
    pod = start(f"exit {code}", restart=restart)
    await until(lambda: pod.state.restarts == 1 and pod.state.backing_off)
    assert (pod.state.phase, pod.state.exit_code, pod.runs) == (PodPhase.RUNNING, code, 2)


def test_back_off():
    delays = [None]
    for _ in range(8):
        delays.append(back_off(delays[-1], ran_for=1))
    assert delays[1:] == [0, 10, 20, 40, 80, 160, 300, 300]
    assert back_off(300, ran_for=600) == 0


async def test_output_is_labelled_and_complete(start, capfd):
    pod = start("seq 20000; printf 'no newline' >&2")
    await until(lambda: not pod.state.is_live)
    out, err = capfd.readouterr()
    assert out.splitlines() == [f"[pod] {n}" for n in range(1, 20001)]
    assert err == "[pod] no newline\n"


async def test_a_shells_child_gets_its_grace_period(start, tmp_path):
    child = "trap 'sleep 0.3; touch saved; exit' TERM; touch ready; while :; do sleep 0.1; done"
    pod = start(f'sh -c "{child}"; echo unreachable')
    await until((tmp_path / "ready").exists)
    pod.delete(600)
    assert pod.state.terminating
    await until(lambda: pod.state.phase is PodPhase.GONE)
    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize("graces", [[0.2], [600, 0], [0.2, 600]])
async def test_a_pod_that_ignores_sigterm_is_killed(start, tmp_path, graces):
    pod = start("trap '' TERM; echo $$ > pid; sleep 600")
    await until(lambda: lines_of(tmp_path / "pid"))
    shell = psutil.Process(int(lines_of(tmp_path / "pid")[0]))
    for grace in graces:
        pod.delete(grace)
    await until(lambda: pod.state.phase is PodPhase.GONE)
    assert is_gone(shell)


async def test_a_daemon_does_not_outlive_its_container(start, tmp_path):
    daemon = "(setsid sh -c 'sleep 600 & echo $! > pid; wait' &)"
    pod = start(f"{daemon}; until [ -e end ]; do sleep 0.05; done")
    await until(lambda: lines_of(tmp_path / "pid"))
    grandchild = psutil.Process(int(lines_of(tmp_path / "pid")[0]))
    (tmp_path / "end").touch()
    await until(lambda: pod.state.phase is PodPhase.SUCCEEDED)
    assert is_gone(grandchild)
