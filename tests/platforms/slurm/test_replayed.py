"""The platform against stand-ins that replay Slurm's output. tests/slurm has the real one."""

import asyncio
import json
import os
from contextlib import asynccontextmanager

import pytest

from clusterd import slurm_text
from clusterd.core.model import events
from clusterd.core.model.effects import DeletePod, JobRef, NodeChanged, PauseChanged, PodRef
from clusterd.core.model.faults import Health
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.pods import Halt, PodPhase
from clusterd.platforms.slurm import commands, objects, output
from tests.support.platforms import running_platform
from tests.support.recording_engine import RecordingEngine
from tests.support.slurm_replay import RECORDED, Replay
from tests.support.waiting import eventually


@pytest.fixture
def replay(tmp_path):
    return Replay(tmp_path / "slurm")


@asynccontextmanager
async def polling(replay, **settings):
    engine, settings = RecordingEngine(), {"slurm_poll_period": 0.02} | settings
    with replay.on_the_path():
        async with running_platform("slurm", engine, replay.folder, **settings):
            await eventually(lambda: engine.seen(events.Synced))
            yield engine


def model(engine):
    return (
        {event.name: event.facts for event in engine.seen(events.NodeSeen)},
        {event.spec.id: event.spec for event in engine.seen(events.JobSeen)},
        {event.pod.uid: event.pod for event in engine.seen(events.PodSeen)},
    )


def problems(engine):
    return {event.subject: event.cause for event in engine.seen(events.ProblemSeen)}


def closed(name, why="its GPU is gone"):
    return NodeChanged(NodeView(name, Health.FAULTY, closed=why))


async def after_a_poll(replay, engine):
    """Whatever an earlier poll had queued is done by then."""
    for _ in range(2):
        name = f"marker{len(replay.nodes)}"
        replay.nodes[name] = replay.nodes["n1"] | {"name": name}
        replay.publish()
        await eventually(lambda name=name: name in model(engine)[0])


async def test_an_old_and_a_new_release_give_the_same_model(tmp_path):
    seen = []
    for is_newer in (False, True):
        replay = Replay(tmp_path / str(is_newer), is_newer)
        replay.jobs[2] |= {"nodes": "n[08-09],m1", "batch_host": "n08", "name": 'a "b";\n$(c)'}
        async with polling(replay) as engine:
            seen.append(model(engine))
    assert seen[0] == seen[1]
    nodes, jobs, pods = seen[0]
    assert [name for name, facts in nodes.items() if facts.cordoned] == ["n4"]
    assert all(facts.ready for facts in nodes.values())
    # Job 3 waits for its first start, and job 5 has no GPU.
    assert {key: (job.name, job.size) for key, job in jobs.items()} == {
        "1": ("1-wrap", 1),
        "2": ("2-a-b-c", 3),
        "4": ("3_7-sweep", 1),
    }
    assert (jobs["1"].controller.halt, jobs["2"].namespace) == (Halt.FAILED, "root")
    assert jobs["1"].controller.reason == "its script failed, with exit code 3"
    assert {uid: pod.wants for uid, pod in pods.items() if pod.is_live} == {
        "2/0/n08": 1,
        "2/0/n09": 1,
        "2/0/m1": 1,
        "4/0/n4": 2,
    }


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", []),
        ("n[08-10],m1", ["n08", "n09", "n10", "m1"]),
        ("n[9-10,12]", ["n9", "n10", "n12"]),
        ("r[1-2]-n[01,03]", ["r1-n01", "r1-n03", "r2-n01", "r2-n03"]),
    ],
)
def test_lists_of_nodes(text, names):
    assert slurm_text.expand(text) == names


@pytest.mark.parametrize("text", ["n[1-", "n[3-1]", "n[1-999999999]", "n[a]", "a,,b"])
def test_a_broken_list_is_an_error(text):
    with pytest.raises(ValueError, match="is no"):
        slurm_text.expand(text)


@pytest.mark.parametrize(
    ("state", "flags", "reason", "ready", "planned"),
    [
        ("mixed", ["NOT_RESPONDING"], "", False, False),
        ("down", ["NOT_RESPONDING"], "Not responding", False, False),
        ("down", [], "Node unexpectedly rebooted", False, False),
        ("down", [], "clusterd: repair : reboot issued : reboot complete", True, False),
        ("down", ["DRAIN", "REBOOT_ISSUED"], "clusterd: repair : reboot issued", False, False),
        ("down", [], "new fans", False, True),
        ("idle", ["POWERED_DOWN"], "", False, True),
        ("idle", ["MAINTENANCE"], "", True, True),
        ("hibernating", [], "", False, False),
    ],
)
async def test_the_states_of_a_node(replay, state, flags, reason, ready, planned):
    replay.nodes["n1"] |= {"state": state, "state_flags": flags, "reason": reason}
    async with polling(replay) as engine:
        facts = model(engine)[0]["n1"]
    assert (facts.ready, facts.cordoned) == (ready, planned)
    assert ("HIBERNATING" in str(problems(engine))) == (state == "hibernating")


async def test_an_unknown_state_changes_nothing(replay):
    async with polling(replay) as engine:
        before = model(engine)
        replay.nodes["n1"]["state"], replay.jobs[2]["job_state"] = "unknown", "DREAMING"
        replay.publish()
        await eventually(lambda: len(problems(engine)) == 2)
        assert model(engine) == before
        assert "DREAMING" in problems(engine)["Slurm's jobs"]


@pytest.mark.parametrize("fault", ["no controller", "cut off", "no list", "hang"])
async def test_a_failed_poll_is_never_an_empty_cluster(replay, monkeypatch, fault):
    async with polling(replay) as engine:
        if fault == "hang":
            monkeypatch.setattr(commands, "TIMEOUT", 0.2)
            replay.put("hang", "")
        else:
            empty = (RECORDED / "no-controller.json").read_text()
            replay.put("jobs.json", {"cut off": empty[:-20], "no list": "{}"}.get(fault, empty))
        await eventually(lambda: engine.seen(events.PlatformLost))
        assert problems(engine)["Slurm"].startswith("nodes and jobs are shown as last seen")
        monkeypatch.undo()
        (replay.folder / "hang").unlink(missing_ok=True)
        replay.publish()
        await eventually(lambda: len(engine.seen(events.Synced)) > 1)
    assert not engine.seen(events.JobGone | events.PodGone | events.NodeGone)


async def test_a_users_bytes_stop_no_poll(replay):
    text = json.dumps({"jobs": [replay.jobs[2] | {"name": "BYTES"}]}).encode()
    [job] = await objects.read(text.replace(b"BYTES", b"caf\xe9"), objects.Job)
    assert job.name == "caf\ufffd"


async def test_ten_thousand_nodes_are_read_in_slices(replay):
    nodes = [replay.nodes["n1"] | {"name": f"n{number}"} for number in range(10_000)]
    reading = asyncio.create_task(objects.read(json.dumps({"nodes": nodes}).encode(), objects.Node))
    turns = 0
    while not reading.done():
        turns += 1
        await asyncio.sleep(0)
    assert (len(reading.result()), turns >= 50) == (10_000, True)


async def test_a_drain_is_read_again_just_before_it_is_written(replay):
    replay.nodes["n2"] |= {"state_flags": ["DRAIN"], "reason": "clusterd: earlier"}
    async with polling(replay, slurm_poll_period=600) as engine:
        replay.show_node("n1", "IDLE+DRAIN", "an administrator was faster")
        replay.show_node("n2", "IDLE+DRAIN", "not clusterd: mine")
        engine.issue(closed("n1"), closed("n2", ""), closed("n4", ""), closed("n3", 'a "b"\n; c'))
        await eventually(lambda: replay.writes)
    assert replay.writes == ["update NodeName=n3 State=DRAIN Reason=clusterd: a 'b' ; c"]


async def test_a_pause_holds_a_drain_back_and_an_odd_name_reaches_no_command(replay):
    replay.nodes["n[1-3]"] = replay.nodes["n1"] | {"name": "n[1-3]"}
    async with polling(replay) as engine:
        engine.issue(PauseChanged(True), closed("n1"), closed("n[1-3]"))
        await after_a_poll(replay, engine)
        assert replay.writes == []
        engine.issue(PauseChanged(False))
        await eventually(lambda: replay.writes and "Node n[1-3] drain" in problems(engine))
    assert {write.split()[1] for write in replay.writes} == {"NodeName=n1"}


def deletion(job, node):
    return DeletePod(JobRef(job, "root", ""), PodRef(f"{job}/0/{node}", "root", node), False, "")


async def test_a_requeue_waits_for_the_drain_and_for_slurm_to_give_a_dead_node_up(replay):
    replay.nodes["n3"]["state_flags"] = ["NOT_RESPONDING"]
    async with polling(replay) as engine:
        engine.issue(closed("n2"), deletion("2", "n1"))
        await eventually(lambda: "n3 is down" in problems(engine).get("Job 2 requeue", ""))
        replay.jobs[2]["nodes"] = "n[1-2]"
        replay.publish()
        await eventually(lambda: "n2 is not drained" in problems(engine)["Job 2 requeue"])
        assert "requeue 2" not in replay.writes
        replay.show_node("n2", "MIXED+DRAIN", "clusterd: its GPU is gone")
        await eventually(lambda: engine.seen(events.Written))
    assert replay.writes.count("requeue 2") == 1


async def test_one_task_of_an_array_is_requeued_alone(replay):
    replay.put("job-3_7", "JobId=4\n   JobState=RUNNING\n   Restarts=0\n")
    async with polling(replay) as engine:
        engine.issue(deletion("4", "n4"))
        await eventually(lambda: engine.seen(events.Written))
    assert replay.writes == ["requeue 3_7"]


@pytest.mark.parametrize(
    ("mode", "fields", "protected", "objection"),
    [
        ("on", {}, False, ""),
        ("on", {"comment": "mine, Clusterd/Protect=ON"}, True, ""),
        ("all", {}, True, ""),
        ("all", {"comment": "clusterd/protect=off"}, False, "comment"),
        ("all", {"requeue": False}, True, "--requeue"),
        ("all", {"batch_flag": False}, True, "sbatch"),
    ],
)
async def test_a_job_is_only_watched_unless_it_or_the_site_asks(
    replay, mode, fields, protected, objection
):
    replay.jobs[2] |= fields
    async with polling(replay, reschedule=mode) as engine:
        job = model(engine)[1]["2"]
    said = job.controller.objections.get("", "")
    assert (job.policy.protected, objection in said, bool(said)) == (
        protected,
        True,
        bool(objection),
    )


async def test_a_job_that_slurm_keeps_without_its_batch_host_has_a_failed_pod(replay):
    replay.jobs[2]["nodes"] = "n[2-3]"
    async with polling(replay) as engine:
        assert model(engine)[2]["2/0/n1"].phase is PodPhase.FAILED


async def test_a_failed_script_of_several_nodes_blames_none_of_them(replay):
    async with polling(replay) as engine:
        replay.jobs[2] |= {"job_state": "FAILED", "exit_code": 9}
        replay.publish()
        await eventually(lambda: model(engine)[1]["2"].controller.halt)
    pods = (event.pod for event in engine.seen(events.PodSeen))
    first = next(pod for pod in pods if pod.job == "2" and pod.phase is PodPhase.FAILED)
    assert (first.name, first.node, first.exit_code) == ("n1", "", 137)


async def test_only_a_plain_file_of_the_jobs_user_is_read(replay):
    with replay.on_the_path():
        replay.put("output", "CUDA out of memory")
        assert await output.read("2", os.getuid()) == b"CUDA out of memory"
        assert await output.read("2", os.getuid() + 1) == b""
        (replay.folder / "output").unlink()
        os.mkfifo(replay.folder / "output")
        assert await output.read("2", os.getuid()) == b""
