"""Keeps the holds and strikes of a node that has gone, in case the same machine returns."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import Absence, NodeFacts, NodeRecord
from clusterd.core.model.state import Node

KEPT_FOR = 90 * 86400
MAX_KEPT = 10_000


def _is_worth_keeping(record: NodeRecord) -> bool:
    kept = record.holds, record.strikes, record.isolations, record.returned, record.repairs
    return any(kept)


def begin(cx: Context, node: Node) -> None:
    record, lifecycle = node.record, node.record.lifecycle
    if not lifecycle.in_service and lifecycle.lasting:
        record.returned = cx.now, lifecycle.relapses
    if record.absence is None and _is_worth_keeping(record):
        record.absence = Absence(cx.now, node.facts.machine if node.facts else "")


def end(cx: Context, node: Node, facts: NodeFacts) -> None:
    absence, node.record.absence = node.record.absence, None
    if absence and absence.machine and facts.machine and absence.machine != facts.machine:
        node.record = replace(node.record, holds=(), strikes={}, isolations=(), returned=None)
        node.record.inventory, node.record.blamed, node.record.repairs = None, {}, ()
        text = "another machine has its name now, so the holds and strikes of the last are dropped"
        cx.log(EntryKind.NODE, text, node=node.name)


def set_aside(cx: Context, node: Node) -> None:
    """Keeps the lasting part of a node's record, just before the node is forgotten."""
    begin(cx, node)
    record, absent = node.record, cx.world.absent
    node.record = NodeRecord()
    if _is_worth_keeping(record):
        node.record = absent[node.name] = NodeRecord(
            strikes=record.strikes,
            holds=record.holds,
            returned=record.returned,
            absence=record.absence,
            inventory=record.inventory,
            repairs=record.repairs,
        )
    while absent:
        name, oldest = next(iter(absent.items()))
        if len(absent) <= MAX_KEPT and oldest.absence and cx.now < oldest.absence.since + KEPT_FOR:
            break
        del absent[name]
        cx.changes.node_records[name] = None
