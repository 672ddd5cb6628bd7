"""The costs, the report and the lemons against plain sums, over a random history."""

import random
from collections import Counter
from itertools import product

import pytest
from msgspec.structs import replace

from clusterd.core.model.faults import AGENT, OPERATOR, Fault, Level
from clusterd.core.model.incidents import Evidence, FaultSpan, Incident, Outcome
from clusterd.core.model.records import Changes
from clusterd.store import derived, lemons, sight, transfer
from clusterd.store.archives import Archives
from clusterd.store.database import open_database, parse_url
from clusterd.store.reading import reading
from clusterd.store.retention import Retention
from clusterd.store.rotation import Rotation, Rules
from clusterd.store.sql import SqlStore
from clusterd.web import costs, report

START = 1_700_000_000
# Whole numbers, so that many outages begin or end just as a period does.
PERIODS = [(START + since, START + until) for since, until in ((-99, 400), (40, 70), (55, 56))]
LEVELS = (Level.SEPARATE, Level.RESTART, Level.RESTART_BUSINESS, Level.SUB_HEALTH)


def history():
    chance, incidents, spans = random.Random(1), [], []
    for number in range(1, 300):
        job, node = chance.randrange(12), f"n{chance.randrange(25)}"
        fault = Fault(chance.choice(("79", "48")), chance.choice(LEVELS), unit=str(number))
        began, opened, decided, ended = (
            START + number // 3 + n for n in sorted(chance.choices(range(12), k=4))
        )
        evidence = Evidence(opened, "", node, fault=chance.choice((fault, fault, None)))
        one = Incident(number, opened, "", f"j{job}", f"team{job % 3}/j{job}", node, 8 * (job % 5))
        one = replace(one, began=began, decided=decided, evidence=(evidence,))
        outcome = chance.choice((Outcome.OPEN, Outcome.CLEARED, *[Outcome.RECOVERED] * 8))
        closed = None if outcome is Outcome.OPEN else ended
        incidents.append(replace(one, outcome=outcome, closed=closed))
        spans.append(FaultSpan(node, chance.choice((AGENT, AGENT, OPERATOR)), fault, began, closed))
    return incidents, spans


def plain_hours(incidents, since, until):
    """By job, namespace, cause and node: each outage's hours in its three phases."""
    found = {"job": {}, "namespace": {}, "cause": {}, "node": {}}
    for one in filter(derived.stopped_job, incidents):
        times = derived.outage(one)
        if times.began < until and (times.ended or until) > since:
            a, b, c, d = (min(max(time or until, since), until) for time in times)
            hours = [one.devices * span / 3600 for span in (b - a, c - b, d - c)]
            node = derived.faulty_node(one) or costs.NO_NODE
            keys = one.job, one.job_name.partition("/")[0], derived.category(one), node
            for groups, key in zip(found.values(), keys, strict=True):
                groups.setdefault(key, []).append(hours)
    return found


def check_costs(paid, plain, limit):
    for noun, groups in plain.items():
        rows, rest = getattr(paid, f"by_{noun}"), getattr(paid.rest, f"by_{noun}")
        groups, least = dict(groups), rows[-1].accelerator_hours if rows else 0
        wanted = [groups.pop(row.name) for row in rows]
        no_node = [groups.pop(costs.NO_NODE)] if costs.NO_NODE in groups else []
        assert len(rows) == limit or not groups
        assert all(sum(map(sum, group)) <= least + 1e-5 for group in groups.values())
        if groups:
            assert rest[0].name == costs.others(len(groups), noun)
            wanted.append([hours for group in groups.values() for hours in group])
        for row, outages in zip(rows + rest, wanted + no_node, strict=True):
            phases = [sum(phase) for phase in zip(*outages, strict=True)]
            assert row.incidents == len(outages)
            assert [hours for _, hours in row.by_phase] == pytest.approx(phases, abs=1e-5)


def check_report(made, plain):
    parts = made.by_job, made.by_team, made.by_cause, made.by_node
    for part, groups in zip(parts, plain.values(), strict=True):
        hours = {key: sum(map(sum, group)) for key, group in groups.items()}
        for row in filter(None, (*part.rows, part.unassigned)):
            assert row.outages == len(groups[row.name])
            assert row.lost.stopped == pytest.approx(hours.pop(row.name), abs=1e-5)
        assert all(left <= part.rows[-1].lost.total + 1e-5 for left in hours.values())
        rest = part.rest.lost.stopped if part.rest else 0
        assert rest == pytest.approx(sum(hours.values()), abs=1e-5)


def check_breakdowns(found, spans, since, until):
    """Marks each half second in which a node is broken."""
    broken = {
        (span.node, half)
        for span in spans
        if span.fault.level in LEVELS[:2] and span.source == AGENT
        for half in range(int(2 * span.opened), int(2 * (span.closed or START + 999)) + 1)
    }
    inside = [(node, half) for node, half in broken if 2 * since <= half < 2 * until]
    assert +Counter(found.begun) == Counter(n for n, half in inside if (n, half - 1) not in broken)
    assert +Counter(found.seconds) == Counter(n for n, half in inside if half % 2)


def check(database, incidents, spans):
    for (since, until), limit, only in product(PERIODS, (2, 50), ("", "namespace", "sight")):
        own = [one for one in incidents if not only or one.job_name.startswith("team1/")]
        asked = {"since": since, "until": until, "limit": limit}
        asked["namespace"] = "team1" if only == "namespace" else None
        plain = plain_hours(own, since, until)
        with reading(database) as connection:
            if only == "sight":
                sight.limit(connection, sight.Sight(("team1",)))
            paid = costs.report(connection, costs.CostsQuery.model_construct(**asked))
            check_costs(paid, plain, limit)
            check_report(
                report.write(connection, report.ReportQuery.model_construct(**asked)), plain
            )
            if not only:
                check_breakdowns(lemons.breakdowns(connection, since, until), spans, since, until)


def test_sums_are_right_also_in_a_copy_and_after_a_rotation(database_url, tmp_path):
    (incidents, spans), first = history(), str(tmp_path / "first.db")
    with open_database(first) as database:
        changes = Changes(incidents={one.id: one for one in incidents})
        changes.spans = {(span.fault.key,): span for span in spans}
        SqlStore(database).commit(changes)
    transfer.copy(parse_url(first), parse_url(database_url), overwrite=False)
    with open_database(database_url) as database:
        check(database, incidents, spans)
        rules = Rules(Retention(1, 1, 100), 1000, 0)
        assert Rotation(database, Archives(tmp_path / "old"), rules, START).sweep(START + 150)
        kept = (
            [one for one in rows if not one.closed or one.closed >= START + 50]
            for rows in (incidents, spans)
        )
        check(database, *kept)
