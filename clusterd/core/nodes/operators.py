"""Carries out operators' orders: isolate, release, pause, resume and acknowledge."""

from collections.abc import Iterator

from msgspec.structs import replace

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.health import damping, inventory
from clusterd.core.model import events
from clusterd.core.model.effects import FaultsReleased
from clusterd.core.model.events import Reply, Status
from clusterd.core.model.faults import (
    AGENT,
    OPERATOR,
    SERVER,
    Fault,
    Finding,
    Level,
    Part,
    ReleasedFault,
    Suppression,
)
from clusterd.core.model.incidents import EntryKind, Incident, Outcome
from clusterd.core.model.nodes import (
    Acknowledgement,
    FaultOverride,
    NodePhase,
    OperatorHold,
    OperatorOrder,
)
from clusterd.core.model.state import Node
from clusterd.core.nodes import hold_report
from clusterd.core.nodes.phases import Trigger, fire
from clusterd.core.nodes.repair import ladder, slots, start
from clusterd.core.prose import duration
from clusterd.core.safety import limits
from clusterd.core.safety.enforcement import why_unenforced


def _order(cx: Context, request: events.Isolate | events.Release | events.Pause) -> OperatorOrder:
    until = None if request.seconds is None else cx.now + request.seconds
    return OperatorOrder(request.who, request.why, cx.now, until)


def _describe(order: OperatorOrder, what: str) -> str:
    length = "" if order.until is None else f" for {duration(order.until - order.since)}"
    return f"{order.who} {what}{length}" + (f": {order.why}" if order.why else "")


def _subject(device: str | None) -> str:
    return "the node" if device is None else f"device {device}"


def _outlasts(order: OperatorOrder, other: OperatorOrder) -> bool:
    return order.until is None or (other.until is not None and order.until >= other.until)


def _covers(hold: OperatorHold, other: OperatorHold) -> bool:
    is_as_strong = _outlasts(hold.order, other.order) and hold.evicts >= other.evicts
    return hold.device == other.device and is_as_strong


def _what_was_done(cx: Context, node: Node, hold: OperatorHold) -> str:
    verb = "asked to isolate" if why_unenforced(cx, node) else "isolated"
    return f"{verb} {_subject(hold.device)}"


def _isolate(cx: Context, node: Node, request: events.Isolate) -> Reply:
    """A hold replaces only those that it covers, so no order weakens another's."""
    hold, record = OperatorHold(_order(cx, request), request.device, request.evict), node.record
    stronger = next((h for h in record.holds if _covers(h, hold) and not _covers(hold, h)), None)
    if stronger is None:
        record.holds = (*(h for h in record.holds if not _covers(hold, h)), hold)
    what = _what_was_done(cx, node, hold) + " and asked to empty it" * hold.evicts
    text = _describe(hold.order, what)
    text += f"; the stronger hold by {stronger.order.who} stays" if stronger else ""
    cx.log(EntryKind.OPERATOR, text, node=node.name, incident=record.incident)
    if stronger is None:
        return Reply()
    held = f"{_title(node, hold.device)} is already held {hold_report.terms(cx, stronger.order)}"
    return Reply(text=f"{held}. That hold is stronger, and stays until it ends or is released.")


def _why_it_cannot_lapse(node: Node, device: str | None, overridden: list[Finding]) -> str:
    """Returns why a release cannot be timed. Only an override of faults can expire."""
    if any(device in (None, hold.device) for hold in node.record.holds):
        return "an operator's hold would not come back"
    if any(device in (None, isolation.device) for isolation in node.record.isolations):
        return "a device's isolation would not come back"
    return "" if overridden else "there is no open fault that would count again"


def tell_agent(cx: Context, node: Node) -> None:
    released = tuple(
        ReleasedFault(
            identity.rpartition("|")[0], since, cx.now - one.order.since, bool(one.order.until)
        )
        for one in node.record.overrides
        for identity, since in one.began.items()
        if identity in one.faults
    )
    if released:
        cx.effects.append(FaultsReleased(node.name, released))


def _title(node: Node, device: str | None) -> str:
    return f"Node {node.name}" if device is None else f"Device {device} of {node.name}"


def _is_kept_out(cx: Context, node: Node, device: str) -> bool:
    record = node.record
    kept = {hold.device for hold in record.holds} | {one.device for one in record.isolations}
    return device in {*kept, *record.strikes, *record.blamed} or bool(
        inventory.acceptable(cx, node, device)
    )


def _release(cx: Context, node: Node, request: events.Release) -> Reply:
    record, device = node.record, request.device
    if record.repair and record.lifecycle.phase is NodePhase.REPAIRING:
        step = ladder.NOUNS[record.repair.step]
        return Reply(Status.BUSY, f"the {step} of {node.name} is under way; release it after that")
    findings, early = node.findings, inventory.premature(cx, node)
    reported = [
        f
        for f in findings
        if f.source not in (OPERATOR, SERVER) and f.suppression is not Suppression.OVERRIDE
    ]
    overridden = [
        f for f in reported if device in (None, f.fault.device) and f.fault.key not in early
    ]
    others = [
        f for f in overridden if f.fault.level.withholds and f.fault.kind not in request.kinds
    ]
    if request.kinds and others:
        return Reply(Status.BUSY, f"it has another fault: {cx.describe(node, others[0].fault)}")
    if request.seconds is not None and (why := _why_it_cannot_lapse(node, device, overridden)):
        return Reply(Status.INVALID, f"{node.name} cannot be released for a time, since {why}")
    is_for_good = device is None and request.seconds is None
    left = [
        f
        for f in reported
        if f.fault.level.withholds and not f.suppression and f not in overridden and not is_for_good
    ]
    stays = cx.describe(node, left[0].fault) if left else ""
    frees_node = not (left or record.lifecycle.in_service)
    if device is not None and not (overridden or frees_node or _is_kept_out(cx, node, device)):
        why = stays or ("the whole node is held" * any(h.device is None for h in record.holds))
        text = f"device {device} of {node.name} has nothing to release"
        return Reply(Status.INVALID, f"{text}: {why}" if why else text)
    missing = inventory.acceptable(cx, node, device) if request.seconds is None else {}
    verb = "would be" if request.dry_run else "is"
    length = "" if request.seconds is None else f" for {duration(request.seconds)}"
    notes = [f"It {verb} accepted without {', '.join(missing.values())}."] * bool(missing)
    if device is None and record.inventory and record.inventory.missing.keys() - missing.keys():
        notes += ["What has not come up since its reboot is still expected."]
    notes += [
        f"That lifts the hold {hold_report.terms(cx, h.order)}."
        for h in record.holds
        if device in (None, h.device) and h.order.who != request.who
    ]
    if serious := [f.fault for f in overridden if f.fault.level.withholds]:
        others_too = f", and {len(serious) - 1} more" * (len(serious) > 1)
        notes += [
            f"That overrules what is still open: {cx.describe(node, serious[0])}{others_too}."
        ]
    notes += [f"The node stays out: {stays}."] * bool(stays)
    if not request.dry_run:
        _lift(cx, node, request, overridden, frees_node=not left)
    text = " ".join([f"{_title(node, device)} {verb} released{length}.", *notes])
    return Reply(text=text if notes or request.dry_run else "")


def _lift(
    cx: Context, node: Node, request: events.Release, overridden: list[Finding], frees_node: bool
) -> None:
    record, device, order = node.record, request.device, _order(cx, request)
    accepted = []
    node.was_released = True
    record.repair_request = None
    record.holds = tuple(h for h in record.holds if device not in (None, h.device))
    record.isolations = tuple(i for i in record.isolations if device not in (None, i.device))
    record.strikes = {d: times for d, times in record.strikes.items() if device not in (None, d)}
    if order.until is None:
        accepted = inventory.accept(cx, node, device)
        record.blamed = {d: fault for d, fault in record.blamed.items() if device not in (None, d)}
        # Else a fault that was flapping would stay open, and hide its next occurrence.
        logged = {damping.identity(f) for f in overridden if f.source == AGENT}
        node.recurrences = {key: one for key, one in node.recurrences.items() if key not in logged}
    if overridden:
        keys = frozenset(finding.fault.override_key for finding in overridden)
        began = {f.fault.override_key: f.fault.since for f in overridden if f.source == AGENT}
        record.overrides = (*record.overrides, FaultOverride(order, keys, began))
        tell_agent(cx, node)
    if frees_node:
        lifecycle = record.lifecycle
        # A fault that counts again after a timed release is no relapse.
        if not lifecycle.in_service and lifecycle.lasting and order.until is None:
            record.returned = cx.now, lifecycle.relapses
        fire(cx, node, Trigger.RELEASED)
    without = f" without {', '.join(accepted)}" if accepted else ""
    text = _describe(order, f"released {_subject(device)}{without}")
    cx.log(EntryKind.OPERATOR, text, node=node.name, incident=record.incident)


def _answer_for_node(
    cx: Context, request: events.Isolate | events.Release | events.RepairNode
) -> Reply:
    node = cx.world.nodes.get(request.node)
    if node is None or node.view is None:
        return Reply(Status.UNKNOWN_NODE, f"there is no node {request.node!r}")
    cx.changes.evidence.add(node.name)  # so that whoever waits for the order reads of it at once
    if isinstance(request, events.RepairNode):
        return start.answer(cx, cx.enqueue_node(node.name), request)
    known = {device.id for device in node.view.devices}
    known |= node.view.in_use | {finding.fault.device or "" for finding in node.view.findings}
    if request.device is not None and request.device not in known - {""}:
        return Reply(Status.UNKNOWN_NODE, f"{node.name} has no device {request.device!r}")
    if isinstance(request, events.Release):
        return _release(cx, cx.enqueue_node(node.name), request)
    if request.dry_run:
        reach = hold_report.reach(cx, node, request.device)
        return Reply(text=" ".join([f"{_title(node, request.device)} would be isolated.", *reach]))
    return _isolate(cx, cx.enqueue_node(node.name), request)


def _acknowledge_nodes(cx: Context, incident: Incident, who: str) -> None:
    """Else the incident's broken nodes would ask in its place."""
    for name in sorted({*incident.nodes, *(one.node for one in incident.evidence if one.fault)}):
        node = cx.world.nodes.get(name)
        if node and node.view and node.view.need and not node.view.acknowledged_by:
            cx.enqueue_node(name).record.acknowledged = Acknowledgement(who, node.view.need)
            cx.changes.evidence.add(name)


def _acknowledge(cx: Context, request: events.Acknowledge) -> Reply:
    incident = incident_log.recall(cx, request.incident.id)
    if incident is None and request.incident.outcome is Outcome.OPEN:
        return Reply(Status.BUSY, "the incident has just closed; try again")
    incident = incident or request.incident
    first = incident.acknowledged_by
    incident_log.save(cx, replace(incident, acknowledged_by=first or request.who))
    if incident.outcome is Outcome.OPEN:
        _acknowledge_nodes(cx, incident, first or request.who)
    order = OperatorOrder(request.who, request.why, cx.now)
    text = _describe(order, f"acknowledged incident {incident.id}")
    cx.log(EntryKind.OPERATOR, text, incident.job, incident.node, incident.id)
    already = f"Incident {incident.id} was already acknowledged by {first}, who keeps it."
    return Reply(text=already if first else "")


def _pause(cx: Context, pause: OperatorOrder) -> Reply:
    standing, text = cx.world.cluster.operator_pause, _describe(pause, "paused the server")
    if standing is None or _outlasts(pause, standing):
        limits.set_pause(cx, pause)
        cx.log(EntryKind.OPERATOR, text)
        return Reply()
    cx.log(EntryKind.OPERATOR, f"{text}; the longer pause by {standing.who} stays")
    paused = f"The server is already paused {hold_report.terms(cx, standing)}"
    return Reply(text=f"{paused}. That pause is longer, and stays until it ends or is resumed.")


def answer(cx: Context, request: events.OperatorRequest) -> Reply:
    cluster = cx.world.cluster
    match request:
        case events.Pause():
            return _pause(cx, _order(cx, request))
        case events.Resume():
            order = OperatorOrder(request.who, request.why, cx.now)
            if cluster.operator_pause:
                limits.end_pause(cx, _describe(order, "ended the pause"))
            if cluster.failed_repairs >= slots.FAILURES_IN_A_ROW:
                slots.count(cx, failed=False)
                cx.log(EntryKind.OPERATOR, _describe(order, "let repairs go on"))
        case events.Acknowledge():
            return _acknowledge(cx, request)
        case events.Isolate() | events.Release() | events.RepairNode():
            if not cx.world.synced:
                return Reply(Status.LOADING, "the server is still loading its nodes")
            return _answer_for_node(cx, request)
    return Reply()


def _has_expired(cx: Context, node: Node, order: OperatorOrder, what: str) -> bool:
    expired = order.until is not None and cx.reached(order.until)
    if expired:
        cx.log(EntryKind.OPERATOR, f"the {what} by {order.who} has expired", node=node.name)
    return expired


def held_faults(cx: Context, node: Node) -> Iterator[tuple[str, Fault]]:
    record = node.record
    record.holds = tuple(h for h in record.holds if not _has_expired(cx, node, h.order, "hold"))
    # Of two holds on one thing, the one that evicts counts while it lasts.
    for hold in {h.device: h for h in sorted(record.holds, key=lambda h: h.evicts)}.values():
        since = hold.order.since
        message = _describe(hold.order, _what_was_done(cx, node, hold))
        if hold.device is None:
            level = Level.SEPARATE_NODE if hold.evicts else Level.PRE_SEPARATE_NODE
            yield OPERATOR, Fault("", level, Part.HOST, "", "System", since, message)
        else:
            level = Level.MANUALLY_SEPARATE if hold.evicts else Level.PRE_SEPARATE
            yield OPERATOR, Fault("", level, Part.DEVICE, hold.device, "", since, message)


def _still_open(override: FaultOverride, findings: list[Finding]) -> frozenset[str]:
    return override.faults & {
        f.fault.override_key
        for f in findings
        if f.source != AGENT or override.began.get(f.fault.override_key) in (None, f.fault.since)
    }


def apply_overrides(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    """A fault that clears, gets worse or occurs anew drops out of its override."""
    node.record.overrides = tuple(
        replace(override, faults=still)
        for override in node.record.overrides
        if (still := _still_open(override, findings))
        and not _has_expired(cx, node, override.order, "release")
    )
    overridden = {identity for override in node.record.overrides for identity in override.faults}
    return [
        replace(f, suppression=Suppression.OVERRIDE, stops_jobs=False)
        if f.fault.override_key in overridden
        else f
        for f in findings
    ]
