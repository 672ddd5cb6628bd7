"""How a local job went. `run` and `demo` print it with `--json`, so names here are a promise."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from clusterd.core.model import incidents
from clusterd.platforms.local.cluster import Cluster
from clusterd.times import moment

Status = Literal["succeeded", "failed", "interrupted"]


@dataclass
class Node:
    name: str
    virtual: bool


@dataclass
class Pod:
    name: str
    runs: int


@dataclass
class Diagnosis:
    pod: str
    node: str
    cause: str
    blames: str
    summary: str
    lines: tuple[str, ...]
    remedies: tuple[str, ...]


@dataclass
class Incident:
    """A part of what the REST API says of one."""

    id: int
    cause: str
    job: str | None
    node: str | None
    action: incidents.Action
    rule: str
    reason: str
    outcome: incidents.Outcome
    opened: datetime
    resumed: datetime | None
    closed: datetime | None
    redone_steps: int
    diagnoses: list[Diagnosis]


@dataclass
class Summary:
    job: str
    status: Status
    reason: str
    reschedulings: int
    url: str
    nodes: list[Node]
    pods: list[Pod]
    incidents: list[Incident]


def _status(cluster: Cluster) -> Status:
    if cluster.ending is None:
        return "interrupted"
    return "succeeded" if cluster.ending.succeeded else "failed"


def _incident(case: incidents.Incident) -> Incident:
    return Incident(
        id=case.id,
        cause=case.cause,
        job=case.job or None,
        node=case.node or None,
        action=case.action,
        rule=case.rule,
        reason=case.reason,
        outcome=case.outcome,
        opened=moment(case.opened),
        resumed=moment(case.resumed),
        closed=moment(case.closed),
        redone_steps=case.redone_steps,
        diagnoses=[
            Diagnosis(d.pod, d.node, d.cause, d.blames, d.summary, d.lines, d.remedies)
            for d in case.diagnoses
        ],
    )


def summary(cluster: Cluster) -> Summary:
    return Summary(
        job=f"{cluster.workload.namespace}/{cluster.workload.name}",
        status=_status(cluster),
        reason=cluster.ending.reason if cluster.ending else "",
        reschedulings=cluster.job.reschedulings if cluster.job else 0,
        url=cluster.url,
        nodes=[Node(node.name, node.virtual) for node in cluster.nodes.values()],
        pods=[Pod(name, runs) for name, runs in cluster.controller.runs.items()],
        incidents=[_incident(case) for _, case in sorted(cluster.incidents.items())],
    )


def verdict(cluster: Cluster) -> str:
    reason = cluster.ending.reason if cluster.ending else ""
    return f"job {cluster.workload.name} {_status(cluster)}{reason and ': '}{reason}"
