"""What TaskD and MindIO need of the server, because of how they really behave."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling, Waits
from clusterd.core.model.effects import ReadingAsked
from clusterd.core.model.faults import Device, Fault, Level, Report
from clusterd.core.model.policy import Eviction
from clusterd.drivers.mindcluster import lost_reports
from clusterd.drivers.mindcluster.signals import Result
from tests.support.story import Story

IN_PLACE = "recover-in-place,recover,dump"
HEALTHY = Report(devices=(Device("0"), Device("1")))
BROKEN = Report((Fault("79", Level.SEPARATE, unit="1"),), HEALTHY.devices)


@pytest.fixture
def story():
    return Story(signal_spacing=Waits().signal_spacing, rescheduling=Rescheduling.ON)


def crashed(story, strategies, up_to, **policy):
    job = story.job(pods=3, strategies=strategies, **policy).connect()
    story.clear("node-1")  # a device plugin reports on it
    story.wait(10)
    for step in (lambda: job.report_fault(9), job.report_stop, job.offer):
        step()
        if job.phase == "assessing" and up_to != "assessing":
            story.wait(8)
        if job.phase == up_to:
            break
    job.heard()
    return job


def restart(story, job, downtime=2, meanwhile=()):
    story.restart(downtime, meanwhile)
    job.connect()
    story.wait(0.5)


# A device's fault that comes after the crash that it caused


@pytest.mark.parametrize("late", [1.3, 3, 7.9])
def test_a_restart_in_place_waits_for_the_device_plugins_period(story, late):
    job = crashed(story, IN_PLACE, "assessing")
    story.wait(late)
    story.fault("node-1", "1")
    job.offer()
    story.wait(10)
    assert job.heard() == ["global ranks=8-15 pods=1", "recover ranks=8-15"]


@pytest.mark.parametrize(
    ("answer", "signal"), [(HEALTHY, "global ranks=9"), (BROKEN, "global ranks=8-15 pods=1")]
)
def test_an_agent_is_asked_instead(story, answer, signal):
    story.post(events.AgentReported("node-1", HEALTHY))
    job = crashed(story, IN_PLACE, "assessing")
    story.post(events.AgentReported("node-1", HEALTHY))
    [asked] = story.all(ReadingAsked)
    assert (asked.node, job.heard()) == ("node-1", [])
    story.post(events.AgentReported("node-1", answer, answers=asked.serial))
    assert job.heard() == [signal]


@pytest.mark.parametrize("errors", [(), (("dcmi", "no answer"),)])
def test_an_agent_that_does_not_answer_or_cannot_look_is_waited_for(story, errors):
    report = Report(devices=HEALTHY.devices, probe_errors=errors)
    story.post(events.AgentReported("node-1", HEALTHY))
    job = crashed(story, IN_PLACE, "assessing")
    story.post(events.AgentReported("node-1", report, answers=len(errors)))
    story.wait(7.9)
    assert job.heard() == []
    story.wait(0.2)
    assert job.heard() == ["global ranks=9"]


@pytest.mark.parametrize("level", [Level.SEPARATE, Level.RESTART_BUSINESS])
def test_a_fault_that_comes_later_still_ends_its_rank_and_then_saves(story, level):
    job = crashed(story, IN_PLACE, "repairing")
    story.wait(5)
    story.fault("node-1", "1", level)
    story.wait(19)
    assert job.heard() == ["pre-exit ranks=9 pods=1"]
    story.wait(2)
    assert job.heard() == ["dump ranks=8-15 pods=1"]
    job.report_status(strategy="dump")
    assert job.heard() == ["closing-exit pods=1"]


def test_no_pod_is_deleted_while_it_may_hold_the_rank_that_saves(story):
    job = story.job(pods=3, strategies="dump", eviction=Eviction.FORCE).connect()
    job.report_fault(9)
    story.fault("node-1", "1")
    story.wait(20)
    assert (job.heard(), job.deleted()) == (["save"], [])
    job.report_status(strategy="dump")
    assert (job.heard(), job.deleted()) == (["closing-exit pods=1"], ["train-1"])


@pytest.mark.parametrize("later", [1, 21])
def test_a_restart_that_was_over_before_the_dump_came_is_not_taken_for_a_save(story, later):
    job = crashed(story, IN_PLACE, "repairing")
    story.wait(5)
    story.fault("node-1", "1")
    story.wait(later)
    job.heard()
    job.report_status(strategy="recover")
    job.report_fault(9)
    assert job.heard() == ["stop ranks=9"]


def test_a_restart_that_failed_as_the_dump_came_is_still_saved(story):
    job = crashed(story, IN_PLACE, "repairing")
    story.fault("node-1", "1")
    story.wait(21)
    first = job.signals[-1]
    job.report_status(Result.CAN_DUMP, strategy="dump")
    assert (job.signals[-1].strategy, job.signals[-1].id != first.id) == ("dump", True)


# Orders that go by pod rank, and one slot for all signals


@pytest.mark.parametrize("phase", ["deciding", "repairing"])
def test_a_pod_that_was_told_to_exit_gets_no_second_order(story, phase):
    job = crashed(story, "recover,dump", phase)
    story.fault("node-1", "1")
    job.offer()
    story.wait(10)
    assert job.heard() == ["recover ranks=8-15"] * (phase == "deciding")


def test_pre_exit_does_not_take_the_place_of_an_unanswered_signal(story):
    job = story.job(strategies="recover").connect()
    story.fault("node-1", "1")
    job.report_fault(9)
    story.wait(20)
    assert job.heard() == ["stop ranks=9"]
    job.report_stop()
    assert job.heard() == ["global ranks=8-15 pods=1"]


def test_a_strategy_stays_the_latest_signal_for_two_of_the_slowest_looks(story):
    job = crashed(story, "recover", "repairing")
    story.fault("node-2", "0")
    story.wait(2)
    assert job.heard() == []
    story.wait(1)
    assert job.heard() == ["global ranks=16-23"]
    story.wait(2)
    assert job.heard() == ["pre-exit ranks=16 pods=2"]


def test_a_kill_after_a_stop_follows_a_blank_strategy_even_if_the_first_was_lost(story):
    job = crashed(story, "recover", "stopping")
    job.report_stop(Result.NEVER_STARTED)
    restart(story, job)
    story.wait(10)
    assert job.heard() == ["blank", "blank", "kill"]


def test_an_exit_also_names_the_pods_that_restarted_a_rank_earlier(story):
    job = crashed(story, IN_PLACE, "repairing")
    job.report_status()
    job.report_fault(17)
    job.report_stop()
    story.wait(8)
    job.offer("dump,exit")
    job.report_status(strategy="dump")
    assert job.heard()[-1] == "closing-exit pods=1-2"


def test_after_a_failed_scale_in_the_pods_that_were_only_isolated_are_not_named(story):
    job = crashed(story, "downgrade,dump", "repairing")
    job.report_status(Result.ISOLATING, "downgrade", range(8, 24))
    job.report_status(Result.CAN_DUMP, "downgrade")
    story.wait(3)
    job.report_status(strategy="dump")
    assert job.heard() == ["isolate pods=2", "dump ranks=8-15 pods=1", "closing-exit pods=1"]


def test_a_job_whose_pods_outlive_an_exit_has_not_recovered(story):
    job = crashed(story, "recover", "deciding")
    job.offer("exit")
    story.wait(400)
    assert (job.heard()[-1], job.incident.outcome) == ("kill", "failed")


# Reports that were lost for good


@pytest.mark.parametrize(
    ("phase", "signals"),
    [
        ("stopping", ["stop ranks=9", "global ranks=8-15 pods=1"]),
        ("deciding", ["global ranks=8-15 pods=1", "recover ranks=8-15"]),
    ],
)
def test_a_signal_is_repeated_and_then_its_report_assumed(story, phase, signals):
    job = crashed(story, "recover,dump", phase)
    restart(story, job)
    story.wait(3)
    assert job.heard() == signals[:1]
    story.wait(1)
    assert job.heard() == signals[1:]


@pytest.mark.parametrize("phase", ["stopping", "deciding"])
def test_a_report_that_was_only_late_gets_the_next_signal_again(story, phase):
    job = crashed(story, "recover,dump", phase)
    restart(story, job)
    story.wait(6)
    too_early = job.signals[-1]
    job.report_stop() if phase == "stopping" else job.offer()
    story.wait(3)
    assert (job.signals[-1].kind, job.signals[-1].id != too_early.id) == (too_early.kind, True)


@pytest.mark.parametrize(
    ("phase", "signal"),
    [("stopping", "global ranks=8-15 pods=1"), ("deciding", "recover ranks=8-15")],
)
def test_nothing_is_repeated_when_the_client_is_about_to_give_up(story, phase, signal):
    job = crashed(story, "recover,dump", phase)
    restart(story, job, downtime=27)
    assert job.heard() == [signal]


def test_a_client_that_has_probably_given_up_is_only_asked_to_save(story):
    job = crashed(story, "recover,dump", "deciding")
    restart(story, job, downtime=40)
    story.wait(200)
    assert job.heard()[1:] == ["dump ranks=8-15 pods=1", "kill"]


def test_a_client_that_does_not_answer_after_an_assumed_stop_is_given_a_minute(story):
    job = crashed(story, "recover", "stopping")
    restart(story, job, downtime=40)
    story.wait(65)
    assert job.heard()[1:] == ["global ranks=8-15 pods=1", "kill"]


def repaired_unheard(story):
    job = crashed(story, "recover", "repairing")
    job.replace(1)
    restart(story, job)
    job.heard()
    return job


@pytest.mark.parametrize("rank", [9, 17])
def test_a_new_fault_report_shows_that_the_last_repair_worked(story, rank):
    job = repaired_unheard(story)
    story.wait(20)
    job.report_fault(rank)
    assert job.heard() == [f"stop ranks={rank}"]
    assert [incident.outcome for incident in job.incidents] == ["recovered", "open"]


def test_a_repair_whose_result_is_lost_needs_a_person_and_is_never_called_recovered(story):
    job = repaired_unheard(story)
    story.wait(61)
    assert job.incident.needs_person == lost_reports.UNKNOWN
    story.wait(900)
    assert (job.heard(), job.phase, job.incident.outcome) == ([], "idle", "unknown")
    assert job.incident.needs_person


def test_nobody_is_needed_once_the_result_comes_after_all(story):
    job = repaired_unheard(story)
    story.wait(100)
    job.report_status()
    assert (job.incident.outcome, job.incident.needs_person) == ("recovered", "")


def test_a_repair_that_could_not_have_ended_in_the_break_and_never_reports_has_failed(story):
    job = crashed(story, "recover", "repairing")
    restart(story, job)
    story.wait(30)
    job.replace(1)
    story.wait(800)
    assert job.incident.needs_person == ""
    story.wait(100)
    assert job.heard()[-1] == "kill"


def test_an_exit_that_may_not_have_arrived_is_repeated(story):
    job = crashed(story, "recover", "deciding")
    job.replace(1)
    job.offer("exit")
    restart(story, job)
    assert job.heard() == ["exit ranks=8-15 pods=1"] * 2
    story.wait(100)
    restart(story, job)
    assert job.heard() == []


@pytest.mark.parametrize("sign", ["device", "pod"])
def test_a_job_that_lost_something_while_the_server_was_away_is_stopped_at_once(story, sign):
    job = story.job(strategies="recover").connect()
    story.wait(10)
    news = events.FaultsReported("node-1", "device-plugin", BROKEN)
    restart(story, job, meanwhile=[news if sign == "device" else events.PodGone(job.pods[1].uid)])
    assert job.heard() == ["stop ranks=9" if sign == "device" else "stop ranks=8-15"]


def test_with_no_such_sign_the_job_runs_on_and_is_shown_with_its_doubt(story):
    job = story.job(strategies="recover").connect()
    story.wait(10)
    restart(story, job)
    assert (job.heard(), job.view.status) == ([], "running")
    assert "its report is lost" in job.view.reason
    story.wait(lost_reports.SELF_HELP)
    assert job.view.reason == ""


def test_a_job_that_cannot_be_rescheduled_waits_for_its_client_after_a_restart(story):
    job = story.job(pods=3, strategies="dump", platform_driven=True).connect()
    story.wait(10)
    job.crash(1)
    story.restart(2)
    story.wait(20)
    assert job.view.status == "recovering"
    story.wait(15)
    assert job.view.status == "failed"


def test_a_job_does_not_run_again_while_an_exit_may_yet_end_a_successor(story):
    job = crashed(story, "recover", "repairing")
    job.replace(1)
    job.report_status(Result.MUST_EXIT)
    story.wait(12)
    assert (job.heard(), job.incident.outcome) == (["exit ranks=8-15 pods=1"], "open")
    job.crash(1)
    story.wait(2)
    job.replace(1, "other")
    story.wait(60)
    assert [incident.outcome for incident in job.incidents] == ["recovered"]


def test_a_restart_in_which_another_pod_was_lost_unheard_is_not_called_recovered(story):
    job = crashed(story, "exit", "restarting")
    restart(story, job, downtime=10)
    job.replace(2, "other")
    job.replace(1)
    story.wait(80)
    assert (job.incident.outcome, job.incident.needs_person) == ("unknown", lost_reports.UNKNOWN)


def evicted(story, for_a_fault=True):
    job = story.job(pods=3, strategies="recover").connect()
    story.wait(10)
    if for_a_fault:
        story.fault("node-1", "1")
    job.replace(1)
    return job


def test_a_report_that_waits_for_missed_heartbeats_still_means_the_evicted_pod(story):
    job = evicted(story)
    story.wait(15)
    job.report_fault(8, 9)
    job.report_stop()
    job.offer()
    job.report_status()
    assert job.heard()[1:] == ["global ranks=8-15", "recover ranks=8-15"]
    assert [incident.outcome for incident in job.incidents] == ["recovered"]


@pytest.mark.parametrize("for_a_fault", [True, False])
def test_a_job_that_never_reports_the_loss_of_a_pod_is_not_known_to_train(story, for_a_fault):
    job = evicted(story, for_a_fault)
    story.wait(30)
    assert (job.incident.outcome, job.incident.needs_person) == ("unknown", lost_reports.UNREPORTED)


def test_a_job_that_restarts_as_a_whole_has_nothing_to_report(story):
    job = evicted(story)
    story.wait(5)
    job.replace(0, "other")
    job.connect()
    story.wait(30)
    assert job.incident.needs_person == ""
