"""Keeps the public faults of slow-node and slow-network detection in line with its verdicts."""

import asyncio
import itertools
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from clusterd.core.model.effects import Effect, NodeChanged, NodeForgotten
from clusterd.core.model.events import Assertion, PublicFaultsSent
from clusterd.core.model.faults import PublicFault
from clusterd.engine.port import UnavailableError
from clusterd.kubeclient.queue import rounds
from clusterd.mindcluster.public_faults import Claim, Influence, Message
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.mindcluster.public_faults import Intake

SENDER = "fd-online"
SPACING = 1.0
_MOST_CLAIMS = 100  # in a message


class Verdict(NamedTuple):
    node: str
    id: str
    kind: str
    code: str
    chips: frozenset[str]
    origin: str  # for the journal

    def matches(self, fault: PublicFault) -> bool:
        return self.code == fault.code and self.chips == set(fault.devices)


class DiagnosedFaults:
    """A fault stays open while its verdict stands. ClusterD's is gone after 5 s."""

    def __init__(self, cluster: Cluster, ready: asyncio.Event) -> None:
        self.ready = ready  # `held` is complete
        self.held: dict[str, list[PublicFault]] = {}  # by node
        self._cluster = cluster
        self._wanted: dict[tuple[str, ...], list[Verdict]] = {}
        self._passing: list[Verdict] = []
        self._changed = asyncio.Event()
        cluster.engine.listen(self._on_effect)

    def want(self, codes: tuple[str, ...], verdicts: Iterable[Verdict]) -> None:
        """Makes these the sender's only faults with those codes."""
        if self._wanted.get(codes) != (listed := list(verdicts)):
            self._wanted[codes] = listed
            self._changed.set()

    def mention(self, verdict: Verdict) -> None:
        """Raises a fault that ends by itself."""
        self._passing.append(verdict)
        self._changed.set()

    async def run(self, intake: Intake) -> None:
        await self.ready.wait()
        async for _ in rounds(self._changed, SPACING):
            try:
                with self._cluster.problems.reading("Faults of slow nodes and networks"):
                    await self._reconcile(intake)
            except UnavailableError:
                self._changed.set()

    def _on_effect(self, effect: Effect) -> None:
        match effect:
            case NodeChanged(node=node) if node.public or node.name in self.held:
                ours = [fault for fault in node.public if fault.sender == SENDER]
                if ours != self.held.pop(node.name, []):
                    self._changed.set()
                if ours:
                    self.held[node.name] = ours
            case NodeForgotten(name=name) if self.held.pop(name, None):
                self._changed.set()

    async def _reconcile(self, intake: Intake) -> None:
        codes = set(itertools.chain(*self._wanted))
        missing = {(one.node, one.id): one for one in itertools.chain(*self._wanted.values())}
        over = []
        for node, faults in self.held.items():
            for fault in faults:
                # One that has changed is raised again once its id is free.
                verdict = missing.pop((node, fault.id), None)
                if fault.code in codes and not (verdict and verdict.matches(fault)):
                    over.append((node, Assertion.RECOVER, fault))
        passing, self._passing = self._passing, []
        if over:  # not through the intake, which refuses a code that the site has since dropped
            await self._cluster.engine.ask(PublicFaultsSent(tuple(over)))
        refusals = await _send(intake, missing.values(), Assertion.OCCUR)
        refusals += await _send(intake, passing, Assertion.ONCE)
        if refusals:
            raise ValueError(f"a fault cannot be raised: {refusals[0]}")


async def _send(intake: Intake, verdicts: Collection[Verdict], assertion: Assertion) -> list[str]:
    """Goes the way of any sender's message, so that the site's levels apply."""
    now, refusals = int(time.time() * 1000), []
    by_origin = defaultdict[str, list[Claim]](list)
    for node, name, kind, code, chips, origin in verdicts:
        where = Influence(node, device_ids=[int(c) if c.isdecimal() else -1 for c in chips])
        by_origin[origin].append(Claim(name, kind, code, now, assertion, influence=[where]))
    for origin, claims in by_origin.items():
        for start in range(0, len(claims), _MOST_CLAIMS):
            message = Message(str(now), now, "1.0", SENDER, claims[start : start + _MOST_CLAIMS])
            try:
                refusals += await intake.accept(message, origin)
            except ValueError as error:
                refusals.append(str(error))
    return refusals
