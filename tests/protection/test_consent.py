"""Whose pods the server may delete."""

import time

import pytest

from tests.support.control_loops import name_of
from tests.support.kubernetes_cluster import indexed_job, pod_of, template, workload
from tests.support.operators import Kueue
from tests.support.ordinary_jobs import KINDS, XID, kueue_job, pytorch_job, ray_job
from tests.support.scenes import QUIET

PROTECT = "clusterd/protect"


def is_left_to_a_person(scene):
    scene.until(lambda: any(one["needs_person"] for one in scene.incidents()), "a call")
    time.sleep(QUIET)
    return scene.writes_to_pods() == [] and scene.replaced() == []


@pytest.mark.protection("on")
def test_on_taints_the_node_and_deletes_nothing_of_an_unlabelled_job(scene):
    scene.start(indexed_job(scene.space, 2, {}), 2)
    scene.meet(XID, "train-1")
    assert is_left_to_a_person(scene)
    assert len(scene.tainted()) == 1


@pytest.mark.protection("on")
def test_a_namespace_can_ask_for_protection(scene):
    scene.label_namespace({PROTECT: "on"})
    scene.start(indexed_job(scene.space, 2, {}), 2)
    scene.meet(XID, "train-1")
    scene.until(lambda: scene.runs_again("."), "the job to run again")


@pytest.mark.protection("all")
def test_a_namespace_can_refuse(scene):
    scene.label_namespace({PROTECT: "off"})
    scene.start(indexed_job(scene.space, 2, {}), 2)
    scene.meet(XID, "train-1")
    assert is_left_to_a_person(scene)


@pytest.mark.protection("all")
def test_a_job_can_refuse(scene):
    scene.start(indexed_job(scene.space, 2, {PROTECT: "off"}), 2)
    scene.meet(XID, "train-1")
    assert is_left_to_a_person(scene)


@pytest.mark.protection("all")
@pytest.mark.parametrize(("value", "peers"), [("on", "."), ("pods", "train-1")])
def test_a_job_overrides_its_namespaces_refusal(scene, value, peers):
    scene.label_namespace({PROTECT: "off"})
    scene.start(indexed_job(scene.space, 2, {PROTECT: value}), 2)
    scene.meet(XID, "train-1")
    scene.until(lambda: scene.runs_again(peers), "the job to run again")
    time.sleep(QUIET)
    assert scene.replaced() == list(map(name_of, scene.among(peers)))


@pytest.mark.protection("all")
def test_a_bare_pod_is_a_job_and_is_never_deleted(scene):
    scene.start(workload("v1", "Pod", scene.space, "train", {}, template(scene.space)["spec"]), 1)
    scene.meet(XID, "train")
    assert is_left_to_a_person(scene)


@pytest.mark.protection("all")
def test_a_pytorch_job_that_any_stopped_pod_would_fail_is_left_to_a_person(scene):
    scene.start(pytorch_job(scene.space, "Never"), 3)
    scene.meet(XID, "train-worker-0")
    assert is_left_to_a_person(scene)


@pytest.mark.protection("all")
def test_a_job_that_exit_code_143_would_fail_is_left_to_a_person(scene):
    rule = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [42]}}
    scene.start(indexed_job(scene.space, 2, {}, podFailurePolicy={"rules": [rule]}), 2)
    scene.meet(XID, "train-1")
    assert is_left_to_a_person(scene)


@pytest.mark.protection("all")
def test_a_ray_jobs_head_is_left_to_a_person(scene):
    job = ray_job(scene.space)
    job["spec"]["rayClusterSpec"]["headGroupSpec"]["template"] = template(scene.space)
    scene.start(job, 4)
    scene.meet(XID, ".*-head-")
    assert is_left_to_a_person(scene)


@pytest.mark.protection("all")
@pytest.mark.parametrize("name", ["TrainJob", "PyTorchJob", "MPIJob"])
def test_a_gang_that_its_owner_deletes_has_lost_no_worker(scene, name):
    scene.start(KINDS[name].manifest(scene.space), KINDS[name].pods)
    scene.cache.delete(scene.job)
    scene.until(lambda: scene.statuses() == ["deleted"], "the job's end")
    time.sleep(QUIET)
    assert (scene.writes_to_pods(), scene.incidents()) == ([], [])


@pytest.mark.protection("all")
def test_the_pods_of_an_unknown_owner_are_one_job_that_loses_only_its_faulty_pod(scene):
    scene.cluster.install_crds([("example.com", "v1", "experiments", "Experiment", False)])
    owner = workload("example.com/v1", "Experiment", scene.space, "train", {}, {})
    owner = scene.cluster.submit(owner)
    scene.add_nodes(3)
    for index in range(2):
        scene.cluster.submit(pod_of(owner, f"train-{index}", template(scene.space)))
    scene.watch(2)
    assert [job["kind"] for job in scene.jobs()] == ["Experiment"]

    scene.meet(XID, "train-1")
    scene.until(scene.replaced, "the deletion")
    scene.cluster.submit(pod_of(owner, "train-2", template(scene.space)))
    time.sleep(QUIET)
    assert scene.runs_again()
    assert scene.replaced() == ["train-1"]
    scene.until(lambda: [one["outcome"] for one in scene.incidents()] == ["recovered"], "its end")


@pytest.mark.protection("all")
def test_a_job_that_kueue_preempts_is_left_to_kueue(scene):
    kueue = scene.cluster.loops[Kueue]
    scene.start(kueue_job(scene.space), 3)
    kueue.set_quota(scene.space, False)
    scene.until(lambda: "waits for Kueue" in scene.jobs()[0]["reason"], "the suspension")
    scene.until(lambda: not scene.ready(), "the pods to stop")
    time.sleep(QUIET)
    kueue.set_quota(scene.space, True)
    scene.watch(3)
    assert scene.writes_to_pods() == []
    assert not any(one["needs_person"] or one["outcome"] == "failed" for one in scene.incidents())
