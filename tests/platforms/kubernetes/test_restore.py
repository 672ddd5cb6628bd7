"""The informer, when etcd is restored from a backup under it."""

import asyncio
import shutil

from clusterd.kubeclient.api import CONFIG_MAPS
from clusterd.kubeclient.informer import Informer, Selection
from clusterd.platforms.kubernetes.objects import ConfigMap
from tests.support import kubernetes_objects as make
from tests.support.kubernetes import connect
from tests.support.recording_engine import RecordingEngine
from tests.support.waiting import eventually, running


async def test_the_cache_goes_back_with_the_cluster(plane, space, tmp_path):
    def names():
        return sorted(found.metadata.name for found in maps.objects.values())

    def back_up():
        with plane.etcd_stopped() as data:
            shutil.copytree(data, tmp_path / "backup")

    def restore():
        with plane.etcd_stopped() as data:
            shutil.rmtree(data)
            shutil.copytree(tmp_path / "backup", data)

    plane.admin.create(make.config_map(space, "kept", {}))
    back_up()
    for number in range(200):  # more revisions than a starting API server writes
        plane.admin.put(make.config_map(space, "lost", {"n": str(number)}))
    engine = RecordingEngine()
    cluster = await connect(plane.kubeconfig, engine)
    maps = Informer(
        cluster.api, Selection(CONFIG_MAPS, space), ConfigMap, cluster.problems, engine.room
    )
    try:
        async with running(maps.run()):
            await eventually(lambda: names() == ["kept", "lost"])
            await asyncio.to_thread(restore)
            plane.admin.create(make.config_map(space, "new", {}))
            await eventually(lambda: names() == ["kept", "new"] and maps.current)
    finally:
        await cluster.api.aclose()
