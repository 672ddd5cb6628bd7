"""The signs that Volcano's Ascend plugin reschedules a job, so that we never act beside it."""

import re
from collections.abc import Callable

from clusterd.core.model.events import Event, PluginSeen
from clusterd.kubeclient.api import CONFIG_MAPS
from clusterd.kubeclient.informer import Selection
from clusterd.platforms.kubernetes.cluster import VOLCANO_SYSTEM, Cluster
from clusterd.platforms.kubernetes.objects import ConfigMap, Pod

_CONFIG = "volcano-scheduler-configmap"
_LISTED = re.compile(r"""^[^#\n]*\bname["']?\s*:\s*["']?volcano-npu""", re.MULTILINE)
_BINDING_MARKS = ("distributed-job", "predicate-time")


def was_bound_by_plugin(pod: Pod) -> bool:
    return any(mark in pod.metadata.annotations for mark in _BINDING_MARKS)


class PluginWatch:
    """Make it before the cluster runs. The configuration is watched, so it is never stale."""

    def __init__(self, cluster: Cluster, post: Callable[[Event], None]) -> None:
        self.sign = f"{_CONFIG} has yet to be read"  # why the plugin may be there, or empty
        self.on_change: list[Callable[[], None]] = []
        self._post = post
        self._config = cluster.watch(
            Selection(CONFIG_MAPS, VOLCANO_SYSTEM, name=_CONFIG), ConfigMap
        )

    async def start(self) -> None:
        await self._config.tried.wait()
        self._config.listen(lambda old, new: self._look())
        self._config.listen_to_status(self._look)
        self._look()

    def _look(self) -> None:
        texts = (text for found in self._config.objects.values() for text in found.data.values())
        if any(_LISTED.search(text) for text in texts):
            sign = f"{_CONFIG} lists the Ascend plugin"
        elif not self._config.current:
            sign = f"{_CONFIG} cannot be read, so it may list the Ascend plugin"
        else:
            sign = ""
        if sign != self.sign:
            self.sign = sign
            self._post(PluginSeen(bool(sign)))
            for listener in self.on_change:
                listener()
