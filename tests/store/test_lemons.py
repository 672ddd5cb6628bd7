from itertools import count

import pytest

from clusterd.core.model.faults import OPERATOR, Device, Fault, Health, Level, Report
from clusterd.core.model.incidents import Diagnosis, Evidence, FaultSpan, Incident
from clusterd.core.model.nodes import NodeRecord, NodeView
from clusterd.core.model.pods import PodPhase
from clusterd.core.model.records import Changes
from clusterd.core.model.repairs import Repair, RepairRequest, Step, StepTaken
from clusterd.store import lemons
from clusterd.store.database import open_database
from clusterd.store.reading import reading
from clusterd.store.sql import SqlStore
from tests.support.story import Story

NOW = 1_800_000_000.0
BROKEN = Fault("79", Level.SEPARATE, unit="0")
_ids = count(1)


@pytest.fixture
def rank(database_url):
    """Stores the rows beside 100 nodes with a device and 900 without."""
    with open_database(database_url) as database:

        def rank(*incidents, spans=(), **rows):
            gpu = {"agent": Report(devices=(Device("0"),))}
            views = (
                NodeView(f"node-{n}", Health.HEALTHY, reports=gpu if n < 100 else {})
                for n in range(1000)
            )
            changes = Changes(nodes={view.name: view for view in views}, **rows)
            changes.incidents = {one.id: one for one in incidents}
            changes.spans = {(s.node, s.source, s.fault.key, s.opened): s for s in spans}
            SqlStore(database).commit(changes)
            with reading(database) as connection:
                return lemons.ranked(connection, NOW - 1000, 20)[1]

        yield rank


def crash(name, node, **fields):
    number = next(_ids)
    return Incident(number, NOW, "pod x failed", f"uid-{number}", name, node, **fields)


def test_nodes_are_ranked_by_breakdowns_and_repairs_in_the_period(rank):
    def span(node, opened, closed, fault=BROKEN, source="agent"):
        return FaultSpan(f"node-{node}", source, fault, NOW + opened, closed and NOW + closed)

    taken = (StepTaken(Step.RESET, NOW),)
    done = Repair(NOW, "", Step.RESET, steps=taken)
    planned = Repair(NOW, "", Step.RESET, request=RepairRequest("ann", ""), steps=taken)
    old, called_off = Repair(1, "", Step.RESET, steps=taken), Repair(NOW, "", Step.RESET)
    ranked = rank(
        spans=[
            *(span(1, 1, 9), span(1, 2, 3), span(1, 5, None)),
            *(span(2, 1, 2), span(2, 3, 4)),
            *(span(3, -2000, -1900), span(3, 1, 2, source=OPERATOR)),
            span(3, 5, 6, Fault("13", Level.RESTART_BUSINESS, unit="0")),
            span("gone", 1, 2),
        ],
        node_records={"node-2": NodeRecord(repair=done, repairs=(old, planned, called_off, done))},
    )
    assert [one[:3] for one in ranked] == [("node-2", 2, 2), ("node-1", 1, 0)]


def test_a_node_where_different_jobs_keep_failing_comes_first(rank):
    scattered = (crash(f"other-{n}", f"node-{10 + n // 2}") for n in range(16))
    spans = [FaultSpan("node-1", "agent", BROKEN, NOW)]
    first, second = rank(*scattered, *(crash(name, "node-7") for name in "abcd"), spans=spans)
    assert (first.node, first.failed_jobs, first.expected_jobs) == ("node-7", 4, 0.2)
    assert first.p_value == pytest.approx(100 * 4.262e-5, rel=1e-3)  # P(X >= 4), X ~ B(20, 0.01)
    assert (second.node, second.beyond_chance) == ("node-1", False)


def test_one_job_that_fails_again_and_again_accuses_no_node(rank):
    assert rank(*(crash("train", f"node-{n % 3}") for n in range(300))) == []


def test_failures_with_another_explanation_accuse_no_node(rank):
    own = (Diagnosis("x", "node-7", "out-of-memory", "user"),)
    faulty = (Evidence(NOW, "", "node-7", fault=BROKEN),)
    incidents = [crash(f"a{n}", "node-7", diagnoses=own) for n in range(9)]
    incidents += [crash(f"b{n}", "node-7", evidence=faulty) for n in range(9)]
    assert rank(*incidents) == []


@pytest.mark.parametrize(
    ("change", "accused"),
    [
        ({"phase": PodPhase.FAILED, "exit_code": 1}, ["node-1"]),
        ({"terminating": True, "disruption": "evicted"}, []),
        ({"terminating": True, "disruption": "preempted"}, []),
        ({"terminating": True}, []),
    ],
)
def test_pods_that_the_core_saw_taken_away_did_not_fail(rank, change, accused):
    story = Story()
    for name in "abcdef":
        story.job(name, protected=True).update(1, **change)
    story.wait(5)
    assert len(story.incidents) == 6
    assert [one.node for one in rank(*story.incidents)] == accused
