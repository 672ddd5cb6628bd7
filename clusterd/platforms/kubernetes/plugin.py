"""Detects that Volcano's Ascend plugin reschedules a job, so that we never act beside it."""

import re
from collections.abc import Callable

from clusterd.core.model.events import PluginSeen
from clusterd.platforms.kubernetes.cluster import VOLCANO_SYSTEM, Cluster
from clusterd.platforms.kubernetes.objects import Pod

_CONFIG = "volcano-scheduler-configmap"
_LISTED = re.compile(r"""^[^#\n]*\bname["']?\s*:\s*["']?volcano-npu""", re.MULTILINE)
_BINDING_MARKS = ("distributed-job", "predicate-time")


def was_bound_by_plugin(pod: Pod) -> bool:
    return any(mark in pod.metadata.annotations for mark in _BINDING_MARKS)


class PluginWatch:
    """Watches the scheduler's configuration. Create it before the cluster runs."""

    def __init__(self, cluster: Cluster) -> None:
        self.sign = f"{_CONFIG} has yet to be read"  # why the plugin may be there, or empty
        self.on_change: list[Callable[[], None]] = []
        self._post = cluster.post
        self._config = cluster.watch_config_maps(VOLCANO_SYSTEM, name=_CONFIG)

    async def start(self) -> None:
        await self._config.tried.wait()
        self._config.listen(lambda old, new: self._reconcile())
        self._config.listen_to_status(self._reconcile)
        self._reconcile()

    def _reconcile(self) -> None:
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
