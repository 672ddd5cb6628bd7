"""Helpers for the writers of periodic reports."""

import asyncio
from collections.abc import AsyncIterator, Callable

from clusterd.kubeclient.api import CONFIG_MAPS
from clusterd.kubeclient.informer import Informer, Selection
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import ConfigMap
from clusterd.workloads.kinds import JobObject


async def read_once(cluster: Cluster, selection: Selection) -> list[ConfigMap]:
    """Lists ConfigMaps without watching them. It waits for as long as the API server is down."""
    informer = Informer(
        cluster.api, selection, ConfigMap, cluster.problems, room=lambda: asyncio.sleep(0)
    )
    listing = asyncio.create_task(informer.run())
    try:
        await informer.listed.wait()
    finally:
        listing.cancel()
    return list(informer.objects.values())


async def read_data(cluster: Cluster, namespace: str, name: str) -> dict[str, str]:
    found = await read_once(cluster, Selection(CONFIG_MAPS, namespace, name=name))
    return found[0].data if found else {}


def mindcluster_workload(cluster: Cluster, job: str) -> JobObject | None:
    found = cluster.workloads.get(job)
    return found if found and found.is_mindclusters else None


async def follow_workloads(cluster: Cluster, changed: Callable[[str], None]) -> None:
    """Calls `changed` with the id of each AscendJob and Volcano Job, now and when it changes."""

    def listener(old: JobObject | None, new: JobObject | None) -> None:
        if found := new or old:
            changed(found.metadata.uid)

    for kind, informer in cluster.kinds.items():
        if kind.is_mindclusters:
            await informer.follow(listener)


async def rounds(changed: asyncio.Event, spacing: float) -> AsyncIterator[None]:
    """Yields at once, and then after each change, but at least `spacing` seconds apart."""
    while True:
        changed.clear()
        yield
        await asyncio.sleep(spacing)
        await changed.wait()
