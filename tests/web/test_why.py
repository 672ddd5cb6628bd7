"""What people are told of a node, from the core through the store."""

import pytest

from clusterd.core.model import effects, events
from clusterd.core.model.config import Limits, NodeCount, RepairMode
from clusterd.core.model.faults import Fault, Health, Level, Part
from clusterd.core.model.nodes import SILENCE, AgentState, NodeView
from clusterd.core.model.records import Changes
from clusterd.core.model.repairs import Step
from clusterd.store import totals
from clusterd.store.database import open_database
from clusterd.store.reading import reading
from clusterd.store.sql import SqlStore
from clusterd.web import details, present, report, why
from clusterd.web.dashboard import pages
from clusterd.web.dashboard.render import render
from clusterd.web.models import ServerState
from tests.drivers.launcher.test_allocations import Allocated
from tests.support.story_launchers import parked
from tests.support.story_repairs import NEEDS_RESET, OFF_THE_BUS, Machine, repairing


@pytest.fixture
def read(tmp_path):
    def stored(story, query):
        changes = Changes(
            nodes={effect.node.name: effect.node for effect in story.all(effects.NodeChanged)},
            incidents={incident.id: incident for incident in story.incidents},
            entries=[effect.entry for effect in story.all(effects.Journaled)],
        )
        SqlStore(database).commit(changes)
        with reading(database) as connection:
            return query(connection)

    with open_database(str(tmp_path / "clusterd.db")) as database:
        yield stored


@pytest.fixture
def explain(read):
    def told(story, subject="node-0"):
        asked, mode = why.Question(subject=subject), story.config.rescheduling
        return " ".join(read(story, lambda db: why.answer(db, asked, mode)).sentences)

    return told


@pytest.fixture
def story():
    return repairing(RepairMode.OFF)


@pytest.fixture
def node(story):
    return Machine(story)


def release(story, device=None):
    return story.post(events.Release("ann", "", "node-0", device))


def test_a_repair_is_followed_to_its_ticket(read, explain):
    story = repairing(executors={})
    node = Machine(story)
    node.fail(OFF_THE_BUS)
    node.answer(Step.DRAIN)
    assert "It is repairing (step reboot), until 2027-" in explain(story)
    assert "It waits for the reboot by the agent." in explain(story)
    assert read(story, totals.in_repair) == 1
    node.answer(Step.REBOOT, "no such command")
    shown = read(story, lambda db: details.node(db, "node-0"))
    ticket, told = " ".join(shown.ticket), explain(story)
    assert "Tried a reboot" in ticket and ticket in told and ticket in explain(story, "1")
    assert "ended as failed, after a reboot (no such command)" in told
    assert "keeps failing" not in told and not shown.isolation.flapping
    server = ServerState(status="ok", reason="", version="", reschedule="on")
    values = read(story, lambda db: pages.node(db, "node-0"))
    page = render("node", **values, live=None, server=server, given={}, pause=None)
    assert "Reboot: no such command" in page and "serial number GPU-0" in page


@pytest.mark.parametrize("order", [{}, {"evict": True}, {"device": "3", "evict": True}])
def test_a_hold_is_no_fault(read, story, node, order):
    story.post(events.Isolate("ann", "new fan", "node-0", **order))
    shown = read(story, lambda db: details.node(db, "node-0"))
    assert (shown.health, shown.faults, shown.fault_count, story.spans) == ("healthy", [], 0, {})
    assert "new fan" in shown.reason
    assert [finding.source for finding in node.view.visible] == ["operator"]


def test_an_ordered_repair_is_no_fault():
    story = repairing()
    node = Machine(story)
    story.post(events.RepairNode("ann", "firmware", "node-0"))
    node.obey_until("repairing")
    story.node("node-0", ready=False)
    story.wait(120)
    story.node("node-0")
    node.reboot(gpus=0, faults=[Fault("port-down", Level.PRE_SEPARATE_NODE, Part.HOST)])
    node.gpus = 8
    node.fail()
    node.obey_until("in-service")
    views = [effect.node for effect in story.all(effects.NodeChanged)]
    assert {view.health for view in views} == {"healthy", "unknown"}
    assert (any(view.faults for view in views), story.spans, story.incidents) == (False, {}, [])


def test_a_release_accepts_only_what_is_overdue(story, node):
    node.fail(OFF_THE_BUS)
    node.reboot(gpus=0)
    assert "is still expected" in release(story).text
    assert node.phase == "in-service"
    node.gpus = 7
    node.report()
    story.wait(61)
    assert node.view.health == "faulty"
    assert "accepted without the device at 0000:17:00" in release(story).text
    assert node.view.health == "healthy"


def test_a_release_that_releases_nothing_is_refused(story, node):
    node.fail(OFF_THE_BUS)
    reply = release(story, "3")
    assert reply.status == "invalid"
    assert "nothing to release: device 0 of node-0 has fault 79" in reply.text


def test_the_remedy_is_for_the_fault_in_the_headline(explain, story, node):
    node.fail(Fault("gpu-remap-pending", Level.PRE_SEPARATE, unit="1"), NEEDS_RESET)
    told = explain(story)
    assert told.startswith("Node node-0 is faulty: device 0 of node-0 has fault 48")
    assert "Xid 48 means" in told and "remap-pending means" not in told


def test_a_healthy_nodes_remedy_names_its_device(explain, story, node):
    node.fail(Fault("13", Level.NOT_HANDLE, unit="2"))
    assert "is healthy. Since 2027-01-15 08:00:00 UTC, GPU 2 has Xid 13" in explain(story)


def test_a_cause_that_is_no_longer_true_is_replaced(explain, story, node):
    node.fail(NEEDS_RESET)
    node.fail(Fault("79", Level.SEPARATE, unit="3"))
    assert "fault 48" not in explain(story)
    told = explain(story, "1")
    assert "UTC: device 3 of node-0 has fault 79 (needs repair), at PCI address 0000:13:00" in told
    assert "Xid 79 means" in told


def test_an_incident_lasts_from_its_opening_and_ends_as_released(explain, story, node):
    node.fail(Fault("48", Level.RESTART, unit="0", since=story.now - 100))
    story.wait(4)
    release(story)
    assert "It ended as released after 4 s" in explain(story, "1")


@pytest.mark.parametrize(
    ("code", "component", "message"),
    [
        ("allocatable-shortfall", "Resource", "only 7 of 8 can be allocated"),
        ("KernelDeadlock", "NodeCondition", "DockerHung: task blocked"),
    ],
)
def test_a_shortfall_or_condition_comes_with_its_message(explain, story, code, component, message):
    story.fault("node-0", None, Level.SUB_HEALTH, code, component=component, message=message)
    assert message in explain(story)


def test_no_job_is_said_to_run_on_where_there_is_none(explain, story, node):
    node.fail(Fault("gpu-remap-pending", Level.PRE_SEPARATE, unit="1"))
    assert "because no job uses it" in explain(story, "1")


def test_a_node_that_the_cap_leaves_open_is_not_said_to_be_closed(explain):
    story = repairing(RepairMode.OFF, limits=Limits(NodeCount(1)))
    for name in ("node-1", "node-0"):
        Machine(story, name).fail(Fault(name, Level.SEPARATE_NODE, Part.HOST))
    assert "It gets no new pods" in explain(story, "node-1")
    assert "It gets no new pods" not in explain(story)
    assert "New pods can still get all of its devices" in explain(story)


def test_a_node_that_an_administrator_closed_is_said_to_take_nothing(explain, story):
    story.node("node-0", cordoned=True)
    assert "It gets no new pods, since it is cordoned." in explain(story)


def test_a_lost_launcher_points_to_its_node_and_not_to_the_jobs_log(read, explain):
    job = Allocated()
    job.lose(1)
    job.story.wait(60)
    [lost] = {one.id for one in job.story.incidents if one.cause.endswith("was lost")}
    told = explain(job.story, str(lost))
    assert "Either node node-1 failed or was cut off" in told and "log" not in told
    shown = read(job.story, lambda db: details.incident(db, lost))
    assert shown.category == "launcher or its node lost"


def test_a_time_limit_is_an_outage_and_no_failure(read, monkeypatch):
    job = Allocated(nodes=2)
    for place in (0, 1):
        job.state(place, parked(), parked(), leaving=True, signal="SIGUSR1")
    job.leave(0, 1)
    job.story.wait(3600)
    began = job.incident.opened
    monkeypatch.setattr("time.time", lambda: began + 3600)
    asked = report.ReportQuery.model_construct(since=began - 60)
    made = read(job.story, lambda db: report.write(db, asked))
    assert (made.total.outages, made.reliability.job_failures) == (1, 0)


def test_a_silent_agent_is_told_once_whatever_else_is_silent():
    def told(reason):
        return present.node(NodeView("n", Health.FAULTY, reason=reason, agent=AgentState.SILENT))

    assert told("silent data corruption").reason == f"silent data corruption; {SILENCE}"
    assert told(f"{SILENCE}, and a pod was lost").reason.count(SILENCE) == 1
