"""Real launchers that meet with no server set up, come and go, and fall silent."""

import asyncio
import signal

import grpc
import httpx
import psutil
import pytest

from tests.support.launches import PATIENCE, TRAPPED, Launches
from tests.support.ports import free_port
from tests.support.runs import lines_of
from tests.support.security import DIRECT, METHODS, request_about, start
from tests.support.waiting import until

pytestmark = [pytest.mark.training, pytest.mark.timeout(900)]

# It fails once a peer has, as a collective would make it.
RANK = """
echo $TORCHELASTIC_RESTART_COUNT $WORLD_SIZE $RANK $GROUP_RANK $MASTER_PORT >> started
until [ -e finish ]; do [ -e fail-$MASTER_PORT ] && exit 1; sleep 0.1; done
"""


class Nodes(Launches):
    def __init__(self, folder):
        super().__init__(folder)
        self.endpoint = f"127.0.0.1:{free_port()}"

    def node(self, *flags, **variables):
        flags = f"--rdzv-endpoint={self.endpoint}", *flags
        return self.launch(*flags, "--no-python", "sh", "-c", RANK, **variables)

    def runs(self, restarts, size):
        """Waits until that start has all its ranks. Returns the port at which they meet."""

        def ranks():
            found = [line.split() for line in lines_of(self.folder / "started")]
            found = sorted(words[1:] for words in found if words[0] == str(restarts))
            return len(found) >= size and found

        found = until(ranks, f"{size} ranks after {restarts} restarts", PATIENCE)
        assert found == [[str(size), str(n), str(n), found[0][3]] for n in range(size)]
        return found[0][3]

    def lose(self, launcher, port):
        launcher.kill()
        launcher.wait()
        (self.folder / f"fail-{port}").touch()

    def finish(self, *launchers):
        (self.folder / "finish").touch()
        assert [each.wait(PATIENCE) for each in launchers] == [0] * len(launchers)


def test_launchers_on_one_host_choose_who_serves_and_outlive_it(tmp_path):
    flags = "--nnodes=3", "--rdzv-backend=c10d"
    with Nodes(tmp_path) as run:
        launchers = [run.node(*flags) for _ in range(3)]
        port = run.runs(0, 3)
        (host,) = (each for each in launchers if "status at" in run.output(each))
        launchers.remove(host)
        run.lose(host, port)
        launchers.append(run.node(*flags))
        run.runs(1, 3)
        run.finish(*launchers)


def test_an_elastic_job_shrinks_and_grows(tmp_path):
    flags = "--nnodes=1:3", "--rdzv-backend=c10d", "--rdzv-conf=last_call_timeout=1"
    with Nodes(tmp_path) as run:
        host = run.node(*flags, "--max-restarts=0")
        run.runs(0, 1)
        second = run.node(*flags)
        run.runs(1, 2)
        third = run.node(*flags)
        run.lose(second, run.runs(2, 3))
        run.runs(3, 2)
        assert "The job goes on with 2 pods in place of 3" in run.output(third)
        run.finish(host, third)


def test_the_endpoint_admits_only_launchers_of_its_job(tmp_path):
    async def codes(target, job, token):
        async with grpc.aio.insecure_channel(target, DIRECT) as channel:
            calls = {m: start(channel, m, request_about(m, job), token=token) for m in METHODS}
            found = {method: await call.code() for method, call in calls.items()}
        return {m: code.name for m, code in found.items() if code.name != "UNIMPLEMENTED"}

    attend, secret = "/clusterd.v1.Launchers/Attend", {"CLUSTERD_JOB_SECRET": "ours"}
    with Nodes(tmp_path) as run:
        peer = run.node("--nnodes=2", "--node-rank=1", **secret)
        host = run.node("--nnodes=2", **secret)
        run.runs(0, 2)
        assert asyncio.run(codes(run.endpoint, "other", "ours")) == {attend: "PERMISSION_DENIED"}
        assert asyncio.run(codes(run.endpoint, "none", "wrong")) == {attend: "UNAUTHENTICATED"}
        second_host = run.node("--nnodes=2", **secret)
        assert second_host.wait(PATIENCE) == 2
        assert "Address already in use" in run.output(second_host)
        assert not any("torch" in each.path for each in psutil.Process(host.pid).memory_maps())
        run.finish(host, peer)


def test_the_host_waits_until_its_peers_know_that_the_job_has_failed(tmp_path):
    with Nodes(tmp_path) as run:
        host, peer = (run.node("--nnodes=2", f"--node-rank={n}", "--max-restarts=0") for n in "01")
        (tmp_path / f"fail-{run.runs(0, 2)}").touch()
        assert (host.wait(PATIENCE), peer.wait(PATIENCE)) == (1, 1)
        assert "its budget is spent" in run.output(peer)


def test_a_frozen_node_stops_its_peers_wait(tmp_path):
    with Nodes(tmp_path) as run:
        trap = run.trap(1, 3, "forward")
        flags = "--nnodes=2", f"--rdzv-endpoint={run.endpoint}", "--hang-timeout=3000"
        host, peer = (run.launch(*flags, f"--node-rank={n}", TRAPPED, 6) for n in "01")
        trap.sprung()
        frozen = [psutil.Process(peer.pid), *psutil.Process(peer.pid).children(recursive=True)]
        for process in frozen:
            process.send_signal(signal.SIGSTOP)
        try:
            run.said(host, "wait for a replacement")
        finally:
            for process in frozen:
                process.kill()
        trap.release()
        new = run.launch(*flags, "--node-rank=1", TRAPPED, 6)
        assert (host.wait(PATIENCE), new.wait(PATIENCE)) == (0, 0)
        assert run.results()[0] == run.results()[1]


def test_training_loses_no_step_to_a_change_of_size(tmp_path):
    with Nodes(tmp_path) as run:
        flags = "--nnodes=1:2", "--rdzv-backend=c10d", f"--rdzv-endpoint={run.endpoint}"
        loss, growth = run.trap(0, 3, "forward"), run.trap(0, 6, "forward")
        host = run.launch(*flags, TRAPPED, 60)
        link = run.said(host, r"status at (\S+)")[1]
        peer = run.launch(*flags, TRAPPED, 60)
        loss.sprung()
        peer.kill()
        peer.wait()
        loss.release()
        growth.sprung()
        assert "with 1 pod in place of 2" in run.output(host)
        new = run.launch(*flags, TRAPPED, 60)
        with httpx.Client(base_url=link.partition("/sign-in")[0], trust_env=False) as browser:
            browser.get(link)
            until(
                lambda: browser.get("/api/v1/jobs/none").json()["phase"] == "stopping", "a halt", 60
            )
        growth.release()
        assert (host.wait(PATIENCE), new.wait(PATIENCE)) == (0, 0)
        assert run.results()[0][0] == run.results()[1][0]
        assert "with 2 pods in place of 1" in run.output(host)
        assert run.repeats()[3] == 1
        assert len(run.repeats()) <= 2  # one for each change
