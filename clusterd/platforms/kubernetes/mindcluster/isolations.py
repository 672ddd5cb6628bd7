"""Reads the isolation policy, and keeps the ConfigMap where operators release isolated chips."""

import asyncio
import math
import time
from collections.abc import Iterable
from contextlib import suppress

from clusterd.core.model.effects import CaughtUp, Effect, NodeChanged, NodeForgotten
from clusterd.core.model.events import IsolationReleased, IsolationsAdopted, RepeatPolicySet
from clusterd.core.model.nodes import DeviceIsolation, NodeView
from clusterd.kubeclient.api import CONFIG_MAPS, NotFoundError
from clusterd.kubeclient.queue import Priority
from clusterd.mindcluster import device_info, isolations
from clusterd.mindcluster.gojson import FormatError
from clusterd.platforms.kubernetes.cluster import CLUSTER_SYSTEM, Cluster
from clusterd.platforms.kubernetes.objects import ConfigMap

_RECORD = "clusterd-manual-info-cm"
_RECORD_KEY = f"{CLUSTER_SYSTEM}/{_RECORD}"
_RECORD_PATH = CONFIG_MAPS.path(CLUSTER_SYSTEM, _RECORD)
_CONFIG = "clusterd-config-cm"
_POLICY_KEY = "manually_separate_policy.conf"
# The time of the latest isolation that the record has shown. After a restart it distinguishes a
# chip that an operator removed from one that we had not yet added.
_SHOWN_UNTIL = "clusterd/shown-until"
_RETRY_WAIT = 30


class PolicyWatch:
    """Posts each valid policy. If the ConfigMap is deleted, the last one stays."""

    def __init__(self, cluster: Cluster) -> None:
        self._problems, self._post = cluster.problems, cluster.post
        self.config = cluster.watch_config_maps(CLUSTER_SYSTEM, name=_CONFIG)

    def on_config(self, _: ConfigMap | None, config: ConfigMap | None) -> None:
        with self._problems.reading(f"ConfigMap {CLUSTER_SYSTEM}/{_CONFIG}"):
            if config and _POLICY_KEY in config.data:
                self._post(RepeatPolicySet(isolations.read_policy(config.data[_POLICY_KEY])))


class IsolationRecord:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.record = cluster.watch_config_maps(CLUSTER_SYSTEM, name=_RECORD)
        self._shown: dict[str, tuple[DeviceIsolation, ...]] = {}  # as last readable
        self._unreadable: set[str] = set()
        self._wanted: dict[str, tuple[DeviceIsolation, ...]] = {}
        self._chip_types: dict[str, str] = {}
        self._released: dict[str, set[DeviceIsolation]] = {}  # until the core has let them go
        self._shown_until = -math.inf
        self._caught_up = False

    def take_over(self) -> None:
        """Adopts the listed isolations. Call it once `record` is listed, and before `Synced`."""
        found = self.record.objects.get(_RECORD_KEY)
        self._read(found)
        if found:
            mark = found.metadata.annotations.get(_SHOWN_UNTIL, "")
            self._shown_until = (
                int(mark) / 1000 if mark.isdecimal() and len(mark) < 20 else math.inf
            )
        for node, shown in self._shown.items():
            self._cluster.post(IsolationsAdopted(node, shown))
        self.record.listen(self._on_record)

    def on_effect(self, effect: Effect) -> None:
        match effect:
            case NodeChanged(node) if node.isolations or node.name in self._wanted:
                self._on_node(node)
            case NodeForgotten(name) if name in self._wanted:
                self._forget(name)
            case CaughtUp() if not self._caught_up:
                self._caught_up = True
                for name in self._wanted.keys() - self._unreadable:
                    old = (i for i in self._wanted[name] if i.since <= self._shown_until + 0.001)
                    self._release_missing(name, old)
                self._write()

    def _on_node(self, node: NodeView) -> None:
        if not node.isolations:
            self._forget(node.name)
            return
        before = self._wanted.get(node.name), self._chip_types.get(node.name)
        self._wanted[node.name] = node.isolations
        self._released.setdefault(node.name, set()).intersection_update(node.isolations)
        if kind := device_info.chip_type(node):
            self._chip_types[node.name] = kind
        if before != (node.isolations, self._chip_types.get(node.name)):
            self._write()

    def _forget(self, node: str) -> None:
        for memory in (self._wanted, self._released, self._chip_types):
            memory.pop(node, None)
        self._write()

    def _on_record(self, _: ConfigMap | None, record: ConfigMap | None) -> None:
        before = self._shown
        self._read(record)
        for node, shown in before.items():
            self._release_missing(node, shown)
        self._write()

    def _release_missing(self, node: str, expected: Iterable[DeviceIsolation]) -> None:
        """Releases the chips that the record should show, and does not."""
        shown = {one.device for one in self._shown.get(node, ())}
        for device in {one.device for one in expected} - shown:
            held = {one for one in self._wanted.get(node, ()) if one.device == device}
            if held or not self._caught_up:  # else this is the echo of our own write
                self._released.setdefault(node, set()).update(held)
                self._cluster.post(IsolationReleased(node, device))

    def _read(self, record: ConfigMap | None) -> None:
        data, shown, causes = record.data if record else {}, {}, {}
        for node, text in data.items():
            try:
                shown[node] = isolations.read_record(text, time.time())
            except FormatError as error:
                causes[node] = f"{error}; the node's isolations stay"
                shown[node] = self._shown.get(node, ())
        for node in self._unreadable | causes.keys():
            self._cluster.problems.set(f"ConfigMap {_RECORD_KEY} {node}", causes.get(node, ""))
        self._shown, self._unreadable = {n: s for n, s in shown.items() if s}, set(causes)

    def _write(self) -> None:
        if self._caught_up:
            self._cluster.writer.submit(_RECORD_PATH, self._reconcile, Priority.HEALTH, self._done)

    def _done(self, error: str) -> None:
        self._cluster.problems.set(f"Writing ConfigMap {_RECORD_KEY}", error)
        if error:
            asyncio.get_running_loop().call_later(_RETRY_WAIT, self._write)

    async def _reconcile(self) -> None:
        """Writes the record only if its version is the one we read, so no release is undone."""
        api, found = self._cluster.api, self.record.objects.get(_RECORD_KEY)
        present = found.data if found else {}
        wanted = {
            node: isolations.write_record(self._chip_types.get(node, "Ascend910"), kept)
            for node, held in self._wanted.items()
            if (kept := set(held) - self._released.get(node, set()))
        }
        # A typo stays for its author to fix.
        wanted |= {node: present[node] for node in self._unreadable}
        if wanted == present and (wanted or not found):
            return
        times = [one.since for node in wanted for one in self._wanted.get(node, ())]
        notes = {"annotations": {_SHOWN_UNTIL: str(round(max(times, default=0) * 1000))}}
        if found is None:
            body = {"metadata": {"name": _RECORD, **notes}, "data": wanted}
            await api.request("POST", CONFIG_MAPS.path(CLUSTER_SYSTEM), body)
            return
        version = {"resourceVersion": found.metadata.resource_version}
        with suppress(NotFoundError):  # the watch will report it, which starts another write
            if wanted:
                patch = {"metadata": version | notes, "data": dict.fromkeys(present) | wanted}
                await api.request("PATCH", _RECORD_PATH, patch)
            else:
                await api.request("DELETE", _RECORD_PATH, {"preconditions": version})
