"""Decides whether one more node may be isolated, by the pause, the cap and the rate."""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import PauseChanged
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import OperatorOrder
from clusterd.core.model.policy import Eviction
from clusterd.core.model.state import Node
from clusterd.core.prose import duration


def acts_on(cx: Context, node: Node) -> bool:
    """Returns whether this server, and not a scheduler's plugin, keeps pods off the node."""
    mode = cx.config.rescheduling
    if not mode.yields_to_plugin or not cx.world.plugin_present:
        return mode is not Rescheduling.OFF
    # Beside the plugin, we answer for the jobs that it leaves to us, and finish what we began.
    jobs = (job for pod in node.pods.values() if (job := cx.world.jobs.get(pod.job)))
    return bool(not node.record.lifecycle.in_service and node.view and node.view.closed) or any(
        job.policy.eviction is not Eviction.OFF and not job.spec.other_rescheduler for job in jobs
    )


def _cap_and_rate(cx: Context) -> tuple[int, int]:
    limits, fleet = cx.config.limits, len(cx.world.fleet)
    return limits.cap.of(fleet), (limits.rate or limits.cap).of(fleet)


def set_waiting(cx: Context, node: Node, waits: bool) -> None:
    """Keeps refused nodes in a queue, so that a freed slot requeues only the first."""
    if waits:
        cx.world.refused_nodes[node.name] = None
    elif node.name in cx.world.refused_nodes:
        del cx.world.refused_nodes[node.name]
        offer_room(cx)


def offer_room(cx: Context) -> None:
    world = cx.world
    (cap, rate), admissions = _cap_and_rate(cx), world.cluster.admissions
    recent = len(admissions) - bisect_right(admissions, cx.now - cx.config.limits.rate_window)
    room = max(1, min(cap - len(world.isolated), rate - recent))
    _reconsider(cx, islice(world.refused_nodes, room), world.jobs_awaiting_room)


def offer_repair(cx: Context) -> None:
    waiting, cx.world.awaiting_repair = cx.world.awaiting_repair, {}
    for name in waiting:
        if name in cx.world.nodes:
            cx.enqueue_node(name)


def _reconsider(cx: Context, nodes: Iterable[str], jobs: set[str]) -> None:
    for name in nodes:
        cx.enqueue_node(name)
    for job_id in sorted(jobs):  # a set's own order differs from run to run
        cx.enqueue_job(job_id)
    jobs.clear()


def room_is_needed(cx: Context) -> bool:
    """Returns whether a broken node is waiting only because the cap is reached."""
    world = cx.world
    full = len(world.isolated) >= _cap_and_rate(cx)[0]
    return full and bool(world.refused_nodes) and not why_paused(cx)


def set_pause(cx: Context, pause: OperatorOrder | None) -> None:
    cx.set_cluster(replace(cx.world.cluster, operator_pause=pause))
    cx.effects.append(PauseChanged(pause is not None))
    for name in (*cx.world.repairing, *cx.world.spares):
        cx.enqueue_node(name)


def end_pause(cx: Context, text: str) -> None:
    set_pause(cx, None)
    cx.log(EntryKind.OPERATOR, text)
    _reconsider(cx, cx.world.refused_nodes, cx.world.refused_jobs)
    offer_repair(cx)


def end_pause_if_expired(cx: Context) -> None:
    pause = cx.world.cluster.operator_pause
    if pause and pause.until is not None and cx.now >= pause.until:
        end_pause(cx, f"the pause by {pause.who} has expired")


def why_paused(cx: Context) -> str:
    pause = cx.world.cluster.operator_pause
    return f"{pause.who} has paused the server" if pause else ""


def _is_counted(cx: Context, node: Node) -> bool:
    return cx.now < cx.world.cluster.admitted.get(node.name, 0) + cx.config.limits.rate_window


def refusal(cx: Context, node: Node | None = None) -> str:
    """Returns why no more nodes may be isolated, or nothing.

    The text holds no running count, so that it is logged only once.
    """
    world, limits = cx.world, cx.config.limits
    if paused := why_paused(cx):
        return paused
    (cap, rate), recent = _cap_and_rate(cx), world.cluster.admissions
    if len(world.isolated) >= cap:
        return f"the cap on isolated nodes ({cap}) is reached"
    if node and _is_counted(cx, node):
        return ""
    if len(recent) >= rate and cx.now < (opens := recent[-rate] + limits.rate_window):
        # Only the head of the queue watches the time. It wakes the next as it leaves.
        if node is None or next(iter(world.refused_nodes), node.name) == node.name:
            cx.reached(opens)
        return f"the limit on isolations ({rate} in {duration(limits.rate_window)}) is reached"
    return ""


def count_isolation(cx: Context, node: Node) -> None:
    """Counts the isolation against the rate, once per node and window."""
    if _is_counted(cx, node):
        return
    cluster, start = cx.world.cluster, cx.now - cx.config.limits.rate_window
    admissions = cluster.admissions[bisect_right(cluster.admissions, start) :]
    admitted = cluster.admitted
    if len(admitted) > 2 * len(admissions):
        admitted = {name: at for name, at in admitted.items() if at > start}
    admitted = admitted | {node.name: cx.now}
    cx.set_cluster(replace(cluster, admissions=[*admissions, cx.now], admitted=admitted))
