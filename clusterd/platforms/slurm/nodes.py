"""Tells the core of Slurm's nodes."""

from clusterd.core.model.events import NodeGone, NodeSeen
from clusterd.core.model.nodes import NodeFacts
from clusterd.engine.port import Port
from clusterd.kubeclient.problems import Problems
from clusterd.platforms.slurm.objects import NOT_RESPONDING, Node, in_slices

_UP = frozenset(("IDLE", "ALLOCATED", "MIXED"))
_OFF = frozenset(("POWERED_DOWN", "POWERING_DOWN", "POWERING_UP"))
_REBOOTING = frozenset(("REBOOT_REQUESTED", "REBOOT_ISSUED"))
# slurmctld's own reasons for a node that has failed. Any other is an administrator's.
_FAILURES = (NOT_RESPONDING, "Node unexpectedly rebooted")


def _is_ready(node: Node, states: frozenset[str]) -> bool | None:
    """Returns None if the state does not tell."""
    if "NOT_RESPONDING" in states or "REBOOT_ISSUED" in states or states & _OFF:
        return False
    if "DOWN" in states:
        return node.is_ours  # it answers again, and only we can resume it
    return True if states & _UP else None


def _is_in_planned_work(node: Node, states: frozenset[str]) -> bool:
    if "MAINTENANCE" in states or states & _OFF:
        return True
    if node.is_ours or (node.reason or "").startswith(_FAILURES):
        return False
    return node.is_closed or bool(states & _REBOOTING)


class Nodes:
    def __init__(self, engine: Port, problems: Problems) -> None:
        self._engine, self._problems = engine, problems
        self._told: dict[str, NodeFacts] = {}

    async def update(self, nodes: list[Node]) -> None:
        gone, unknown = set(self._told), []
        async for node in in_slices(nodes):
            states, before = node.states, self._told.get(node.name)
            if "FUTURE" in states:
                continue
            gone.discard(node.name)
            if (ready := _is_ready(node, states)) is None:
                unknown.append(node)
                ready = before is not None and before.ready
            facts = NodeFacts(
                ready,
                node.address or "",
                cordoned=_is_in_planned_work(node, states),
                topology=tuple(f"partition={name}" for name in node.partitions[:1]),
            )
            if facts != before:
                self._told[node.name] = facts
                self._engine.post(NodeSeen(node.name, facts))
                await self._engine.room()
        for name in gone:
            del self._told[name]
            self._engine.post(NodeGone(name))
        self._problems.set("Slurm's node states", _describe(unknown))


def _describe(unknown: list[Node]) -> str:
    if not unknown:
        return ""
    first, more = unknown[0], f", and so are {len(unknown) - 1} more" * (len(unknown) > 1)
    state = "+".join(sorted(first.states))
    return f"{first.name} is in a state that does not tell whether it is up ({state}){more}"
