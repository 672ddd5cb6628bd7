"""Gives pod ranks to launchers that name none, and changes the size of an elastic job.

A spare is such a launcher while it has no pod rank. It is no pod of the job, and is not stored.
Pod ranks always count from 0 without a gap, so a job of any size looks like any other.
"""

from collections.abc import Iterator
from itertools import islice

from msgspec.structs import replace

from clusterd.core import tenancy
from clusterd.core.context import Context
from clusterd.core.model.state import Job

from . import allocation, announce
from .index import GroupIndex, connections
from .indexing import refresh
from .protocol import Launcher
from .state import ConnectedLauncher, GroupPhase, WorkerGroup

LAST_CALL = 30  # as in torchrun
_RECHECK = 10  # a node's recovery wakes only the jobs that have a pod on it


def _pod_ranks(job: Job, group: WorkerGroup) -> dict[str, int]:
    known = connections(job)
    if known.pod_ranks is None:
        known.pod_ranks = {one: pod_rank for pod_rank, one in group.launcher_ids.items()}
    return known.pod_ranks


def _vacate(job: Job, group: WorkerGroup, pod_rank: int) -> None:
    known = connections(job)
    _pod_ranks(job, group).pop(group.launcher_ids.pop(pod_rank, ""), None)
    if (earlier := known.launchers.pop(pod_rank, None)) and earlier.left is None:
        known.spares[earlier.launcher.id] = earlier


def _seat(cx: Context, job: Job, group: WorkerGroup, who: ConnectedLauncher, pod_rank: int) -> None:
    known, launcher = connections(job), replace(who.launcher, pod_rank=pod_rank)
    _vacate(job, group, pod_rank)
    known.spares.pop(launcher.id, None)
    who.launcher, known.launchers[pod_rank] = launcher, who
    group.launcher_ids[pod_rank], _pod_ranks(job, group)[launcher.id] = launcher.id, pod_rank
    announce.pod(cx, job, group, launcher)
    if known.index:
        known.index.dirty.add(pod_rank)
        known.index.quiet_since = cx.now


def pod_rank_of(job: Job, group: WorkerGroup, launcher: Launcher) -> int | None:
    return _pod_ranks(job, group).get(launcher.id)


def add(cx: Context, job: Job, group: WorkerGroup, who: ConnectedLauncher) -> None:
    """A launcher that ran under an earlier server gets its pod rank back, to keep its ranks."""
    known, launcher = connections(job), who.launcher
    if earlier := known.spares.get(launcher.id):
        known.streams.pop(earlier.stream, None)
    known.spares[launcher.id] = who
    if group.phase is GroupPhase.GATHERING and launcher.pod_rank < group.pods:
        rival = known.launchers.get(launcher.pod_rank)
        # In an allocation the order of the nodes follows the network.
        is_its_own = group.allocation and not (launcher.is_spare or rival)
        if is_its_own or who.status.generation > (rival.status.generation if rival else 0):
            _seat(cx, job, group, who, launcher.pod_rank)


def _sound(cx: Context, job: Job, group: WorkerGroup) -> Iterator[ConnectedLauncher]:
    for spare in connections(job).spares.values():
        node, pod = (
            cx.world.nodes.get(spare.launcher.node),
            announce.pod_of(job, group, spare.launcher),
        )
        if (
            node
            and node.view
            and (
                node.record.repair
                or any(
                    each.stops_jobs and tenancy.affects(node, pod, each.fault)
                    for each in node.view.findings
                )
            )
        ):
            cx.reached(cx.now + _RECHECK)
        elif not spare.status.leaving:
            yield spare


def fill(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> bool:
    """Puts spares in the vacant places. Returns whether it did, which changes the index."""
    if allocation.has_lost_its_script(job, group, index):
        return False
    vacant = (pod_rank for pod_rank in index.vacant if pod_rank not in index.unheard)
    pairs = list(zip(_sound(cx, job, group), vacant, strict=False))
    for spare, pod_rank in pairs:
        _seat(cx, job, group, spare, pod_rank)
    if pairs:
        refresh(cx, job, group)
        cx.enqueue(job)
    return bool(pairs)


def note_shards(job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    if group.size_range and index.sharded and not group.sharded_pods:
        ran_in = connections(job).launchers[next(iter(index.sharded))].launcher.pods
        group.sharded_pods = ran_in if group.phase is GroupPhase.GATHERING else group.pods


def _sizes(group: WorkerGroup) -> tuple[int, int]:
    return (group.sharded_pods, group.sharded_pods) if group.sharded_pods else group.sizes


def other_size(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> int:
    """Returns the size in which the job should go on now, or 0 if it stays as it is."""
    (least, most), sound = _sizes(group), group.pods - len(index.vacant)
    if not group.size_range or index.unheard:
        return 0
    size = min(sound, most) + len(list(islice(_sound(cx, job, group), max(most - sound, 0))))
    return size if least <= size != group.pods else 0


def has_waited(cx: Context, group: WorkerGroup, size: int, since: float) -> bool:
    """Launchers come one by one, and each must not restart the job."""
    wait = LAST_CALL if group.last_call is None else group.last_call
    return size >= _sizes(group)[1] or cx.reached(since + wait)


def should_grow(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> bool:
    spares = connections(job).spares
    if not spares or index.done or index.vacant or group.pods >= _sizes(group)[1]:
        return False
    first = next(iter(spares.values())).joined
    return has_waited(cx, group, group.pods + len(spares), first) and any(_sound(cx, job, group))


def should_take_over(cx: Context, job: Job, index: GroupIndex) -> bool:
    """Returns whether only spares are left, as when the whole job was killed and started again."""
    first = next(iter(connections(job).spares.values()), None)
    if first is None or index.present or index.unheard:
        return False
    return cx.overdue(max(first.joined, index.last_left) + cx.waits.client_return_wait)


def resize(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex, size: int) -> GroupIndex:
    """Launchers keep their pod ranks where they can. Returns the index of the new size."""
    known = connections(job)
    beyond = [known.launchers[r] for r in range(size, group.pods) if r not in index.vacant]
    movers = [*beyond, *_sound(cx, job, group)]
    places = [r for r in range(size) if r >= group.pods or r in index.vacant]
    for pod_rank in range(size, group.pods):
        _vacate(job, group, pod_rank)
        announce.pod_gone(cx, job, pod_rank)
    for mover, pod_rank in zip(movers, places, strict=False):
        _seat(cx, job, group, mover, pod_rank)
    group.pods, group.members, known.index = size, {}, None
    announce.job(cx, job.id, known.launchers[0].launcher, size)
    return refresh(cx, job, group)
