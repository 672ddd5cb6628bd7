"""Says what state a spare is in, and ends its offer to a job.

An offer is to a job and not to a pod: the scheduler chooses which pod goes where. What the node's
view says is all that the platform acts on, so a crash leaves nothing half done.
"""

from clusterd.core.context import Context
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.events import SpareRefused
from clusterd.core.model.faults import Health
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import AgentState, NodeView
from clusterd.core.model.pods import Pod
from clusterd.core.model.spares import Offer, Spare, SpareState
from clusterd.core.model.state import Job, Node
from clusterd.core.prose import duration
from clusterd.core.safety import limits

OFFER_WAIT = 30  # the scheduler backs off for up to 10 s
OFFER_AGAIN = 300  # after one that came to nothing
_LOOK_AGAIN = 1  # pods that find a place elsewhere queue no spare


def is_short(job: Job) -> bool:
    record, roster = job.record, job.roster
    is_whole = roster.up == roster.live >= job.pods_needed  # though old pods may linger
    return record.attempt is not None and not (
        is_whole or record.ending or job.spec.controller.halt
    )


def waits(pod: Pod) -> bool:
    return pod.unschedulable and pod.is_live and pod.wants > 0 and not pod.terminating


def _devices_taken(node: Node) -> int:
    return sum(pod.size for pod in node.pods.values() if pod.is_live and not pod.tied_to_node)


def free_devices(node: Node, offer: Offer) -> int:
    return offer.room.devices - _devices_taken(node)


def _is_fit(view: NodeView) -> bool:
    """A node with no agent is of unknown health, and as good as the job's others."""
    is_unheard = view.agent in (AgentState.ABSENT, AgentState.AWAITED)
    is_well = view.health is Health.HEALTHY or (is_unheard and not view.findings)
    return is_well and view.takes_pods and bool(view.facts and view.facts.ready)


def _withdraw(cx: Context, node: Node, job: Job | None, failure: str = "") -> None:
    node.record.offer = None
    if job:
        cx.enqueue(job)
    if job and job.record.attempt and failure:
        job.record.attempt.passed_spares[node.name] = cx.now + OFFER_AGAIN
        cx.log(EntryKind.REFUSAL, f"it does not get spare {node.name}: {failure}", job, node.name)


def refused(cx: Context, event: SpareRefused) -> None:
    node = cx.world.nodes.get(event.node)
    if node and node.record.offer and node.record.offer.job == event.job:
        _withdraw(cx, cx.enqueue_node(node.name), cx.world.jobs.get(event.job), event.why)


def _follow_offer(cx: Context, node: Node, offer: Offer, is_usable: bool) -> None:
    job = cx.world.jobs.get(offer.job)
    if not (job and is_short(job) and is_usable) or free_devices(node, offer) <= 0:
        _withdraw(cx, node, job)
    elif cx.reached(offer.until):
        is_taken = any(pod.job == job.id and pod.is_live for pod in node.pods.values())
        is_in_vain = not is_taken and any(map(waits, job.roster.pods.values()))
        failure = f"the scheduler has put no pod there in {duration(OFFER_WAIT)}"
        _withdraw(cx, node, job, failure if is_in_vain else "")
    else:
        cx.reached(cx.now + _LOOK_AGAIN)


def _state(cx: Context, node: Node, view: NodeView) -> Spare | None:
    is_on, is_paused = cx.config.rescheduling is not Rescheduling.OFF, bool(limits.why_paused(cx))
    is_out = bool(view.closed or (view.facts and view.facts.cordoned))
    if node.record.offer:
        is_usable = is_on and _is_fit(view) and not (is_out or is_paused)
        _follow_offer(cx, node, node.record.offer, is_usable)
    if node.record.offer:
        return Spare(SpareState.OFFERED, node.record.offer.job)
    if not (is_on and node.facts and node.facts.placeholder):
        return None
    if is_out:
        return Spare(SpareState.UNFIT if is_paused else SpareState.LEAVING)
    is_ready = _is_fit(view) and not _devices_taken(node)
    return Spare(SpareState.READY if is_ready else SpareState.UNFIT)


def assess(cx: Context, node: Node, view: NodeView) -> Spare | None:
    spare = _state(cx, node, view)
    if spare is None:
        cx.drop(cx.world.spares, node.name)
        return None
    cx.put(cx.world.spares, node.name, None)
    if spare.state is SpareState.READY and not (node.view and node.view.spare == spare):
        short = [(one.began, j.id) for j in cx.world.jobs.values() if (one := j.record.attempt)]
        for _, job_id in sorted(short):
            cx.enqueue_job(job_id)
    return spare
