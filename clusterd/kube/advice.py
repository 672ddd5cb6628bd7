"""Lints live jobs, one at a time and at leisure. Of a job's objects, only the findings are kept."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import Any

import msgspec

from clusterd.core.pods import Advice
from clusterd.kube.api import CONFIG_MAPS, UNREACHABLE, ApiError
from clusterd.kube.cluster import Cluster
from clusterd.kube.objects import PodGroup
from clusterd.manifest.kinds import KINDS
from clusterd.manifest.lint import advise, document_of
from clusterd.manifest.objects import Resource

log = logging.getLogger(__name__)

_KINDS = {kind.resource.group: kind.resource for kind in KINDS if kind.is_mindclusters}
_PAUSE, _PAUSE_AFTER_FAILURE = 0.05, 5


class Adviser:
    """Make it before the cluster runs."""

    def __init__(self, cluster: Cluster, grace_over_time: float) -> None:
        self.on_change: list[Callable[[str], None]] = []  # gets the job's id
        self._cluster, self._grace_over_time = cluster, grace_over_time
        self._advice: dict[str, tuple[Advice, ...]] = {}
        self._due: dict[str, None] = {}
        self._wake = asyncio.Event()
        cluster.groups.listen(self._on_group)

    def of(self, job: str) -> tuple[Advice, ...]:
        return self._advice.get(job, ())

    async def run(self) -> None:
        while True:
            await self._wake.wait()
            if not self._due:
                self._wake.clear()
                continue
            job, pause = next(iter(self._due)), _PAUSE
            del self._due[job]
            try:
                await self._lint(job)
            except ApiError as error:
                log.debug("cannot lint job %s: %s", job, error)
                passing = (UNREACHABLE, HTTPStatus.TOO_MANY_REQUESTS)
                if error.status in passing or error.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    self._due[job], pause = None, _PAUSE_AFTER_FAILURE
            except Exception:  # advice must never end the server
                log.exception("cannot lint job %s", job)
            await asyncio.sleep(pause)

    def _on_group(self, old: PodGroup | None, new: PodGroup | None) -> None:
        if old and self._cluster.group_of(old.job) is None:
            self._advice.pop(old.job, None)
            self._due.pop(old.job, None)
        if new is None or not new.job:
            return
        # A ConfigMap that was missing when the job was submitted may be there when it starts.
        started = old and old.status.phase != "Running" == new.status.phase
        if old is None or old.job != new.job or started:
            self._due[new.job] = None
            self._wake.set()

    async def _lint(self, job: str) -> None:
        group = self._cluster.group_of(job)
        owner = group.metadata.controller if group else None
        kind = _KINDS.get(owner.api_version.partition("/")[0]) if owner else None
        if not (group and owner and kind and kind.kind == owner.kind):
            return
        namespace = group.metadata.namespace
        objects = await self._get(kind, namespace, owner.name)
        if not objects or objects[0]["metadata"]["uid"] != job:
            return
        for prefix in ("reset-config-", "rings-config-"):
            objects += await self._get(CONFIG_MAPS, namespace, prefix + owner.name)
        advice = await asyncio.to_thread(self._advise, objects)
        if advice != self.of(job) and self._cluster.group_of(job):
            self._advice[job] = advice
            for listener in self.on_change:
                listener(job)

    async def _get(self, kind: Resource, namespace: str, name: str) -> list[dict[str, Any]]:
        try:
            body = await self._cluster.api.request("GET", kind.path(namespace, name))
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return []
            raise
        found: dict[str, Any] = msgspec.json.decode(body)
        found.pop("status", None)
        found["metadata"].pop("managedFields", None)
        return [found]

    def _advise(self, objects: list[dict[str, Any]]) -> tuple[Advice, ...]:
        return advise([document_of(found) for found in objects], self._grace_over_time)
