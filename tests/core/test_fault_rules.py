"""What the scheduler and the job get to see of the faults that are reported."""

from pathlib import Path

import pytest

from clusterd.codes.wording import wording
from clusterd.core.health import public
from clusterd.core.model import events
from clusterd.core.model.config import RepeatPolicy
from clusterd.core.model.effects import Blame, BlamePod, JobFaultsChanged, NodeChanged
from clusterd.core.model.events import Assertion, Status
from clusterd.core.model.faults import Fault, FaultType, Level, Part, PublicFault, Report
from clusterd.core.model.policy import FaultFilter, SubHealth
from clusterd.core.prose import describe
from clusterd.drivers.mindcluster import messages
from clusterd.mindcluster.code_rules import BUILT_IN
from tests.support.story import PLUGIN, Story

MEMORY, COLLECTIVE, BUS, PROVOKED = "80E01801", "8C1F860B", "80C98009", "80818C05"
PORT_DOWN, SWITCH_PORT_DOWN = "81078603", "[0x08520003,na,L2,na]"
SLOW, COMPLETION = "8C1F8609", "8C1F8608"
TRANSIENT = Level.RESTART_BUSINESS


@pytest.fixture
def story():
    return Story(codes=BUILT_IN)


def appears_after(story, seconds, node="node-1"):
    story.wait(seconds - 0.1)
    assert story.shown(node) == []
    story.wait(0.2)
    return story.shown(node)


def test_each_source_clears_only_its_own_faults(story):
    story.fault("node-1", "0", code="A")
    story.fault("node-1", code="B", source="noded")
    story.clear("node-1")
    assert story.shown("node-1") == ["B"]


def test_a_jobs_subscribers_hear_of_a_fault_before_the_scheduler(story):
    story.job()
    story.take(JobFaultsChanged | NodeChanged)
    story.fault("node-1", "0")
    assert list(map(type, story.take(JobFaultsChanged | NodeChanged))) == [
        JobFaultsChanged,
        NodeChanged,
    ]


@pytest.mark.parametrize("listed", [True, False])
def test_a_device_that_awaits_a_reset_stops_its_job_only_if_it_is_listed_as_broken(story, listed):
    job = story.job()
    report = Report((Fault("E1", Level.FREE_RESTART, unit="0"),), broken=frozenset("0" * listed))
    story.post(events.FaultsReported("node-1", PLUGIN, report))
    assert (len(job.incidents), story.view("node-1").withheld_devices) == (listed, {"0"})


# Public faults


def send(story, assertion, node="node-1", name="f1"):
    fault = PublicFault("sender", name, "NPU", "P1", Level.SEPARATE, ("0", "99"), story.now)
    return story.post(events.PublicFaultsSent(((node, assertion, fault),)))


def test_a_public_fault_holds_on_every_listed_device_until_it_is_withdrawn(story):
    story.clear("node-1")
    send(story, Assertion.OCCUR)
    story.restart(downtime=86400)
    assert story.view("node-1").withheld_devices == {"0", "99"}
    send(story, Assertion.RECOVER)
    assert story.shown("node-1") == []


@pytest.mark.parametrize("assertions", ["once", "occur recover", "recover occur"])
def test_a_brief_public_fault_lasts_five_seconds(story, assertions):
    story.clear("node-1")
    for assertion in assertions.split():
        send(story, Assertion(assertion))
    story.wait(4.9)
    assert story.shown("node-1")
    story.wait(0.2)
    assert story.shown("node-1") == []


def test_a_public_fault_leaves_alone_a_node_on_which_nobody_reports(story):
    job = story.job()
    send(story, Assertion.OCCUR)
    assert (story.shown("node-1"), job.incidents) == ([], [])


def test_past_the_limit_a_public_fault_is_refused(story, monkeypatch):
    monkeypatch.setattr(public, "MAX_STORED", 1)
    send(story, Assertion.ONCE)
    assert send(story, Assertion.OCCUR, name="f2").status is Status.TOO_MANY
    story.wait(5)
    assert send(story, Assertion.OCCUR, name="f2").status is Status.OK


# A job's own filters


@pytest.mark.parametrize(("code", "seconds"), [("E1", 10), ("E2", 60)])
def test_a_filter_by_code_outranks_one_by_level(story, code, seconds):
    story.job(filters=(FaultFilter(60, level=Level.SEPARATE), FaultFilter(10, code="E1")))
    story.fault("node-1", "0", code=code, since=1)
    assert story.all(JobFaultsChanged)[-1].faults.by_node["node-1"][0].fault.code == code
    assert appears_after(story, seconds) == [code]


def test_a_filter_covers_the_jobs_devices_and_switches_and_no_more(story):
    story.job(filters=(FaultFilter(60, code="E1"),))
    story.fault("node-0", "0/1", Level.SEPARATE_NODE, part=Part.SWITCH)
    story.fault("node-1", "8")
    story.fault("node-1")
    assert (story.shown("node-0"), story.shown("node-1")) == ([], ["E1", "E1"])


def test_a_services_filters_apply_only_while_its_controller_listens(story):
    story.job(filters=(FaultFilter(60, code="E1"),), filters_need_subscriber=True, service="llm")
    story.post(events.ServiceWatched("llm", True))
    story.fault("node-1", "0")
    assert story.shown("node-1") == []
    story.post(events.ServiceWatched("llm", False))
    assert story.shown("node-1") == ["E1"]


# Bus errors that a memory fault drags along


@pytest.mark.parametrize("codes", [(BUS, MEMORY), (MEMORY, BUS)])
def test_a_bus_error_near_a_memory_fault_stays_hidden(story, codes):
    for code in codes:
        story.fault("node-1", "0", TRANSIENT, code)
        story.wait(4)
    story.clear("node-1", MEMORY)
    story.restart(downtime=600)
    assert story.shown("node-1") == []


def test_a_bus_error_on_its_own_is_shown_after_five_seconds(story):
    story.fault("node-1", "1", TRANSIENT, MEMORY)
    story.fault("node-1", "0", TRANSIENT, BUS)
    story.clear("node-1", MEMORY)
    assert appears_after(story, 5) == [BUS]


def test_a_restart_does_not_hide_a_bus_error_for_good(story):
    story.fault("node-1", "0", TRANSIENT, BUS)
    story.restart()
    assert appears_after(story, 5) == [BUS]


def test_a_bus_error_that_cleared_while_hidden_is_shown_for_a_moment(story):
    story.fault("node-1", "0", TRANSIENT, BUS)
    story.clear("node-1")
    assert appears_after(story, 5) == [BUS]
    story.wait(3)
    assert story.shown("node-1") == []


@pytest.mark.parametrize(("code", "level"), [(BUS, TRANSIENT), (COLLECTIVE, Level.NOT_HANDLE)])
def test_a_pod_is_not_blamed_for_a_fault_that_cleared_before_it_came(story, code, level):
    job = story.job(strategies="retry")
    story.fault("node-1", "0", level, code)
    story.clear("node-1")
    job.replace(1, "node-1")
    story.wait(100)
    assert job.incidents == []


# Faults that redoing the step can mend


def test_a_memory_fault_is_hidden_for_ten_seconds_in_case_the_job_reports_it(story):
    job = story.job(strategies="retry,recover").connect()
    story.fault("node-1", "1", TRANSIENT, MEMORY)
    assert appears_after(story, 10) == [MEMORY]
    story.wait(10)
    assert job.heard() == ["pre-exit ranks=9 pods=1"]


def test_a_reported_memory_fault_stays_hidden_through_the_retry(story):
    job = story.job(strategies="retry").connect()
    story.fault("node-1", "1", TRANSIENT, MEMORY)
    story.wait(9)
    job.report_fault(9, kind=FaultType.MEMORY)
    story.wait(2)
    job.report_stop()
    job.report_fault(9, kind=FaultType.MEMORY)  # the echo comes after the ten seconds
    job.offer()
    assert job.heard()[-1] == "retry ranks=9:memory pods=1"
    assert appears_after(story, 28) == [MEMORY]


def test_a_memory_fault_that_outlasts_its_retry_starts_another(story):
    job = story.job(strategies="retry").connect()
    story.fault("node-1", "1", TRANSIENT, MEMORY)
    job.report_fault(9, kind=FaultType.MEMORY)
    job.report_stop()
    job.offer()
    job.report_status()
    job.heard()
    story.wait(31)
    assert job.heard() == ["stop ranks=9:memory"]


def test_nothing_is_hidden_for_a_job_that_does_not_retry(story):
    story.job(strategies="recover")
    story.fault("node-1", "1", TRANSIENT, MEMORY)
    assert story.shown("node-1") == [MEMORY]


@pytest.mark.parametrize("reported", [False, True])
def test_a_network_fault_that_nobody_reported_comes_back_as_a_restart(story, reported):
    job = story.job(strategies="retry").connect()
    story.fault("node-1", "1", Level.NOT_HANDLE, COLLECTIVE)
    if reported:
        job.report_fault(9, kind=FaultType.NETWORK)
    story.clear("node-1")
    story.wait(60.1)
    levels = [finding.fault.level for finding in story.view("node-1").visible]
    assert levels == ([] if reported else [TRANSIENT])


# Faults that a restart in place can mend


def test_a_transient_fault_is_hidden_from_the_scheduler_for_a_minute_but_not_from_the_job(story):
    job = story.job(strategies="recover-in-place").connect()
    story.fault("node-1", "1", Level.RESTART_REQUEST)
    assert appears_after(story, 60) == ["E1"]
    assert job.heard() == ["pre-exit ranks=9 pods=1"]


@pytest.mark.parametrize(("levels", "handling", "hidden"), [
    ([Level.NOT_HANDLE, Level.SUB_HEALTH], SubHealth.IGNORE, True),
    ([Level.SUB_HEALTH], SubHealth.FORCE_EXIT, False),
    ([Level.SUB_HEALTH, Level.SEPARATE], SubHealth.IGNORE, False),
])  # fmt: skip
def test_only_a_pod_with_nothing_worse_may_stay(story, levels, handling, hidden):
    story.job(strategies="recover-in-place", sub_health=handling)
    story.fault("node-1", "1", TRANSIENT)
    for level in levels:
        story.fault("node-1", "2", level, level)
    assert ("E1" not in story.shown("node-1")) is hidden


def test_no_pod_stays_if_the_leader_must_leave(story):
    story.job(strategies="recover-in-place")
    story.fault("node-1", "1", TRANSIENT)
    story.fault("node-0", "1")
    assert story.shown("node-1") == ["E1"]


def test_a_reporters_fast_clock_does_not_prolong_the_hiding(story):
    story.job(strategies="recover-in-place")
    story.fault("node-1", "1", TRANSIENT, since=story.now + 3600)
    assert appears_after(story, 60) == ["E1"]


# Stress tests


def test_what_a_stress_test_provokes_is_hidden_on_its_nodes_while_it_runs(story):
    job = story.job(strategies="recover").connect()
    story.post(messages.StressTest(job.id, {"node-1": (0,)}))
    job.report_stop()
    for node in ("node-0", "node-1"):
        story.fault(node, "0", code=PROVOKED)
    assert (story.shown("node-0"), story.shown("node-1")) == ([PROVOKED], [])
    story.post(messages.StressReport(job.id, ()))
    assert story.shown("node-1") == [PROVOKED]


# Pre-separation


@pytest.mark.parametrize(
    ("device", "level"), [("0", Level.PRE_SEPARATE), (None, Level.PRE_SEPARATE_NODE)]
)
def test_what_is_due_for_repair_counts_as_broken_once_it_is_idle(story, device, level):
    job = story.job()
    story.fault("node-1", device, level)
    assert (story.view("node-1").findings[0].unusable, job.incidents) == (False, [])
    job.remove(1)
    assert story.view("node-1").findings[0].unusable


def test_pre_separation_does_not_excuse_a_worse_fault(story):
    story.job()
    story.fault("node-1", "0", Level.PRE_SEPARATE, "mild")
    story.fault("node-1", "0", Level.SEPARATE, "grave")
    assert [f.fault.code for f in story.view("node-1").findings if f.unusable] == ["grave"]


# Repeat offenders


def offend(story, times, *places, level=TRANSIENT, gap=100):
    for _ in range(times):
        for node, device in places or [("node-1", "0")]:
            story.fault(node, device, level)
            story.clear(node)
        story.wait(gap)


def isolated(story):
    return [isolation.device for isolation in story.view("node-1").isolations]


@pytest.fixture
def strict(story):
    story.job()
    story.post(events.RepeatPolicySet(RepeatPolicy(3, 1000, 5000)))
    return story


def test_the_third_fault_isolates_a_device_until_it_has_served_its_time(strict):
    offend(strict, 2)
    strict.restart()
    offend(strict, 1, gap=29.9)
    assert isolated(strict) == []
    strict.wait(0.2)
    assert strict.view("node-1").findings[0].fault.level is Level.MANUALLY_SEPARATE
    strict.restart(downtime=4999)
    assert isolated(strict) == ["0"]
    strict.wait(1)
    assert isolated(strict) == []


@pytest.mark.parametrize("offences", [
    lambda story: offend(story, 5, gap=501),
    lambda story: offend(story, 5, level=Level.SUB_HEALTH),
    lambda story: offend(story, 5, ("node-1", "8")),
    lambda story: offend(story, 5, ("node-1", "0"), ("node-0", "4")),
], ids=["far apart", "mild", "on an idle device", "on two devices at once"])  # fmt: skip
def test_some_faults_do_not_count(strict, offences):
    offences(strict)
    assert isolated(strict) == []


def test_a_fault_that_stays_counts_once_even_over_restarts(strict):
    strict.fault("node-1", "0")
    for _ in range(3):
        strict.wait(100)
        strict.restart()
    assert isolated(strict) == []


def test_a_release_by_hand_clears_the_count_too(strict):
    offend(strict, 5)
    strict.post(events.IsolationReleased("node-1", "0"))
    offend(strict, 2)
    assert isolated(strict) == []


# Related faults


def blamed(job):
    return [(write.pod.name, write.blame) for write in job.writes(BlamePod)]


def link_down(story, code=PORT_DOWN, **fields):
    part, unit = (Part.NETWORK, "0") if code == PORT_DOWN else (Part.SWITCH, "0/1")
    story.fault("node-1", unit, Level.NOT_HANDLE, code, part=part, **fields)


@pytest.mark.parametrize(("link", "trigger", "blame", "signals"), [
    (PORT_DOWN, SLOW, Blame.SUB_HEALTH, []),
    (PORT_DOWN, COLLECTIVE, Blame.SEPARATE, ["pre-exit ranks=8 pods=1"]),
    (SWITCH_PORT_DOWN, COLLECTIVE, Blame.SEPARATE, ["pre-exit ranks=8-15 pods=1"]),
    (PORT_DOWN, COMPLETION, Blame.SEPARATE, ["pre-exit ranks=8 pods=1"]),
])  # fmt: skip
def test_an_error_anywhere_in_the_job_blames_the_link_that_is_down(
    story, link, trigger, blame, signals
):
    job = story.job(strategies="recover").connect()
    link_down(story, link)
    story.wait(200)
    assert blamed(job) == []
    story.fault("node-0", "5", Level.NOT_HANDLE, trigger)
    story.wait(10)
    assert (blamed(job), job.heard()) == ([("train-1", blame)], signals)


@pytest.mark.parametrize(("trigger", "count"), [(COMPLETION, 1), (COLLECTIVE, 0)])
def test_only_a_completion_error_blames_a_link_that_is_back(story, trigger, count):
    job = story.job()
    link_down(story)
    story.clear("node-1")
    story.fault("node-0", "5", Level.NOT_HANDLE, trigger)
    assert len(blamed(job)) == count


def test_an_error_after_the_window_blames_nothing(story):
    job = story.job()
    link_down(story)
    story.wait(301)
    story.fault("node-0", "5", Level.NOT_HANDLE, COLLECTIVE)
    assert blamed(job) == []


@pytest.mark.parametrize("lasts", [True, False])
def test_in_a_super_pod_the_link_gets_its_whole_window_to_return(story, lasts):
    job = story.job()
    job.update(1, super_pod=0)
    story.wait(1)
    link_down(story)
    story.fault("node-0", "5", Level.NOT_HANDLE, COMPLETION)
    story.wait(299)
    assert blamed(job) == []
    if not lasts:
        story.clear("node-1")
    story.wait(2)
    assert blamed(job) == [("train-1", Blame.SEPARATE)] * lasts


@pytest.mark.parametrize("skew", [0, -1000, 1000])
def test_a_switch_port_that_stays_down_is_sub_healthy(story, skew):
    job = story.job()
    story.wait(1)
    link_down(story, SWITCH_PORT_DOWN, since=story.now + skew)
    story.wait(301)
    assert blamed(job) == [("train-1", Blame.SUB_HEALTH)]


def test_a_switch_port_that_was_down_before_the_job_ran_is_not_held_against_it(story):
    story.node("node-1")
    link_down(story, SWITCH_PORT_DOWN)
    job = story.job()
    story.wait(301)
    assert blamed(job) == []


@pytest.mark.parametrize("level", Level)
def test_people_read_a_level_in_the_plain_words_of_the_manual(level):
    text = describe("n", fault := Fault("79", level, unit="0"), wording(fault))
    assert text == f"GPU 0 of n fell off the bus (Xid 79, {level.meaning})"
    manual = Path(__file__).parents[2] / "docs/reference/faults.md"
    assert f"| `{level}` | {level.meaning} |" in manual.read_text()
