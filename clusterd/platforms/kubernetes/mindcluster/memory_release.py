"""Writes `fault-job-info`, which makes NodeD release memory that is shared with a faulty node."""

import asyncio
from contextlib import suppress

from clusterd.drivers.mindcluster.messages import ReleaseMemory
from clusterd.kubeclient.api import CONFIG_MAPS, NotFoundError
from clusterd.kubeclient.queue import Done, Priority
from clusterd.mindcluster import gojson
from clusterd.platforms.kubernetes.cluster import CLUSTER_SYSTEM, Cluster
from clusterd.platforms.kubernetes.objects import ConfigMap

_NAME = "fault-job-info"
_PATH = CONFIG_MAPS.path(CLUSTER_SYSTEM, _NAME)
_SWEEP_PERIOD = 3600


class _Release(gojson.Record, rename="pascal"):
    sd_ids: tuple[str, ...]
    fault_nodes: dict[str, dict[str, str]]  # a set, as Go writes one
    node_names: tuple[str, ...]
    fault_times: int
    job_id: str


def write_release(cluster: Cluster, wanted: ReleaseMemory, done: Done) -> None:
    job = wanted.job.id
    faulty: dict[str, dict[str, str]] = {node: {} for node in wanted.faulty_nodes}
    releases = {
        str(one.super_pod): _Release(one.memory_ids, faulty, one.healthy_nodes, int(wanted.at), job)
        for one in wanted.super_pods
    }

    async def write() -> None:
        text = gojson.encode(releases) if releases else None
        await cluster.writer.patch_or_create(CLUSTER_SYSTEM, _NAME, {"data": {job: text}})

    cluster.writer.submit(f"{_PATH}#{job}", write, Priority.RECOVERY, done)


async def sweep_releases(cluster: Cluster) -> None:
    """Removes the keys of jobs that are gone, which would keep healthy chips marked as faulty."""

    async def sweep() -> None:
        with suppress(NotFoundError):
            found = await cluster.api.get(_PATH, ConfigMap)
            orphans = [job for job in found.data if cluster.group_of(job) is None]
            if orphans and cluster.groups.current:
                await cluster.api.request("PATCH", _PATH, {"data": dict.fromkeys(orphans)})

    while True:
        cluster.writer.submit(_PATH, sweep, Priority.BULK)
        await asyncio.sleep(_SWEEP_PERIOD)
