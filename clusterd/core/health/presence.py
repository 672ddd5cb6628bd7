"""Raises a fault for a node that is gone or not ready, or whose agent is silent.

Silence alone is no fault: a pod or a client on the node must have been lost too.
"""

from collections.abc import Iterator

from clusterd.core.context import Context
from clusterd.core.model.events import AgentDisconnected
from clusterd.core.model.faults import AGENT, SERVER, Fault, Finding, Level, Part
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import SILENCE, AgentState
from clusterd.core.model.state import Node
from clusterd.core.prose import duration
from clusterd.core.safety.mass_silence import is_one_of_many

LOST = "lost"
# How long a silent agent alone keeps a node that the platform does not have.
STRAY_AGENT = 3600
# In loss periods since the agent last spoke. A node that went on working for longer than this has
# only lost its agent, and what fails there later has some other cause.
COINCIDENCE = 5


def client_of(job_id: str) -> str:
    """Names a job's client among a node's losses."""
    return f"client/{job_id}"


def hear(cx: Context, node: Node) -> None:
    node.heard = cx.now
    node.signs_of_loss.clear()
    if node.record.losses:
        node.record.losses.clear()
    if node.agent is not AgentState.REPORTING:
        if node.agent is AgentState.SILENT:
            cx.log(EntryKind.NODE, "its agent reports again", node=node.name)
        node.agent, node.report_is_stored = AgentState.REPORTING, False
        cx.enqueue_node(node.name)
        cx.enqueue_jobs_on(node)


def hear_again(node: Node, now: float) -> bool:
    """Notes a heartbeat that changes only the time. Returns False for any other."""
    if node.agent is not AgentState.REPORTING or node.record.losses or node.signs_of_loss:
        return False
    if node.record.repair:  # its order may have to be repeated
        return False
    node.heard = now
    return True


def _may_have_gone_with_it(cx: Context, node: Node) -> bool:
    if node.agent is not AgentState.SILENT:
        return node.agent is not AgentState.ABSENT
    # Of a silence that began before the server did, the length is not known.
    return max(cx.world.awake_since, cx.now - COINCIDENCE * cx.waits.heartbeat_loss) < node.heard


def _recent_signs(cx: Context, node: Node) -> dict[str, float]:
    since = cx.now - cx.waits.heartbeat_loss
    return {what: at for what, at in node.signs_of_loss.items() if at > since}


def _note_sign(cx: Context, node: Node, what: str) -> None:
    node.signs_of_loss = _recent_signs(cx, node) | {what: cx.now}
    if node.facts and not node.facts.ready:
        cx.enqueue_node(node.name)


def has_sign_of_loss(cx: Context, node: Node) -> bool:
    """Returns whether anything but the platform's word says that the node is down."""
    silent = node.agent is AgentState.SILENT and _may_have_gone_with_it(cx, node)
    return bool(_recent_signs(cx, node)) or (silent and not is_one_of_many(cx, node))


def agent_disconnected(cx: Context, event: AgentDisconnected) -> None:
    if node := cx.world.nodes.get(event.node):
        _note_sign(cx, node, AGENT)


def note_loss(cx: Context, name: str, what: str, text: str, delay: float = 0) -> None:
    """Notes that a pod or client on the node was lost. The agent's next heartbeat clears it.

    Every job on the node may be told `text`, so it names none.
    """
    node = cx.world.nodes.get(name)
    if node is None:
        return
    _note_sign(cx, node, what)
    if _may_have_gone_with_it(cx, node):
        node.record.losses[what] = cx.now + delay, text
        cx.enqueue_node(name)


def withdraw_loss(cx: Context, name: str, what: str) -> None:
    node = cx.world.nodes.get(name)
    if node is None:
        return
    node.signs_of_loss.pop(what, None)
    if node.record.losses.pop(what, None):
        cx.enqueue_node(name)


def _fault(message: str, unit: str = "") -> tuple[str, Fault]:
    return SERVER, Fault("", Level.SEPARATE_NODE, Part.NODE, unit, message=message)


def is_down(finding: Finding) -> bool:
    """Returns whether the finding is one of this module's."""
    fault = finding.fault
    return finding.source == SERVER and fault.part is Part.NODE and fault.unit in ("", LOST)


def watch_agent(cx: Context, node: Node) -> None:
    loss = cx.waits.heartbeat_loss
    listening = node.agent in (AgentState.REPORTING, AgentState.AWAITED)
    if listening and cx.reached(max(node.heard, cx.world.awake_since) + loss):
        node.agent = AgentState.SILENT
        cx.log(EntryKind.NODE, f"its agent has been silent for {duration(loss)}", node=node.name)
    stray = node.agent is AgentState.SILENT and cx.config.platform.runs_pods and node.facts is None
    if stray and cx.reached(node.heard + STRAY_AGENT):
        node.agent = AgentState.ABSENT
        cx.enqueue_node(node.name).reports.pop(AGENT, None)


def faults(cx: Context, node: Node) -> Iterator[tuple[str, Fault]]:
    if node.gone:
        yield _fault("the node is gone")
    elif node.facts and not node.facts.ready:
        yield _fault("the node is not ready")
    elif node.agent is AgentState.SILENT:
        for counts_from, text in node.record.losses.values():
            if cx.reached(counts_from) and not is_one_of_many(cx, node):
                yield _fault(f"{SILENCE}, and {text}", LOST)
                break
