"""What starts a recovery, and how it copes with more faults, odd reports and lost contact."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import CodeRules
from clusterd.core.model.effects import RestartFile
from clusterd.core.model.events import Status
from clusterd.core.model.faults import FaultType, Level
from clusterd.core.model.incidents import Outcome
from clusterd.core.model.policy import SubHealth
from clusterd.drivers.mindcluster import messages, requests
from clusterd.drivers.mindcluster.messages import RecoverySwitch
from clusterd.drivers.mindcluster.signals import Result
from tests.support.story import Story

LEGACY = "master agent"


@pytest.fixture
def story():
    return Story(codes=CodeRules(retryable={"UCE": FaultType.MEMORY}))


@pytest.fixture
def job(story):
    return story.job(pods=3, strategies="retry,recover,dump").connect()


def up_to(job, phase):
    steps = [lambda: job.report_fault(9), job.report_stop, job.offer]
    for step in steps[: ["stopping", "deciding", "repairing"].index(phase) + 1]:
        step()
    assert job.phase == phase
    job.heard()


def reconnect(job):
    job.story.wait(1)
    return job.connect().heard()


# Registering


def test_what_init_and_register_answer(story):
    story.job("plain")
    story.job("switching", sub_health=SubHealth.HOT_SWITCH, first_node=2)
    assert story.post(messages.Init("nobody")).status is Status.UNKNOWN_JOB
    assert story.post(messages.Init("plain")).status is Status.DISABLED
    register = messages.Register("switching", "taskd")
    assert story.post(register).status is Status.NOT_INITIALISED
    assert story.post(messages.Init("switching")).status is Status.OK
    assert [story.post(register).status for _ in range(2)] == [Status.OK] * 2
    assert len(story.all(RecoverySwitch)) == 1


def test_only_so_many_jobs_register_and_a_deleted_one_makes_room(story, job, monkeypatch):
    monkeypatch.setattr(requests, "MAX_REGISTERED", 1)
    story.job("late", strategies="recover", first_node=5)
    asking = messages.Init("late"), messages.Register("late", "taskd")
    assert story.post(*asking).status is Status.TOO_MANY
    assert story.post(events.JobGone(job.id), *asking).status is Status.OK


# What starts a recovery


def test_an_empty_report_starts_nothing(job):
    assert job.report_fault().status is Status.OK
    assert (job.heard(), job.incidents) == ([], [])


def test_a_hardware_fault_gives_the_client_ten_seconds_to_notice(story, job):
    story.fault("node-1", "3")
    story.wait(9.9)
    assert job.heard() == []
    story.wait(60)
    assert (job.heard(), job.phase) == (["pre-exit ranks=11 pods=1"], "idle")


def test_each_job_has_its_own_ten_seconds(story, job):
    other = story.job("other", strategies="recover", first_node=5).connect()
    story.fault("node-1", "3")
    story.wait(4)
    story.fault("node-6")
    story.wait(6.1)
    assert (job.heard(), other.heard()) == (["pre-exit ranks=11 pods=1"], [])
    story.wait(4)
    assert other.heard() == ["pre-exit ranks=8-15 pods=1"]


def test_a_rank_is_its_devices_position_in_the_pod(story, job):
    job.update(1, devices=tuple("76543210"))
    story.fault("node-1", "7")
    story.wait(10)
    assert job.heard() == ["pre-exit ranks=8 pods=1"]


@pytest.mark.parametrize(
    "level", [Level.NOT_HANDLE, Level.SUB_HEALTH, Level.PRE_SEPARATE, Level.FREE_RESTART]
)
def test_a_job_runs_on_through_a_mild_fault(story, job, level):
    story.fault("node-1", "3", level)
    story.wait(600)
    assert (job.heard(), job.incidents) == ([], [])


def test_a_spare_device_and_a_node_that_is_not_ready_send_no_signal(story, job):
    story.fault("node-1", "8")
    story.node("node-2", ready=False)
    story.wait(60)
    assert job.heard() == []


def test_a_pod_that_was_replaced_meanwhile_gets_no_pre_exit(story, job):
    story.fault("node-1", "3")
    job.replace(1)
    story.wait(60)
    assert (job.heard(), job.view.status) == ([], "running")


def test_a_fault_on_a_pod_that_has_only_just_come_is_acted_on(story, job):
    job.replace(1)
    story.fault("spare", "3")
    story.wait(10)
    assert job.heard() == ["pre-exit ranks=11 pods=1"]


def test_a_fault_that_passed_unreported_does_not_join_a_later_recovery(story, job):
    story.fault("node-1", "3")
    story.wait(20)
    story.clear("node-1")
    story.wait(60)
    assert job.incident.outcome is Outcome.CLEARED
    job.report_fault(17)
    assert job.heard()[-1] == "stop ranks=17"


def test_a_fault_from_before_the_subscription_is_kept(story):
    job = story.job(strategies="recover")
    story.post(messages.Init(job.id), messages.Register(job.id, LEGACY))
    job.report_fault(9)
    assert job.connect(LEGACY).heard() == ["stop ranks=9"]


# Faults during a recovery


def test_a_fault_while_stopping_goes_out_in_the_same_round(job):
    up_to(job, "stopping")
    job.report_fault(17)
    job.report_stop()
    assert job.heard() == ["global ranks=8-23 pods=1-2"]


def test_a_settle_window_lets_late_faults_join():
    job = Story(settle_window=2).job(pods=3, strategies="recover").connect()
    job.report_fault(9)
    job.report_stop()
    job.story.wait(1.9)
    job.report_fault(17)
    job.story.wait(0.2)
    assert job.heard() == ["stop ranks=9", "global ranks=8-23 pods=1-2"]


def test_extra_ranks_in_the_echo_go_out_with_the_strategy_and_rule_out_a_retry(job):
    job.report_fault(9, kind=FaultType.MEMORY)
    job.report_stop()
    job.report_fault(17)
    job.offer()
    assert job.heard()[-1] == "recover ranks=8-23 pods=1-2"


def test_a_fault_while_repairing_waits_for_the_fallback(job):
    up_to(job, "repairing")
    job.report_fault(17)
    assert job.heard() == []
    job.report_status(Result.CAN_DUMP)
    assert job.heard() == ["dump ranks=8-23 pods=1-2"]


def test_a_hardware_fault_in_a_repair_sends_pre_exit_and_no_second_stop(story, job):
    up_to(job, "repairing")
    round_id = job.signals[0].id
    story.fault("node-2", "0")
    story.wait(1)
    assert (job.heard(), job.phase) == (
        ["global ranks=16-23", "pre-exit ranks=16 pods=2"],
        "repairing",
    )
    assert job.signals[-1].id != round_id


@pytest.mark.parametrize(("node", "signal"), [
    ("node-2", "pre-exit ranks=16 pods=2"), ("spare", "pre-exit ranks=8 pods=1")
])  # fmt: skip
def test_a_hardware_fault_that_the_recovery_did_not_cover_counts_as_new(story, job, node, signal):
    up_to(job, "repairing")
    job.replace(1)
    story.fault(node, "0")
    job.report_status()
    story.wait(10)
    assert job.heard() == [signal]


# Spacing


def moments(story, job, seconds):
    """When signals go out from now on, in hundredths of a second."""
    return [
        (t, s) for t in range(1, int(seconds * 100)) for s in (story.wait(0.01), job.heard())[1]
    ]


def test_pre_exit_keeps_its_distance_from_the_signals_on_both_sides():
    story = Story()
    job = story.job(strategies="recover-in-place").connect()
    story.fault("node-1", "1", Level.RESTART_BUSINESS)
    job.report_fault(9)
    assert job.heard() == ["stop ranks=9"]
    job.report_stop()
    story.wait(0.29)
    assert job.heard() == []
    story.wait(0.01001)
    story.fault("node-1", "1")
    assert job.heard() == ["pre-exit ranks=9 pods=1"]
    [(moment, signal)] = moments(story, job, 1)
    assert (signal, moment in (30, 31)) == ("global ranks=8-15 pods=1", True)


def test_signals_that_a_report_separates_go_out_at_once_under_one_id(job):
    up_to(job, "repairing")
    job.report_status(Result.CAN_DUMP)
    job.report_status()
    assert len(job.signals) == 5
    assert len({signal.id for signal in job.signals}) == 1
    job.replace(1)
    job.report_fault(17)
    job.story.wait(1)
    assert job.signals[-1].id != job.signals[0].id


# Bad reports


@pytest.mark.parametrize("phase", ["stopping", "deciding", "repairing"])
def test_a_report_out_of_turn_is_acknowledged_and_never_queued(job, phase):
    up_to(job, phase)
    reports = {"stopping": job.report_stop, "deciding": job.offer, "repairing": job.report_status}
    in_turn = reports.pop(phase)
    assert [report().status for report in reports.values()] == [Status.OK] * 2
    assert (job.heard(), job.phase) == ([], phase)
    in_turn()
    assert len(job.heard()) == (phase != "repairing")


def test_a_report_counts_only_once_its_signal_has_been_written(job):
    job.disconnect()
    job.report_fault(9)
    job.report_stop()
    assert (job.connect().heard(), job.phase) == (["stop ranks=9"], "stopping")


def test_a_repeated_failure_does_not_pass_for_the_result_of_the_fallback(job):
    up_to(job, "repairing")
    for _ in range(2):
        job.report_status(Result.CAN_DUMP, "recover")
    assert job.heard() == ["dump ranks=8-15 pods=1"]


@pytest.mark.parametrize("rank", [24, 10**9, -1])
def test_a_rank_out_of_range_voids_the_whole_report(job, rank):
    reply = job.report_fault(9, rank)
    assert reply == events.Reply(Status.INVALID, f"rank {rank}: the job has ranks 0 to 23")
    assert (job.phase, job.incidents) == ("idle", [])


def test_reports_need_a_registration(story):
    job = story.job(strategies="recover")
    assert job.report_fault(9).status is Status.NOT_REGISTERED
    assert story.post(messages.StopReport("nobody", Result.OK)).status is Status.NOT_REGISTERED


def test_a_report_on_a_job_that_has_failed_opens_no_incident(story, job):
    job.crash(1)
    story.wait(60)
    assert job.view.status == "failed"
    job.report_fault(9)
    assert [incident.outcome for incident in job.incidents] == [Outcome.FAILED]


@pytest.mark.parametrize(("role", "signals"), [(LEGACY, ["kill"]), ("taskd", [])])
def test_an_unwritable_restart_file_matters_only_to_agents_that_read_it(story, role, signals):
    job = story.job(strategies="recover").connect(role)
    up_to(job, "stopping")
    story.post(events.Written(job.writes(RestartFile)[-1], "there is no such ConfigMap"))
    story.wait(1)
    assert job.heard() == signals


# Silence, and lost contact


@pytest.mark.parametrize("phase", ["stopping", "deciding"])
def test_a_client_that_stays_silent_is_left_to_the_scheduler(story, phase):
    job = story.job(strategies="recover").connect(LEGACY)
    up_to(job, phase)
    story.wait(899)
    assert job.heard() == []
    story.wait(2)
    assert job.heard() == ["closing-exit pods=1"]
    assert job.writes(RecoverySwitch)[-1].paused


@pytest.mark.parametrize(
    ("phase", "signals"), [("stopping", ["blank", "kill"]), ("deciding", ["kill"])]
)
def test_a_taskd_that_stays_silent_has_its_job_restarted(story, job, phase, signals):
    up_to(job, phase)
    story.wait(899)
    assert job.heard() == []
    story.wait(5)
    assert job.heard() == signals


@pytest.mark.parametrize("phase", ["stopping", "deciding"])
def test_after_a_break_in_contact_a_minute_of_silence_is_enough(story, phase):
    job = story.job(strategies="recover").connect(LEGACY)
    up_to(job, phase)
    job.connect(LEGACY)
    story.wait(59)
    assert job.heard() == []
    story.wait(2)
    assert job.heard() == ["closing-exit pods=1"]


@pytest.mark.parametrize(("resumed", "signals"), [(True, []), (False, ["kill"])])
def test_a_running_job_whose_report_may_have_been_lost_is_not_ended(story, job, resumed, signals):
    up_to(job, "repairing")
    job.replace(1)
    if resumed:
        reconnect(job)
    story.wait(901)
    assert job.heard() == signals


def test_taskd_gets_the_latest_question_again_without_pods_that_have_gone(job):
    up_to(job, "deciding")
    job.disconnect()
    job.replace(1)
    assert reconnect(job) == ["global ranks=8-15"]
    assert job.signals[-1].id == job.signals[0].id


def test_a_question_is_not_repeated_once_another_signal_has_followed_it(story, job):
    up_to(job, "repairing")
    story.fault("node-2", "0")
    story.wait(1)
    job.heard()
    job.connect()
    story.wait(1)
    assert job.heard() == []


def test_the_older_client_never_gets_a_signal_twice(story):
    job = story.job(strategies="recover").connect(LEGACY)
    up_to(job, "stopping")
    job.disconnect()
    job.report_stop()
    job.connect(LEGACY).connect(LEGACY)
    story.wait(1)
    assert job.heard() == ["global ranks=8-15 pods=1"]


def test_the_older_client_is_a_new_one_when_it_returns_after_an_exit(story):
    job = story.job(strategies="recover").connect(LEGACY)
    up_to(job, "deciding")
    job.disconnect()
    job.offer("exit")
    job.connect(LEGACY)
    story.wait(60)
    assert job.heard() == []


def test_the_end_of_an_older_stream_does_not_cut_off_the_newest(story, job):
    job.connect()
    story.post(messages.Unsubscribed(job.id, 1))
    job.report_fault(9)
    assert job.heard() == ["stop ranks=9"]


@pytest.mark.parametrize(
    "change",
    [
        lambda job: job.remove(0),
        lambda job: job.replace(0),
        lambda job: job.update(0, restarts=1),
        lambda job: job.crash(0),
    ],
)
def test_a_recovery_ends_with_its_leader_and_nothing_old_is_sent(story, job, change):
    up_to(job, "deciding")
    job.disconnect()
    job.offer("exit")
    story.wait(21)
    change(job)
    assert (job.phase, job.writes(RecoverySwitch)[-1].paused) == ("idle", False)
    assert job.writes(RestartFile)[-1].ranks == ()
    assert job.connect().heard() == []


@pytest.mark.parametrize("successor", [False, True])
@pytest.mark.parametrize("restart", [False, True])
def test_the_last_words_of_a_deleted_leader_do_not_stop_its_successor(
    story, job, successor, restart
):
    job.remove(0)
    if successor:
        job.create(0)
    if restart:
        story.restart()
    job.report_fault(9)
    job.heard()
    (job.bind if successor else job.create)(0, "spare")
    assert (job.connect().heard(), job.phase) == ([], "idle")


def test_a_kill_that_could_not_be_delivered_does_not_hit_the_job_hours_later(story, job):
    up_to(job, "stopping")
    job.disconnect()
    job.report_stop(Result.NEVER_STARTED)
    story.wait(7200)
    assert job.connect().heard() == []


def test_deleting_the_job_ends_its_recovery(story, job):
    up_to(job, "repairing")
    story.post(events.JobGone(job.id))
    story.wait(3600)
    assert (job.heard(), job.incident.outcome) == ([], Outcome.CANCELLED)
