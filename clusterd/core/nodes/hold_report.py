"""Tells an operator where their hold does less, or more, than they ordered."""

from collections.abc import Iterator

from clusterd.core.context import Context
from clusterd.core.model.events import Isolate, Reply
from clusterd.core.model.faults import OPERATOR
from clusterd.core.model.nodes import OperatorOrder
from clusterd.core.model.state import Node
from clusterd.core.prose import duration
from clusterd.core.safety import limits
from clusterd.core.safety.enforcement import why_unenforced
from clusterd.core.tenancy import affects

_LISTED = 16


def terms(cx: Context, order: OperatorOrder) -> str:
    end = "with no end" if order.until is None else f"for {duration(order.until - cx.now)} more"
    return f"by {order.who}, {end}" + (f" ({order.why})" if order.why else "")


def reach(cx: Context, node: Node, device: str | None) -> list[str]:
    """Warns if a hold on one device closes its whole node."""
    if device is None or cx.config.platform.withholds_devices or not limits.acts_on(cx, node):
        return []
    return ["The platform cannot keep pods off one device, so the whole node gets no new pods."]


def _those_that_stay(cx: Context, node: Node, device: str | None) -> Iterator[str]:
    held = [f.fault for f in node.findings if f.source == OPERATOR and f.fault.device == device]
    for pod in node.pods.values():
        if not pod.is_live or pod.terminating or not any(affects(node, pod, f) for f in held):
            continue
        job = cx.world.jobs.get(pod.job)
        if job is None:
            yield f"Pod {pod.namespace}/{pod.name} is not evicted: it belongs to no known job."
        elif not (job.record.attempt and pod.uid in job.record.attempt.to_delete):
            name, why = f"Job {job.spec.full_name}", job.record.refusal
            yield f"{name} is not evicted. {why}" if why else f"{name} is not evicted yet."


def reply_to(cx: Context, order: Isolate) -> Reply:
    """Call it once the node's jobs are reconciled. It has no text if all is done as ordered."""
    node = cx.world.nodes[order.node]
    stay = sorted(set(_those_that_stay(cx, node, order.device))) if order.evict else []
    why = why_unenforced(cx, node)
    wider = [] if why else reach(cx, node, order.device)
    if not (why or stay or wider):
        return Reply()
    if len(stay) > _LISTED:
        stay[_LISTED:] = [f"Nor are {len(stay) - _LISTED} more."]
    what = f"Node {node.name}" if order.device is None else f"Device {order.device} of {node.name}"
    length = "" if order.seconds is None else f" for {duration(order.seconds)}"
    state = f"would be isolated{length}, but {why}" if why else f"is isolated{length}"
    return Reply(text=" ".join([f"{what} {state}.", *wider, *stay]))
