"""Lints live jobs one at a time, in the background. It keeps only the findings."""

import asyncio
import json
import logging
from typing import Any

from clusterd.core.model.events import JobAdvised
from clusterd.kubeclient.api import CONFIG_MAPS, ApiError, NotFoundError
from clusterd.kubeclient.objects import Resource
from clusterd.lint import advise
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import PodGroup
from clusterd.workloads.documents import parse_documents
from clusterd.workloads.kinds import KINDS

log = logging.getLogger(__name__)

_KINDS = {kind.resource.group: kind.resource for kind in KINDS if kind.from_mindcluster}
_PAUSE, _PAUSE_FOR_OLD_JOBS, _PAUSE_AFTER_FAILURE = 0.05, 3, 5


class Adviser:
    """Create it before the cluster runs."""

    def __init__(self, cluster: Cluster, grace_over_time: float) -> None:
        self._cluster, self._grace_over_time = cluster, grace_over_time
        self._due: dict[str, None] = {}
        self._wake = asyncio.Event()
        cluster.groups.listen(self._on_group)

    async def run(self) -> None:
        """Goes slowly over the jobs that exist already, since most have their findings stored."""
        old, self._due = self._due, {}
        await asyncio.gather(self._lint_new_jobs(), self._lint_old_jobs(list(old)))

    async def _lint_new_jobs(self) -> None:
        while True:
            await self._wake.wait()
            self._wake.clear()
            while self._due:
                job = next(iter(self._due))
                del self._due[job]
                await self._attempt(job)
                await asyncio.sleep(_PAUSE)

    async def _lint_old_jobs(self, jobs: list[str]) -> None:
        while jobs:
            await self._attempt(jobs.pop())
            await asyncio.sleep(_PAUSE_FOR_OLD_JOBS)

    async def _attempt(self, job: str) -> None:
        try:
            await self._lint(job)
        except ApiError as error:
            log.debug("cannot lint job %s: %s", job, error)
            if error.may_pass:
                await asyncio.sleep(_PAUSE_AFTER_FAILURE)
                self._enqueue(job)
        except Exception:  # advice must never end the server
            log.exception("cannot lint job %s", job)

    def _enqueue(self, job: str) -> None:
        self._due[job] = None
        self._wake.set()

    def _on_group(self, old: PodGroup | None, new: PodGroup | None) -> None:
        if old and self._cluster.group_of(old.job) is None:
            self._due.pop(old.job, None)
        if new is None or not new.job:
            return
        # A ConfigMap that was missing when the job was submitted may be there when it starts.
        started = old and old.status.phase != "Running" == new.status.phase
        if old is None or old.job != new.job or started:
            self._enqueue(new.job)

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
        advice = await asyncio.to_thread(
            lambda: advise(parse_documents(json.dumps(objects).encode()), self._grace_over_time)
        )
        self._cluster.post(JobAdvised(job, advice))

    async def _get(self, kind: Resource, namespace: str, name: str) -> list[dict[str, Any]]:
        try:
            found = await self._cluster.api.get(kind.path(namespace, name), dict[str, Any])
        except NotFoundError:
            return []
        found.pop("status", None)
        found["metadata"].pop("managedFields", None)
        return [found]
