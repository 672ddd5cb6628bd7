from unittest import mock

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Limits, NodeCount, Rescheduling
from clusterd.core.model.faults import Device, Fault, Level, Report
from clusterd.core.model.policy import Eviction
from clusterd.core.step import MAX_TIMERS
from tests.support.story import Story

DEVICES = (Device("0"), Device("1"))
BROKEN = Report((Fault("79", Level.SEPARATE, unit="1"),), DEVICES)
WELL = Report((), DEVICES)


class Fleet(Story):
    """Each node has an agent, and runs a job of its own."""

    def __init__(self, size=30, mode=Rescheduling.ON, **limits):
        super().__init__(rescheduling=mode, limits=Limits(**limits))
        self.names = [f"node-{number}" for number in range(size)]
        self.jobs = [
            self.job(f"job{n}", 1, 2, first_node=n, eviction=Eviction.FORCE) for n in range(size)
        ]
        self.silent = set()
        self.report(WELL, *self.names)

    def report(self, report, *nodes):
        self.post(*(events.AgentReported(node, report) for node in nodes))

    def live(self, seconds):
        for step in [20] * int(seconds // 20) + [seconds % 20]:
            self.wait(step)
            self.post(*(events.AgentBeat(n) for n in self.names if n not in self.silent))

    @property
    def closed(self):
        return [name for name in self.names if self.view(name).closed]

    def deleted(self):
        return [f"node-{number}" for number, job in enumerate(self.jobs) if job.deleted()]


@pytest.mark.parametrize("gap", [0, 700])
def test_all_nodes_faulty_stay_under_the_cap(gap):
    fleet = Fleet()
    for name in fleet.names if gap else ():
        fleet.report(BROKEN, name)
        fleet.live(gap)
    fleet.report(BROKEN, *fleet.names)
    fleet.restart()
    fleet.report(BROKEN, *fleet.names)
    assert fleet.closed == fleet.deleted() == fleet.names[:3]
    assert fleet.shown("node-3") == []
    refused = fleet.jobs[-1].incident
    assert refused.action == "none"
    assert "the cap on isolated nodes (3) is reached" in refused.needs_person


def test_the_cap_is_at_least_one_node():
    fleet = Fleet(size=2)
    fleet.report(BROKEN, *fleet.names)
    assert fleet.closed == ["node-0"]


def test_a_node_needs_no_person_while_one_holds_it():
    fleet = Fleet(size=2)
    fleet.names.append("idle")
    fleet.node("idle")
    fleet.report(BROKEN, "node-0")
    fleet.report(BROKEN, "idle")
    assert "the cap" in fleet.incidents[-1].needs_person
    fleet.post(events.Isolate("ops", "a repair", "idle", seconds=60))
    assert fleet.incidents[-1].needs_person == ""
    fleet.live(61)
    assert "the cap" in fleet.incidents[-1].needs_person


def test_when_room_returns_only_what_is_still_faulty_is_acted_on():
    fleet = Fleet(size=10, probation=0)
    fleet.report(BROKEN, "node-0", "node-1", "node-2")
    assert fleet.deleted() == ["node-0"]
    fleet.report(WELL, "node-0", "node-1")
    assert fleet.closed == []
    assert "the limit on isolations (1 in 10 min)" in fleet.view("node-2").refusal
    fleet.live(601)
    assert fleet.closed == fleet.deleted() == ["node-2"]
    assert fleet.jobs[1].incident.outcome == "cleared"


def test_the_limits_delay_neither_a_signal_nor_another_reporter():
    fleet = Fleet(size=4, mode=Rescheduling.OFF)
    job = fleet.job("llm", 2, 2, "recover", first_node=10).connect()
    fleet.report(BROKEN, "node-0", "node-11")
    for name in fleet.names:
        fleet.fault(name, "0", code="theirs")
    fleet.live(10)
    assert job.heard() == ["pre-exit ranks=3 pods=1"]
    assert (fleet.shown("node-0"), fleet.shown("node-11")) == (["79", "theirs"], [])
    assert fleet.shown("node-3") == ["theirs"]
    assert fleet.closed == fleet.deleted() == []


def test_faults_that_healed_cause_no_action_after_a_restart():
    fleet = Fleet()
    fleet.post(events.Pause("ops", "maintenance"))
    fleet.report(BROKEN, "node-0", "node-1")
    fleet.restart(60)
    fleet.post(events.Resume("ops", ""))
    fleet.wait(5)
    fleet.report(WELL, *fleet.names)
    fleet.live(3600)
    assert fleet.closed == fleet.deleted() == []


def test_a_pause_holds_everything_back_until_it_expires():
    fleet = Fleet()
    job = fleet.job("buggy", 1, 2, first_node=5, eviction=Eviction.FORCE, retries=1)
    fleet.post(events.Pause("ops", "maintenance", 100))
    fleet.report(BROKEN, "node-0")
    job.crash(0)
    fleet.live(99)
    assert fleet.closed == fleet.deleted() == job.deleted() == []
    assert "ops has paused the server" in fleet.jobs[0].incident.reason
    fleet.live(2)
    assert fleet.closed == fleet.deleted() == ["node-0"]
    assert job.deleted() == ["buggy-0"]


def test_probation_doubles_with_each_relapse_until_a_person_is_needed():
    fleet = Fleet(probation=100, flap_limit=3, rate=NodeCount(100))
    fleet.post(events.JobGone("job0"))
    for quiet in (100, 200, 400):
        fleet.report(BROKEN, "node-0")
        fleet.report(WELL, "node-0")
        fleet.live(quiet - 1)
        assert (fleet.closed, fleet.view("node-0").health) == (["node-0"], "degraded")
        fleet.live(2)
        assert (fleet.closed, fleet.view("node-0").health) == ([], "healthy")
    fleet.report(BROKEN, "node-0")
    fleet.report(WELL, "node-0")
    fleet.live(7200)
    assert fleet.closed == ["node-0"]
    assert "only an operator can release it" in fleet.incidents[-1].needs_person
    fleet.post(events.Release("ops", "board swapped", "node-0"))
    assert (fleet.closed, fleet.incidents[-1].outcome) == ([], "released")


def test_a_fault_that_a_restart_mends_earns_no_probation():
    fleet = Fleet()
    fleet.report(Report((Fault("94", Level.RESTART_BUSINESS, unit="1"),), DEVICES), "node-0")
    assert fleet.closed == ["node-0"]
    fleet.report(WELL, "node-0")
    assert fleet.closed == []


def test_probation_does_not_end_while_the_agent_is_silent():
    fleet = Fleet(probation=100)
    fleet.report(BROKEN, "node-0")
    fleet.report(WELL, "node-0")
    fleet.silent = {"node-0"}
    fleet.live(200)
    assert fleet.closed == ["node-0"]


def test_deadlines_that_fall_together_are_spread_over_steps_and_none_is_lost():
    fleet = Fleet(size=2 * MAX_TIMERS + 1)
    fleet.now += 60
    silent = []
    for _ in range(3):
        fleet.post()
        silent.append(sum(fleet.view(name).agent == "silent" for name in fleet.names))
    assert silent == [MAX_TIMERS, 2 * MAX_TIMERS, len(fleet.names)]


def test_silence_alone_is_unknown_and_with_a_lost_pod_a_fault():
    fleet = Fleet()
    fleet.live(20)
    fleet.silent = {"node-0"}
    fleet.live(39)
    assert fleet.view("node-0").health == "healthy"
    fleet.live(200)
    assert (fleet.view("node-0").health, fleet.closed, fleet.deleted()) == ("unknown", [], [])
    fleet.jobs[0].crash(0)
    assert (fleet.view("node-0").health, fleet.deleted()) == ("faulty", ["node-0"])
    fleet.report(WELL, "node-0")
    assert fleet.view("node-0").findings == ()


@pytest.mark.parametrize("restarts", [False, True])
def test_a_crash_long_after_the_agent_was_uninstalled_does_not_condemn_the_node(restarts):
    fleet = Fleet()
    fleet.live(20)
    fleet.silent = {"node-0"}
    fleet.live(3600)
    if restarts:
        fleet.restart()
    fleet.jobs[0].crash(0)
    fleet.live(100)
    assert (fleet.view("node-0").health, fleet.closed) == ("unknown", [])


def test_a_pod_that_failed_under_a_live_agent_is_no_evidence_later():
    fleet = Fleet()
    fleet.jobs[0].crash(0)
    fleet.live(20)
    fleet.silent = {"node-0"}
    fleet.live(100)
    assert fleet.view("node-0").health == "unknown"


def test_agents_that_fall_silent_together_are_first_taken_for_our_own_blindness():
    fleet = Fleet()
    jobs = [fleet.job(f"llm{n}", 1, 2, "recover", first_node=n).connect() for n in range(10)]
    fleet.silent = set(fleet.names[:10])
    for job in jobs:
        job.disconnect()
    fleet.live(590)
    assert {fleet.view(name).health for name in fleet.silent} == {"unknown"}
    fleet.live(20)
    assert len(fleet.closed) == 3


def test_after_a_restart_agents_get_a_full_loss_period():
    fleet = Fleet()
    fleet.wait(50)
    fleet.restart(3600)
    fleet.wait(59)
    assert fleet.view("node-0").agent == "awaited"
    fleet.wait(2)
    assert fleet.view("node-0").agent == "silent"


def test_a_hold_keeps_pods_off_until_it_expires_and_evicts_only_if_asked():
    fleet = Fleet(size=3)
    fleet.post(events.Pause("ops", ""))
    fleet.post(events.Isolate("ops", "new firmware", "node-0", seconds=100))
    fleet.post(events.Isolate("ops", "smoke", "node-1", "1", evict=True))
    fleet.restart()
    assert (fleet.closed, fleet.deleted()) == (["node-0", "node-1"], ["node-1"])
    assert fleet.view("node-0").closed == "held by ops: new firmware"
    fleet.live(101)
    assert fleet.closed == ["node-1"]
    fleet.post(events.Release("ops", "", "node-1"))
    assert fleet.closed == []


def test_a_release_outranks_the_open_fault_but_not_a_new_one():
    fleet = Fleet(rate=NodeCount(100))
    fleet.post(events.JobGone("job0"))
    fleet.report(BROKEN, "node-0")
    fleet.post(events.Release("ops", "false alarm", "node-0", seconds=100))
    assert (fleet.closed, fleet.shown("node-0"), fleet.view("node-0").health) == ([], [], "healthy")
    fleet.live(101)
    assert fleet.closed == ["node-0"]
    fleet.post(events.Release("ops", "false alarm", "node-0"))
    fleet.report(WELL, "node-0")
    fleet.report(BROKEN, "node-0")
    assert fleet.closed == ["node-0"]


def test_a_release_for_a_time_is_refused_where_its_end_would_bring_nothing_back():
    fleet = Fleet(rate=NodeCount(100))
    fleet.post(events.Isolate("ops", "new firmware", "node-0"), events.JobGone("job1"))
    for report in (BROKEN, WELL):
        fleet.report(report, "node-1")
    for node, why in (("node-0", "hold would not come back"), ("node-1", "no open fault")):
        [reply] = fleet.core.step([events.Release("ops", "", node, seconds=9)], fleet.now).replies
        assert why in reply.text
        assert fleet.view(node).closed


@pytest.mark.parametrize(("node", "device"), [("nowhere", None), ("node-0", "9")])
def test_an_operator_is_told_of_a_wrong_name(node, device):
    reply = Fleet(size=1).post(events.Isolate("ops", "", node, device))
    assert reply.status is events.Status.UNKNOWN_NODE


def test_an_acknowledgement_outlives_the_incident():
    fleet = Fleet(size=1)
    job = fleet.jobs[0]
    job.crash(0)
    assert (job.incident.outcome, job.incident.acknowledged_by) == ("failed", "")
    fleet.restart()
    fleet.post(events.Acknowledge("ops", "known bug", job.incident))
    assert (job.incident.outcome, job.incident.acknowledged_by) == ("failed", "ops")


@pytest.mark.parametrize("heals_first", [True, False])
def test_a_node_on_probation_makes_way_for_a_broken_one(heals_first):
    fleet = Fleet(size=20, rate=NodeCount(100))
    fleet.report(BROKEN, "node-0", "node-1")
    steps = [(WELL, "node-0", "node-1"), (BROKEN, "node-2")]
    for step in steps if heals_first else reversed(steps):
        fleet.report(*step)
    assert fleet.closed == ["node-1", "node-2"]


def test_a_pod_stays_until_its_node_is_listed_and_can_be_isolated():
    story = Story(rescheduling=Rescheduling.ON)
    with mock.patch.object(story, "node"):  # the watch of nodes lags that of pods
        job = story.job("train", 1, 2, eviction=Eviction.FORCE)
    story.post(events.AgentReported("node-0", BROKEN))
    assert not job.incident.needs_person
    story.wait(11)
    assert "its node is not listed yet" in job.incident.needs_person
    assert not job.deleted()
    story.node("node-0")
    assert story.view("node-0").closed
    assert job.deleted()
    assert not job.incident.needs_person
