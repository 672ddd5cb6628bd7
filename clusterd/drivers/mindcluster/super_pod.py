"""Makes the healthy nodes of a super pod unmap the memory that they share with faulty ones."""

from collections import defaultdict

from clusterd.core.context import Context
from clusterd.core.model.state import Job

from .messages import ReleaseMemory, SuperPodRelease
from .state import state_of


def _releases(cx: Context, job: Job, faulty: dict[str, int]) -> tuple[SuperPodRelease, ...]:
    healthy: dict[int, set[str]] = defaultdict(set)
    for pod in job.roster.pods.values():
        if pod.devices and pod.super_pod is None:
            return ()
        replacement = pod.rank in state_of(job).faults.pods
        if pod.super_pod is not None and pod.node not in faulty and not replacement:
            healthy[pod.super_pod].add(pod.node)
    ids: dict[int, list[str]] = defaultdict(list)
    for name, super_pod in sorted(faulty.items()):
        facts = cx.world.nodes[name].facts if name in cx.world.nodes else None
        ids[super_pod] += facts.shared_memory_ids if facts else ()
    if not healthy:
        return ()
    return tuple(
        SuperPodRelease(super_pod, tuple(shared), tuple(sorted(healthy[super_pod])))
        for super_pod, shared in sorted(ids.items())
    )


def is_released(cx: Context, job: Job) -> bool:
    """Orders the release if it is due, and waits a fixed time, since nobody acknowledges it."""
    state = state_of(job)
    faulty = {p.node: p.super_pod for p in state.faults.pods.values() if p.super_pod is not None}
    nodes = tuple(sorted(faulty))
    due = faulty and job.spec.shares_memory and nodes != state.released_nodes
    if due and (releases := _releases(cx, job, faulty)):
        # A fault that comes meanwhile does not prolong the wait: the client's patience is limited.
        state.released_at = state.released_at if state.released_nodes else cx.now
        state.released_nodes = nodes
        cx.write(ReleaseMemory(job.ref, releases, nodes, cx.now))
    return not state.released_nodes or cx.reached(state.released_at + cx.waits.memory_release_wait)


def readmit(cx: Context, job: Job) -> None:
    if state_of(job).released_nodes:
        state_of(job).released_nodes = ()
        cx.write(ReleaseMemory(job.ref), delay=cx.waits.memory_release_wait)


def readmit_if_pod_returned(cx: Context, job: Job) -> None:
    pods = (job.roster.at(rank) for rank in state_of(job).faults.pods)
    if any(
        pod and pod.returned_in_place and pod.node in state_of(job).released_nodes for pod in pods
    ):
        readmit(cx, job)
