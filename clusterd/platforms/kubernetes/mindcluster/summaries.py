"""Writes `job-summary-<job>`, and clears away those of jobs that are gone."""

import asyncio
import hashlib
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import partial

import msgspec

from clusterd.kubeclient.api import CONFIG_MAPS, NotFoundError
from clusterd.kubeclient.queue import Priority
from clusterd.mindcluster import job_summaries
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.mindcluster import jobs

Name = tuple[str, str]  # a namespace, and the name of a job or of a ConfigMap


class SummaryWriter(job_summaries.SummaryListener):
    """If several jobs have had one name, the newest holds the name and its ConfigMaps."""

    def __init__(self, cluster: Cluster, tracker: jobs.JobTracker) -> None:
        self.holders: dict[Name, job_summaries.Summary] = {}
        self._cluster, self._tracker = cluster, tracker
        self._names: dict[str, Name] = {}  # by job
        self._stored: dict[Name, dict[str, bytes]] = {}  # for a job's name, each part's digest
        tracker.listeners.append(self)

    async def start(self) -> None:
        """Loads the jobs, with the status and times that their stored summaries hold."""
        past: dict[tuple[str, str], job_summaries.StoredStatus] = {}
        heads: dict[Name, dict[str, str]] = {}
        for found in await self._cluster.list_config_maps(labels=f"{job_summaries.LABEL}=true"):
            meta, data = found.metadata, found.data
            name = meta.namespace, data.get("job_name", "")
            if name[1] and meta.name.startswith(job_summaries.NAME_PREFIX + name[1]):
                self._stored.setdefault(name, {})[meta.name] = _digest(data)
                heads[name] = {key: text for key, text in data.items() if key != "hccl.json"}
                with suppress(ValueError):
                    status = job_summaries.read_stored_status(data)
                    past[meta.namespace, data.get("job_id", "")] = status
        await self._tracker.load(past)
        for name in heads.keys() - self.holders.keys():
            self._submit(name, job_summaries.deletion_patch(heads[name], time.time()))
            asyncio.get_running_loop().call_later(jobs.GONE_FOR, self._submit, name)

    def summarised(self, summary: job_summaries.Summary) -> None:
        name = summary.namespace, summary.name
        holder = self.holders.get(name, summary)
        is_newer = summary.job not in self._names and summary.first_seen >= holder.first_seen
        self._names[summary.job] = name
        if holder.job == summary.job or is_newer or (holder.gone and not summary.gone):
            self.holders[name] = summary
            self._submit(name)

    def forgotten(self, job: str) -> None:
        name = self._names.pop(job)
        if name in self.holders and self.holders[name].job == job:
            del self.holders[name]
            self._submit(name)

    def _submit(self, name: Name, deletion: Mapping[str, str] | None = None) -> None:
        key = CONFIG_MAPS.path(name[0], job_summaries.NAME_PREFIX + name[1])
        self._cluster.writer.submit(key, partial(self._write, name, deletion), Priority.BULK)

    async def _write(self, name: Name, deletion: Mapping[str, str] | None) -> None:
        api, namespace, summary = self._cluster.api, name[0], self.holders.get(name)
        stored = self._stored.setdefault(name, {})
        if summary is None and deletion:
            for part in stored:
                stored[part] = b""
                path = CONFIG_MAPS.path(namespace, part)
                with suppress(NotFoundError):
                    await api.request("PATCH", path, {"data": deletion})
            return
        is_large = summary and summary.table and summary.table.is_large
        parts = await asyncio.to_thread(_parts, summary) if is_large else _parts(summary)
        for part in stored.keys() - parts.keys():
            # A job called `llm-1` has the same ConfigMap as part 1 of the job `llm`.
            other = namespace, part.removeprefix(job_summaries.NAME_PREFIX)
            if other not in self.holders:
                with suppress(NotFoundError):
                    await api.request("DELETE", CONFIG_MAPS.path(namespace, part))
            del stored[part]
        if summary is None:
            del self._stored[name]
            return
        # Last part first: a reader that starts at part 0 then finds all the others.
        for part, (data, digest) in reversed(parts.items()):
            if stored.get(part) != digest:
                stored[part] = b""  # unknown, should the request fail
                patch = {
                    "metadata": {"labels": summary.labels()},
                    "data": dict.fromkeys(job_summaries.OPTIONAL_KEYS) | data,
                }
                await self._cluster.writer.patch_or_create(namespace, part, patch)
                stored[part] = digest


def _parts(summary: job_summaries.Summary | None) -> dict[str, tuple[dict[str, str], bytes]]:
    parts = summary.config_maps() if summary else {}
    return {name: (data, _digest(data)) for name, data in parts.items()}


def _digest(data: Mapping[str, str]) -> bytes:
    return hashlib.sha256(msgspec.json.encode(data, order="sorted")).digest()
