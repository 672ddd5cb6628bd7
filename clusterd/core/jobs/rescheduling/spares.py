"""Offers spares to a job whose replacement pods find no place."""

from collections import Counter

from clusterd.core.context import Context
from clusterd.core.jobs.rescheduling import refusals
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.spares import Offer, Spare, SpareState
from clusterd.core.model.state import Job
from clusterd.core.nodes.spares import OFFER_WAIT, free_devices, is_short, waits
from clusterd.core.safety import limits


def _seat(pods: Counter[tuple[str, int]], resource: str, devices: int) -> bool:
    """Takes away as many pods as fit, the largest first. Returns whether any did."""
    before = pods.total()
    for kind, size in sorted(pods, reverse=True):
        if kind == resource:
            seated = min(pods[kind, size], max(devices, 0) // size)
            pods[kind, size] -= seated
            devices -= seated * size
    return pods.total() < before


def offer(cx: Context, job: Job) -> None:
    """A gang gets what there is, even if that is not enough: other nodes may come free."""
    world, attempt = cx.world, job.record.attempt
    if not (attempt and world.spares and is_short(job)):
        return
    if limits.why_paused(cx) or world.platform_lost or refusals.left_to_others(cx, job):
        return
    pods = (pod for pod in job.roster.pods.values() if pod.uid not in attempt.to_delete)
    waiting = Counter((pod.resource, pod.wants) for pod in pods if waits(pod))
    nodes = [world.nodes[name] for name in sorted(world.spares) if name in world.nodes]
    for node in nodes:
        if (made := node.record.offer) and made.job == job.id:
            _seat(waiting, made.room.resource, free_devices(node, made))
    for node in nodes if waiting.total() else ():
        room = node.facts.placeholder if node.facts else None
        is_ready = node.view and node.view.spare == Spare(SpareState.READY)
        if not (room and is_ready) or node.record.offer:
            continue
        is_due = cx.reached(attempt.passed_spares.get(node.name, 0))
        if is_due and _seat(waiting, room.resource, room.devices):
            cx.enqueue_node(node.name).record.offer = Offer(job.id, cx.now + OFFER_WAIT, room)
            cx.log(EntryKind.DECISION, f"it is offered spare {node.name}", job, node.name)
