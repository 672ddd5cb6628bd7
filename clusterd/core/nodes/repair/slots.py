"""Limits how many nodes are repaired at once, and stops all repairs when they keep failing."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.repairs import RepairStatus, Slot
from clusterd.core.model.state import Node
from clusterd.core.safety import limits

FAILURES_IN_A_ROW = 3


def refusal(cx: Context, node: Node, slot: Slot) -> RepairStatus | None:
    world, status = cx.world, None
    most = cx.config.repairs.at_once.of(len(world.fleet))
    if paused := limits.why_paused(cx):
        status = RepairStatus(f"its repair waits, because {paused}", is_coming=True)
    elif world.cluster.failed_repairs >= FAILURES_IN_A_ROW:
        text = f"{FAILURES_IN_A_ROW} repairs in a row have failed, so none starts until"
        status = RepairStatus(f"{text} `clusterd resume`", needs_person=True)
    elif sum(one is slot for one in world.repairing.values()) >= most:
        text = f"its repair waits, because the cap on repairs ({most}) is reached"
        status = RepairStatus(text, is_coming=True)
    if status:
        world.awaiting_repair[node.name] = None
    return status


def count(cx: Context, *, failed: bool) -> None:
    cluster = cx.world.cluster
    if failed or cluster.failed_repairs:
        cx.set_cluster(replace(cluster, failed_repairs=(cluster.failed_repairs + 1) * failed))
        limits.offer_repair(cx)
