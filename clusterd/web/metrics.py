"""Prometheus metrics. Gauges come from the store at each scrape, and counters from effects."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import prometheus_client
from fastapi import Response
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from sqlalchemy import Connection

from clusterd.core.model.effects import Effect, IncidentChanged, Journaled
from clusterd.core.model.incidents import Action, EntryKind, Incident, Outcome
from clusterd.engine.port import StoreError
from clusterd.store import derived, totals
from clusterd.web import present
from clusterd.web.backend import Backend
from clusterd.web.models import Phases, ServerState
from clusterd.web.summary import summarise

_RECOVERY_BUCKETS = (0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 600, 1800, 3600)


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"clusterd_{name}", meaning, value)


def _gauges(name: str, meaning: str, label: str, values: dict[str, int]) -> Metric:
    family = GaugeMetricFamily(f"clusterd_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _of_store(connection: Connection, server: ServerState) -> Iterator[Metric]:
    now = summarise(connection, server)
    waiting = {"incident": now.attention.incident_count, "node": now.attention.node_count}
    waiting["blindness"] = int(bool(now.attention.blind))
    stopped = totals.oldest_outage(connection)
    yield _gauges("nodes", "Nodes.", "health", {k.value: n for k, n in now.nodes.items()})
    yield _gauges("jobs", "Jobs.", "status", {k.value: n for k, n in now.jobs.items()})
    yield _gauges("needs_person", "What waits for a person.", "kind", waiting)
    yield _gauge(
        "nodes_withheld",
        "Nodes that are kept from new pods in whole or part, or would be isolated.",
        now.nodes_withheld,
    )
    yield _gauge("nodes_unseen", "Nodes whose faults would go unnoticed.", now.nodes_unseen)
    yield _gauge(
        "nodes_unenforced",
        "Nodes that would be isolated, and that nothing keeps new pods off.",
        now.would_have.nodes,
    )
    planned = {health.value: number for health, number in now.nodes_in_planned_work.items()}
    yield _gauges(
        "nodes_in_planned_work",
        "Nodes that are cordoned, or in an ordered repair.",
        "health",
        planned,
    )
    yield _gauge(
        "nodes_in_repair", "Nodes being drained, repaired or verified.", now.nodes_in_repair
    )
    yield _gauge("devices", "Accelerators.", now.device_count)
    yield _gauge("open_incidents", "Incidents that have not ended.", now.open_incidents)
    yield _gauge("open_faults", "Faults that have not cleared.", now.open_faults)
    yield _gauge("problems", "Unreadable inputs, and kinds of refused caller.", now.problem_count)
    yield _gauge("paused", "Whether an operator has paused the server.", now.pause is not None)
    yield _gauge(
        "longest_outage_seconds",
        "For how long the job that was stopped first has stood still.",
        max(0, time.time() - stopped) if stopped else 0,
    )


def _stored(server: ServerState, connection: Connection) -> list[Metric]:
    return list(_of_store(connection, server))


@dataclass
class _Scrape(Collector):
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


class Metrics:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._registry = registry = prometheus_client.CollectorRegistry()
        self._ending: int | None = None
        prometheus_client.ProcessCollector(registry=registry)
        prometheus_client.disable_created_metrics()  # type: ignore[no-untyped-call]

        def counter(name: str, meaning: str, *labels: str) -> prometheus_client.Counter:
            return prometheus_client.Counter(f"clusterd_{name}", meaning, labels, registry=registry)

        self._ended = counter("incidents_ended", "Incidents that have ended.", "action", "outcome")
        self._lost = counter("accelerator_seconds_lost", "Counted as incidents end.", "phase")
        self._entries = counter("journal_entries", "Lines of the journal.", "kind")
        self.webhook = counter("webhook_attempts", "Attempts to send a message.", "result")
        self._recovery = prometheus_client.Histogram(
            "clusterd_recovery_seconds",
            "From a fault until training went on.",
            buckets=_RECOVERY_BUCKETS,
            registry=registry,
        )
        # A series that first appears with a count of one shows no increase.
        for action in Action:
            for outcome in set(Outcome) - {Outcome.OPEN}:
                self._ended.labels(action, outcome)
        for series, values in (
            (self._lost, Phases.model_fields),
            (self._entries, EntryKind),
            (self.webhook, ("delivered", "failed", "dropped")),
        ):
            for value in values:
                series.labels(value)

    def hear(self, effect: Effect) -> None:
        # An incident may change again after its end, but its outcome is journaled only once.
        if isinstance(effect, Journaled):
            self._entries.labels(effect.entry.kind).inc()
            if effect.entry.kind is EntryKind.OUTCOME:
                self._ending = effect.entry.incident
        elif isinstance(effect, IncidentChanged) and effect.incident.id == self._ending:
            self._ending = None
            self._count(effect.incident)

    def _count(self, incident: Incident) -> None:
        self._ended.labels(incident.action, incident.outcome).inc()
        if derived.stopped_job(incident):
            phases = dict(present.phases(incident))
            for phase, seconds in phases.items():
                self._lost.labels(phase).inc(seconds * incident.devices)
            if incident.outcome is Outcome.RECOVERED:
                self._recovery.observe(sum(phases.values()))

    async def scrape(self) -> Response:
        server = self._backend.state()
        try:
            stored = await self._backend.view(partial(_stored, server))
        except StoreError:
            stored = []
        works = bool(stored) and server.status != "database-lost"
        engine = self._backend.engine
        own = [
            _gauge("leader", "Whether this replica leads.", not engine.standing_by),
            _gauge("database_up", "Whether the database can be read and written.", works),
            _gauge("synced", "Whether the server knows the cluster.", engine.synced),
        ]
        families = [*own, *stored, *self._registry.collect()]
        return Response(
            prometheus_client.generate_latest(_Scrape(families)),
            media_type=prometheus_client.CONTENT_TYPE_PLAIN_0_0_4,
        )
