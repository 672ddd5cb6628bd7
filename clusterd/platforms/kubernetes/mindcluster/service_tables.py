"""Gathers the parts of each inference service's global rank table."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from clusterd.mindcluster import service_tables
from clusterd.mindcluster.service_tables import CONTROLLER, COORDINATOR, SERVER, Instance
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.mindcluster.jobs import JobTracker
from clusterd.platforms.kubernetes.objects import ConfigMap

_NEVER = "9999"  # sorts after every timestamp


class _Part(NamedTuple):
    """One job of a service."""

    service: str
    role: str
    namespace: str
    created: str
    addresses: list[tuple[str, str]]  # its pods' addresses, unless it is a server


class TableParts:
    def __init__(self, cluster: Cluster, tracker: JobTracker) -> None:
        self.on_change: list[Callable[[str], None]] = []  # gets the service
        self._cluster, self._tracker = cluster, tracker
        self._parts: dict[str, _Part] = {}
        self._jobs: dict[str, set[str]] = {}
        self._inputs = cluster.reports.index(lambda found: [_service_of(found)])
        self._instances: dict[str, Instance | None] = {}  # the last valid table, by ConfigMap
        cluster.reports.listen(self._input_changed)
        tracker.on_change.append(self._job_changed)

    async def start(self) -> None:
        await self._tracker.loaded.wait()
        self._notify(self._jobs)

    def table(self, service: str) -> str | None:
        parts = [self._parts[job] for job in sorted(self._jobs.get(service, ()))]
        # Any tenant can use the service's label, so it belongs to the namespace that had it first.
        namespace = min(parts, key=lambda part: part.created).namespace if parts else ""
        own = [part for part in parts if part.namespace == namespace]
        inputs = (found.metadata for found in self._inputs.get(service, {}).values())
        keys = sorted(meta.key for meta in inputs if meta.namespace == namespace)
        is_known = self._tracker.loaded.is_set() and self._instances.keys() >= set(keys)
        if not (is_known and any(part.role == SERVER for part in own)):
            return None
        coordinators, controllers = (
            [address for part in own if part.role == role for address in part.addresses]
            for role in (COORDINATOR, CONTROLLER)
        )
        instances = [instance for key in keys if (instance := self._instances[key])]
        return service_tables.merge(coordinators, controllers, instances)

    def _job_changed(self, job: str) -> None:
        before, part = self._parts.pop(job, None), self._part(job)
        if before:
            self._jobs[before.service].remove(job)
            if not self._jobs[before.service]:
                del self._jobs[before.service]
        if part:
            self._parts[job] = part
            self._jobs.setdefault(part.service, set()).add(job)
        if part != before:
            self._notify({one.service for one in (before, part) if one})

    def _part(self, job: str) -> _Part | None:
        record = self._tracker.records.get(job)
        if record is None or record.group is None or record.is_gone:
            return None
        service, role = (record.group.labels.get(key, "") for key in ("jobID", "app"))
        if not service or role not in (CONTROLLER, COORDINATOR, SERVER):
            return None
        pods = [] if role == SERVER else sorted(record.members.values(), key=lambda p: p.place.pod)
        live = [(p.host_ip, p.pod_ip) for p in pods if p.phase not in ("Failed", "Succeeded")]
        group = self._cluster.group_of(job)
        created = (group and group.metadata.creation_timestamp) or _NEVER
        return _Part(service, role, record.group.namespace, created, live)

    def _input_changed(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        found, was, service = new or old, _service_of(old), _service_of(new)
        if found is None or not (was or service):
            return
        key, cause = found.metadata.key, ""
        if not service:
            self._instances.pop(key, None)
        else:
            try:
                text = found.data.get("hccl.json") or "{}"
                self._instances[key] = service_tables.read_instance(found.metadata.labels, text)
            except ValueError as error:
                cause = str(error)
        self._cluster.problems.set(f"ConfigMap {key}", cause)
        if not cause or was != service:
            self._notify({was, service} - {""})

    def _notify(self, services: Iterable[str]) -> None:
        for service in services:
            for listener in self.on_change:
                listener(service)


def _service_of(found: ConfigMap | None) -> str:
    if found and found.metadata.name.startswith("rings-config-"):
        return found.metadata.labels.get("jobID", "")
    return ""
