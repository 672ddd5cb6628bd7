"""Keeps a job's profiling switches in `data-trace-<job>`, for the device plugin to hand on."""

import asyncio

from clusterd.kubeclient.api import CONFIG_MAPS, ApiError, NotFoundError
from clusterd.mindcluster import gojson
from clusterd.mindcluster.profiling import ProfiledJob, Switches, SwitchStoreError
from clusterd.mindcluster.reported_jobs import ReportedJob, Status
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.mindcluster.jobs import JobTracker
from clusterd.platforms.kubernetes.mindcluster.summaries import SummaryWriter
from clusterd.platforms.kubernetes.objects import ConfigMap

_PREFIX, _KEY = "data-trace-", "profilingSwitch"
_LABELS = {"reset": "true"}
_MOST_REQUESTS = 4


class SwitchMaps:
    def __init__(self, cluster: Cluster, tracker: JobTracker, summaries: SummaryWriter) -> None:
        self._cluster, self._tracker, self._summaries = cluster, tracker, summaries
        self._turn = asyncio.Semaphore(_MOST_REQUESTS)
        self.loaded = tracker.loaded

    def find(self, namespace: str, name: str) -> ProfiledJob | None:
        summary = self._summaries.holders.get((namespace, name))
        if summary is None or summary.gone:
            return None
        reads_file = _reads_file(self._tracker.records[summary.job])
        return ProfiledJob(summary.job, summary.status is Status.RUNNING, reads_file)

    async def save(self, job: str, switches: Switches) -> None:
        """Skips the write queue and does not retry, because a caller waits for the outcome."""
        record = self._tracker.records.get(job)
        if record is None or record.group is None:
            raise SwitchStoreError("the job is gone")
        namespace, owner = record.group.namespace, record.group.owner
        name = _PREFIX + owner.name
        patch = {
            "metadata": {"labels": _LABELS, "ownerReferences": [owner]},
            "data": {_KEY: gojson.encode(switches)},
        }
        try:
            async with self._turn:
                await self._cluster.writer.patch_or_create(namespace, name, patch)
        except ApiError as error:
            raise SwitchStoreError(f"cannot write ConfigMap {namespace}/{name}: {error}") from None

    def save_soon(self, job: str, switches: Switches) -> None:
        record = self._tracker.records.get(job)
        if record and (group := record.group) and _reads_file(record):
            name, data = _PREFIX + group.owner.name, {_KEY: gojson.encode(switches)}
            self._cluster.writer.put_config_map(
                group.namespace, name, data, labels=_LABELS, owner=group.owner, force=True
            )

    async def load(self, namespace: str, name: str) -> Switches | None:
        subject = f"ConfigMap {namespace}/{_PREFIX}{name}"
        try:
            async with self._turn:
                path = CONFIG_MAPS.path(namespace, _PREFIX + name)
                text = (await self._cluster.api.get(path, ConfigMap)).data.get(_KEY)
            return None if text is None else gojson.decode(text, Switches)
        except NotFoundError:
            raise SwitchStoreError(f"there is no {subject}") from None
        except (ApiError, ValueError) as error:
            raise SwitchStoreError(f"cannot read {subject}: {error}") from None


def _reads_file(job: ReportedJob) -> bool:
    return bool(job.members) and all(pod.reads_profiling for pod in job.members.values())
