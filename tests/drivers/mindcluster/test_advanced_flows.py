"""Elastic training, hot switches, operators' pauses, super pods and outside platforms."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import RestartFile
from clusterd.core.model.events import Status
from clusterd.core.model.faults import FaultType, Level
from clusterd.core.model.incidents import Action, Outcome
from clusterd.core.model.pods import Steering
from clusterd.core.model.policy import Eviction, Strategy, SubHealth
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.messages import (
    ConfirmFaults,
    MaintenanceReport,
    MaintenanceResult,
    MarkNodeFaulty,
    NicOrder,
    RecoverySwitch,
    ReleaseMemory,
    StressOrder,
    SuperPodRelease,
    SwitchPod,
)
from clusterd.drivers.mindcluster.signals import Result, StressResult, StressVerdict
from tests.support.story import Story


@pytest.fixture
def story():
    return Story()


def offered(story, strategies, **fields):
    job = story.job(pods=4, strategies=strategies, **fields).connect()
    job.report_fault(9)
    job.report_stop()
    story.wait(1)
    job.heard()
    job.offer()
    return job


# Elastic training


def scaled_in(story):
    job = offered(story, "downgrade,dump")
    job.report_status(Result.ISOLATING, "downgrade", [*range(8, 16), *range(24, 32)])
    job.report_status(Result.OK, "downgrade")
    assert job.heard() == ["downgrade ranks=8-15 pods=1", "isolate pods=3"]
    return job


def test_a_job_trains_on_for_days_and_grows_back_when_all_its_pods_have_returned(story):
    job = scaled_in(story)
    job.replace(1)
    story.wait(3 * 86400)
    assert (job.heard(), job.phase, job.incident.needs_person) == ([], "scaled-in", "")
    job.replace(3, "other-spare")
    assert job.heard() == ["upgrade ranks=8-15 pods=1"]
    job.report_status(Result.OK, "upgrade")
    assert (job.phase, job.incident.outcome) == ("idle", Outcome.RECOVERED)


def test_isolate_is_sent_even_with_no_list_and_keeps_its_distance_from_the_upgrade(story):
    job = offered(story, "downgrade")
    job.replace(1)
    job.report_status(Result.OK, "downgrade")
    assert job.heard() == ["downgrade ranks=8-15 pods=1", "isolate"]
    story.wait(0.31)
    assert job.heard() == ["upgrade ranks=8-15 pods=1"]


@pytest.mark.parametrize(("patience", "wait"), [(None, 20), (100, 90), (5, 20), (4000, 20)])
def test_with_rescheduling_on_replacements_get_their_chance_first(story, patience, wait):
    job = story.job(strategies="downgrade", eviction=Eviction.FORCE).connect()
    job.update(0, client_patience=patience)
    job.report_fault(9)
    job.report_stop()
    job.offer()
    story.wait(wait - 0.1)
    assert job.phase == "preparing"
    story.wait(0.2)
    assert job.heard()[-1] == "downgrade ranks=8-15 pods=1"


def test_replacements_that_come_in_time_mean_a_dump_instead(story):
    job = offered(story, "downgrade,dump", pod_rescheduling=True)
    job.replace(1)
    assert job.heard() == ["dump ranks=8-15 pods=1"]


def test_a_job_scales_in_when_no_replacement_comes(story):
    job = offered(story, "recover,downgrade", replacement_timeout=30)
    story.wait(30)
    assert job.heard() == ["recover ranks=8-15", "downgrade ranks=8-15 pods=1"]


def test_a_job_whose_pods_are_never_replaced_still_gets_to_scale_in(story):
    job = story.job(strategies="downgrade").connect()
    job.crash(1)
    story.wait(6)
    job.report_fault(9)
    job.report_stop()
    job.offer()
    job.report_status()
    story.wait(86400)
    assert job.phase == "scaled-in"


def test_a_scaled_in_job_fails_with_its_leader(story):
    job = scaled_in(story)
    job.crash(0)
    story.wait(60)
    assert (job.phase, job.view.status) == ("idle", "failed")


def test_a_job_cannot_do_without_its_leader(story):
    job = story.job(strategies="downgrade,dump").connect()
    job.report_fault(1)
    job.report_stop()
    job.offer()
    assert job.heard()[-1] == "dump ranks=0-7 pods=0"


def test_a_faulty_pod_that_was_never_told_to_exit_is_isolated(story):
    job = story.job(pods=3, strategies="recover-in-place,downgrade").connect()
    job.report_fault(9)
    job.report_stop()
    story.wait(1)
    job.offer("downgrade")
    job.report_status(Result.ISOLATING, isolated=range(8, 16))
    assert job.heard()[1:] == ["global ranks=9", "downgrade ranks=8-15 pods=1", "isolate pods=1"]


def test_both_reports_count_even_if_the_job_cannot_move_between_them(story):
    job = offered(story, "downgrade")
    story.post(events.StoreLost())
    job.report_status(Result.ISOLATING, "downgrade", range(24, 32))
    job.report_status(Result.OK, "downgrade")
    story.post(events.Stalled())
    assert (job.heard()[-1], job.phase) == ("isolate pods=3", "scaled-in")


def test_isolate_is_repeated_after_a_broken_stream_for_the_pods_that_are_left(story):
    job = scaled_in(story)
    story.wait(1)
    assert job.connect().heard() == ["isolate pods=3"]
    job.remove(3)
    story.wait(1)
    assert job.connect().heard() == ["isolate"]


def test_a_downgrade_that_gets_no_report_is_not_sent_again(story):
    job = offered(story, "downgrade")
    story.wait(901)
    assert job.heard() == ["downgrade ranks=8-15 pods=1", "kill"]


def test_faults_of_pods_that_were_given_up_are_ignored(story):
    job = scaled_in(story)
    story.fault("node-3", "0")
    job.report_fault(9, 24)
    story.wait(60)
    assert (job.heard(), job.phase) == ([], "scaled-in")


def test_a_new_hardware_fault_while_scaled_in_ends_in_a_dump(story):
    job = scaled_in(story)
    story.fault("node-2", "0")
    story.wait(1)
    job.report_fault(16)
    job.report_stop()
    job.offer()
    assert job.heard() == [
        "pre-exit ranks=16 pods=2",
        "stop ranks=9,16",
        "global ranks=8-31 pods=1-3",
        "dump ranks=8-23 pods=1-2",
    ]
    assert job.signals[-1].id != job.signals[0].id


def test_a_failed_upgrade_falls_back(story):
    job = scaled_in(story)
    story.wait(1)
    job.replace(1)
    job.replace(3, "other-spare")
    job.report_status(Result.CAN_DUMP, "upgrade")
    assert job.heard()[-1].startswith("dump")


# Sub-health


@pytest.mark.parametrize(("handling", "strategies", "signals"), [
    (SubHealth.IGNORE, "dump", []),
    (SubHealth.FORCE_EXIT, "dump", []),
    (SubHealth.GRACE_EXIT, "recover,dump", []),
    (SubHealth.GRACE_EXIT, "dump", ["pre-exit ranks=11 pods=1"]),
])  # fmt: skip
def test_sub_health_stops_only_a_job_that_asks_to_save_first(story, handling, strategies, signals):
    job = story.job(strategies=strategies, sub_health=handling).connect()
    story.fault("node-1", "3", Level.SUB_HEALTH)
    story.wait(60)
    assert job.heard() == signals


def switching(story, phase="awaiting-backup", **fields):
    job = story.job(pods=3, strategies="recover", sub_health=SubHealth.HOT_SWITCH, **fields)
    job.connect()
    story.fault("node-1", "3", Level.SUB_HEALTH)
    job.old = job.pods[1]
    steps = {
        "awaiting-backup": lambda: (story.wait(1), job.create(1, "spare", backup=True)),
        "awaiting-pause": lambda: job.offer("migration"),
        "awaiting-deletion": lambda: (
            story.post(events.PodGone(job.old.uid)),
            job.update(1, backup=False),
        ),
    }
    while job.phase not in (phase, "idle"):
        steps[job.phase]()
    return job


def switch_steps(job):
    return [(write.step, write.pod.uid) for write in job.writes(SwitchPod)]


def test_a_stand_in_takes_over_from_a_sub_healthy_pod(story):
    job = switching(story, "migrating")
    job.report_status(Result.OK, "migration")
    assert job.heard() == ["switch-prepare ranks=8-15", "switch-backup-up", "migration"]
    old, new = job.old.uid, job.pods[1].uid
    assert switch_steps(job) == [("create-backup", old), ("evict", old), ("adopt", new)]
    assert (job.incident.action, job.incident.outcome) == (Action.HOT_SWITCH, Outcome.RECOVERED)
    job.report_fault(9)
    job.report_stop()
    assert job.heard()[-1] == "global ranks=8-15 pods=1"


def test_a_switch_notes_when_training_paused(story):
    job = switching(story)
    story.wait(40)
    assert job.incident.training_stopped_at is None
    story.restart()
    job.connect().create(1, "spare", backup=True)
    assert job.incident.training_stopped_at == story.now > job.incident.opened


def test_pods_are_switched_one_at_a_time_and_never_the_leader(story):
    job = story.job(pods=4, sub_health=SubHealth.HOT_SWITCH)
    for node in (3, 0, 2):
        story.fault(f"node-{node}", "0", Level.SUB_HEALTH)
    assert job.connect().heard() == ["switch-prepare ranks=16-23"]


@pytest.mark.parametrize(("framework", "ailing", "why"), [
    ("tensorflow", 1, "PyTorch or MindSpore"), ("pytorch", 11, "the limit is 10")
])  # fmt: skip
def test_hot_switching_is_off_for_a_job_that_cannot_do_it(story, framework, ailing, why):
    job = story.job(pods=12, sub_health=SubHealth.HOT_SWITCH, framework=framework)
    for node in range(1, ailing + 1):
        story.fault(f"node-{node}", "0", Level.SUB_HEALTH)
    assert job.connect().heard() == []
    assert why in job.incident.reason


def test_no_switch_begins_if_the_old_pod_could_not_be_deleted():
    job = switching(Story(rescheduling=Rescheduling.ON))
    assert job.heard() == []
    assert "fault-scheduling" in job.incident.reason


def test_a_switch_waits_while_the_server_is_paused():
    story = Story(rescheduling=Rescheduling.ON)
    story.post(events.Pause("operator", "maintenance"))
    job = switching(story, eviction=Eviction.FORCE)
    assert job.heard() == []
    story.post(events.Resume("operator", "done"))
    assert job.heard() == ["switch-prepare ranks=8-15"]


def test_a_stand_in_that_comes_after_the_switch_was_called_off_is_discarded_once(story):
    job = switching(story)
    story.wait(61)
    job.create(1, backup=True)
    story.wait(60)
    assert switch_steps(job)[1:] == [("keep", job.old.uid), ("discard", job.pods[1].uid)]


def test_without_a_stand_in_the_switch_is_called_off_for_good(story):
    job = switching(story)
    job.create(1, backup=True)
    story.wait(59.9)
    assert job.phase == "awaiting-backup"
    story.wait(0.2)
    assert job.heard()[-1] == "switch-cancel"
    assert switch_steps(job)[1:] == [("keep", job.old.uid), ("discard", job.pods[1].uid)]
    story.restart()
    story.fault("node-2", "0", Level.SUB_HEALTH)
    assert job.connect().heard() == []


@pytest.mark.parametrize(("phase", "mishap"), [
    ("awaiting-pause", lambda job: job.offer("exit")),
    ("awaiting-pause", lambda job: job.offer("")),
    ("awaiting-pause", lambda job: job.story.wait(901)),
    ("awaiting-deletion", lambda job: job.story.wait(31)),
    ("migrating", lambda job: job.report_status(Result.FAILED)),
    ("migrating", lambda job: job.story.wait(901)),
])  # fmt: skip
def test_a_switch_that_fails_after_the_pause_restarts_the_job(story, phase, mishap):
    job = switching(story, phase)
    mishap(job)
    assert (job.phase, switch_steps(job)[-1]) == ("idle", ("evict", job.pods[0].uid))
    assert job.incident.action is Action.RESCHEDULE_JOB


def test_a_switch_goes_on_if_the_old_pod_has_already_gone(story):
    job = switching(story, "awaiting-pause")
    story.post(events.PodGone(job.old.uid))
    job.offer("migration")
    assert job.heard()[-1] == "migration"


@pytest.mark.parametrize("phase", ["awaiting-backup", "awaiting-pause"])
def test_a_fault_during_a_switch_starts_a_recovery_with_no_cancel(story, phase):
    job = switching(story, phase)
    job.heard()
    job.report_fault(17)
    story.wait(1)
    assert job.heard() == ["stop ranks=17"]
    assert ("keep", job.old.uid) in switch_steps(job)


# NIC switches and stress tests

SWITCH = messages.SwitchNics("train", {"node-1": (("3", True), ("1", False))})
STRESS = messages.StressTest("train", {"node-1": (0, 1)})


def in_super_pod(story, strategies="recover,dump", pods=2, **fields):
    job = story.job(pods=pods, strategies=strategies, **fields)
    for rank in range(pods):
        story.node(f"node-{rank}", shared_memory_ids=(f"id-{rank}",))
        job.update(rank, super_pod=rank // 2)
    return job.connect()


def working(story, request, **fields):
    job = in_super_pod(story, shares_memory=False, **fields)
    story.post(request)
    job.report_stop()
    story.wait(1)
    job.heard()
    return job


def verdict(story):
    return story.all(MaintenanceReport)[-1].verdict


def results(job, verdicts):
    found = tuple(StressResult(rank, "0", verdict) for rank, verdict in verdicts.items())
    job.story.post(messages.StressReport(job.id, found))
    job.story.wait(1)


def test_links_are_switched_by_rank_while_training_pauses(story):
    job = working(story, SWITCH)
    assert story.all(NicOrder) == [NicOrder(job.id, ((9, False), (11, True)))]
    story.post(messages.NicReport(job.id, True))
    assert (job.heard(), verdict(story)) == (["continue"], None)
    job.report_status()
    assert (job.phase, verdict(story), job.incidents) == ("idle", MaintenanceResult.DONE, [])


@pytest.mark.parametrize(("request_", "text"), [
    (messages.SwitchNics("train", {}), "no node is named"),
    (messages.SwitchNics("train", {"x": (("0", True),)}), "node:x not exist in job:train"),
    (messages.SwitchNics("train", {"node-1": ()}), "dev or op is empty"),
    (messages.SwitchNics("train", {"node-1": (("9", True),)}), "device:9 not exist in node:node-1"),
    (SWITCH, "node:node-1 should operate in superPodID"),
    (messages.StressTest("train"), "stress test node is nil"),
    (messages.StressTest("train", {"node-1": ()}), "node:node-1 stress test ops is 0"),
    (messages.StressTest("train", {"x": (0,)}), "node:x not exist in job:train"),
    (messages.StressTest("train", {"node-1": (2,)}), "op:2 not exist in support operation:[0 1]"),
    (messages.StressTest("train", {}, (1, 1)), "node:AllNodes stress test ops should not repeat"),
])  # fmt: skip
def test_a_request_that_makes_no_sense_is_refused_and_pauses_nothing(story, request_, text):
    job = story.job(strategies="recover").connect()
    assert story.post(request_) == events.Reply(Status.INVALID, text)
    assert job.heard() == []


def test_a_request_needs_a_running_job_that_is_doing_nothing_else(story):
    job = in_super_pod(story)
    assert story.post(STRESS, SWITCH).status is Status.BUSY
    job.remove(1)
    assert story.post(STRESS).text == "job:train is not running"


@pytest.mark.parametrize(("mishap", "expected"), [
    (lambda job: job.story.post(messages.NicReport(job.id, False)), MaintenanceResult.FAILED),
    (lambda job: job.report_status(Result.CAN_DUMP), MaintenanceResult.RANK_FAILED),
    (lambda job: job.story.wait(900), MaintenanceResult.TIMED_OUT),
])  # fmt: skip
def test_a_failed_switch_saves_and_restarts_the_job(story, mishap, expected):
    job = working(story, SWITCH)
    mishap(job)
    job.report_stop()
    job.offer()
    job.report_status()
    assert (job.heard(), verdict(story)) == (["stop", "global", "dump", "kill"], expected)


def test_mindspore_does_not_save_after_a_failed_switch(story):
    job = working(story, SWITCH, framework="mindspore")
    story.post(messages.NicReport(job.id, False))
    job.report_stop()
    job.offer()
    assert job.heard() == ["stop", "global", "kill"]


@pytest.mark.parametrize(("resuming", "silent", "expected"), [
    (False, False, MaintenanceResult.PAUSE_FAILED),
    (False, True, MaintenanceResult.PAUSE_TIMED_OUT),
    (True, False, MaintenanceResult.RESUME_FAILED),
    (True, True, MaintenanceResult.RESUME_TIMED_OUT),
])  # fmt: skip
def test_a_job_that_cannot_pause_or_go_on_is_killed(story, resuming, silent, expected):
    job = in_super_pod(story)
    story.post(SWITCH)
    if resuming:
        job.report_stop()
        story.post(messages.NicReport(job.id, True))
    if not silent:
        (job.report_status if resuming else job.report_stop)(Result.MUST_EXIT)
    story.wait(901)
    assert (job.heard()[-1], verdict(story)) == ("kill", expected)


def test_training_goes_on_if_nobody_listens_for_the_order(story):
    job = working(story, SWITCH)
    story.post(messages.OrderUndeliverable(job.id))
    assert (job.heard(), verdict(story)) == (["continue"], MaintenanceResult.UNDELIVERABLE)


def test_stray_replies_are_discarded(story):
    job = in_super_pod(story)
    story.post(messages.NicReport(job.id, False), SWITCH)
    job.report_stop()
    job.report_status(Result.MUST_EXIT)
    story.post(messages.StressReport(job.id, ()))
    assert (job.phase, verdict(story)) == ("working", None)


def test_a_stress_test_holds_new_processes_back_until_it_has_passed(story):
    job = working(story, STRESS)
    assert story.all(StressOrder)[0].operations == tuple((r, (0, 1)) for r in range(8, 16))
    assert job.signals[0].timeout == 900
    assert (job.signals[1].kind, job.writes(RestartFile)[-1].flushing) == ("hold-starts", True)
    results(job, {8: StressVerdict.PASSED, 9: StressVerdict.NOT_RUN})
    assert (job.heard(), verdict(story)) == (["release-starts", "continue"], MaintenanceResult.DONE)
    assert not job.writes(RestartFile)[-1].flushing
    assert len({signal.id for signal in job.signals}) == 3


@pytest.mark.parametrize(("found", "ranks", "condemned"), [
    (StressVerdict.FAULT_FOUND, "8-15", ["node-1"]),
    (StressVerdict.TIMED_OUT, "9", []),
    (StressVerdict.VOLTAGE_NOT_RESTORED, "9", []),
])  # fmt: skip
def test_a_failed_stress_test_starts_a_recovery(story, found, ranks, condemned):
    job = working(story, STRESS)
    results(job, {9: found})
    assert job.heard() == ["release-starts", f"stop ranks={ranks}"]
    assert [write.node for write in job.writes(MarkNodeFaulty)] == condemned


def test_a_result_for_a_rank_that_was_not_tested_condemns_nothing(story):
    job = working(story, STRESS)
    results(job, {0: StressVerdict.FAULT_FOUND, 99: StressVerdict.FAULT_FOUND})
    assert (job.writes(MarkNodeFaulty), job.phase) == ([], "resuming")


def test_a_rank_that_fails_under_test_is_recovered_once_the_result_is_in(story):
    job = working(story, STRESS)
    story.wait(800)
    job.report_status(Result.CAN_DUMP)
    job.report_fault(9)
    story.wait(800)
    assert (job.heard(), verdict(story)) == ([], MaintenanceResult.RANK_FAILED)
    results(job, {8: StressVerdict.PASSED})
    assert job.heard() == ["release-starts", "stop ranks=9"]


def test_processes_may_start_again_even_after_a_test_that_never_answered(story):
    job = working(story, STRESS)
    story.wait(901)
    assert (job.heard(), verdict(story)) == (
        ["release-starts", "stop"],
        MaintenanceResult.TIMED_OUT,
    )


def test_the_release_of_starts_is_repeated_until_it_must_have_arrived(story):
    job = working(story, STRESS)
    results(job, {8: StressVerdict.PASSED})
    job.heard()
    job.connect()
    story.wait(1)
    assert job.heard() == ["continue", "release-starts"]


def test_a_rank_that_fails_as_training_resumes_is_recovered(story):
    job = working(story, SWITCH)
    story.post(messages.NicReport(job.id, True))
    job.report_fault(9)
    story.wait(1)
    assert job.heard() == ["continue", "stop ranks=9"]


def test_a_pause_that_has_not_gone_out_gives_way_to_a_recovery(story):
    job = in_super_pod(story)
    job.disconnect()
    story.post(SWITCH)
    job.report_fault(9)
    assert (job.connect().heard(), verdict(story)) == (
        ["stop ranks=9"],
        MaintenanceResult.PAUSE_FAILED,
    )


# Super pods


def test_healthy_nodes_get_ten_seconds_to_let_go_of_a_faulty_nodes_memory(story):
    job = in_super_pod(story, pods=4)
    job.report_fault(9)
    job.report_stop()
    (release,) = job.writes(ReleaseMemory)
    assert release.super_pods == (SuperPodRelease(0, ("id-1",), ("node-0",)),)
    story.wait(5)
    job.report_fault(25)
    assert job.writes(ReleaseMemory)[-1].faulty_nodes == ("node-1", "node-3")
    story.wait(4.9)
    assert job.phase == "assessing"
    story.wait(0.2)
    assert job.phase == "deciding"


@pytest.mark.parametrize("end", [
    lambda job: job.report_status(),
    lambda job: job.story.post(events.JobGone(job.id)),
    lambda job: job.replace(1, "node-1", returned_in_place=True),
])  # fmt: skip
def test_the_memory_is_readmitted_ten_seconds_after_the_end_even_over_a_restart(story, end):
    job = in_super_pod(story)
    job.report_fault(9)
    job.report_stop()
    story.wait(10)
    job.offer()
    end(job)
    story.restart()
    story.wait(9.9)
    assert job.writes(ReleaseMemory)[-1].super_pods
    story.wait(0.2)
    assert job.writes(ReleaseMemory)[-1].super_pods == ()


@pytest.mark.parametrize(("fields", "kind", "ranks"), [
    ({"shares_memory": False}, FaultType.OTHER, [9]),
    ({}, FaultType.MEMORY, [9]),
    ({}, FaultType.OTHER, [1, 9]),
])  # fmt: skip
def test_nothing_waits_where_there_is_no_memory_to_release(story, fields, kind, ranks):
    job = in_super_pod(story, "retry,recover", **fields)
    job.report_fault(*ranks, kind=kind)
    job.report_stop()
    assert (job.phase, job.writes(ReleaseMemory)) == ("deciding", [])


def test_a_rack_that_is_moving_gets_twelve_seconds(story):
    job = story.job(strategies="recover", rack_blocks=True, scheduled=False).connect()
    job.report_fault(9)
    job.report_stop()
    story.wait(11.9)
    assert job.phase == "assessing"
    story.wait(0.2)
    assert job.phase == "deciding"


# Jobs that an outside platform drives


def steered(story, kind=FaultType.OTHER, **steering):
    job = story.job(pods=3, strategies="retry,recover,dump", platform_driven=True).connect()
    job.report_fault(9, kind=kind)
    assert (job.heard(), job.phase) == ([], "asking-platform")
    job.change(steering=Steering(**steering))
    return job


def test_the_platform_names_the_strategy_adds_ranks_and_provides_the_rank_table(story):
    job = steered(story, strategy=Strategy.RECOVER)
    job.report_stop()
    assert job.writes(ConfirmFaults)[-1].ranks == ((9, FaultType.OTHER),)
    added = ((17, FaultType.OTHER), (999, FaultType.OTHER))
    job.change(steering=Steering(Strategy.RECOVER, faults=added))
    job.offer()
    assert job.heard() == ["stop ranks=9", "global ranks=8-23 pods=1-2"]
    job.change(steering=Steering(Strategy.RECOVER, faults=added, rank_table_ready=True))
    assert job.heard() == ["recover ranks=8-23"]


def test_the_platform_can_have_a_step_retried(story):
    job = steered(
        story, FaultType.MEMORY, strategy=Strategy.RETRY, faults=((10, FaultType.MEMORY),)
    )
    job.report_stop()
    job.offer()
    assert job.heard()[-1] == "retry ranks=9-10:memory pods=1"


def test_the_platform_can_ask_for_a_dump_and_takes_over_after_it(story):
    job = steered(story, strategy=Strategy.DUMP)
    job.report_status()
    assert job.heard() == ["save", "closing-exit pods=1"]
    assert (job.phase, job.writes(RecoverySwitch)[-1].paused) == ("rescheduling", True)
    assert job.incident.action is Action.DUMP


@pytest.mark.parametrize(("named", "signal"), [(Strategy.DUMP, "dump"), (Strategy.RECOVER, "exit")])
def test_without_a_rank_table_the_platform_is_asked_again(story, named, signal):
    job = steered(story, strategy=Strategy.RECOVER, faults=())
    job.report_stop()
    job.offer()
    job.change(steering=Steering(named, faults=(), rank_table_ready=False))
    assert job.heard()[-1] == f"{signal} ranks=8-15 pods=1"


@pytest.mark.parametrize(("steering", "phase"), [
    ({}, "asking-platform"),
    ({"strategy": Strategy.RECOVER}, "confirming"),
    ({"strategy": Strategy.RECOVER, "faults": ()}, "preparing"),
])  # fmt: skip
def test_a_platform_gets_five_minutes_for_each_answer(story, steering, phase):
    job = steered(story, **steering)
    job.report_stop()
    job.offer()
    story.wait(299)
    assert job.phase == phase
    story.wait(2)
    assert (job.phase, job.signals[-1].strategy) == ("rescheduling", "exit")


def test_a_platform_that_has_not_taken_the_last_list_gets_no_new_one(story):
    job = steered(story, strategy=Strategy.RECOVER, confirmation_pending=True)
    job.report_stop()
    assert (job.heard()[-1], job.writes(ConfirmFaults)) == ("closing-exit pods=1", [])
