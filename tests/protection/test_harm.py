"""A recovery does no more harm than the fault, and is told as it was."""

import time

import pytest

from tests.support.control_loops import name_of
from tests.support.kubernetes_cluster import indexed_job, owned_by, replicated, workload
from tests.support.ordinary_jobs import CRASH, DEAD, DRAIN, XID, mpi_job, pytorch_job
from tests.support.scenes import QUIET

WHOLE = {"fault-scheduling": "grace"}
ONE_POD = WHOLE | {"pod-rescheduling": "on"}
EXCUSED = {"rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}]}


def labelled(job, labels):
    job["metadata"]["labels"] |= labels
    return job


def allow_one_down(scene, pods):
    spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"name": "train"}}}
    scene.cluster.submit(workload("policy/v1", "PodDisruptionBudget", scene.space, "one", {}, spec))
    url = f"/apis/policy/v1/namespaces/{scene.space}/poddisruptionbudgets/one"
    http = scene.cluster.admin.http
    scene.until(lambda: http.get(url).json()["status"]["currentHealthy"] == pods, "the budget")


def has_recovered(scene):
    outcomes = {one["outcome"] for one in scene.incidents()}
    return scene.statuses() == ["running"] and outcomes == {"recovered"}


@pytest.mark.protection("on")
@pytest.mark.parametrize("labels", [WHOLE, ONE_POD], ids=["whole", "one-pod"])
def test_a_deployment_loses_one_replica_even_if_its_successor_finds_no_place(scene, labels):
    scene.start(replicated("Deployment", scene.space, 4, labels), 4, spares=0)
    allow_one_down(scene, 4)
    scene.meet(XID, "train")
    scene.until(scene.replaced, "the deletion")
    time.sleep(QUIET)
    assert scene.replaced() == [name_of(scene.victim)]
    scene.add_nodes(1)
    scene.until(scene.runs_again, "the fourth replica")


@pytest.mark.protection("on")
def test_a_stateful_sets_healthy_pods_go_only_by_eviction_and_within_their_budget(scene):
    scene.start(replicated("StatefulSet", scene.space, 3, WHOLE), 3, spares=0)
    allow_one_down(scene, 3)
    scene.meet(XID, "train-1")
    scene.until(lambda: scene.requests("create"), "an attempt to evict")
    time.sleep(QUIET + 5)  # past the time for force
    assert scene.replaced() == ["train-1"]


@pytest.mark.protection("on")
def test_a_stateful_set_without_a_budget_is_replaced_whole_by_eviction(scene):
    scene.start(replicated("StatefulSet", scene.space, 3, WHOLE), 3)
    scene.meet(XID, "train-1")
    scene.until(lambda: scene.runs_again("."), "the job to run again")
    scene.until(lambda: has_recovered(scene), "the recovery")
    assert set(scene.deleted()) <= {"train-1"}
    assert set(scene.evicted()) >= {"train-0", "train-2"}


@pytest.mark.protection("on")
def test_a_job_that_waits_for_its_pod_to_stop_survives_a_dead_node(scene):
    scene.start(indexed_job(scene.space, 8, ONE_POD, podFailurePolicy=EXCUSED), 8)
    scene.meet(DEAD, "train-3")
    scene.until(scene.runs_again, "a successor")
    scene.until(lambda: has_recovered(scene), "the recovery")
    assert (scene.replaced(), scene.budget_spent()) == ([name_of(scene.victim)], 0)


def is_back_without_back_off(scene, job):
    """After eight failures the Job controller would wait 600 s, far longer than `until`."""
    scene.start(job, 8)
    scene.meet(XID, "train-0")
    scene.until(lambda: scene.runs_again("."), "the job to run again")
    scene.until(lambda: has_recovered(scene), "the recovery")
    return (scene.successors(), scene.budget_spent()) == (8, 0)


@pytest.mark.protection("on")
def test_eight_labelled_pods_are_back_after_a_fault_on_index_0(scene):
    job = indexed_job(scene.space, 8, ONE_POD, podFailurePolicy=EXCUSED)
    assert is_back_without_back_off(scene, job)


@pytest.mark.protection("all")
def test_eight_unlabelled_pods_are_back_after_a_fault_on_index_0(scene):
    assert is_back_without_back_off(scene, indexed_job(scene.space, 8, {}))


@pytest.mark.protection("on")
def test_rounds_never_count_against_the_backoff_limit_of_a_job_that_excuses_them(scene):
    job = indexed_job(scene.space, 4, WHOLE, podFailurePolicy=EXCUSED, backoffLimit=0)
    scene.start(job, 4, spares=3)
    for _ in range(3):
        scene.meet(XID, "train-1")
        scene.until(lambda: scene.runs_again("."), "the job to run again")
        scene.until(lambda: has_recovered(scene), "the recovery")
        scene.watch(4)
    assert (scene.budget_spent(), scene.has_failed()) == (0, False)


@pytest.mark.protection("on")
@pytest.mark.parametrize("loss", [DRAIN, "deletion", "failure", CRASH])
def test_a_labelled_gang_that_loses_a_worker_restarts_every_rank(scene, loss):
    scene.start(labelled(pytorch_job(scene.space), WHOLE | {"fault-retry-times": "3"}), 3)
    if loss in (DRAIN, CRASH):
        scene.meet(loss, "train-worker-0")
    else:
        scene.fault, [scene.victim] = CRASH, scene.among("train-worker-0")
        if loss == "deletion":
            scene.cache.delete(scene.victim)
        else:  # the operator replaces it at once
            scene.cluster.kubelet.set_phase(scene.victim, "Failed", 1)
    scene.until(lambda: scene.runs_again("."), "every rank to restart")
    time.sleep(QUIET)
    assert has_recovered(scene)
    assert (scene.jobs()[0]["reschedulings"], scene.has_failed()) == (1, False)


@pytest.mark.protection("on")
def test_a_job_that_gets_its_place_late_is_running_and_not_failed(scene):
    scene.start(indexed_job(scene.space, 2, WHOLE), 2, spares=0)
    scene.meet(XID, "train-1")
    scene.until(lambda: any(one["needs_person"] for one in scene.incidents()), "a call")
    assert scene.statuses() != ["failed"]
    scene.add_nodes(1)
    scene.until(lambda: scene.runs_again("."), "the job to run again")
    scene.until(lambda: has_recovered(scene), "the recovery")
    assert not scene.incidents()[0]["needs_person"]


@pytest.mark.protection("on")
def test_an_mpi_job_with_a_pod_group_counts_its_launcher_and_recovers(scene):
    job = labelled(mpi_job(scene.space), WHOLE)
    for role in job["spec"]["mpiReplicaSpecs"].values():
        role["template"]["metadata"]["annotations"] = {"scheduling.k8s.io/group-name": "train"}
    scene.add_nodes(3)
    scene.job = scene.cluster.submit(job)
    kind = "scheduling.volcano.sh/v1beta1", "PodGroup"
    group = workload(*kind, scene.space, "train", WHOLE, {"minMember": 3})
    group["metadata"]["ownerReferences"] = owned_by(scene.job)
    scene.cluster.submit(group | {"status": {"phase": "Running"}})
    scene.watch(3)
    assert [(job["pods_up"], job["pod_count"]) for job in scene.jobs()] == [(3, 3)]

    scene.meet(XID, "train-worker-1")
    scene.until(lambda: scene.runs_again("train-launcher"), "the job to run again")
    scene.until(lambda: has_recovered(scene), "the recovery")
    assert not scene.has_failed()
