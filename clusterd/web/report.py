"""The report on a period: goodput, the hours lost, how often things failed, and what changed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from statistics import fmean
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field
from sqlalchemy import Connection

from clusterd.store import lemons, queries, report
from clusterd.store.costs import Loss, Outages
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
    """In accelerator-seconds."""

    outages: float = 0
    stopped: float = 0
    slowed: float = 0
    benched: float = 0
    held: float = 0

    @property
    def lost(self) -> float:
        return self.stopped + self.slowed + self.benched


def _added(parts: Iterable[_Sums]) -> _Sums:
    return _Sums(*map(sum, zip(*parts, strict=True)))


def _joined(losses: Iterable[Loss], *others: Mapping[str, float]) -> dict[str, _Sums]:
    """`others` are the fields that follow `stopped`."""
    stopped = {loss.key: (loss.incidents, loss.lost) for loss in losses}
    return {
        key: _Sums(*stopped.get(key, (0, 0)), *(other.get(key, 0) for other in others))
        for key in set(stopped).union(*others)
    }


def _share(name: str, sums: _Sums) -> Share:
    stopped, slowed, benched, held = (round(seconds / 3600, 6) for seconds in sums[1:])
    useful = max(0, sums.held - sums.stopped - sums.slowed)
    return Share(
        name=name,
        id=None,
        meaning=None,
        outages=round(sums.outages),
        lost=Hours(
            stopped=stopped, slowed=slowed, benched=benched, total=round(sums.lost / 3600, 6)
        ),
        held_hours=held if sums.held else None,
        goodput=round(useful / sums.held, 6) if sums.held else None,
    )


def _breakdown(sums: Mapping[str, _Sums], limit: int, noun: str, nobody: str) -> Breakdown:
    def rank(key: str) -> tuple[float, float, float, str]:
        return -sums[key].lost, -sums[key].outages, -sums[key].held, key

    ranked = sorted(filter(None, sums), key=rank)
    rest = [sums[key] for key in ranked[limit:]]
    return Breakdown(
        rows=[_share(key, sums[key]) for key in ranked[:limit]],
        rest=_share(costs.others(len(rest), noun), _added(rest)) if rest else None,
        unassigned=_share(nobody, sums[""]) if any(sums.get("", ())) else None,
    )


def _names(
    connection: Connection, runs: list[report.Run], jobs: Iterable[str]
) -> dict[str, tuple[str, str]]:
    """Returns each job's namespace and name. One that failed as it started has had no run."""
    names = {run.job: (run.namespace, run.name) for run in runs}
    unnamed = [job for job in jobs if job not in names]
    for start in range(0, len(unnamed), _RUNS_AT_ONCE):
        views = queries.jobs_by_id(connection, set(unnamed[start : start + _RUNS_AT_ONCE]))
        names |= {job: (view.spec.namespace, view.spec.name) for job, view in views.items()}
    return names


def _worst_nodes(
    failures: list[lemons.Failure], period: report.Period, limit: int
) -> list[WorstNode]:
    counts, lengths = Counter[str](), defaultdict[str, float](float)
    for node, opened, closed in failures:
        counts[node] += opened >= period.since
        lengths[node] += min(closed, period.until) - max(opened, period.since)
    return [
        WorstNode(name=node, failures=counts[node], faulty_seconds=round(lengths[node], 3))
        for node in sorted(counts, key=lambda node: (-counts[node], -lengths[node], node))[:limit]
    ]


def _each(seconds: float, count: int | None) -> float | None:
    return round(seconds / count, 3) if count and seconds > 0 else None


def _reliability(
    connection: Connection,
    outages: Outages,
    period: report.Period,
    running: float,
    failures: list[lemons.Failure] | None,
) -> Reliability:
    new = None if failures is None else sum(one.opened >= period.since for one in failures)
    mended = [one.closed - one.opened for one in failures or () if one.closed <= period.until]
    # A server that is a day old has not watched a week go by.
    watched = period.until - max(period.since, report.first_record(connection) or period.since)
    of_jobs = period.failures(connection)
    return Reliability(
        job_failures=of_jobs,
        seconds_between_job_failures=_each(running, of_jobs),
        recoveries=costs.recoveries(connection, outages),
        node_failures=new,
        seconds_between_node_failures=_each(watched, new),
        node_seconds_between_failures=_each(watched * report.nodes_with_devices(connection), new),
        repairs=None if failures is None else len(mended),
        seconds_to_repair=round(fmean(mended), 3) if mended else None,
    )


def write(connection: Connection, asked: ReportQuery) -> Report:
    outages, limit = costs.outages(connection, asked), asked.limit
    period = report.Period(outages.since, outages.until, outages.job, outages.namespace)
    is_whole = not teams.is_limited() and period.job is None and period.namespace is None

    def benched(by: Literal["cause", "node"]) -> dict[str, float]:
        return period.benched(connection, by) if is_whole else {}

    runs, by_cause = period.runs(connection), benched("cause")
    of_causes = _joined(
        outages.by(connection, "category"), period.slowed(connection, "category"), by_cause
    )
    of_nodes = _joined(
        outages.by(connection, "faulty_node"),
        period.slowed(connection, "faulty_node"),
        benched("node"),
    )
    of_jobs = _joined(
        outages.by(connection, "job"),
        period.slowed(connection, "job"),
        {"": sum(by_cause.values())},
        {run.job: run.held for run in runs},
    )
    names, in_teams = _names(connection, runs, of_jobs), defaultdict[str, list[_Sums]](list)
    for job, sums in of_jobs.items():
        in_teams[names[job][0] if job in names else ""].append(sums)
    of_teams = {team: _added(parts) for team, parts in in_teams.items()}

    failures = lemons.failures(connection, period.since, period.until) if is_whole else None
    change_count, changes = period.changes(connection, limit) if is_whole else (None, [])
    running = sum(run.seconds for run in runs)
    made = Report(
        since=moment(period.since),
        until=moment(period.until),
        whole_cluster=is_whole,
        total=_share("Total", _added(of_jobs.values())),
        by_job=_breakdown(of_jobs, limit, "job", "Benched devices"),
        by_team=_breakdown(of_teams, limit, "team", "Benched devices"),
        by_cause=_breakdown(of_causes, limit, "cause", "No known cause"),
        by_node=_breakdown(of_nodes, limit, "node", costs.NO_NODE),
        reliability=_reliability(connection, outages, period, running, failures),
        worst_nodes=_worst_nodes(failures or [], period, limit),
        change_count=change_count,
        changes=[
            Change(at=moment(at), kind=kind, text=text, node=node or None)
            for at, kind, text, node in changes
        ],
    )
    for row in made.by_job.rows:
        row.id, row.name = row.name, "/".join(names.get(row.name, [row.name]))
    for row in made.by_cause.rows:
        row.meaning = causes.meaning(row.name) or None
    return made
