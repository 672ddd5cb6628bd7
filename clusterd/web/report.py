"""The report on a period: goodput, the hours lost, how often things failed, and what changed."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from statistics import fmean
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from clusterd.store import lemons, queries, totals
from clusterd.store.costs import Outages, Period
from clusterd.times import moment
from clusterd.web import causes, costs, teams

MAX_ROWS = 10_000
_RUNS_AT_ONCE = 1000


class Hours(BaseModel):
    """Accelerator-hours."""

    stopped: float = Field(description="Of jobs that stood still, as in the costs.")
    slowed: float = Field(description="Of jobs that waited for a slow node or link.")
    benched: float = Field(description="Of idle devices that the server kept from new pods.")
    total: float


class Share(BaseModel):
    name: str
    id: str | None = Field(description="A job's.")
    label: str | None = Field(description="What people call a cause, such as `Xid 79`.")
    meaning: str | None = Field(description="A cause's, if its name does not say it.")
    outages: int
    lost: Hours
    held_hours: float | None = Field(description="The accelerator-hours that its jobs held.")
    goodput: float | None = Field(description="The part of those that was not stopped or slowed.")


class Breakdown(BaseModel):
    """The three together add up to the total."""

    rows: list[Share] = Field(description="Those that lost most first.")
    rest: Share | None = Field(description="Those past `limit`.")
    unassigned: Share | None = Field(description="Benched devices, or what is no node's fault.")


class Reliability(BaseModel):
    job_failures: int = Field(
        description="Outages begun in the period, planned work and stops aside."
    )
    seconds_between_job_failures: float | None = Field(description="Of one job's running time.")
    recoveries: costs.Recoveries
    node_failures: int | None = Field(description="That needed more than a restart.")
    seconds_between_node_failures: float | None = Field(description="Anywhere in the cluster.")
    node_seconds_between_failures: float | None = Field(description="Of one node.")
    repairs: int | None = Field(description="Failures that cleared in the period.")
    seconds_to_repair: float | None = Field(description="Their mean length.")


class WorstNode(BaseModel):
    name: str
    failures: int
    faulty_seconds: float


class Change(BaseModel):
    at: datetime
    kind: Literal["order", "start"]
    text: str
    node: str | None


class Report(BaseModel):
    since: datetime
    until: datetime
    whole_cluster: bool = Field(
        description="If not, it has only some jobs, and no benched devices, failures of nodes "
        "or changes."
    )
    total: Share
    by_job: Breakdown
    by_team: Breakdown = Field(description="A team is a namespace.")
    by_cause: Breakdown
    by_node: Breakdown
    reliability: Reliability
    worst_nodes: list[WorstNode] = Field(description="Those that failed most often.")
    change_count: int | None
    changes: list[Change] = Field(description="The latest first.")


class ReportQuery(costs.CostsQuery):
    limit: int = Field(20, ge=1, le=MAX_ROWS, description="Of each list.")


class _Sums(NamedTuple):
    """By key. All but the first are in accelerator-seconds."""

    outages: Mapping[str, float]
    stopped: Mapping[str, float]
    slowed: Mapping[str, float]
    benched: Mapping[str, float]
    held: Mapping[str, float]

    def of(self, key: str) -> list[float]:
        return [each.get(key, 0) for each in self]


def _stopped(rows: Sequence[Any]) -> tuple[dict[str, float], dict[str, float]]:
    return {key: count for key, count, _ in rows}, {key: lost for key, _, lost in rows}


def _summed(rows: Sequence[Any], key: int) -> dict[str, float]:
    """Sums the last column by another."""
    sums = defaultdict[str, float](float)
    for row in rows:
        sums[row[key]] += row[-1]
    return sums


def _first(
    sizes: Mapping[str, float], limit: int, ties: Callable[[str], tuple[float, ...]]
) -> list[str]:
    """Returns the keys of the largest. Only those near the top are ranked in full."""
    least = min(heapq.nlargest(limit, sizes.values()), default=0)
    near = sorted(key for key, size in sizes.items() if size >= least)
    return sorted(near, key=lambda key: (sizes[key], *ties(key)), reverse=True)[:limit]


def _share(name: str, sums: Iterable[float]) -> Share:
    outages, stopped, slowed, benched, held = sums
    lost = {"stopped": stopped, "slowed": slowed, "benched": benched}
    lost["total"] = sum(lost.values())
    return Share(
        name=name,
        id=None,
        label=None,
        meaning=None,
        outages=round(outages),
        lost=Hours(**{part: round(seconds / 3600, 6) for part, seconds in lost.items()}),
        held_hours=round(held / 3600, 6) if held else None,
        goodput=round(max(0, held - stopped - slowed) / held, 6) if held else None,
    )


def _breakdown(sums: _Sums, limit: int, noun: str, nobody: str) -> Breakdown:
    lost: dict[str, float] = {**dict.fromkeys(sums.held, 0), **sums.stopped}
    for key, seconds in (*sums.slowed.items(), *sums.benched.items()):
        lost[key] = lost.get(key, 0) + seconds
    lost.pop("", None)
    first = _first(lost, limit, lambda key: (sums.outages.get(key, 0), sums.held.get(key, 0)))
    shown, others = dict.fromkeys(["", *first], 0), len(lost) - len(first)
    rest = (sum({**each, **shown}.values()) for each in sums)
    return Breakdown(
        rows=[_share(key, sums.of(key)) for key in first],
        rest=_share(costs.others(others, noun), rest) if others else None,
        unassigned=_share(nobody, sums.of("")) if any(sums.of("")) else None,
    )


def _name_jobs(connection: Connection, rows: list[Share], runs: Sequence[Any]) -> None:
    names = {job: (namespace, name) for job, namespace, name, _, _ in runs}
    # One that failed as it started has had no run.
    unnamed = [row.name for row in rows if row.name not in names]
    for start in range(0, len(unnamed), _RUNS_AT_ONCE):
        views = queries.jobs_by_id(connection, set(unnamed[start : start + _RUNS_AT_ONCE]))
        names |= {job: (view.spec.namespace, view.spec.name) for job, view in views.items()}
    for row in rows:
        row.id, row.name = row.name, "/".join(names.get(row.name, [row.name]))


def _worst_nodes(broken: lemons.Breakdowns, limit: int) -> list[WorstNode]:
    begun, seconds, _ = broken
    return [
        WorstNode(name=node, failures=begun[node], faulty_seconds=round(seconds[node], 3))
        for node in _first(begun, limit, lambda node: (seconds[node],))
    ]


def _each(seconds: float, count: int | None) -> float | None:
    return round(seconds / count, 3) if count and seconds > 0 else None


def _reliability(
    connection: Connection,
    period: Period,
    outages: Outages,
    running: float,
    broken: lemons.Breakdowns | None,
) -> Reliability:
    new = sum(broken.begun.values()) if broken else None
    # A server that is a day old has not watched a week go by.
    first = totals.first_record(connection) if new else None
    watched = period.until - max(period.since, first or period.since)
    return Reliability(
        job_failures=outages.failures,
        seconds_between_job_failures=_each(running, outages.failures),
        recoveries=costs.recoveries(connection, period, outages.recovered),
        node_failures=new,
        seconds_between_node_failures=_each(watched, new),
        node_seconds_between_failures=_each(watched * totals.nodes_with_devices(connection), new),
        repairs=len(broken.mended) if broken else None,
        seconds_to_repair=round(fmean(broken.mended), 3) if broken and broken.mended else None,
    )


def write(connection: Connection, asked: ReportQuery) -> Report:
    period, limit = costs.period_of(connection, asked), asked.limit
    is_whole = not teams.is_limited() and period.job is None and period.namespace is None
    outages, runs = period.outages(connection), period.runs(connection)
    slowed = period.slowed(connection, "job", "namespace", "category", "faulty_node")
    benched = period.benched(connection, "cause") if is_whole else {}
    benched_nodes = period.benched(connection, "node") if is_whole else {}
    of_no_job = {"": sum(benched.values())}

    by_job, by_node = (_stopped(period.stopped(connection, by)) for by in ("job", "faulty_node"))
    by_cause, by_team = (
        _stopped([(loss.key, loss.incidents, loss.lost) for loss in losses])
        for losses in (outages.causes, outages.namespaces)
    )
    of_jobs = _Sums(*by_job, _summed(slowed, 0), of_no_job, _summed(runs, 0))
    of_teams = _Sums(*by_team, _summed(slowed, 1), of_no_job, _summed(runs, 1))
    of_causes = _Sums(*by_cause, _summed(slowed, 2), benched, {})
    of_nodes = _Sums(*by_node, _summed(slowed, 3), benched_nodes, {})

    broken = lemons.breakdowns(connection, period.since, period.until) if is_whole else None
    change_count, changes = (
        totals.changes(connection, period.since, period.until, limit) if is_whole else (None, [])
    )
    made = Report(
        since=moment(period.since),
        until=moment(period.until),
        whole_cluster=is_whole,
        total=_share("Total", (sum(each.values()) for each in of_teams)),
        by_job=_breakdown(of_jobs, limit, "job", "Benched devices"),
        by_team=_breakdown(of_teams, limit, "team", "Benched devices"),
        by_cause=_breakdown(of_causes, limit, "cause", "No known cause"),
        by_node=_breakdown(of_nodes, limit, "node", costs.NO_NODE),
        reliability=_reliability(connection, period, outages, sum(run[-2] for run in runs), broken),
        worst_nodes=_worst_nodes(broken, limit) if broken else [],
        change_count=change_count,
        changes=[
            Change(at=moment(at), kind=kind, text=text, node=node or None)
            for at, kind, text, node in changes
        ],
    )
    _name_jobs(connection, made.by_job.rows, runs)
    for row in made.by_cause.rows:
        row.label, row.meaning = causes.words(row.name)
    return made
