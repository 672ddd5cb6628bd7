import math

import pytest
from msgspec.structs import replace

from clusterd.core.model import events
from clusterd.core.model.config import Capabilities, Rescheduling
from clusterd.core.model.effects import DeletePod, EndJob, RestartFile
from clusterd.core.model.faults import Device, Fault, Level, Part, Report
from clusterd.core.model.pods import PodPhase
from clusterd.core.model.policy import Eviction, SubHealth, Success
from tests.support.story import Story

ALL = ["train-0", "train-1", "train-2"]


@pytest.fixture
def story():
    story = Story(rescheduling=Rescheduling.ON, platform=Capabilities(has_controllers=False))
    for number in range(100):
        story.node(f"node-{number}")
    story.wait(60)
    return story


def start(story, **policy):
    return story.job(**{"pods": 3, "devices": 2, "eviction": Eviction.FORCE} | policy)


def restart_all(job, first_node=0):
    ranks = sorted(job.pods)
    job.remove(*ranks)
    for rank in ranks:
        job.create(rank, f"node-{first_node + rank}")


def verdict(job):
    return job.incident.action, job.incident.outcome


@pytest.mark.parametrize(
    ("policy", "faulty", "deleted"),
    [
        ({}, 1, ALL),
        ({"pod_rescheduling": True}, 1, ["train-1"]),
        ({"pod_rescheduling": True}, 0, ALL),
        ({"strategies": "recover"}, 2, ["train-2"]),
        ({"strategies": "recover"}, 0, ALL),
        ({"never_widen": True}, 0, ["train-0"]),
        ({"pod_rescheduling": True, "restarts_job_on_eviction": True}, 1, ALL),
        ({"eviction": Eviction.OFF}, 1, []),
        ({"platform_driven": True}, 1, []),
    ],
)
def test_which_pods_go(story, policy, faulty, deleted):
    job = start(story, **policy)
    story.fault(f"node-{faulty}", "1")
    assert job.deleted() == deleted
    assert job.incident.reason


@pytest.mark.parametrize(("pods", "why"), [(1, "it has one pod"), (3, "the others depend on")])
def test_the_reason_for_a_faulty_rank_zero_fits_the_job(story, pods, why):
    job = start(story, pods=pods, pod_rescheduling=True)
    story.fault("node-0", "1")
    assert why in job.incident.reason


def test_a_plain_worker_of_rank_zero_goes_alone(story):
    job = start(story, pod_rescheduling=True)
    job.update(0, never_leads=True)
    story.fault("node-0", "1")
    assert job.deleted() == ["train-0"]


@pytest.mark.parametrize(
    "fault",
    [
        {"device": "7"},
        {"device": "1", "level": Level.NOT_HANDLE},
        {"device": "1", "level": Level.SUB_HEALTH},
        {"device": "1", "level": Level.PRE_SEPARATE},
        {"device": "1", "level": Level.FREE_RESTART},
        {"device": "1", "part": Part.NETWORK},
        {"level": Level.PRE_SEPARATE_NODE},
    ],
)
def test_faults_that_evict_nobody(story, fault):
    job = start(story)
    story.fault("node-1", **fault)
    story.wait(3600)
    assert job.deleted() == []


@pytest.mark.parametrize("how", ["not ready", "gone", "host fault"])
def test_a_broken_node_loses_its_pod(story, how):
    job = start(story, pod_rescheduling=True, eviction=Eviction.GRACE)
    if how == "gone":
        story.post(events.NodeGone("node-1"))
    elif how == "not ready":
        story.node("node-1", ready=False)
        story.wait(30)
    else:
        story.fault("node-1")
    assert [(w.pod.name, w.force) for w in job.writes(DeletePod)] == [("train-1", how == "gone")]
    job.replace(1, "node-9")
    assert verdict(job) == ("reschedule-pod", "recovered")
    assert [(w.restarts, w.after_rescheduling) for w in job.writes(RestartFile)] == [(1, True)]


def test_grace_turns_to_force_after_fifteen_minutes(story):
    job = start(story, pod_rescheduling=True, eviction=Eviction.GRACE)
    story.fault("node-1", "1")
    job.update(1, terminating=True)
    story.wait(899)
    assert [write.force for write in job.writes(DeletePod)] == [False]
    story.wait(200)
    assert [write.force for write in job.writes(DeletePod)] == [False, True]


@pytest.mark.parametrize(
    ("strategy", "force", "saves"),
    [(SubHealth.FORCE_EXIT, True, False), (SubHealth.GRACE_EXIT, False, True)],
)
def test_sub_health_strategies_set_the_manner(story, strategy, force, saves):
    job = start(story, sub_health=strategy, eviction=Eviction.FORCE if saves else Eviction.GRACE)
    story.fault("node-1", "1", Level.SUB_HEALTH)
    assert [write.force for write in job.writes(DeletePod)] == [force] * 3
    restart_all(job, 10)
    assert [w.save_and_exit for w in job.writes(RestartFile)] == ([True, False] if saves else [])
    assert not story.view("node-1").takes_pods


def test_a_replacement_that_finds_no_place_takes_its_super_pod_and_then_the_job(story):
    job = start(story, pods=6, pod_rescheduling=True, pods_per_super_pod=2)
    story.fault("node-3", "1")
    assert job.deleted() == ["train-3"]
    job.replace(3, "")
    story.wait(5.9)
    assert job.deleted() == []
    story.wait(0.2)
    assert job.deleted() == ["train-2"]
    job.replace(2, "")
    story.wait(6)
    assert job.deleted() == [f"train-{rank}" for rank in range(6)]
    restart_all(job, 10)
    assert verdict(job) == ("reschedule-job", "recovered")
    assert job.view.reschedulings == 1


def test_when_process_recovery_gives_up_the_whole_job_goes(story):
    job = start(story, strategies="recover").connect()
    story.fault("node-1", "1")
    job.replace(1, "")
    job.report_fault(3)
    story.wait(1)
    job.report_stop()
    story.wait(1)
    job.offer()
    story.wait(268)
    assert job.deleted() == ["train-1"]
    story.wait(5)
    assert job.deleted() == ALL


@pytest.mark.parametrize(
    ("policy", "rounds", "named"),
    [
        ({"retries": 10}, 10, "fault-retry-times allows 10"),
        ({"retries": 10, "restart_limit": 3}, 3, "backoffLimit allows 3"),
        ({"retries": 2, "restart_limit": 3}, 2, "fault-retry-times allows 2"),
        ({}, 0, "fault-retry-times is not set"),
        ({"retries": 3, "eviction": Eviction.OFF}, 0, "neither grace nor force"),
        (
            {"eviction": Eviction.OFF, "restarts_job_on_failure": True, "restart_limit": 3},
            3,
            "allows 3",
        ),
    ],
)
def test_a_job_that_always_fails_spends_its_budget_over_restarts(story, policy, rounds, named):
    job = start(story, pod_rescheduling=True, **policy)
    for _ in range(rounds + 1):
        for rank in (2, 1, 0):
            job.crash(rank)
        story.restart()
        if job.deleted():
            restart_all(job)
    assert len(job.writes(DeletePod)) == 3 * rounds
    (end,) = job.writes(EndJob)
    assert not end.succeeded
    assert named in end.reason
    assert (job.view.status, job.view.reason) == ("failed", end.reason)
    assert [i.outcome for i in job.incidents] == ["recovered"] * rounds + ["failed"]
    assert all(story.view(f"node-{number}").takes_pods for number in range(3))


def test_the_fourth_hardware_fault_ends_a_job_with_a_limit_of_three(story):
    job = start(story, restart_limit=3)
    for round_ in range(4):
        story.fault(job.pods[1].node, "1")
        if job.deleted():
            restart_all(job, 10 * (round_ + 1))
    assert (job.view.status, job.view.reschedulings) == ("failed", 3)


def test_thirty_pods_that_fail_together_take_one_recovery(story):
    job = start(story, pods=32, retries=5, pod_rescheduling=True)
    for rank in range(1, 31):
        job.crash(rank)
        story.wait(0.05)
    assert len(job.deleted()) == 30
    for rank in range(1, 31):
        job.replace(rank, f"node-{rank}")
    assert job.view.reschedulings == 1
    assert [(i.action, i.outcome) for i in job.incidents] == [("reschedule-pod", "recovered")]


def test_a_hardware_report_just_after_the_crash_gets_the_blame(story):
    job = start(story, pod_rescheduling=True)
    job.crash(1)
    story.wait(0.5)
    story.fault("node-1", "1")
    assert job.deleted() == ["train-1"]


def test_a_replacement_that_fails_is_charged_again(story):
    job = start(story, retries=5, pod_rescheduling=True, never_widen=True)
    job.crash(1)
    job.crash(2)
    story.wait(1)
    job.replace(2, "")
    job.replace(1, "node-1")
    job.crash(1)
    story.wait(1)
    assert job.view.reschedulings == 2
    assert [(one.outcome, one.relapses) for one in job.incidents] == [("open", 1)]


def test_a_replacement_that_never_comes_ends_at_a_deadline_that_names_it(story):
    job = start(story, never_widen=True)
    story.fault("node-1", "1")
    job.remove(1)
    story.wait(1199)
    assert job.incident.outcome == "open"
    story.wait(2)
    assert job.incident.outcome == "failed"
    assert job.view.reason == "pod train-1: not replaced in 20 min"


def test_a_container_that_restarts_in_place_is_not_rescheduled(story):
    job = start(story)
    job.update(1, backing_off=True, exit_code=1)
    story.wait(10)
    job.update(1, backing_off=False, restarts=1)
    assert job.deleted() == []
    assert verdict(job) == ("none", "recovered")
    assert "restartPolicy" in job.incident.reason


@pytest.mark.parametrize(("exit_code", "deleted"), [(137, ["train-1"]), (1, [])])
def test_restart_policy_exit_code(story, exit_code, deleted):
    job = start(story, eviction=Eviction.OFF)
    job.update(1, replaced_if_killed=True)
    job.crash(1, exit_code)
    story.wait(1)
    assert job.deleted() == deleted
    assert (job.view.status == "failed") is (not deleted)


@pytest.mark.parametrize(
    ("success", "needed"), [(Success.ANY_POD, 1), (Success.ALL_PODS, 3), (Success.NEVER, None)]
)
def test_success_policy(story, success, needed):
    job = start(story, success=success)
    for done in (1, 2, 3):
        job.update(done - 1, phase=PodPhase.SUCCEEDED, exit_code=0)
        assert (job.view.status == "succeeded") is (needed is not None and done >= needed)
    assert [end.succeeded for end in job.writes(EndJob)] == ([True] if needed else [])


def test_a_deletion_is_ordered_again_after_a_crash_until_it_is_acknowledged(story):
    job = start(story, pod_rescheduling=True)
    story.acknowledges_writes = False
    story.fault("node-1", "1")
    story.acknowledges_writes = True
    story.restart()
    story.restart()
    first, again = job.writes(DeletePod)
    assert first == again
    assert job.view.reschedulings == 1


def test_nothing_is_deleted_while_the_platform_cannot_be_seen(story):
    job = start(story)
    story.post(events.PlatformLost())
    story.fault("node-1", "1")
    story.wait(3600)
    assert job.deleted() == []
    story.post(events.Synced())
    assert job.deleted() == ALL


def test_the_pods_of_a_job_that_is_being_deleted_have_not_failed(story):
    job = start(story, retries=3)
    job.update(1, terminating=True, phase=PodPhase.FAILED, exit_code=143)
    story.wait(5)
    assert (job.deleted(), job.incidents) == ([], [])


def test_the_deadlines_of_what_has_gone_are_not_kept_until_they_come():
    story = Story(rescheduling=Rescheduling.ON)
    job = start(story)
    story.fault("node-1", "1")
    assert story.core.next_deadline < math.inf
    story.post(events.JobGone(job.id), events.FaultsReported("node-1", "device-plugin", None))
    job.remove(*job.pods)
    story.post(*(events.NodeGone(f"node-{number}") for number in range(3)))
    story.post()
    assert story.core.next_deadline == math.inf


@pytest.mark.parametrize("phase", ["failing", "deleting", "waiting"])
def test_a_job_and_its_nodes_deleted_in_any_phase_leave_nothing(phase):
    story = Story(rescheduling=Rescheduling.ON)
    story.acknowledges_writes = False
    job = start(story, retries=1, pod_rescheduling=True)
    job.crash(1)
    if phase != "failing":
        story.fault("node-1", "1")
    if phase == "waiting":
        job.replace(1, "")
    story.post(events.JobGone(job.id), events.FaultsReported("node-1", "device-plugin", None))
    job.remove(*job.pods)
    story.post(*(events.NodeGone(f"node-{number}") for number in range(3)))
    story.wait(7200)
    for world in (story.core.world, (story.restart(), story.core.world)[1]):
        left = (
            world.jobs,
            world.nodes,
            world.pods,
            world.rosters,
            world.departed,
            world.pending_writes,
        )
        assert not any((*left, world.incidents, world.isolated, world.refused_nodes))


@pytest.mark.parametrize(
    ("mode", "other", "deleted"),
    [
        ("off", "", []),
        ("auto", "the plugin bound its pods", []),
        ("auto", "", ALL),
        ("on", "x", ALL),
    ],
)
def test_it_deletes_only_where_nobody_else_does(mode, other, deleted):
    story = Story(rescheduling=Rescheduling(mode))
    story.post(events.PluginSeen(bool(other)))
    job = start(story, other_rescheduler=other)
    story.fault("node-1", "1")
    assert job.deleted() == deleted
    assert bool(story.view("node-1").closed) is bool(deleted)
    if not deleted:
        assert "It would replace the whole job" in job.incident.reason


def test_unknown_devices_are_learnt_from_the_agent_or_else_all_count(story):
    job = start(story, pod_rescheduling=True, devices=0)
    for rank in range(3):
        job.update(rank, wants=1, devices_unnamed=True, resource="nvidia.com/gpu")
    devices = tuple(Device(str(i), resource="nvidia.com/gpu") for i in range(2))
    faults = (Fault("79", Level.SEPARATE, unit="1"),)
    holders = (("default", "train-1", ("0",)),)
    story.post(events.AgentReported("node-1", Report(faults, devices, holders=holders)))
    assert job.deleted() == []
    story.post(events.AgentReported("node-2", Report(faults, devices)))
    assert job.deleted() == ["train-2"]
    assert "against train-2 as it is unknown which devices that holds" in job.incident.reason


def test_a_job_that_cannot_be_rescheduled_still_gets_to_save(story):
    job = start(story, strategies="dump").connect()
    job.crash(1)
    story.wait(6)
    job.report_fault(2)
    assert job.heard() == ["save"]
    story.wait(120)
    assert job.writes(EndJob) == []
    job.report_status()
    assert job.view.status == "failed"


@pytest.mark.parametrize(("waiting", "deleted"), [(True, ALL), (False, [])])
def test_a_crash_counts_only_until_the_container_runs_again(story, waiting, deleted):
    job = start(story, retries=3)
    job.update(1, restarts=1, exit_code=1, backing_off=waiting)
    story.wait(5)
    assert job.deleted() == deleted


def test_a_spent_budget_does_not_end_a_job_that_is_only_sub_healthy(story):
    job = start(story, restart_limit=1, sub_health=SubHealth.FORCE_EXIT)
    story.fault("node-1", "1")
    restart_all(job, 10)
    story.fault("node-11", "1", Level.SUB_HEALTH)
    assert (job.writes(EndJob), job.view.reschedulings) == ([], 1)


def test_a_pause_lets_a_hot_switch_that_is_under_way_complete(story):
    job = start(story, strategies="recover", sub_health=SubHealth.HOT_SWITCH).connect()
    story.fault("node-1", "1", Level.SUB_HEALTH)
    story.post(events.Pause("ops", "maintenance"))
    story.post(events.PodSeen(replace(job.pods[1], uid="stand-in", node="node-9", backup=True)))
    story.wait(1)
    job.offer("migration")
    assert job.deleted() == ["train-1"]
