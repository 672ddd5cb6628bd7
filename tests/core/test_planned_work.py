"""A node that someone else has cordoned may reboot at no cost."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Limits, NodeCount, Rescheduling
from clusterd.core.model.effects import NodeChanged
from clusterd.core.model.faults import NODE_STATUS, Device, Fault, Health, Level, Part, Report
from clusterd.core.model.policy import Eviction
from clusterd.core.tenancy import SHORTFALL
from tests.support.story import Story

XID_79 = Fault("79", Level.SEPARATE, unit="3", since=1)
PORT_DOWN = Fault("port-down", Level.PRE_SEPARATE_NODE, Part.HOST, "mlx5_0", "NIC")


def report(story, node, boot="first", gpus=8, faults=()):
    devices = tuple(Device(str(n), bus=f"0000:1{n}:00") for n in range(gpus))
    story.post(events.AgentReported(node, Report(tuple(faults), devices, boot=boot)))


def ever_closed(story):
    return {effect.node.name for effect in story.all(NodeChanged) if effect.node.closed}


@pytest.fixture
def story():
    return Story(rescheduling=Rescheduling.ON, limits=Limits(NodeCount(1)), heartbeat_loss=10**6)


@pytest.mark.parametrize("uncordons_early", [False, True])
def test_three_waves_of_forty_reboots_cost_nothing_and_the_next_fault_is_acted_on(uncordons_early):
    story, names = Story(rescheduling=Rescheduling.ON), [f"node-{n}" for n in range(2, 42)]
    job = story.job(eviction=Eviction.FORCE)
    for name in names:
        story.node(name, boot="0")
        report(story, name, "0")
    for old, new in ("01", "12", "23"):
        for name in names:
            story.node(name, boot=old, cordoned=True)
            report(story, name, old, faults=[PORT_DOWN])
            story.post(events.AgentDisconnected(name))
            story.node(name, boot=old, cordoned=True, ready=False)
        story.wait(200)
        story.restart()
        assert {story.view(name).planned_work for name in names} == {True}
        assert {story.view(name).health for name in names} == {Health.UNKNOWN}
        for name in names if uncordons_early else ():
            story.node(name, boot=old, ready=False)
        story.wait(100)
        for name in names:
            story.node(name, boot=new, cordoned=not uncordons_early)
            story.fault(name, level=Level.SUB_HEALTH, code=SHORTFALL, source=NODE_STATUS)
        story.wait(40)
        for name in names:
            report(story, name, new, gpus=3)
        story.wait(20)
        for name in names:
            report(story, name, new)
            story.clear(name, source=NODE_STATUS)
            story.node(name, boot=new)
        views = map(story.view, names)
        assert {(view.health, view.planned_work) for view in views} == {(Health.HEALTHY, False)}
    assert (ever_closed(story), story.incidents) == (set(), [])
    assert story.core.world.cluster.admissions == []

    report(story, "node-1", faults=[XID_79])
    assert (ever_closed(story), job.deleted()) == ({"node-1"}, ["train-0", "train-1"])


def test_a_fault_that_outlasts_the_work_counts_then(story):
    story.node("node-0", cordoned=True)
    report(story, "node-0", faults=[XID_79])
    story.wait(86400)
    assert story.view("node-0").health is Health.FAULTY
    assert (ever_closed(story), story.incidents) == (set(), [])
    story.node("node-0")
    assert "has fault 79" in story.view("node-0").closed
    assert [incident.node for incident in story.incidents] == ["node-0"]


def test_a_gpu_that_the_reboot_lost_counts_when_the_node_is_uncordoned(story):
    story.node("node-0", cordoned=True)
    report(story, "node-0")
    report(story, "node-0", "second", gpus=7)
    story.wait(3600)
    assert story.incidents == []
    story.node("node-0")
    assert "device-missing" in story.view("node-0").closed
    assert "clusterd release node-0" in story.incidents[0].needs_person


def test_a_node_that_does_not_come_back_is_a_fault_ten_minutes_after_it_is_uncordoned(story):
    story.node("node-0", cordoned=True)
    story.node("node-0", cordoned=True, ready=False)
    story.wait(86400)
    story.node("node-0", ready=False)
    story.wait(300)
    story.restart()
    story.wait(299)
    assert (ever_closed(story), story.incidents) == (set(), [])
    story.wait(1)
    assert (ever_closed(story), len(story.incidents)) == ({"node-0"}, 1)


def test_a_fault_under_a_running_pod_counts_as_on_any_node(story):
    job = story.job(eviction=Eviction.FORCE, pod_rescheduling=True)
    story.node("node-1", cordoned=True)
    report(story, "node-1", faults=[XID_79])
    assert job.deleted() == ["train-1"]
    job.replace(1)
    story.wait(3600)
    assert (job.incident.outcome, story.view("node-1").lifecycle.phase) == ("recovered", "isolated")


@pytest.mark.parametrize("paused", [False, True])
def test_a_pod_left_on_a_node_that_goes_down_is_replaced_though_the_cap_is_reached(story, paused):
    job = story.job(eviction=Eviction.FORCE, pod_rescheduling=True)
    story.node("broken")
    story.fault("broken")
    if paused:
        story.post(events.Pause("ops", ""))
    story.node("node-1", cordoned=True, ready=False)
    story.wait(29)
    assert job.deleted() == []
    story.wait(1)
    assert job.deleted() == ([] if paused else ["train-1"])
    assert (ever_closed(story), story.view("node-1").refusal) == ({"broken"}, "")
    assert list(story.core.world.cluster.admitted) == ["broken"]


def test_a_cordon_for_a_repair_heals_nothing(story):
    story.node("node-0", boot="first")
    report(story, "node-0", faults=[XID_79])
    story.node("node-0", boot="first", cordoned=True, ready=False)
    story.wait(600)
    story.node("node-0", boot="second", cordoned=True)
    report(story, "node-0", "second", gpus=7)
    story.wait(600)
    assert story.view("node-0").lifecycle.phase == "isolated"
    assert [incident.outcome for incident in story.incidents] == ["open"]
    report(story, "node-0", "third")
    story.wait(5)
    assert story.view("node-0").lifecycle.phase == "probation"
    assert [incident.outcome for incident in story.incidents] == ["cleared"]


def test_a_planned_reboot_is_no_relapse(story):
    story.node("node-0", boot="first")
    report(story, "node-0", faults=[XID_79])
    report(story, "node-0")
    probation = story.view("node-0").lifecycle
    story.node("node-0", boot="first", cordoned=True, ready=False)
    story.wait(300)
    story.node("node-0", boot="second")
    report(story, "node-0", "second", gpus=2)
    story.wait(20)
    report(story, "node-0", "second")
    assert (probation.phase, story.view("node-0").lifecycle) == ("probation", probation)


def test_an_operators_hold_still_taints_and_evicts(story):
    job = story.job(eviction=Eviction.FORCE, pod_rescheduling=True)
    story.node("node-1", cordoned=True)
    story.post(events.Isolate("ops", "", "node-1", evict=True))
    assert (ever_closed(story), job.deleted()) == ({"node-1"}, ["train-1"])
