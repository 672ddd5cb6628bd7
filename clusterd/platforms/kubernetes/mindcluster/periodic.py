"""Helpers for the writers of periodic reports."""

import asyncio
from collections.abc import AsyncIterator

from clusterd.kubeclient.api import CONFIG_MAPS
from clusterd.kubeclient.informer import Informer, Selection
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.objects import ConfigMap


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


async def rounds(changed: asyncio.Event, spacing: float) -> AsyncIterator[None]:
    """Yields at once, and then after each change, but at least `spacing` seconds apart."""
    while True:
        changed.clear()
        yield
        await asyncio.sleep(spacing)
        await changed.wait()
