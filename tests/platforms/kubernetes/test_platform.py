"""Watches to events and effects to writes, with the test in the core's place."""

import json
from contextlib import asynccontextmanager

import pytest
from msgspec.structs import replace

from clusterd.access import watched
from clusterd.core.model import effects, events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import CaughtUp, JobRef, NodeChanged, PodRef, RestartFile
from clusterd.core.model.faults import Health
from clusterd.core.model.nodes import DeviceIsolation, NodeView
from clusterd.core.model.policy import Strategy
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.messages import SwitchStep
from clusterd.kubeclient import queue
from clusterd.mindcluster import device_info, isolations
from clusterd.mindcluster.code_rules import BUILT_IN
from clusterd.platforms.kubernetes.mindcluster import cluster_info
from clusterd.platforms.kubernetes.plugin import PluginWatch
from tests.support import kubernetes_objects as make
from tests.support.chart import account_token
from tests.support.kubernetes import connect
from tests.support.platforms import running_platform
from tests.support.recording_engine import RecordingEngine
from tests.support.waiting import eventually, running

RECORD = "cluster-system", "clusterd-manual-info-cm"
SHARD = "mindx-dl", "cluster-info-device-0"


@pytest.fixture
def start(plane, tmp_path, monkeypatch):
    monkeypatch.setattr(watched, "POLL_PERIOD", 0.02)
    monkeypatch.setattr(cluster_info, "_REPAIR_WAIT", 0.02)
    monkeypatch.setattr(cluster_info, "_RENEWAL_WAIT", 0.02)
    for where in (RECORD, SHARD):
        plane.admin.delete("ConfigMap", *where)

    @asynccontextmanager
    async def started(mode=Rescheduling.OFF, kubeconfig=plane.kubeconfig):
        engine = RecordingEngine()
        settings = {"kubeconfig": kubeconfig, "reschedule": mode}
        async with running_platform("kubernetes", engine, tmp_path, **settings):
            await eventually(lambda: engine.seen(events.Synced))
            yield engine

    return started


@pytest.fixture
async def engine(start):
    async with start() as engine:
        yield engine


@pytest.fixture
def job(plane, space):
    nodes = [make.Node(f"{space}-n{i}", f"10.0.0.{i + 1}", chips=2) for i in range(2)]
    job = make.Job(space, "job", nodes, chips=2, labels={"process-recover-enable": "on"})
    for node in nodes:
        plane.admin.add_node(node)
    plane.admin.start_job(job)
    return job


def ref(job):
    return JobRef(job.uid, job.namespace, job.name, job.group_name)


def spec(engine, job):
    return [event.spec for event in engine.seen(events.JobSeen) if event.spec.id == job.uid][-1]


def pod(engine, job, rank):
    seen = [event.pod for event in engine.seen(events.PodSeen) if event.pod.job == job.uid]
    return [pod for pod in seen if pod.name == job.pod_name(rank)][-1]


def problems(engine, about):
    latest = {event.subject: event.cause for event in engine.seen(events.ProblemSeen)}
    return [cause for subject, cause in latest.items() if cause and about in subject]


async def carry_out(engine, write):
    """Returns the error."""
    before = len(engine.seen(events.Written))
    engine.issue(write)
    [answer] = await eventually(lambda: engine.seen(events.Written)[before:])
    assert answer.write == write
    return answer.error


async def test_a_deployments_pods_give_its_size_and_policy(plane, space, engine):
    job = make.Job(space, "web", [make.Node("n", "10.0.0.1")], chips=1)
    group, replica = make.pod_group(job), make.pod(job, 0)
    for body in (group, replica):
        body["metadata"]["ownerReferences"][0] |= {"apiVersion": "apps/v1", "kind": "ReplicaSet"}
    replica["metadata"]["annotations"]["huawei.com/schedule_minAvailable"] = "3"
    replica["metadata"]["labels"] |= {"fault-scheduling": "force", "app": "tf"}
    plane.admin.create(group)
    plane.admin.run_pod(job, 0, replica)
    await eventually(lambda: any(event.spec.size == 3 for event in engine.seen(events.JobSeen)))
    found = spec(engine, job)
    assert (found.kind, found.policy.eviction, found.policy.framework) == (
        "ReplicaSet",
        "force",
        "tf",
    )

    shared = {"metadata": {"annotations": {"huawei.com/schedule_policy": "chip1-softShareDev"}}}
    plane.admin.patch("PodGroup", space, job.group_name, shared)
    await eventually(lambda: events.JobGone(job.uid) in engine.events)


async def test_a_pod_keeps_what_its_annotations_last_said(plane, job, engine):
    sound = pod(engine, job, 1)
    assert (sound.rank, sound.devices, sound.wants, sound.node) == (
        1,
        ("0", "1"),
        2,
        job.nodes[1].name,
    )
    for notes, cause in [
        ({make.DEVICES_ANNOTATION: "{", "hccl/rankIndex": "one"}, "'one', not a rank"),
        ({make.DEVICES_ANNOTATION: None, "hccl/rankIndex": None}, "is missing"),
    ]:
        plane.admin.patch("Pod", job.namespace, "job-1", {"metadata": {"annotations": notes}})
        await eventually(
            lambda cause=cause: cause in str(problems(engine, f"{job.namespace}/job-1"))
        )
        assert pod(engine, job, 1) == sound
    plane.admin.delete("Pod", job.namespace, "job-1")
    await eventually(lambda: events.PodGone(sound.uid) in engine.events)
    assert not problems(engine, job.namespace)


async def test_a_crashing_container_is_seen_backing_off(plane, job, engine):
    status = make.pod_status(job.nodes[1])
    status["status"]["containerStatuses"][0] |= {
        "restartCount": 2,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}},
        "lastState": {"terminated": {"exitCode": 137}},
    }
    plane.admin.patch("Pod", job.namespace, "job-1/status", status)
    await eventually(lambda: pod(engine, job, 1).backing_off)
    assert (pod(engine, job, 1).restarts, pod(engine, job, 1).exit_code) == (2, 137)


async def test_the_relation_files_are_read_again_when_they_change(engine, tmp_path):
    def rules():
        return [event.codes for event in engine.seen(events.CodeRulesSet)]

    file = tmp_path / "faultDuration.json"
    file.write_text('\ufeff[{"FaultCode":"81078603","TimeOutInterval":5}]\r\n')
    await eventually(lambda: rules() == [replace(BUILT_IN, windows={"81078603": 5})])
    file.write_text("[{")
    await eventually(lambda: problems(engine, file.name))
    file.unlink()
    await eventually(lambda: rules()[1:] == [BUILT_IN])
    assert not problems(engine, file.name)


async def test_a_restart_counts_once_whoever_else_writes_the_file(plane, job, start):
    def content():
        return plane.admin.get("ConfigMap", job.namespace, "reset-config-job")["data"]

    def retries():
        return json.loads(content()["reset.json"])["RetryTime"]

    restart = RestartFile(ref(job), restarts=1)
    async with start() as engine:
        assert await carry_out(engine, RestartFile(ref(job), flushing=True)) == ""
        assert await carry_out(engine, restart) == ""
    async with start() as engine:
        await carry_out(engine, restart)
        assert retries() == 1
        theirs = {"reset.json": '{"RetryTime":7}', "restartType": "podReschedule"}
        plane.admin.put(make.config_map(job.namespace, "reset-config-job", theirs))
        await carry_out(engine, restart)
        assert retries() == 7
        await carry_out(engine, RestartFile(ref(job), ranks=(3,), restarts=2))
        assert (retries(), content()["restartType"]) == (8, "podReschedule")


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "not found"),
        ({}, "no key reset.json"),
        ({"reset.json": "{"}, "unreadable"),
        ({"reset.json": '{"RankList":[{"Policy":"reset"}]}'}, "resetting a chip"),
    ],
)
async def test_a_restart_file_that_is_not_ours_to_write(plane, space, engine, data, cause):
    if data is not None:
        plane.admin.create(make.config_map(space, "reset-config-job", data))
    assert cause in await carry_out(engine, RestartFile(JobRef("id", space, "job"), flushing=True))
    found = plane.admin.get("ConfigMap", space, "reset-config-job")
    assert (found and found.get("data", {})) == data


async def test_a_result_is_written_again_after_its_reader_removed_it(plane, job, engine):
    where = "PodGroup", job.namespace, job.group_name
    for _ in range(2):
        await carry_out(engine, messages.RecoveryResult(ref(job), Strategy.RETRY, succeeded=True))
        notes = plane.admin.get(*where)["metadata"]["annotations"]
        assert notes["ProcessRecoverStatus"] == "retry-success"
        plane.admin.patch(*where, {"metadata": {"annotations": {"ProcessRecoverStatus": None}}})


async def test_a_pause_is_lifted_however_far_the_cache_lags(plane, job, engine):
    for paused, label in ((True, "pause"), (False, "on")):
        await carry_out(engine, messages.RecoverySwitch(ref(job), paused))
        group = plane.admin.get("PodGroup", job.namespace, job.group_name)
        assert group["metadata"]["labels"]["process-recover-enable"] == label


async def test_a_backup_pod_is_asked_for_once(plane, job, start):
    answered = {"inHotSwitchFlow": "true", "backupNewPodName": "job-1-hot"}
    plane.admin.patch("Pod", job.namespace, "job-1", {"metadata": {"annotations": answered}})
    async with start() as engine:
        old = PodRef(pod(engine, job, 1).uid, job.namespace, "job-1")
        await carry_out(engine, messages.SwitchPod(ref(job), old, SwitchStep.CREATE_BACKUP))
    notes = plane.admin.get("Pod", job.namespace, "job-1")["metadata"]["annotations"]
    assert "needOperatorOpe" not in notes


async def test_releases_of_jobs_that_are_gone_are_swept(plane, job, start):
    where = "cluster-system", "fault-job-info"
    plane.admin.put(make.config_map(*where, {job.uid: "{}", "gone": "{}"}))
    async with start():
        await eventually(lambda: list(plane.admin.get("ConfigMap", *where)["data"]) == [job.uid])


async def test_cluster_info_waits_for_the_core_then_is_repaired_and_renewed(plane, job, start):
    def entries():
        found = plane.admin.get("ConfigMap", *SHARD)
        assert found
        return json.loads(found["data"][SHARD[1]])

    node, key = job.nodes[0], device_info.PREFIX + job.nodes[0].name
    stale = {SHARD[1]: json.dumps({"mindx-dl-deviceinfo-gone": {}})}
    plane.admin.put(make.config_map(*SHARD, stale, {"mx-consumer-volcano": "true"}))
    async with start() as engine:
        [report] = [e.report for e in engine.seen(events.FaultsReported) if e.node == node.name]
        engine.issue(
            NodeChanged(NodeView(node.name, Health.HEALTHY, reports={"device-plugin": report}))
        )
        await carry_out(engine, RestartFile(ref(job)))
        assert list(entries()) == ["mindx-dl-deviceinfo-gone"]
        engine.issue(CaughtUp())
        await eventually(lambda: list(entries()) == [key])

        first = entries()
        plane.admin.delete("ConfigMap", *SHARD)
        await eventually(lambda: entries() == first)
        repeat = make.device_info(node)
        repeat["data"]["Description"] = "the report itself is the same"
        plane.admin.put(repeat)
        await eventually(lambda: entries()[key]["UpdateTime"] > first[key]["UpdateTime"])
        assert len([e for e in engine.seen(events.FaultsReported) if e.node == node.name]) == 1


def isolated(node, *held):
    return NodeChanged(NodeView(node, Health.FAULTY, isolations=held))


def record(plane):
    data = (plane.admin.get("ConfigMap", *RECORD) or {}).get("data", {})
    return {node: text if text == "{" else json.loads(text)["Total"] for node, text in data.items()}


async def test_a_typo_releases_nothing_and_an_addition_is_undone(plane, engine):
    def edit(node, *held):
        text = isolations.write_record("Ascend910", held) if held else "{"
        plane.admin.patch("ConfigMap", *RECORD, {"data": {node: text}})

    two, three = DeviceIsolation("2", "A", 1000), DeviceIsolation("3", "A", 1001)
    engine.issue(isolated("a", two, three), CaughtUp())
    await eventually(lambda: record(plane) == {"a": ["Ascend910-2", "Ascend910-3"]})
    edit("a")
    edit("b", two)
    await eventually(lambda: record(plane) == {"a": "{"})
    assert problems(engine, RECORD[1])
    assert not engine.seen(events.IsolationReleased)

    edit("a", three)
    await eventually(
        lambda: engine.seen(events.IsolationReleased) == [events.IsolationReleased("a", "2")]
    )
    engine.issue(isolated("a"))
    await eventually(lambda: plane.admin.get("ConfigMap", *RECORD) is None)
    assert not problems(engine, RECORD[1])


async def test_a_release_made_while_the_server_was_down_counts(plane, start):
    two, three, unwritten = (DeviceIsolation(chip, "A", 1000 + int(chip)) for chip in "234")
    async with start() as engine:
        engine.issue(isolated("a", two, three), CaughtUp())
        await eventually(lambda: record(plane))
    edited = isolations.write_record("Ascend910", [two])
    plane.admin.patch("ConfigMap", *RECORD, {"data": {"a": edited}})
    async with start() as engine:
        assert engine.seen(events.IsolationsAdopted) == [events.IsolationsAdopted("a", (two,))]
        engine.issue(isolated("a", two, three, unwritten), CaughtUp())
        assert engine.seen(events.IsolationReleased) == [events.IsolationReleased("a", "3")]
        await eventually(lambda: record(plane) == {"a": ["Ascend910-2", "Ascend910-4"]})


async def test_the_core_is_told_of_an_outage_and_of_what_changed_in_it(plane, job, engine):
    gone = pod(engine, job, 1).uid
    plane.kill_api_server()
    await eventually(lambda: engine.seen(events.PlatformLost))
    assert problems(engine, "Watch of")
    plane.start_api_server()  # it blocks the loop, so the watches miss the deletion
    plane.admin.delete("Pod", job.namespace, "job-1")
    await eventually(lambda: len(engine.seen(events.Synced)) > 1)
    await eventually(lambda: events.PodGone(gone) in engine.events)
    await eventually(lambda: not problems(engine, "Watch of"))


def deletion(engine, job, rank, force=False):
    found = pod(engine, job, rank)
    return effects.DeletePod(ref(job), PodRef(found.uid, job.namespace, found.name), force, "why")


def reasons(plane, space):
    found = plane.admin.http.get(f"/api/v1/namespaces/{space}/events").json()["items"]
    return [event["reason"] for event in found]


async def test_a_deletion_that_is_issued_again_does_nothing(plane, space, job, start):
    plane.admin.patch("Pod", space, job.pod_name(1), {"metadata": {"finalizers": ["test/hold"]}})
    async with start(Rescheduling.ON) as engine:
        gentle, forced = deletion(engine, job, 1), deletion(engine, job, 1, force=True)
        of_predecessor = deletion(engine, job, 0)
        assert await carry_out(engine, gentle) == ""
        await eventually(lambda: reasons(plane, space))
    plane.admin.replace_pod(job, 0, job.nodes[0])
    async with start(Rescheduling.ON) as engine:
        for write in (gentle, of_predecessor, forced):
            assert await carry_out(engine, write) == ""
        await eventually(lambda: "ForceEvict" in reasons(plane, space))
    async with start(Rescheduling.ON) as engine:
        for write in (gentle, forced):
            assert await carry_out(engine, write) == ""
        assert not pod(engine, job, 0).terminating
        await carry_out(engine, deletion(engine, job, 0))
        await eventually(lambda: len(reasons(plane, space)) >= 3)
    assert reasons(plane, space) == ["Evict", "Evict", "ForceEvict"]


@pytest.mark.parametrize(("mode", "why"), [("off", "--reschedule off"), ("auto", "has bound")])
async def test_a_stored_deletion_is_checked_against_the_present(plane, job, start, mode, why):
    bound = {"metadata": {"annotations": {"distributed-job": "true"}}}
    plane.admin.patch("Pod", job.namespace, job.pod_name(0), bound)
    async with start(Rescheduling(mode)) as engine:
        assert why in await carry_out(engine, deletion(engine, job, 1))
    kept = plane.admin.get("Pod", job.namespace, job.pod_name(1))
    assert "deletionTimestamp" not in kept["metadata"]


def account(plane, name, *verbs):
    """The kubeconfig of an account that may do this to everything."""
    who = {"name": name, "namespace": "mindx-dl"}
    rules = [{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]
    plane.admin.create({"kind": "ServiceAccount", "metadata": who})
    plane.admin.create({"kind": "ClusterRole", "metadata": {"name": name}, "rules": rules})
    binding = {"kind": "ClusterRoleBinding", "metadata": {"name": name}}
    binding["subjects"] = [{"kind": "ServiceAccount", **who}]
    plane.admin.create(binding | {"roleRef": {"kind": "ClusterRole", "name": name}})
    return plane.write_kubeconfig(name, {"token": account_token(plane, name)})


async def test_a_pod_stays_if_its_node_cannot_be_tainted(plane, space, job, start, monkeypatch):
    monkeypatch.setattr(queue, "_DENIALS", 1)
    kubeconfig = account(plane, space, "get", "list", "watch", "delete")
    async with start(Rescheduling.ON, kubeconfig) as engine:
        closed = NodeChanged(NodeView(job.nodes[0].name, Health.FAULTY, closed="broken"))
        engine.issue(deletion(engine, job, 1), closed)
        [answer] = await eventually(lambda: engine.seen(events.Written))
    assert f"node {job.nodes[0].name} cannot be tainted" in answer.error
    assert "deletionTimestamp" not in plane.admin.get("Pod", space, job.pod_name(1))["metadata"]


async def test_a_plugin_that_cannot_be_looked_for_counts_as_present(plane, space):
    engine = RecordingEngine()
    cluster = await connect(account(plane, space, "get"), engine)
    plugin = PluginWatch(cluster)
    async with running(cluster.run()):
        await plugin.start()
    assert "cannot be read" in plugin.sign
    assert engine.seen(events.PluginSeen) == [events.PluginSeen(True)]
