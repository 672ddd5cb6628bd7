"""Gives each super pod's NodeDs their pings, and raises faults on the paths that turn slow."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from clusterd.core.prose import listing
from clusterd.mindcluster import gojson
from clusterd.mindcluster.ping_mesh import NodeEntry
from clusterd.mindcluster.slow import path_detector, ping_files
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.mindcluster.diagnosed_faults import DiagnosedFaults, Verdict
from clusterd.platforms.kubernetes.mindcluster.ping_folder import PingFolder

PERIOD = 10.0  # task intervals, after which NodeD collects its results
SILENCE = 1200.0  # NodeD looks for a changed list every 600 s
_HUNG_AFTER = 60


@dataclass
class _SuperPod:
    folder: PingFolder
    nodes: Mapping[str, NodeEntry] = field(default_factory=dict)
    period: float = math.inf
    is_planned: bool = False
    due: float = 0
    verdicts: list[Verdict] | None = None  # until the stored ones have been read


class SlowPaths:
    def __init__(self, cluster: Cluster, faults: DiagnosedFaults, root: Path) -> None:
        self._problems, self._faults, self._root = cluster.problems, faults, root
        self._super_pods: dict[str, _SuperPod] = {}
        self._turn, self._changed = asyncio.Lock(), asyncio.Event()

    async def set(self, name: str, nodes: Mapping[str, NodeEntry], interval: int | None) -> None:
        """Returns once it has tried to write the lists. No `interval` turns the pings off."""
        async with self._turn:
            folder = PingFolder(self._root / "cluster" / f"super-pod-{int(name)}")
            pod = self._super_pods.setdefault(name, _SuperPod(folder))
            pod.nodes, pod.period = nodes if interval else {}, (interval or 1) * PERIOD
            pod.is_planned = False
            await self._visit(name, pod)
        self._changed.set()

    async def run(self) -> None:
        """Polls, since shared storage tells of no change. Set every super pod first."""
        loop = asyncio.get_running_loop()
        while True:
            self._changed.clear()
            async with self._turn:
                for name, pod in list(self._super_pods.items()):
                    if loop.time() >= pod.due:
                        await self._visit(name, pod)
            pods = self._super_pods.values()
            if all(pod.verdicts is not None for pod in pods):
                verdicts = (verdict for pod in pods for verdict in pod.verdicts or ())
                self._faults.want(path_detector.CODES, verdicts)
            with suppress(TimeoutError):
                async with asyncio.timeout_at(min((pod.due for pod in pods), default=None)):
                    await self._changed.wait()

    async def _visit(self, name: str, pod: _SuperPod) -> None:
        subject, loop = f"The ping mesh of super pod {name}", asyncio.get_running_loop()
        hung = loop.call_later(_HUNG_AFTER, self._problems.set, subject, f"{self._root} hangs")
        try:
            trouble = await asyncio.to_thread(_work_on, name, pod)
        finally:
            hung.cancel()
        self._problems.set(subject, trouble if pod.nodes else "")
        pod.due = loop.time() + pod.period
        if not pod.nodes:
            del self._super_pods[name]


def _work_on(name: str, pod: _SuperPod) -> str:
    """Returns what is amiss."""
    try:
        if pod.is_planned:
            pod.folder.read()
        else:
            pod.folder.set_pings(ping_files.plan(pod.nodes.values()))
            pod.is_planned = True
    except OSError as error:
        return str(error)
    finally:
        if pod.folder.is_loaded:
            pod.verdicts = list(_verdicts(name, pod.folder.faults()))
    silent = pod.nodes.keys() - pod.folder.heard_within(SILENCE + pod.period)
    return f"no ping results come from {listing('node', silent)}" if silent else ""


def _verdicts(name: str, blame: path_detector.Blame) -> Iterator[Verdict]:
    for about, (code, chips) in sorted(blame.items()):
        by_node = defaultdict[str, set[str]](set)
        for chip in chips:
            by_node[chip.node].add(chip.id)
        origin = f"the ping mesh of super pod {name}"
        for node, ids in sorted(by_node.items()):
            yield Verdict(node, gojson.check_code(about), "Network", code, frozenset(ids), origin)
