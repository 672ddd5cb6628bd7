"""Keeps what jobs have found out about a node's speed, and shows it as the node's faults."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.events import CheckFailed
from clusterd.core.model.faults import Fault, Level, Part
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import NodePhase
from clusterd.core.model.pods import Pod
from clusterd.core.model.slowdowns import SLOW, TIMINGS, Sighting, Slowdown
from clusterd.core.model.state import Node
from clusterd.core.tenancy import device_ids

REMEMBERED = 7 * 86400


def devices_of(cx: Context, pod: Pod, ranks: Sequence[int], ranks_per_pod: int) -> set[str]:
    """Returns the ranks' devices, or none if they are unknown or if the host is the likelier."""
    node = cx.world.nodes.get(pod.node)
    ids = device_ids(node, pod) if node and not pod.devices_unnamed else ()
    if len(ids) != ranks_per_pod or None in ids or len(ranks) == ranks_per_pod > 1:
        return set()
    return {str(ids[rank % ranks_per_pod]) for rank in ranks}


def sighting(cx: Context, name: str) -> Sighting | None:
    node = cx.world.nodes.get(name)
    found = node.record.slow_before if node else None
    return found if found and cx.now < found.at + REMEMBERED else None


def note_sighting(cx: Context, name: str, seen: Sighting | None) -> None:
    if name in cx.world.nodes:
        cx.enqueue_node(name).record.slow_before = seen


def check_failed(cx: Context, event: CheckFailed) -> None:
    job = cx.world.jobs.get(event.job)
    if job and (pod := job.roster.at(event.pod_rank)) and pod.node:
        cx.log(EntryKind.REPORT, f"{pod.node} failed its check: {event.text}", job, pod.node)
        note_sighting(cx, pod.node, Sighting(cx.now, f"failed a check: {event.text}"))


def blame(cx: Context, slowdown: Slowdown, devices: set[str]) -> None:
    fault = Fault(SLOW, Level.SUB_HEALTH, Part.HOST, since=slowdown.since, message=slowdown.text)
    each = [replace(fault, part=Part.DEVICE, unit=device) for device in sorted(devices)]
    cx.enqueue_node(slowdown.node).record.slow[slowdown.pod] = tuple(each or [fault])


def is_blamed(cx: Context, slowdown: Slowdown) -> bool:
    node = cx.world.nodes.get(slowdown.node)
    return node is not None and slowdown.pod in node.record.slow


def confirm(cx: Context, slowdown: Slowdown) -> None:
    """Keeps the node out until it has been repaired or released."""
    if is_blamed(cx, slowdown):
        slow = cx.enqueue_node(slowdown.node).record.slow
        slow[slowdown.pod] = tuple(
            replace(fault, level=Level.PRE_SEPARATE if fault.device else Level.PRE_SEPARATE_NODE)
            for fault in slow[slowdown.pod]
        )


def clear(cx: Context, slowdown: Slowdown) -> None:
    if is_blamed(cx, slowdown):
        del cx.enqueue_node(slowdown.node).record.slow[slowdown.pod]
    elif record := cx.world.absent.get(slowdown.node):
        record.slow.pop(slowdown.pod, None)


def faults(node: Node) -> Iterator[tuple[str, Fault]]:
    """Nothing measures an idle node, so a release or a repair ends these."""
    record = node.record
    if not record.slow:
        return
    released = {key for each in record.overrides if each.order.until is None for key in each.faults}
    for pod, found in list(record.slow.items()):
        left = tuple(fault for fault in found if fault.override_key not in released)
        if left and record.lifecycle.phase is not NodePhase.VERIFYING:
            record.slow[pod] = left
        else:
            del record.slow[pod]
            record.slow_before = None
    for fault in {fault.key: fault for found in record.slow.values() for fault in found}.values():
        yield TIMINGS, fault
