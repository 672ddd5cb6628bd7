"""A server that restarts at any point of any flow says and does the same as one that does not."""

import pytest

from clusterd import drivers
from clusterd.core import prose
from clusterd.core.model import events
from clusterd.core.model.effects import JobChanged, RestartFile, Write
from clusterd.core.model.events import Status
from clusterd.core.model.faults import FaultType, Level
from clusterd.core.model.pods import Advice, Steering
from clusterd.core.model.policy import Strategy, SubHealth
from clusterd.core.model.records import Snapshot
from clusterd.core.step import Core
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.messages import MaintenanceReport, NicOrder, StressOrder
from clusterd.drivers.mindcluster.signals import Result, StressResult, StressVerdict
from clusterd.drivers.mindcluster.state import Phase
from tests.support.story import Story, brief

LEGACY = "master agent"


def failing_recover(story, job):
    yield story.fault("node-1", "1")
    yield story.wait(11)
    yield job.report_fault(9)
    yield job.report_stop()
    yield job.offer()
    yield job.report_status(Result.CAN_DUMP, "recover")
    yield job.report_status(Result.OK, "dump")
    yield job.remove(1)
    yield story.wait(40)
    yield job.create(1, "spare")


def failing_retry(story, job):
    yield job.report_fault(9, kind=FaultType.NETWORK)
    yield job.report_stop()
    yield job.offer()
    yield story.wait(3)
    yield job.report_status(Result.CAN_RECOVER, "retry")
    yield job.offer()
    yield job.replace(1)
    yield job.report_status(Result.OK, "recover")


def in_place(story, job):
    yield story.fault("node-1", "1", Level.RESTART_BUSINESS)
    yield job.report_fault(9)
    yield job.report_stop()
    yield story.clear("node-1")
    yield story.wait(5)
    yield job.offer()
    yield story.wait(5)
    yield job.report_status(Result.OK, "recover")


def elastic(story, job):
    yield job.report_fault(9)
    yield job.report_stop()
    yield job.offer()
    yield job.report_status(Result.ISOLATING, "downgrade", range(8, 24))
    yield job.report_status(Result.OK, "downgrade")
    yield job.replace(1)
    yield job.replace(2, "other-spare")
    yield job.report_status(Result.OK, "upgrade")


def steered(story, job):
    yield job.report_fault(9)
    yield job.change(steering=Steering(Strategy.RECOVER))
    yield job.report_stop()
    yield job.change(steering=Steering(Strategy.RECOVER, faults=(), rank_table_ready=True))
    yield job.offer()
    yield job.replace(1)
    yield job.report_status()


def hot_switch(story, job):
    old = job.pods[1]
    yield story.fault("node-1", "1", Level.SUB_HEALTH)
    yield job.create(1, "spare", backup=True)
    yield job.offer("migration")
    yield story.post(events.PodGone(old.uid))
    yield job.update(1, backup=False)
    yield job.report_status()


def nic_switch(story, job):
    yield job.update(1, super_pod=0)
    yield story.post(messages.SwitchNics(job.id, {"node-1": (("0", True),)}))
    yield job.report_stop()
    yield story.post(messages.NicReport(job.id, True))
    yield job.report_status()


def stress_test(story, job):
    yield story.post(messages.StressTest(job.id, on_all_nodes=(0,)))
    yield job.report_stop()
    yield story.post(messages.StressReport(job.id, (StressResult(9, "0", StressVerdict.PASSED),)))
    yield job.report_status()


FLOWS = {
    failing_recover: {"strategies": "recover,dump"},
    failing_retry: {"strategies": "retry,recover"},
    in_place: {"strategies": "recover-in-place"},
    elastic: {"strategies": "downgrade"},
    steered: {"strategies": "recover", "platform_driven": True},
    hot_switch: {"sub_health": SubHealth.HOT_SWITCH},
    nic_switch: {"strategies": "recover"},
    stress_test: {"strategies": "recover"},
}


def play(flow, role, restart_after=None, sudden=False):
    story = Story()
    job = story.job(pods=3, **FLOWS[flow]).connect(role)
    story.stores_late_rows, phases = not sudden, []
    for step, _ in enumerate(flow(story, job)):
        story.wait(1)
        phases.append(job.phase)
        if step == restart_after:
            story.restart()
            job.connect(role)
            story.wait(1)
    story.wait(3600)
    return job, phases


def what_happened(job, role):
    signals = [brief(signal) for signal in job.signals]
    if role == "taskd":  # it drops a repeat, which may name fewer pods
        firsts = {(s.kind, s.id, s.strategy): brief(s) for s in reversed(job.signals)}
        signals = [
            firsts[key] for key in dict.fromkeys((s.kind, s.id, s.strategy) for s in job.signals)
        ]
    writes, standing = [], {}
    for write in job.writes():  # one whose acknowledgement was not stored is issued again
        if standing.get(write.key) != write:
            writes.append(write)
        standing[write.key] = write
    return {
        "signals": signals,
        "writes": writes,
        "orders": job.story.all(NicOrder | StressOrder),
        "verdicts": job.story.all(MaintenanceReport)[-1:],
        "incidents": [(incident.action, incident.outcome) for incident in job.incidents],
        "end": (job.phase, job.view.status),
    }


@pytest.mark.parametrize("sudden", [False, True])
@pytest.mark.parametrize(
    ("flow", "role"),
    [(flow, "taskd") for flow in FLOWS] + [(flow, LEGACY) for flow in list(FLOWS)[:3]],
)
def test_a_restart_at_any_step_changes_nothing(flow, role, sudden):
    job, phases = play(flow, role)
    expected = what_happened(job, role)
    assert expected["end"] == ("idle", "running")
    for step, phase in enumerate(phases):
        restarted, _ = play(flow, role, step, sudden)
        assert what_happened(restarted, role) == expected, f"after step {step}, in {phase}"


def test_those_flows_rest_in_every_phase():
    assert {phase for flow in FLOWS for phase in play(flow, "taskd")[1]} == set(Phase)


def test_while_loading_the_answer_is_try_again_and_never_disabled():
    story = Story()
    reply = Core(story.config, drivers.find(), Snapshot(), story.now).step(
        [messages.Init("train")], story.now
    )
    assert reply.replies[0].status is Status.LOADING


def test_a_report_is_accepted_before_its_client_has_registered_again():
    story = Story()
    job = story.job(strategies="recover").connect(LEGACY)
    job.report_fault(9)
    story.restart()
    assert job.report_stop().status is Status.OK
    assert job.connect(LEGACY).heard() == ["stop ranks=9", "global ranks=8-15 pods=1"]


def test_a_write_that_was_never_acknowledged_is_issued_again():
    story = Story()
    job = story.job(strategies="recover").connect()
    story.acknowledges_writes = False
    job.report_fault(9)
    job.report_stop()
    story.take(Write)
    story.restart()
    assert [file.ranks for file in story.take(RestartFile)] == [tuple(range(8, 16))]


def test_a_long_outage_ends_no_job_before_its_client_has_had_time_to_return():
    story = Story()
    job = story.job(strategies="recover").connect()
    job.report_fault(9)
    story.restart(downtime=7200)
    story.wait(29)
    job.connect().report_stop()
    assert job.phase == "deciding"


def test_a_leader_that_was_replaced_during_the_outage_hears_nothing_old():
    story = Story()
    job = story.job(strategies="recover").connect()
    job.report_fault(9)
    job.heard()
    story.restart(meanwhile=[events.PodGone(job.pods[0].uid)])
    job.create(0, "node-0")
    assert (job.connect().heard(), job.phase) == ([], "idle")


def test_a_restart_stores_only_the_jobs_that_have_changed_but_tells_of_all(monkeypatch):
    story, stored = Story(), []
    story.job("steady")
    shrunk = story.job("shrunk", first_node=2)
    monkeypatch.setattr(story._store, "commit", lambda changes: stored.extend(changes.jobs))
    story.take(JobChanged)
    story.restart(meanwhile=[events.PodGone(shrunk.pods[1].uid)])
    assert stored == ["shrunk"]
    assert {told.job.spec.id for told in story.take(JobChanged)} == {"steady", "shrunk"}


def test_advice_outlasts_a_restart_and_gives_way_to_newer():
    story, advice = Story(), (Advice(3, "warning", "no checkpoint folder"),)
    job = story.job()
    story.post(events.JobAdvised(job.id, advice))
    story.restart()
    job.change(size=3)
    assert story.all(JobChanged)[-1].job.spec.advice == advice
    story.post(events.JobAdvised(job.id, ()))
    assert story.all(JobChanged)[-1].job.spec.advice == ()


def test_a_fault_that_an_earlier_release_worded_otherwise_is_no_new_evidence(monkeypatch):
    story = Story()
    job = story.job()
    with monkeypatch.context() as earlier:
        earlier.setattr(prose, "describe", lambda node, fault, _: f"{node}: {fault.level}")
        story.fault("node-1", "0")
    story.restart()
    story.wait(10)
    assert [one.text for one in job.incident.evidence] == ["node-1: SeparateNPU"]
