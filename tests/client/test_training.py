"""Four real Gloo ranks in two pods take one fault after another, and end as if they had not."""

import contextlib
import json
import queue
import signal
import time

import grpc
import psutil
import pytest

from clusterd.wire.agent_pb2 import AgentMessage, AgentReport
from clusterd.wire.agent_pb2_grpc import NodeAgentsStub
from tests.support.launches import PATIENCE, TRAPPED, Launches
from tests.support.runs import is_gone
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)

STEPS = 32
HANG_TIMEOUT = 8


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    """It is given no server, so it starts its own."""
    with Launches(tmp_path_factory.mktemp("undisturbed")) as run:
        last = run.trap(0, STEPS - 1, "forward")
        launcher = run.launch("--json", "--nproc_per_node=4", TRAPPED, STEPS)
        last.sprung()
        family = psutil.Process(launcher.pid).children(recursive=True)
        assert "libtorch" not in str(psutil.Process(launcher.pid).memory_maps())
        last.release()
        assert launcher.wait(PATIENCE) == 0
        summary = json.loads("{" + run.output(launcher).rpartition("{")[2])
        assert (summary["status"], summary["generations"]) == ("succeeded", 1)
        until(lambda: all(map(is_gone, family)), "its processes to end")
        assert run.repeats() == {}
        assert len(set(run.results().values())) == 1
        return run.results()


class Job:
    def __init__(self, run):
        self.run, self.pods, self.incidents = run, {}, 0

    def start_pod(self, rank, node):
        """With the operator's variables alone."""
        host, port = self.run.address.split(":")
        self.pods[rank] = self.run.launch(
            *("--devices=0,1", f"--hang-timeout={HANG_TIMEOUT}", TRAPPED, STEPS),
            MINDX_SERVER_IP=host,
            CLUSTERD_GRPC_PORT=port,
            MINDX_TASK_ID="llm",
            NODE_NAME=node,
            RANK=str(rank),
            WORLD_SIZE="4",
            LOCAL_WORLD_SIZE="2",
            LOCAL_RANK="0,1",
        )

    def recovers(self, action, *evidence):
        self.incidents += 1
        incident = self.run.incident(self.incidents)
        assert (incident["action"], incident["outcome"]) == (action, "recovered")
        for text in evidence:
            assert text in str(incident["evidence"])
        return incident


@contextlib.contextmanager
def broken_device(server, node, device):
    fault = AgentReport.Fault(
        code="79", level="SeparateNPU", part="device", unit=device, since=time.time()
    )
    messages = queue.SimpleQueue()
    messages.put(AgentMessage(node=node, report=AgentReport(faults=[fault])))
    with grpc.insecure_channel(server, [("grpc.enable_http_proxy", 0)]) as channel:
        stream = NodeAgentsStub(channel).Attend(iter(messages.get, None))
        next(stream)
        yield
        messages.put(None)


def test_every_kind_of_fault_ends_in_the_same_weights(tmp_path, undisturbed):
    with Launches(tmp_path) as run:
        job = Job(run)
        before_update, after_update = run.trap(2, 3, "forward"), run.trap(0, 6, "update")
        # In an odd step no collective follows the update, so the others get a step ahead.
        run.trap(1, 9, "backward", "raise")
        evaluation, frozen = run.trap(0, 11, "evaluation"), run.trap(3, 13, "forward")
        first, with_server = run.trap(1, 16, "forward"), run.trap(2, 19, "forward")
        without_server = run.trap(1, 22, "forward")
        whole_pod, on_bad_device = run.trap(0, 25, "forward"), run.trap(3, 28, "forward")
        last = run.trap(0, STEPS - 1, "forward")
        run.serve()
        job.start_pod(0, "a")
        job.start_pod(1, "b")

        before_update.kill()
        job.recovers("recover-in-place", "rank 2 was killed by signal 9")

        after_update.kill()
        job.recovers("recover-in-place", "rank 0 was killed by signal 9")

        incident = job.recovers("retry", "rank 1 raised ValueError: a bad batch in step 9")
        assert "spring_trap" in str(incident["diagnoses"])

        evaluation.sprung()
        time.sleep(HANG_TIMEOUT + 2)
        assert run.get("jobs/llm")["status"] == "running"
        evaluation.release()

        frozen.kill(signal.SIGSTOP)
        incident = job.recovers("recover-in-place", "rank 3 hangs, with 13 steps finished")
        assert "trapped_training.py" in incident["diagnoses"][0]["lines"][0]

        first.sprung()
        successor = run.trap(1, 0, "start")
        bystander = min(ranks_of(job.pods[1]), key=psutil.Process.create_time)
        first.kill()
        successor.sprung()
        bystander.kill()
        job.recovers("recover-in-place", "rank 1 was killed", "rank 2 was killed")

        with_server.sprung()
        successor = run.trap(2, 0, "start")
        with_server.kill()
        successor.sprung()
        run.server.kill()
        successor.release()
        without_server.kill()
        run.serve()
        job.recovers("recover-in-place", "rank 2 was killed", "rank 1 was killed")

        whole_pod.sprung()
        family = psutil.Process(job.pods[0].pid).children(recursive=True)
        job.pods[0].kill()
        until(lambda: all(map(is_gone, family)), "the pod's processes to end")
        until(lambda: run.get("jobs/llm")["phase"] == "awaiting-pods", "a wait for the pod")
        job.start_pod(0, "a")
        job.recovers("recover", "the launcher of pod llm-0 was lost")

        doomed, displaced = psutil.Process(on_bad_device.sprung()), job.pods[1]
        with broken_device(run.address, "b", "1"):
            until(lambda: is_gone(doomed), "the rank on the device to be ended")
            job.start_pod(1, "c")
            job.recovers("recover", "GPU 1 of b fell off the bus")
        assert displaced.wait(PATIENCE) == 1
        assert "a newer launcher has pod rank 1" in run.output(displaced)

        last.sprung()
        assert run.get("jobs/llm")["status"] == "running"
        last.release()
        assert [pod.wait(PATIENCE) for pod in job.pods.values()] == [0, 0]
        assert run.results() == undisturbed
        repeats = run.repeats()
        # A rank may or may not have begun the step after the one that was cut short.
        assert set(repeats.values()) == {1}
        assert set(repeats) <= {3, 6, 9, 10, 13, 16, 19, 22, 25, 28}
        until(lambda: run.get("jobs/llm")["status"] == "succeeded", "the job to end")


def ranks_of(launcher):
    return psutil.Process(launcher.pid).children()[0].children()


def test_a_bug_stops_the_job_and_sigterm_saves_it(tmp_path, undisturbed):
    """Each run goes on from the last checkpoint, which the one before saved as it ended."""
    with Launches(tmp_path) as run:
        command = f"--server={run.address}", "--rdzv-id=llm", "--nproc-per-node=4"
        run.serve()
        run.trap(1, 5, "forward", "always raise")
        launcher = run.launch(*command, TRAPPED, STEPS)
        assert launcher.wait(PATIENCE) == 1
        assert "a bad batch in step 5 a second time" in run.output(launcher)
        assert 'raise ValueError("a bad batch")' in run.output(launcher)
        incident = run.incident(1)
        assert (incident["rule"], incident["outcome"]) == ("script-bug", "failed")
        assert (tmp_path / "checkpoints/step-5.pt").exists()

        (tmp_path / "trap-1-5-forward").unlink()
        crash, late = run.trap(0, 10, "update"), run.trap(2, 20, "update")
        launcher = run.launch(*command, "--recover-strategy=dump", TRAPPED, STEPS)
        crash.kill()
        incident = run.incident(2)
        assert (incident["action"], incident["outcome"]) == ("dump", "recovered")
        late.sprung()
        launcher.terminate()
        assert launcher.wait(PATIENCE) == 128 + signal.SIGTERM
        saved = sorted(path.name for path in (tmp_path / "checkpoints").iterdir())
        assert saved == ["step-10.pt", "step-20.pt"]

        assert run.launch(*command, TRAPPED, STEPS).wait(PATIENCE) == 0
        assert run.results() == undisturbed
        assert set(run.repeats()) <= {5, 10, 20}


def test_the_last_checkpoint_is_saved_though_rank_0_dies_at_the_very_end(tmp_path):
    with Launches(tmp_path) as run:
        # No collective follows, so the peer finishes the last step and hands that state on.
        at_the_end = run.trap(0, 1, "evaluation")
        launcher = run.launch("--nproc-per-node=2", TRAPPED, 2)
        at_the_end.kill()
        assert launcher.wait(PATIENCE) == 0
        assert [path.name for path in (tmp_path / "checkpoints").iterdir()] == ["step-2.pt"]
