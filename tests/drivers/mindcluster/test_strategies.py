"""Which strategy a job gets, what follows when it fails, and how each choice is explained."""

import pytest

from clusterd.core.model.effects import Blame, BlamePod, RestartFile
from clusterd.core.model.faults import FaultType, Level
from clusterd.core.model.incidents import Action, Outcome
from clusterd.core.model.policy import Eviction
from clusterd.drivers.mindcluster.messages import RecoveryResult, RecoverySwitch
from clusterd.drivers.mindcluster.signals import Result
from tests.support.story import Story

MEMORY, NETWORK, OTHER = FaultType.MEMORY, FaultType.NETWORK, FaultType.OTHER
EVERYTHING = "retry,recover-in-place,recover,downgrade,dump"


def deciding(strategies, *ranks, kind=OTHER, **fields):
    """A job that has stopped, and has been told which ranks are faulty."""
    job = Story(client_return_wait=0).job(pods=3, strategies=strategies, **fields).connect()
    job.report_fault(*ranks or [9], kind=kind)
    job.report_stop()
    job.story.wait(1)
    job.heard()
    return job


def passed_over(job):
    return {passed.option: passed.why for passed in job.incident.passed_over}


@pytest.mark.parametrize(
    ("configured", "kind", "offered", "signal"),
    [
        (EVERYTHING, MEMORY, "retry,recover,dump,exit", "retry ranks=9:memory pods=1"),
        (EVERYTHING, MEMORY, "recover,downgrade,dump,exit", "dump ranks=8-15 pods=1"),
        (EVERYTHING, MEMORY, "recover,exit", "exit ranks=8-15 pods=1"),
        (EVERYTHING, OTHER, "retry,recover,dump,exit", "recover-in-place ranks=9 pods=1"),
        ("retry,recover,downgrade,dump", OTHER, "retry,recover,dump", "recover ranks=8-15"),
        ("recover,dump", MEMORY, "retry,recover,dump,exit", "recover ranks=8-15"),
        ("recover,downgrade,dump", OTHER, "downgrade,dump,exit", "downgrade ranks=8-15 pods=1"),
        ("recover,dump", OTHER, "downgrade,dump,exit", "dump ranks=8-15 pods=1"),
        ("recover", OTHER, "dump,exit", "exit ranks=8-15 pods=1"),
        (EVERYTHING, OTHER, "", "exit ranks=8-15 pods=1"),
        ("", OTHER, "retry,recover,dump,exit", "exit ranks=8-15 pods=1"),
    ],
)
def test_the_first_choice_is_the_cheapest_that_is_configured_and_offered(
    configured, kind, offered, signal
):
    job = deciding(configured, kind=kind)
    job.offer(offered)
    assert job.heard() == [signal]
    assert job.incident.action == signal.split()[0]


@pytest.mark.parametrize(
    ("configured", "kind", "result", "signal"),
    [
        (EVERYTHING, MEMORY, Result.MUST_EXIT, "exit"),
        (EVERYTHING, MEMORY, Result.CAN_DUMP, "dump"),
        (EVERYTHING, MEMORY, Result.FAILED, "dump"),
        ("retry,recover", MEMORY, Result.CAN_DUMP, "exit"),
        (EVERYTHING, OTHER, Result.CAN_DUMP, "dump"),
        (EVERYTHING, OTHER, Result.CAN_RECOVER, "dump"),
        (EVERYTHING, OTHER, Result.MUST_EXIT, "exit"),
        ("recover,downgrade,dump", OTHER, Result.CAN_DUMP, "dump"),
        ("recover,dump", OTHER, Result.MUST_EXIT, "exit"),
        ("recover", OTHER, Result.CAN_DUMP, "exit"),
        ("downgrade,dump", OTHER, Result.CAN_DUMP, "dump"),
        ("downgrade,dump", OTHER, Result.MUST_EXIT, "exit"),
    ],
)
def test_a_failed_strategy_falls_back_on_dump_or_exit(configured, kind, result, signal):
    job = deciding(configured, kind=kind)
    job.offer()
    job.heard()
    job.report_status(result)
    assert job.heard() == [f"{signal} ranks=8-15 pods=1"]
    assert job.writes(RestartFile)[-1].ranks == tuple(range(8, 16))


@pytest.mark.parametrize(("configured", "kind", "named"), [
    ("retry", MEMORY, "retry"),
    ("recover", OTHER, "recover"),
    ("recover-in-place", OTHER, "recover"),
])  # fmt: skip
def test_success_ends_the_recovery_and_nothing_more_is_sent(configured, kind, named):
    job = deciding(configured, kind=kind)
    job.offer()
    job.heard()
    job.report_status()
    job.story.wait(3600)
    assert (job.heard(), job.phase, job.incident.outcome) == ([], "idle", Outcome.RECOVERED)
    assert job.writes(RecoveryResult) == [RecoveryResult(job.writes()[0].job, named, True)]
    assert job.writes(RestartFile)[-1] == RestartFile(job.writes()[0].job)


@pytest.mark.parametrize("result", [Result.OK, Result.CAN_DUMP, Result.MUST_EXIT])
def test_a_dump_is_followed_by_the_closing_exit_however_it_went(result):
    job = deciding("recover,dump")
    job.offer("dump,exit")
    job.report_status(result)
    assert job.heard() == ["dump ranks=8-15 pods=1", "closing-exit pods=1"]
    assert job.writes(RecoveryResult)[-1].succeeded is (result is Result.OK)


def test_a_job_that_only_dumps_is_not_stopped_first():
    job = Story().job(strategies="dump").connect()
    job.report_fault(9)
    assert job.writes(RestartFile)[-1].ranks == tuple(range(8, 16))
    job.report_status()
    assert job.heard() == ["save", "closing-exit pods=1"]


def test_a_failed_retry_starts_a_new_round_under_a_new_id_without_a_second_stop():
    job = deciding(EVERYTHING, kind=MEMORY)
    job.offer()
    job.report_status(Result.CAN_RECOVER)
    job.offer()
    assert job.heard()[1:] == ["global ranks=8-15 pods=1", "recover ranks=8-15"]
    ids = [signal.id for signal in job.signals]
    assert ids == [ids[0]] * 3 + [ids[3]] * 2
    assert ids[0] != ids[3]
    assert passed_over(job) == {
        "retry": "it was tried, and failed",
        "recover-in-place": "pod train-1 cannot stay (a retry has failed there)",
    }


def test_a_rank_that_was_retried_does_not_join_the_next_recovery():
    job = deciding("retry,recover", kind=MEMORY)
    job.offer()
    job.report_status()
    job.heard()
    job.report_fault(17)
    job.report_stop()
    assert job.heard() == ["stop ranks=17", "global ranks=16-23 pods=2"]


def test_a_network_fault_is_retried_once_the_routes_have_converged():
    job = deciding("retry", kind=NETWORK)
    assert job.signals[-1].timeout == 33
    job.offer()
    job.story.wait(2.9)
    assert job.heard() == []
    job.story.wait(0.2)
    assert job.heard() == ["retry ranks=9:network pods=1"]


def test_a_worse_fault_while_the_routes_converge_rules_the_retry_out():
    job = deciding("retry,recover", kind=NETWORK)
    job.offer()
    job.report_fault(17)
    assert job.heard() == ["recover ranks=8-23 pods=1-2"]


def test_two_kinds_of_retryable_fault_are_not_retried():
    job = Story().job(strategies="retry,recover").connect()
    job.report_fault(9, kind=MEMORY)
    job.report_fault(10, kind=NETWORK)
    job.report_stop()
    assert job.heard()[-1] == "global ranks=8-15 pods=1"


@pytest.mark.parametrize(("kinds", "signal"), [
    ((OTHER, MEMORY), "global ranks=8-15 pods=1"),
    ((MEMORY, OTHER), "global ranks=8-15 pods=1"),
    ((MEMORY, NETWORK), "global ranks=9:network"),
])  # fmt: skip
def test_of_two_reports_on_a_rank_the_worse_wins_and_else_the_later(kinds, signal):
    job = Story().job(strategies="retry,recover").connect()
    for kind in kinds:
        job.report_fault(9, kind=kind)
    job.report_stop()
    assert job.heard()[-1] == signal


@pytest.mark.parametrize(("kind", "blame"), [(MEMORY, Blame.RETRYABLE), (OTHER, Blame.SOFTWARE)])
def test_a_reported_pod_is_labelled_once(kind, blame):
    job = deciding("retry,recover", kind=kind)
    job.report_fault(9, 10, kind=kind)
    assert [(w.pod.name, w.blame) for w in job.writes(BlamePod)] == [("train-1", blame)]


def test_the_explanation_names_every_cheaper_option_and_why_not():
    job = deciding("retry,recover,dump")
    job.offer("dump,exit")
    assert job.incident.cause == "the job reports a fault on rank 9"
    assert job.incident.reason == (
        "The job saves a checkpoint and then restarts; "
        "not recover, because the client does not offer it."
    )
    assert passed_over(job) == {
        "retry": "redoing the step cannot mend this fault",
        "recover-in-place": "the job's recover-strategy does not list it",
        "recover": "the client does not offer it",
        "downgrade": "the job's recover-strategy does not list it",
    }


def test_the_strategies_are_read_when_a_recovery_starts():
    story = Story()
    job = story.job(strategies="dump,retry").connect()
    job.change(policy=story.job("other", strategies="recover", first_node=5).spec.policy)
    job.report_fault(9)
    job.report_stop()
    job.offer()
    assert job.heard()[-1] == "recover ranks=8-15"


# Replacing pods


def test_the_file_is_cleared_only_when_every_replacement_has_its_devices():
    job = deciding("recover", 9, 17)
    job.offer()
    job.replace(1)
    job.remove(2)
    job.create(2)
    job.change(scheduled=False)
    job.bind(2, "other-spare")
    assert job.writes(RestartFile)[-1].ranks == tuple(range(8, 24))
    job.change(scheduled=True)
    assert job.writes(RestartFile)[-1].ranks == ()
    assert job.phase == "repairing"


def test_a_pod_that_is_already_replaced_is_not_told_to_exit():
    job = Story().job(strategies="recover").connect()
    job.replace(1)
    job.story.wait(9)
    job.report_fault(9)
    job.report_stop()
    job.offer()
    assert job.heard() == ["stop ranks=9", "global ranks=8-15", "recover ranks=8-15"]
    assert job.writes(BlamePod) == []


def test_a_report_never_means_a_pod_that_has_yet_to_start():
    job = Story().job(strategies="recover").connect()
    job.remove(1)
    job.create(1)
    job.story.restart()
    job.connect().report_fault(9)
    job.report_stop()
    assert job.heard()[-1] == "global ranks=8-15"


def test_a_pod_that_is_replaced_during_a_retry_is_still_the_one_that_is_meant():
    job = deciding("retry,recover", kind=MEMORY)
    job.offer()
    job.replace(1)
    job.report_status()
    job.report_fault(9)
    job.report_stop()
    assert job.heard()[-1] == "global ranks=8-15"


def test_after_twenty_seconds_a_report_means_the_new_pod():
    job = Story().job(strategies="recover").connect()
    job.replace(1)
    job.story.wait(20.1)
    job.report_fault(9)
    job.report_stop()
    assert job.heard()[-1] == "global ranks=8-15 pods=1"


def test_without_a_replacement_the_job_is_left_to_the_scheduler_and_then_ended():
    job = deciding("recover,dump", replacement_timeout=60)
    job.offer()
    job.heard()
    job.remove(1)
    job.story.wait(58.9)
    assert job.heard() == []
    job.story.wait(0.2)
    assert job.heard() == ["closing-exit pods=1"]
    assert "no replacement for pod train-1 came in 60 s" in job.incident.reason
    assert job.writes(RecoverySwitch)[-1].paused
    job.story.wait(135)
    assert job.heard() == ["kill"]
    assert not job.writes(RecoverySwitch)[-1].paused
    assert job.incident.action is Action.RESCHEDULE_JOB


def test_after_an_exit_every_process_restarts_once_the_pod_is_replaced():
    job = deciding("recover")
    job.offer("exit")
    assert job.writes(RecoveryResult)[-1].strategy == "exit"
    job.replace(1)
    job.story.wait(3600)
    assert job.heard() == ["exit ranks=8-15 pods=1"]
    assert (job.writes(RestartFile)[-1].restarts, job.incident.outcome) == (1, Outcome.RECOVERED)


def test_a_slow_restart_lets_the_scheduler_widen_with_no_second_exit():
    job = deciding("recover")
    job.offer("exit")
    job.remove(1)
    job.story.wait(19.9)
    assert job.phase == "restarting"
    job.story.wait(0.2)
    assert job.writes(RecoverySwitch)[-1].paused
    job.create(1, "spare")
    assert (job.phase, job.writes(RecoverySwitch)[-1].paused) == ("idle", False)
    assert job.heard() == ["exit ranks=8-15 pods=1"]


def test_pods_that_still_look_alive_after_an_exit_are_not_trusted_at_once():
    job = Story(client_return_wait=0).job(strategies="recover").connect("sdk")
    job.report_fault(9)
    job.report_stop()
    job.offer("exit")
    job.story.wait(24.9)
    assert job.phase == "rescheduling"
    job.story.wait(0.2)
    assert job.phase == "idle"


@pytest.mark.parametrize(("later", "signals"), [(1, []), (10, ["stop ranks=17"])])
def test_a_fault_report_well_after_an_exit_starts_a_new_recovery(later, signals):
    job = deciding("recover")
    job.offer("exit")
    job.heard()
    job.story.wait(later)
    job.report_fault(17)
    assert job.heard() == signals


def test_an_exit_that_could_name_no_pod_is_a_kill():
    job = deciding("recover-in-place")
    job.replace(1)
    job.offer("exit")
    job.story.wait(1)
    assert job.heard() == ["kill"]


def test_a_job_that_had_not_begun_to_train_is_killed():
    job = Story().job(strategies="recover").connect()
    job.report_fault(9)
    job.report_stop(Result.NEVER_STARTED)
    job.story.wait(1)
    assert (job.heard(), job.phase) == (["stop ranks=9", "blank", "kill"], "idle")
    assert not job.writes(RestartFile)[-1].flushing


# In place


def test_an_in_place_plan_waits_a_second_for_the_hardware_report_that_explains_the_crash():
    story = Story()
    job = story.job(strategies="recover-in-place,recover").connect()
    job.report_fault(9)
    job.report_stop()
    story.wait(0.9)
    assert job.heard() == ["stop ranks=9"]
    story.fault("node-1", "1")
    story.wait(1)
    job.offer()
    assert sorted(job.heard()) == [
        "global ranks=8-15 pods=1",
        "recover ranks=8-15",
    ]


def test_the_list_of_ranks_stays_long_enough_for_an_agent_that_polls():
    job = deciding("recover-in-place")
    job.offer()
    job.story.wait(4.9)
    assert (job.writes(RestartFile)[-1].ranks, job.writes(RestartFile)[-1].in_place) == ((9,), True)
    job.story.wait(0.2)
    assert job.writes(RestartFile)[-1].ranks == ()


def test_processes_that_die_in_two_pods_on_sound_hardware_are_not_restarted_in_place():
    job = deciding("recover-in-place,recover", 9, 17)
    job.offer()
    assert job.heard() == ["recover ranks=8-23"]
    assert "2 pods" in passed_over(job)["recover-in-place"]


def transient_faults(*nodes):
    story = Story()
    job = story.job(pods=3, strategies="recover-in-place,recover").connect()
    for node in nodes:
        story.fault(f"node-{node}", "1", Level.RESTART_BUSINESS)
    job.report_fault(*(node * 8 + 1 for node in nodes))
    story.wait(1)
    job.report_stop()
    job.heard()
    return story, job


def test_a_device_fault_that_clears_lets_the_pod_stay():
    story, job = transient_faults(1)
    story.wait(4)
    assert (job.heard(), story.shown("node-1")) == ([], [])
    story.clear("node-1")
    story.wait(3)
    job.offer()
    assert job.heard() == ["global ranks=9", "recover-in-place ranks=9 pods=1"]


def test_a_device_fault_that_lasts_is_shown_to_the_scheduler_and_its_pod_leaves():
    story, job = transient_faults(1)
    story.wait(14.9)
    assert job.heard() == []
    story.wait(0.2)
    assert (job.heard(), story.shown("node-1")) == (["global ranks=8-15 pods=1"], ["E1"])
    job.offer()
    assert passed_over(job)["recover-in-place"] == "the device fault did not clear in 15 s"


def test_one_pod_stays_while_another_leaves():
    story, job = transient_faults(1, 2)
    story.clear("node-1")
    story.wait(15.1)
    job.offer()
    assert job.heard() == ["global ranks=9,16-23 pods=2", "recover-in-place ranks=9,16-23 pods=1"]
    story.wait(30)
    assert job.writes(RestartFile)[-1].ranks
    job.replace(2)
    story.wait(5.1)
    assert job.writes(RestartFile)[-1].ranks == ()


def test_a_plan_is_dropped_when_another_pod_fails_after_it_went_out():
    job = deciding("recover-in-place,recover")
    job.report_fault(9, 17)
    job.offer()
    assert job.heard() == ["recover ranks=8-23 pods=1-2"]
    assert job.signals[-1].ends_pods
    assert passed_over(job)["recover-in-place"] == "pod train-2 failed after the plan was made"


def test_a_pod_that_has_ended_cannot_stay():
    job = Story().job(strategies="recover-in-place,recover", eviction=Eviction.FORCE, retries=3)
    job.connect().crash(1)
    job.report_fault(9)
    job.report_stop()
    assert job.heard()[-1] == "global ranks=8-15"  # an order to exit would hit its successor
