"""Summarises a local job. `run` and `demo` print this with `--json`, so its names are public."""

from datetime import datetime
from typing import Literal

from msgspec import Struct, convert
from msgspec.structs import asdict

from clusterd.core.model import incidents
from clusterd.platforms.local.cluster import Cluster
from clusterd.times import moment

Status = Literal["succeeded", "failed", "interrupted"]


class Node(Struct):
    name: str
    virtual: bool


class Pod(Struct):
    name: str
    runs: int


class Diagnosis(Struct):
    pod: str
    node: str
    cause: str
    blames: str
    summary: str
    lines: tuple[str, ...]
    remedies: tuple[str, ...]


class Incident(Struct):
    """A subset of the REST API's fields."""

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
    redone_steps: int | None
    diagnoses: list[Diagnosis]


class Summary(Struct):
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


def _incident(incident: incidents.Incident) -> Incident:
    fields = asdict(incident) | {"job": incident.job or None, "node": incident.node or None}
    fields["redone_steps"] = incident.known_redone_steps
    times = {name: moment(getattr(incident, name)) for name in ("opened", "resumed", "closed")}
    return convert(fields | times, Incident, from_attributes=True)


def summary(cluster: Cluster) -> Summary:
    return Summary(
        job=f"{cluster.workload.namespace}/{cluster.workload.name}",
        status=_status(cluster),
        reason=cluster.ending.reason if cluster.ending else "",
        reschedulings=cluster.job.reschedulings if cluster.job else 0,
        url=cluster.url,
        nodes=[Node(node.name, node.virtual) for node in cluster.nodes.values()],
        pods=[Pod(name, runs) for name, runs in cluster.controller.runs.items()],
        incidents=[_incident(incident) for _, incident in sorted(cluster.incidents.items())],
    )


def verdict(cluster: Cluster) -> str:
    reason = cluster.ending.reason if cluster.ending else ""
    return f"job {cluster.workload.name} {_status(cluster)}{reason and ': '}{reason}"
