"""Derives the launchers' orders from the worker group."""

from clusterd.core.context import Context
from clusterd.core.model.slowdowns import Slowdown, SlowKind
from clusterd.core.model.state import Job
from clusterd.core.prose import listing

from . import choice, preemption, vacancy
from .index import connections
from .protocol import Ordered, OrderKind, Orders
from .state import GroupPhase, WorkerGroup


def _members(job: Job, group: WorkerGroup) -> dict[str, int]:
    given = connections(job).orders
    if given and given.members and given.generation == group.generation:
        return given.members
    return {member.launcher: pod_rank for pod_rank, member in group.members.items()}


def _notice(slowdown: Slowdown) -> str:
    """It holds no figure, since each change of the orders wakes every launcher's stream."""
    if slowdown.kind is SlowKind.NODE:
        return f"{slowdown.node} slows {listing('rank', slowdown.ranks)} down"
    if slowdown.kind is SlowKind.COMMUNICATION:
        return "communication is slow"
    return f"rank {slowdown.ranks[0]} keeps taking longer than its peers"


def _orders(cx: Context, job: Job, group: WorkerGroup) -> Orders:
    if ended := job.record.ending:
        return Orders(
            OrderKind.END,
            group.generation,
            ended.reason,
            succeeded=ended.succeeded,
            requeue=group.asks_for_requeue,
        )
    if group.phase is GroupPhase.DONE:
        return Orders(OrderKind.END, group.generation, succeeded=True)
    reason, own = vacancy.reasons(cx, job, group)
    if group.phase is GroupPhase.GATHERING:
        return Orders(OrderKind.WAIT, reason=reason, own_reasons=own)
    if stop := group.stop:
        kind = OrderKind.SAVE if group.phase is GroupPhase.SAVING else OrderKind.HALT
        to_delete = tuple(sorted(stop.faulty_ranks | stop.late))
        index = connections(job).index
        return Orders(
            kind,
            group.generation,
            reason,
            _members(job, group),
            replace=to_delete,
            saver=stop.saver,
            own_reasons=own,
            save_first=index is not None and preemption.may_save_first(group, stop, index),
        )
    return Orders(
        OrderKind.RUN,
        group.generation,
        group.reason,
        _members(job, group),
        group.store,
        group.keep_processes,
        group.replace,
        max_restarts=choice.restart_budget(job, group)[0],
        peer_is_absent=connections(job).peer_is_absent,
        notice="; ".join(map(_notice, job.record.slowdowns.values())),
    )


def give(cx: Context, job: Job, group: WorkerGroup) -> None:
    if (orders := _orders(cx, job, group)) != connections(job).orders:
        connections(job).orders = orders
        cx.effects.append(Ordered(job.id, orders))
