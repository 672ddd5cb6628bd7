"""The informer and the writer, against a real API server."""

import asyncio

import pytest

from clusterd.core.model.events import ProblemSeen
from clusterd.kubeclient import informer
from clusterd.kubeclient.api import CONFIG_MAPS, PODS
from clusterd.kubeclient.informer import Selection
from clusterd.platforms.kubernetes.objects import ConfigMap
from tests.support import kubernetes_objects as make
from tests.support.kubernetes import connect
from tests.support.recording_engine import RecordingEngine
from tests.support.waiting import eventually, running


@pytest.fixture
def engine():
    return RecordingEngine()


@pytest.fixture
async def cluster(plane, engine):
    cluster = await connect(plane.kubeconfig, engine)
    async with running(cluster.run()):
        await cluster.listed()
        yield cluster


async def outcome(write, *args, **options):
    done = asyncio.get_running_loop().create_future()
    write(*args, **options, done=done.set_result)
    return await done


async def test_a_list_is_paged_and_the_watch_goes_on_from_it(plane, space, engine, monkeypatch):
    monkeypatch.setattr(informer, "PAGE", 2)
    for number in range(5):
        plane.admin.create(make.config_map(space, f"c{number}", {"n": "old"}))
    cluster = await connect(plane.kubeconfig, engine)
    maps = cluster.watch(Selection(CONFIG_MAPS, space), ConfigMap)
    changes = []
    maps.listen(lambda old, new: 1 / 0)
    maps.listen(lambda old, new: changes.append((old and old.data["n"], new and new.data["n"])))
    async with running(cluster.run()):
        await maps.listed.wait()
        assert changes == [(None, "old")] * 5
        plane.admin.put(make.config_map(space, "c1", {"n": "new"}))
        plane.admin.delete("ConfigMap", space, "c2")
        await eventually(lambda: changes[5:] == [("old", "new"), ("old", None)])
        assert len(maps.objects) == 4


async def test_an_undecodable_object_affects_itself_alone(plane, space, cluster, engine):
    odd, sound = (make.Job(space, name, [make.Node("n", "10.0.0.1")]) for name in ("odd", "sound"))
    plane.admin.create(make.pod_group(odd))
    plane.admin.patch("PodGroup", space, odd.group_name, {"spec": {"minMember": "many"}})
    plane.admin.create(make.pod_group(sound))
    await eventually(lambda: cluster.group_of(sound.uid))
    assert cluster.group_of(odd.uid).spec.min_member == 1
    [problem] = engine.seen(ProblemSeen)
    assert odd.group_name in problem.subject
    assert "minMember" in problem.cause

    plane.admin.delete("PodGroup", space, odd.group_name)
    await eventually(lambda: cluster.group_of(odd.uid) is None)
    assert engine.seen(ProblemSeen)[-1] == ProblemSeen(problem.subject)


async def test_marks_are_merged_and_leave_other_fields_alone(plane, space, cluster):
    job = make.Job(space, "job", [make.Node("n", "10.0.0.1")], labels={"theirs": "1", "old": "1"})
    uid = plane.admin.run_pod(job, 0)["metadata"]["uid"]
    cluster.writer.mark(PODS, space, "job-0", uid=uid, labels={"a": "1", "b": "1"})
    second = {"labels": {"b": "2", "old": None}}
    assert await outcome(cluster.writer.mark, PODS, space, "job-0", uid=uid, **second) == ""
    labels = plane.admin.get("Pod", space, "job-0")["metadata"]["labels"]
    assert labels == {"theirs": "1", "job-name": "job", "a": "1", "b": "2"}


async def test_a_mark_never_lands_on_a_pods_successor(plane, space, cluster):
    job = make.Job(space, "job", [make.Node("n", "10.0.0.1")])
    uid = plane.admin.run_pod(job, 0)["metadata"]["uid"]
    plane.admin.replace_pod(job, 0, job.nodes[0])
    for name in ("job-0", "never-was"):
        assert (
            await outcome(cluster.writer.mark, PODS, space, name, uid=uid, labels={"a": "1"}) == ""
        )
    assert "a" not in plane.admin.get("Pod", space, "job-0")["metadata"]["labels"]


async def test_a_config_map_is_created_merged_skipped_and_deleted(plane, space, cluster):
    def data():
        return plane.admin.get("ConfigMap", space, "c")["data"]

    put = cluster.writer.put_config_map
    assert await outcome(put, space, "c", {"ours": "1", "absent": None}) == ""
    plane.admin.patch("ConfigMap", space, "c", {"data": {"theirs": "1"}})
    await outcome(put, space, "c", {"ours": "2"})
    assert data() == {"ours": "2", "theirs": "1"}

    plane.admin.patch("ConfigMap", space, "c", {"data": {"ours": "changed"}})
    await outcome(put, space, "c", {"ours": "2"})
    assert data()["ours"] == "changed"
    await outcome(put, space, "c", {"ours": "2"}, force=True)
    assert data()["ours"] == "2"

    for _ in range(2):
        assert await outcome(cluster.writer.delete_config_map, space, "c") == ""
    await outcome(put, space, "c", {"ours": "2"})
    assert data() == {"ours": "2"}


async def test_a_write_that_can_never_succeed_says_why(cluster):
    assert "nowhere" in await outcome(cluster.writer.put_config_map, "nowhere", "c", {})
