"""When a node asks for a person, and what its ticket says."""

import pytest

from clusterd.core.model import effects, events
from clusterd.core.model.config import RepairMode, Rescheduling
from clusterd.core.model.faults import Fault, Level, Part
from clusterd.core.model.policy import Eviction
from clusterd.core.model.repairs import Step
from tests.support.story_repairs import NEEDS_RESET, OFF_THE_BUS, Machine, repairing

HOUR = 3600
PORT_DOWN = Fault("port-down", Level.PRE_SEPARATE_NODE, Part.HOST, "mlx5_0/1", "NIC")


def pages(story):
    """Each time that a node's incident has begun to ask for a person."""
    asks, found = {}, []
    for incident in (effect.incident for effect in story.all(effects.IncidentChanged)):
        if incident.needs_person and not (incident.job or asks.get(incident.id)):
            found.append(incident)
        asks[incident.id] = incident.needs_person
    return found


def test_the_end_of_the_ladder_gives_one_ticket_with_all_that_is_needed():
    story = repairing()
    node = Machine(story, serial="BOX-1")
    node.fail(OFF_THE_BUS)
    node.answer(Step.DRAIN)
    story.wait(200)
    node.reboot(gpus=7)
    story.wait(61)
    node.answer(Step.DRAIN)
    assert pages(story) == []
    node.answer(Step.POWER_CYCLE, "the BMC does not answer")
    story.restart()
    story.wait(30)
    node.report()
    story.wait(2 * HOUR)
    [page], [incident] = pages(story), story.incidents
    assert incident.ticket == page.ticket
    told = "\n".join(page.ticket)
    for part in (
        "The serial number of node-0 is BOX-1",
        "The missing device was number 7: serial number GPU-7, PCI address 0000:17:00",
        "Evidence: device 7 of node-0 has fault device-missing",
        "Tried a reboot; it failed after",
        "Tried a power cycle; it failed after 0 s: the BMC does not answer",
        "`clusterd repair node-0 --step check`",
    ):
        assert part in told
    assert "GPU-3" not in told


@pytest.mark.parametrize(
    "settings",
    [{"mode": RepairMode.OFF}, {"mode": RepairMode.DRY_RUN}, {"rescheduling": Rescheduling.OFF}],
)
@pytest.mark.parametrize("has_job", [False, True])
def test_with_no_repair_to_come_it_asks_after_the_wait(settings, has_job):
    story = repairing(**settings)
    node = Machine(story)
    job = has_job and story.job(pods=1, eviction=Eviction.FORCE, pod_rescheduling=True)
    node.fail(NEEDS_RESET)
    if job:
        job.replace(0)
    story.wait(HOUR - 100)
    story.restart()
    node.report()
    story.wait(99)
    assert pages(story) == []
    story.wait(2)
    story.restart()
    story.wait(10)
    node.report()
    [page] = pages(story)
    assert "no repair is to come" in page.needs_person
    assert "Device 0: serial number GPU-0, PCI address 0000:10:00" in page.ticket
    assert page.ticket[-1].endswith("`clusterd release node-0`")


def test_a_fault_that_no_step_mends_asks_at_once():
    story = repairing()
    Machine(story).fail(PORT_DOWN)
    [page] = pages(story)
    assert "no reset or reboot mends it" in page.needs_person


def test_a_repair_that_works_pages_nobody_and_its_incident_lasts_until_the_check():
    story = repairing()
    node = Machine(story)
    node.fail(OFF_THE_BUS)
    node.obey_until("verifying")
    story.wait(300)
    assert [incident.outcome for incident in story.incidents] == ["open"]
    node.obey_until("in-service")
    assert ([one.outcome for one in story.incidents], pages(story)) == (["cleared"], [])


def test_a_node_that_waits_for_its_turn_pages_nobody():
    story = repairing(drain_wait=9 * HOUR)
    first, second = Machine(story), Machine(story, "node-1")
    first.fail(NEEDS_RESET)
    second.fail(OFF_THE_BUS)
    story.wait(2 * HOUR)
    story.restart()
    story.wait(10)
    assert (second.phase, pages(story)) == ("isolated", [])


@pytest.mark.parametrize(("level", "asks"), [(Level.FREE_RESTART, False), (Level.RESTART, True)])
def test_only_a_stopped_job_that_may_not_be_moved_leads_to_a_ticket(level, asks):
    story = repairing()
    node = Machine(story)
    story.job(pods=1)
    node.fail(Fault("48", level, unit="0"))
    story.wait(2 * HOUR)
    assert [page.ticket[-1] for page in pages(story)] == [
        "Next, end the jobs that `clusterd repair node-0 --dry-run` lists"
    ] * asks


@pytest.mark.parametrize("how", ["hold", "device", "cordon"])
def test_a_node_that_someone_has_seen_to_pages_nobody(how):
    story = repairing(RepairMode.OFF)
    Machine(story).fail(NEEDS_RESET)
    if how == "cordon":
        story.node("node-0", cordoned=True)
    else:
        story.post(events.Isolate("ann", "", "node-0", "0" if how == "device" else None))
    story.wait(2 * HOUR)
    assert pages(story) == []


def break_ports(story, count, gap=0.2, first=0):
    for number in range(first, first + count):
        story.fault(f"node-{number}", None, PORT_DOWN.level, "port-down")
        story.wait(gap)


@pytest.fixture
def fleet():
    story = repairing(RepairMode.OFF)
    for number in range(50):
        story.node(f"node-{number}", topology=(f"rack=r{number // 8}", "leaf=s1", "zone=a"))
    return story


def test_one_cause_is_one_incident_until_its_last_node_clears(fleet):
    fleet.job(pods=8, first_node=4)
    break_ports(fleet, 20)
    fleet.restart(downtime=15)
    break_ports(fleet, 20, first=20)
    fleet.wait(2 * HOUR)
    [incident] = fleet.incidents
    assert incident.cause == "40 nodes have fault port-down; they share leaf=s1"
    assert (list(incident.jobs.values()), len(pages(fleet))) == (["default/train"], 1)
    assert incident.ticket[-1].endswith("`clusterd release --incident 1`")
    for number in range(40):
        assert fleet.incidents[0].outcome == "open"
        fleet.clear(f"node-{number}")
        fleet.wait(2)
    assert [(one.outcome, len(one.nodes)) for one in fleet.incidents] == [("cleared", 40)]
    assert len(pages(fleet)) == 1


@pytest.mark.parametrize(("count", "gap"), [(2, 0), (4, 11)])
def test_a_few_faults_or_faults_that_are_apart_have_an_incident_each(fleet, count, gap):
    break_ports(fleet, count, gap)
    fleet.wait(11)
    assert [(one.node, one.nodes) for one in fleet.incidents] == [
        (f"node-{number}", ()) for number in range(count)
    ]


@pytest.mark.parametrize(("level", "shared"), [(Level.SEPARATE, 1), (Level.RESTART_BUSINESS, 0)])
def test_faults_that_stop_a_job_are_shared_unless_it_may_have_caused_them(fleet, level, shared):
    fleet.job(pods=4)
    for number in range(4):
        fleet.fault(f"node-{number}", "0", level)
    assert [len(one.nodes) for one in fleet.incidents if not one.job] == [4] * shared


def test_a_node_with_another_fault_is_not_released_with_the_rest_and_gets_its_own_incident(fleet):
    break_ports(fleet, 3)
    fleet.fault("node-1", "0", code="79")
    kinds = (fleet.incidents[0].kind,)
    replies = [fleet.post(events.Release("ann", "", f"node-{n}", kinds=kinds)) for n in range(3)]
    assert [reply.status for reply in replies] == ["ok", "busy", "ok"]
    fleet.clear("node-1", "port-down")
    assert [(one.outcome, one.node) for one in fleet.incidents] == [
        ("cleared", "node-0"),
        ("open", "node-1"),
    ]


def test_many_nodes_that_are_all_repaired_page_nobody():
    story = repairing()
    nodes = [Machine(story, f"node-{number}") for number in range(4)]
    for node in nodes:
        node.fail(OFF_THE_BUS)
    for node in nodes:
        node.obey_until("in-service")
    story.wait(2)
    assert ([one.outcome for one in story.incidents], pages(story)) == (["cleared"], [])
