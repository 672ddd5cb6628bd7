"""Takes public faults from ConfigMaps, and keeps the record of all in `statistic-fault-info`."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from typing import Protocol, TypeVar

from msgspec.structs import replace

from clusterd.access.refusals import Refusals, Remedy
from clusterd.core.model.effects import CaughtUp, Effect, NodeChanged, NodeForgotten
from clusterd.core.model.events import Assertion, ProblemSeen, PublicFaultsSent
from clusterd.core.model.faults import PublicFault
from clusterd.engine.port import Port, UnavailableError
from clusterd.kubeclient.api import CONFIG_MAPS
from clusterd.kubeclient.informer import Selection
from clusterd.kubeclient.queue import rounds
from clusterd.mindcluster import gojson
from clusterd.mindcluster.public_faults import Message, read_record, write_record
from clusterd.platforms.kubernetes.cluster import CLUSTER_SYSTEM, MINDX_DL, Cluster
from clusterd.platforms.kubernetes.objects import ConfigMap

log = logging.getLogger(__name__)
T = TypeVar("T")

_RECORD = "statistic-fault-info"
_SIGNATURE = "ClusterdSeal"  # our own key in the record
_MOST_WAITING = 20_000
SPACING = 1.0
SYSTEM_NAMESPACES = (MINDX_DL, CLUSTER_SYSTEM, "kube-system")
_UNLISTED = Remedy(
    "ConfigMaps",
    "A public fault counts only in the system's namespaces and those in report_namespaces.",
)


class Intake(Protocol):
    async def accept(self, message: Message, origin: str) -> list[str]:
        """Returns once it is stored, with the reasons why faults were dropped.

        Raises ValueError if all of it is refused, and UnavailableError if it is worth another try.
        """


class _Signature(gojson.Record):
    """Distinguishes our record from one that MindCluster wrote."""

    digest: str = ""
    written: int = 0  # Unix ms


class PublicFaultMaps:
    def __init__(
        self, cluster: Cluster, engine: Port, first_start: bool, namespaces: Iterable[str]
    ) -> None:
        self.ready = asyncio.Event()  # the faults from before the start have been adopted
        self._cluster, self._engine, self._first_start = cluster, engine, first_start
        self._faults: dict[str, tuple[PublicFault, ...]] = {}
        self._caught_up, self._changed = asyncio.Event(), asyncio.Event()
        self._at_start: list[ConfigMap] = []
        self._waiting: asyncio.Queue[ConfigMap] = asyncio.Queue(_MOST_WAITING)
        self._namespaces, self._refusals = {*SYSTEM_NAMESPACES, *namespaces}, Refusals()
        self._refusals.listeners.append(lambda *problem: engine.post(ProblemSeen(*problem)))
        selection = Selection(CONFIG_MAPS, labels="mc-consumer-publicfault=true")
        self._messages = cluster.watch(selection, ConfigMap, keep=self._counts)
        self._messages.listen(self._message_changed)
        engine.listen(self._on_effect)

    async def run(self, intake: Intake) -> None:
        record = await self._cluster.config_map_data(CLUSTER_SYSTEM, _RECORD)
        await self._caught_up.wait()
        await self._messages.listed.wait()
        signature = _signature_of(record)
        if signature is None or self._first_start:
            await self._adopt(record.get("PublicFaults", ""))
        while self._at_start:
            found = self._at_start.pop()
            if signature:
                await self._take(intake, found, missed_since=signature.written)
        self.ready.set()
        await asyncio.gather(self._keep_record(), self._take_messages(intake))

    def _counts(self, found: ConfigMap) -> bool:
        if found.metadata.namespace not in self._namespaces:
            self._refusals.note(_UNLISTED, found.metadata.key)
        return found.metadata.namespace in self._namespaces

    def _on_effect(self, effect: Effect) -> None:
        match effect:
            case NodeChanged(node=node) if node.public != self._faults.get(node.name, ()):
                self._faults[node.name] = node.public
                if not node.public:
                    del self._faults[node.name]
                self._changed.set()
            case NodeForgotten(name=name) if self._faults.pop(name, None):
                self._changed.set()
            case CaughtUp():
                self._caught_up.set()

    async def _adopt(self, text: str) -> None:
        try:
            asserted, dropped = read_record(text)
        except ValueError as error:
            asserted, dropped = [], [str(error)]
        if dropped:
            subject = f"ConfigMap {CLUSTER_SYSTEM}/{_RECORD}, as found at the start"
            self._cluster.problems.set(subject, "; ".join(dropped))
        if asserted:
            sent = PublicFaultsSent(tuple(asserted), origin=f"ConfigMap {CLUSTER_SYSTEM}/{_RECORD}")
            await _retry(partial(self._engine.ask, sent))
            log.info("took over %d public faults from %s", len(asserted), _RECORD)

    async def _keep_record(self) -> None:
        async for _ in rounds(self._changed, SPACING):
            self._cluster.writer.put_config_map(
                CLUSTER_SYSTEM, _RECORD, self._record, labels={"mc-statistic-fault": "true"}
            )

    def _record(self) -> dict[str, str | None]:
        data = write_record(self._faults)
        signature = _Signature(gojson.digest(data["PublicFaults"] or ""), int(time.time() * 1000))
        return data | {_SIGNATURE: gojson.encode(signature)}

    def _message_changed(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        if new is None:
            if old:
                self._cluster.problems.set(f"ConfigMap {old.metadata.key}", "")
        elif not self._messages.listed.is_set():
            self._at_start.append(new)
        elif self._waiting.full():
            self._cluster.problems.set(f"ConfigMap {new.metadata.key}", "too many messages wait")
        elif old is None or old.data != new.data:
            self._waiting.put_nowait(new)

    async def _take_messages(self, intake: Intake) -> None:
        while True:
            await self._take(intake, await self._waiting.get())

    async def _take(self, intake: Intake, found: ConfigMap, missed_since: int = 0) -> None:
        """With `missed_since`, only a message that was sent while the server was down counts."""
        origin = f"ConfigMap {found.metadata.key}"
        try:
            if "PublicFault" not in found.data:
                raise ValueError("it has no key PublicFault")
            text = found.data["PublicFault"].removeprefix("\ufeff")
            message = gojson.decode(text, Message, strict=False)
            if missed_since:
                # A one-off fault is over by now.
                lasting = [fault for fault in message.faults if fault.assertion != Assertion.ONCE]
                if not (lasting and missed_since < message.timestamp <= time.time() * 1000):
                    return
                message = replace(message, faults=lasting)
            causes = await _retry(partial(intake.accept, message, origin))
        except ValueError as error:
            causes = [str(error)]
        if found.metadata.key in self._messages.objects:
            self._cluster.problems.set(origin, "; ".join(causes))


def _signature_of(record: dict[str, str]) -> _Signature | None:
    with suppress(ValueError):
        signature = gojson.decode(record.get(_SIGNATURE, ""), _Signature)
        if signature.digest == gojson.digest(record.get("PublicFaults", "")):
            return signature
    return None


async def _retry(attempt: Callable[[], Awaitable[T]]) -> T:
    """Retries until the store is back, since nobody would send the message again."""
    while True:
        with suppress(UnavailableError):
            return await attempt()
        await asyncio.sleep(1)
