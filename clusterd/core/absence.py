"""Keeps what was decided about a node while it is gone, in case the same machine returns."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.incidents import EntryKind
from clusterd.core.nodes import Absence, NodeFacts, NodeMemory
from clusterd.core.state import Node

KEPT_FOR = 90 * 86400
MAX_KEPT = 10_000


def _is_worth_keeping(memory: NodeMemory) -> bool:
    return bool(memory.holds or memory.strikes or memory.isolations or memory.returned)


def begin(cx: Context, node: Node) -> None:
    memory, held = node.memory, node.memory.quarantine
    if held and held.lasting:
        memory.returned = cx.now, held.relapses
    if memory.absence is None and _is_worth_keeping(memory):
        memory.absence = Absence(cx.now, node.facts.machine if node.facts else "")


def end(cx: Context, node: Node, facts: NodeFacts) -> None:
    absence, node.memory.absence = node.memory.absence, None
    if absence and absence.machine and facts.machine and absence.machine != facts.machine:
        node.memory = replace(node.memory, holds=(), strikes={}, isolations=(), returned=None)
        text = "another machine has its name now, so the holds and strikes of the last are dropped"
        cx.log(EntryKind.NODE, text, node=node.name)


def set_aside(cx: Context, node: Node) -> None:
    """For a node that is about to be forgotten. It leaves only what outlives the node."""
    begin(cx, node)
    memory, absent = node.memory, cx.world.absent
    node.memory = NodeMemory()
    if _is_worth_keeping(memory):
        node.memory = absent[node.name] = NodeMemory(
            strikes=memory.strikes,
            holds=memory.holds,
            returned=memory.returned,
            absence=memory.absence,
        )
    while absent:
        name, oldest = next(iter(absent.items()))
        if len(absent) <= MAX_KEPT and oldest.absence and cx.now < oldest.absence.since + KEPT_FOR:
            break
        del absent[name]
        cx.changes.memories[name] = None
