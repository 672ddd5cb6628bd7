"""Gives a node that is not ready time to return, unless something else shows that it is lost.

A slow container runtime is enough to make a node not ready, and its pods run on meanwhile.
"""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.health import presence
from clusterd.core.model.faults import Finding
from clusterd.core.model.state import Job, Node


def _has_waited(cx: Context, finding: Finding) -> bool:
    wait = cx.waits.not_ready_wait
    if cx.world.platform_lost:  # it may be ready by now
        cx.reached(cx.now + max(wait, 1))
        return False
    # Of the time in which the server could not look, it is not known how the node was.
    watched = cx.world.awake_since + min(wait, cx.waits.client_return_wait)
    return cx.reached(max(finding.received + wait, watched))


def _stands_still(cx: Context, job: Job) -> bool:
    status = driver_status(cx, job)
    return status.recovering and not status.scaled_in


def _holds_up_a_recovery(cx: Context, node: Node) -> bool:
    jobs = (cx.world.jobs.get(pod.job) for pod in node.pods.values() if pod.is_live)
    return any(_stands_still(cx, job) for job in jobs if job)


def _is_lost(cx: Context, node: Node, finding: Finding) -> bool:
    return (
        any(f.stops_jobs and presence.is_down(f) for f in node.findings)
        or presence.has_sign_of_loss(cx, node)
        or _holds_up_a_recovery(cx, node)
        or _has_waited(cx, finding)
    )


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    """The finding is not suppressed, since MindCluster's services show such a node at once."""
    return [
        replace(f, stops_jobs=False, excused=True)
        if presence.is_down(f) and not _is_lost(cx, node, f)
        else f
        for f in findings
    ]


def end_waits_if_recovering(cx: Context, job: Job) -> None:
    """A client has reported, so its job stands still and must not wait for a node."""
    for affected in job.pod_faults.values():
        waits = any(presence.is_down(f) and not f.stops_jobs for f in affected.findings)
        if waits and affected.pod.is_live and _stands_still(cx, job):
            cx.enqueue_node(affected.pod.node)
