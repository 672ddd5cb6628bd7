"""Jobs without labels, under the cluster's protection or only watched."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import DeletePod
from clusterd.core.model.pods import Controller, Halt
from clusterd.core.model.policy import Eviction
from tests.support.story import Story
from tests.support.story_launchers import Launchers, dead, parked

EVERY_POD = ["train-0", "train-1", "train-2"]
BATCH = Controller(judges_failures=True, replaces_failed=True, deletions_left=0)
SERVICE = Controller(judges_failures=True, replaces_failed=True, serves=True)
PROTECTED = {"protected": True, "eviction": Eviction.GRACE}
LABELLED = {"protected": None, "eviction": Eviction.GRACE}


def start(mode=Rescheduling.ALL, pods=3, **fields):
    story = Story(rescheduling=mode)
    story.post(events.PluginSeen(False))
    for number in range(100):  # so that the cap is far off
        story.node(f"idle-{number}")
    job = story.job(pods=pods, **{**PROTECTED, "controller": BATCH, **fields})
    story.wait(60)
    return story, job


def replace_all(job, generation):
    job.remove(*job.pods)
    for rank in range(job.spec.size):
        job.create(rank, f"node-{generation}-{rank}")


def drain(job):
    job.update(1, terminating=True, disruption="evicted")
    job.replace(1)


def delete(job):
    job.replace(1)


def fail_and_replace(job):
    job.crash(1)
    job.replace(1)


def restart_container(job):
    job.update(1, restarts=job.pods[1].restarts + 1, exit_code=1)


LOSSES = pytest.mark.parametrize("lose", [drain, delete, fail_and_replace, restart_container])


def test_hardware_faults_cost_a_protected_job_nothing():
    story, job = start(restart_limit=1)
    for generation in range(3):
        story.fault(job.pods[1].node, "0")
        assert job.deleted() == EVERY_POD
        replace_all(job, generation)
        assert job.incident.outcome == "recovered"
    assert all(write.uncounted for write in job.writes(DeletePod))
    assert job.view.budget - job.view.reschedulings == 1


def test_a_job_that_is_not_protected_is_named_and_asks_for_a_person():
    story, job = start(protected=False, eviction=Eviction.OFF)
    story.fault("node-1", "0")
    assert job.deleted() == []
    assert "not protected" in job.incident.reason
    assert "broken hardware" in job.incident.needs_person


def test_watching_says_what_would_be_done_and_asks_until_the_job_has_moved():
    story, job = start(Rescheduling.OFF)
    story.fault("node-1", "0")
    assert (job.deleted(), job.incident.would_replace) == ([], 3)
    assert "broken hardware" in job.incident.needs_person
    replace_all(job, 1)
    story.wait(2)
    assert (job.incident.outcome, job.incident.needs_person) == ("recovered", "")


def test_a_job_that_fails_by_its_own_bug_pages_nobody():
    story, job = start(Rescheduling.OFF)
    job.crash(1)
    job.change(controller=Controller(Halt.FAILED, "it has reached its backoffLimit"))
    assert (job.incident.outcome, job.incident.needs_person) == ("failed", "")
    assert story.incidents == job.incidents


def test_a_service_loses_only_its_faulty_replica_even_if_others_never_had_a_place():
    story, job = start(pods=4, is_gang=False, controller=SERVICE, **LABELLED, pod_rescheduling=True)
    job.replace(3, node="")
    story.fault("node-0", "0")
    job.replace(0, node="")
    story.wait(100)
    assert (job.deleted(), job.incident.devices) == (["train-0"], 8)
    job.bind(0, "spare")
    assert job.incident.outcome == "recovered"


def test_a_services_healthy_pods_go_only_within_its_budget():
    story, job = start(controller=SERVICE, **LABELLED)
    story.fault("node-1", "0")
    assert [write.within_budget for write in job.writes(DeletePod)] == [True, False, True]


def test_an_operators_eviction_of_a_replica_keeps_within_its_budget():
    story, job = start(is_gang=False, controller=SERVICE)
    story.post(events.Isolate("ops", "", "node-1", None, True, None))
    assert [(w.pod.name, w.within_budget) for w in job.writes(DeletePod)] == [("train-1", True)]


@LOSSES
@pytest.mark.parametrize("policy", [PROTECTED, {**LABELLED, "retries": 3}])
def test_a_gang_that_loses_a_worker_has_its_peers_restarted(lose, policy):
    story, job = start(controller=Controller(judges_failures=True), **policy)
    lose(job)
    story.wait(1)
    is_same_pod = lose is restart_container
    assert job.deleted() == (EVERY_POD if is_same_pod else ["train-0", "train-2"])
    assert job.incident.outcome == "open"
    for rank in range(3) if is_same_pod else (0, 2):
        job.replace(rank, f"node-{rank}")
    story.wait(2000)
    assert ([one.outcome for one in job.incidents], job.deleted()) == (["recovered"], [])


@pytest.mark.parametrize("downtime", ["before", "after"])
def test_a_loss_is_not_missed_over_a_restart_of_the_server(downtime):
    story, job = start()
    if downtime == "after":
        restart_container(job)
        story.restart(5)
    else:
        story.restart(5, meanwhile=[events.PodGone(job.pods[1].uid)])
    story.wait(1)
    assert {"train-0", "train-2"} <= set(job.deleted())


def test_pods_that_were_stored_late_are_not_taken_for_a_loss():
    story, job = start()
    story.stores_late_rows = False
    story.fault("node-1", "0")
    job.deleted()
    replace_all(job, 1)
    story.restart()
    story.wait(100)
    assert job.deleted() == []


@LOSSES
@pytest.mark.parametrize(
    "traits", [{"is_gang": False}, {"controller": Controller(restarts_peers=True)}]
)
def test_what_is_elastic_or_mends_itself_is_left_alone(lose, traits):
    story, job = start(**traits)
    lose(job)
    story.wait(100)
    assert (job.deleted(), job.view.status) == ([], "running")


@pytest.mark.parametrize(
    "change", [{"size": 2}, {"controller": Controller(Halt.SUSPENDED, "it is suspended")}]
)
def test_a_pod_that_its_controller_meant_to_go_is_no_loss(change):
    story, job = start()
    job.remove(2)
    story.wait(0.5)
    job.change(**change)
    story.wait(100)
    assert (job.deleted(), job.incidents) == ([], [])


def test_a_job_that_has_shrunk_first_loses_no_worker():
    story, job = start()
    job.change(size=2)
    job.remove(2)
    story.wait(100)
    assert (job.deleted(), job.incidents) == ([], [])


def test_a_gang_whose_ranks_all_crash_is_left_to_its_controller():
    story, job = start()
    for rank in range(3):
        job.crash(rank)
    story.wait(10)
    assert job.deleted() == []
    replace_all(job, 1)
    assert job.incident.outcome == "recovered"


@LOSSES
def test_peers_that_nobody_restarts_are_not_called_recovered(lose):
    story, job = start(Rescheduling.OFF)
    lose(job)
    story.wait(600)
    assert (job.view.status, job.incident.needs_person) == ("recovering", "")
    story.wait(100)
    assert job.incident.outcome == "unknown"
    assert "never restarted" in job.incident.needs_person


def test_peers_that_restart_by_themselves_are_recovered():
    story, job = start(Rescheduling.OFF)
    restart_container(job)
    story.wait(30)
    for rank in (0, 2):
        job.update(rank, restarts=1, exit_code=1)
    assert job.incident.outcome == "recovered"


def test_a_job_that_keeps_crashing_is_not_restarted_without_end():
    story, job = start()
    for generation in range(3):
        restart_container(job)
        story.wait(1)
        assert job.deleted() == EVERY_POD
        replace_all(job, generation)
    restart_container(job)
    story.wait(1)
    assert (job.deleted(), job.view.status) == ([], "recovering")
    assert "crashed over 3 times" in job.incident.needs_person


def test_pods_that_only_host_ranks_stay():
    story, job = start(controller=Controller(host_roles=frozenset({"worker"})))
    for rank, role in enumerate(("launcher", "worker", "worker")):
        job.update(rank, role=role)
    story.fault("node-2", "0")
    assert job.deleted() == ["train-0", "train-2"]


@pytest.mark.parametrize(("role", "deleted"), [("head", []), ("worker", ["train-1"])])
def test_no_deletion_that_would_end_the_job(role, deleted):
    story, job = start(is_gang=False, controller=Controller(objections={"head": "it is the head"}))
    job.update(1, role=role)
    story.fault("node-1", "0")
    assert job.deleted() == deleted
    assert ("it is the head" in job.incident.needs_person) == (not deleted)


def kill_node(story, job):
    story.node("node-1", ready=False)
    story.wait(30)
    for rank in (0, 2):
        job.replace(rank, f"node-{rank}")
    job.update(1, terminating=True)


def forced(job):
    return [write.pod.name for write in job.writes(DeletePod) if write.force]


def test_a_protected_pod_on_a_dead_node_is_forced():
    story, job = start()
    kill_node(story, job)
    assert forced(job) == ["train-1"]


def test_a_controller_that_restarts_its_peers_first_sees_it_terminate():
    story, job = start(is_gang=False, controller=Controller(restarts_peers=True))
    story.node("node-1", ready=False)
    story.wait(30)
    job.update(1, terminating=True)
    assert (job.deleted(), forced(job)) == (["train-1"], [])
    story.wait(3)
    assert forced(job) == ["train-1"]


def test_a_pod_that_someone_else_has_deleted_on_a_dead_node_is_forced():
    story, job = start(is_gang=False)
    job.update(1, terminating=True)
    story.node("node-1", ready=False)
    story.wait(30)
    assert forced(job) == ["train-1"]


def test_a_job_that_allows_no_force_asks_at_once_with_the_command():
    story, job = start(controller=Controller(), **LABELLED)
    kill_node(story, job)
    story.wait(5)
    assert forced(job) == []
    assert "taint node node-1 node.kubernetes.io/out-of-service" in job.incident.needs_person


def test_an_old_pod_that_lingers_on_a_dead_node_costs_nothing():
    story, job = start(controller=Controller(), **LABELLED)
    kill_node(story, job)
    job.create(1, "spare")
    back = story.now
    story.wait(100)
    assert (job.incident.resumed, job.incident.needs_person) == (back, "")


def test_a_job_that_waits_for_a_place_has_not_failed():
    story, job = start()
    story.fault("node-1", "0")
    for rank in range(3):
        job.replace(rank, f"node-{rank}" if rank != 1 else "")
    story.wait(5000)
    assert job.view.status == "recovering"
    assert job.view.reason.endswith("2 of its 3 pods have a node")
    assert "train-1: not replaced" in job.incident.needs_person
    job.bind(1, "spare")
    assert (job.view.status, job.incident.needs_person) == ("running", "")


def test_a_job_that_its_controller_brings_back_asks_for_nobody():
    story, job = start(controller=Controller(), **LABELLED)
    job.crash(1)
    story.wait(2)
    assert (job.view.status, bool(job.incident.needs_person)) == ("failed", True)
    replace_all(job, 1)
    assert (job.view.status, job.incident.needs_person) == ("running", "")


def test_launchers_recover_a_protected_job_by_their_own_strategies():
    story, job = start(pods=2, devices=2)
    launchers = Launchers(story)
    launchers.state(1, dead(), parked(), halted=True)
    launchers.state(0, parked(), parked(), halted=True)
    story.wait(2)
    assert (job.incident.action, job.deleted()) == ("recover-in-place", [])


def test_launchers_keep_the_healthy_pods_of_a_protected_job():
    story, job = start(pods=2, devices=2)
    launchers = Launchers(story)
    story.fault("node-0", "0")
    for pod_rank in range(2):
        launchers.state(pod_rank, parked(), parked(), halted=True)
    story.wait(2)
    assert job.deleted() == ["train-0"]
