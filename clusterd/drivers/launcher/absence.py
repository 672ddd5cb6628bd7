"""Tells a silent node from a launcher that has only lost its stream, by a second witness."""

from clusterd.core.context import Context
from clusterd.core.health import presence
from clusterd.core.model.state import Job

from .index import GroupIndex, connections
from .state import ConnectedLauncher, GroupPhase, WorkerGroup

_REDIAL = 3  # seconds; a brief loss must not change the orders of all


def note_left(cx: Context, job: Job, connected: ConnectedLauncher) -> None:
    """The node's agent is one witness: if it is silent too, the node is lost."""
    pod, status = job.roster.at(connected.launcher.pod_rank), connected.status
    if pod and pod.is_live and not (pod.terminating or status.leaving or status.is_done):
        text, wait = "a launcher on it has gone", cx.waits.client_return_wait
        presence.note_loss(cx, pod.node, presence.client_of(job.id), text, wait)


def note_back(cx: Context, job: Job, pod_rank: int) -> None:
    if pod := job.roster.at(pod_rank):
        presence.withdraw_loss(cx, pod.node, presence.client_of(job.id))


def warn_peers(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    """The peers are the other: once warned, they say much sooner that their steps have ceased."""
    known = connections(job)
    if group.phase is GroupPhase.RUNNING and len(index.vacant) > len(index.unheard):
        known.absent_since = known.absent_since or cx.now
        known.peer_is_absent = cx.overdue(known.absent_since + _REDIAL)
    else:
        known.absent_since, known.peer_is_absent = None, False
