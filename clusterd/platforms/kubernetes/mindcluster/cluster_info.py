"""Writes `cluster-info-*`, which tells the scheduler each node's health after the fault rules."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from clusterd.core.model.effects import CaughtUp, Effect, NodeChanged, NodeForgotten
from clusterd.core.model.faults import Health
from clusterd.core.model.nodes import NodeView
from clusterd.kubeclient.queue import Done, Priority
from clusterd.mindcluster import device_info, gojson, node_info, switch_info
from clusterd.platforms.kubernetes.cluster import MINDX_DL, Cluster
from clusterd.platforms.kubernetes.mindcluster.shards import Shards
from clusterd.platforms.kubernetes.objects import ConfigMap

_LABEL = "mx-consumer-volcano"
_HOSTS = "cluster-info-node-cm"
_SHARD = re.compile(r"cluster-info-(device|switch)-(0|[1-9][0-9]{0,5})")
_MAX_HOSTS_BYTES = 1_000_000
_REPAIR_WAIT = 2  # or two servers would keep overwriting each other during a rolling update
_RETRY_WAIT = 30
_RENEWAL_WAIT = 60


class ClusterInfo:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.published = cluster.watch_config_maps(MINDX_DL, labels=f"{_LABEL}=true")
        self.published.listen(self._on_published)
        self._devices = Shards(device_info.DeviceEntry)
        self._switches = Shards(switch_info.SwitchEntry)
        self._shards: dict[str, Shards[Any]] = {"device": self._devices, "switch": self._switches}
        self._hosts: dict[str, node_info.NodeEntry] = {}
        self._report_times: dict[str, int] = {}
        self._texts: dict[str, str] = {}  # as last rendered, by ConfigMap
        self._callbacks: dict[str, Done] = {}
        self._timers: set[tuple[str, Callable[[str], None]]] = set()
        self._nodes_so_far: set[str] | None = set()  # None once we have caught up

    def take_over(self) -> None:
        """Loads the existing shards. Call it once `published` is listed, and before `Synced`."""
        for found in self.published.objects.values():
            name = found.metadata.name
            if shard := _SHARD.fullmatch(name):
                self._shards[shard[1]].take_over(int(shard[2]), found.data.get(name, ""))

    def heard(self, node: str, report_time: int) -> None:
        """Schedules a slow rewrite of the node's entry, even if its report has not changed.

        The scheduler corrects its own count of free chips only when an entry's time rises.
        """
        self._report_times[node] = report_time
        if self._nodes_so_far is None:
            number = self._devices.renew(device_info.PREFIX + node, report_time)
            if number is not None:
                self._later(_RENEWAL_WAIT, f"cluster-info-device-{number}", self._renew)

    def on_effect(self, effect: Effect) -> None:
        match effect:
            case NodeChanged(node):
                self._put(node)
            case NodeForgotten(name):
                self._put(NodeView(name, Health.UNKNOWN))
                self._report_times.pop(name, None)
            case CaughtUp() if self._nodes_so_far is not None:
                nodes, self._nodes_so_far = self._nodes_so_far, None
                self._devices.keep_only({device_info.PREFIX + name for name in nodes})
                self._switches.keep_only({switch_info.PREFIX + name for name in nodes})
                for name in (_HOSTS, *self._changed_shards()):
                    self._texts[name] = self._render(name)
                    self._repair(name)
                self._write_changed_shards()

    def _put(self, node: NodeView) -> None:
        name = node.name
        report_time = self._report_times.get(name, 0)
        self._devices.put(device_info.PREFIX + name, device_info.entry(node), report_time)
        self._switches.put(switch_info.PREFIX + name, switch_info.entry(node))
        host, before = node_info.entry(node), self._hosts.pop(node_info.PREFIX + name, None)
        if host:
            self._hosts[host.cm_name] = host
        if self._nodes_so_far is not None:
            self._nodes_so_far.add(name)
            return
        if host != before:
            self._write(_HOSTS)
        self._write_changed_shards()

    def _changed_shards(self) -> list[str]:
        names = []
        for family, shards in self._shards.items():
            # Nodes move to higher shards. Writing those first keeps each node in some shard.
            names += [f"cluster-info-{family}-{n}" for n in sorted(shards.changed, reverse=True)]
            shards.changed.clear()
        return names

    def _write_changed_shards(self) -> None:
        for name in self._changed_shards():
            self._write(name)

    def _write(self, name: str, priority: Priority = Priority.HEALTH, force: bool = False) -> None:
        def data() -> dict[str, str]:
            self._texts[name] = self._render(name)
            self._write_changed_shards()  # a shard that grew too large has spilt over
            return {name: self._texts[name]}

        self._cluster.writer.put_config_map(
            MINDX_DL,
            name,
            data,
            labels={_LABEL: "true"},
            priority=priority,
            force=force,
            # The same callback each time, so that the queue holds it once.
            done=self._callbacks.setdefault(name, partial(self._note_outcome, name)),
        )

    def _note_outcome(self, name: str, error: str) -> None:
        self._cluster.problems.set(f"Writing ConfigMap {MINDX_DL}/{name}", error)
        if error:
            self._later(_RETRY_WAIT, name, self._write)

    def _render(self, name: str) -> str:
        if shard := _SHARD.fullmatch(name):
            return self._shards[shard[1]].render(int(shard[2]))
        text, left_out = render_hosts(self._hosts, _MAX_HOSTS_BYTES)
        cause = f"it is full, and {left_out} unhealthy nodes are left out" if left_out else ""
        self._cluster.problems.set(f"ConfigMap {MINDX_DL}/{_HOSTS}", cause)
        return text

    def _on_published(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        found = new or old
        assert found
        name = found.metadata.name
        if self._nodes_so_far is not None:
            return
        if name not in self._texts and (shard := _SHARD.fullmatch(name)):
            self._shards[shard[1]].take_over(int(shard[2]), "")  # an earlier server's late write
            self._write_changed_shards()
        elif name in self._texts and not self._is_published(name):
            self._later(_REPAIR_WAIT, name, self._repair)

    def _is_published(self, name: str) -> bool:
        found = self.published.objects.get(f"{MINDX_DL}/{name}")
        return found is not None and found.data.get(name) == self._texts[name]

    def _repair(self, name: str) -> None:
        if not self._is_published(name):
            self._write(name, force=True)

    def _renew(self, name: str) -> None:
        self._write(name, Priority.BULK)

    def _later(self, seconds: float, name: str, action: Callable[[str], None]) -> None:
        def act() -> None:
            self._timers.remove((name, action))
            action(name)

        if (name, action) not in self._timers:
            self._timers.add((name, action))
            asyncio.get_running_loop().call_later(seconds, act)


def render_hosts(hosts: dict[str, node_info.NodeEntry], max_bytes: int) -> tuple[str, int]:
    """Returns the text, and how many unhealthy nodes did not fit. The scheduler reads one part."""
    text = gojson.encode(hosts) if hosts else ""
    if len(text.encode()) <= max_bytes:
        return text, 0
    verdicts = [
        (key, replace(entry, fault_dev_list=[]))
        for key, entry in sorted(hosts.items())
        if entry.node_status != "Healthy"
    ]
    kept = len(verdicts)
    while len(text := gojson.encode(dict(verdicts[:kept]))) > max_bytes:
        kept = min(kept - 1, kept * max_bytes // len(text))
    return text, len(verdicts) - kept
