"""Follows AscendJobs and Volcano Jobs for the statistics and the scheduling report."""

from collections.abc import Callable

from clusterd.mindcluster.job_records import Owner
from clusterd.mindcluster.scheduling import Workload
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.mindcluster.jobs import holding
from clusterd.workloads.kinds import JobObject


class Workloads:
    def __init__(self, cluster: Cluster) -> None:
        self.by_id: dict[str, Workload] = {}
        self.on_touch: list[Callable[[str], None]] = []
        self._informers = [one for kind, one in cluster.kinds.items() if kind.is_mindclusters]
        for informer in self._informers:
            informer.listen(self._changed)

    async def listed(self) -> None:
        for informer in self._informers:
            await informer.listed.wait()

    def _changed(self, old: JobObject | None, new: JobObject | None) -> None:
        if old:
            del self.by_id[old.metadata.uid]
        if new:
            meta, kind = new.metadata, new.resource
            self.by_id[meta.uid] = Workload(
                owner=Owner(meta.uid, meta.name, kind.kind, kind.prefix.removeprefix("/apis/")),
                namespace=meta.namespace,
                custom_id=meta.annotations.get("custom-job-id", ""),
                phase=new.phase(),
                conditions=holding(new.status.conditions or ()),
            )
        if job := new or old:
            for listener in self.on_touch:
                listener(job.metadata.uid)
