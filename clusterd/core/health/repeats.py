"""Isolates a device that fails again and again, unless the job's software is to blame."""

from collections.abc import Iterator

from clusterd.core.context import Context
from clusterd.core.model.faults import SERVER, Fault, Finding, Level
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import DeviceIsolation, NodeView
from clusterd.core.model.records import PendingStrike
from clusterd.core.model.state import Job, Node
from clusterd.core.prose import duration
from clusterd.core.safety.enforcement import verb
from clusterd.core.tenancy import holders

# The same code on another device of the job within this time points at software.
SOFTWARE_TEST = 30


def _identity(finding: Finding) -> tuple[str, float, Level]:
    return finding.fault.key, finding.received, finding.fault.level


def note_new_faults(cx: Context, node: Node, before: NodeView | None, after: NodeView) -> None:
    if cx.world.cluster.repeat_policy is None:
        return
    earlier = {_identity(finding) for finding in before.visible} if before else set()
    for finding in after.findings:
        fault = finding.fault
        counts = fault.device is not None and fault.code and fault.level.withholds
        reported = finding.source in node.reports
        if not (counts and reported) or finding.suppression or _identity(finding) in earlier:
            continue
        earlier.add(_identity(finding))
        for job, _ in holders(cx, node, fault):
            alike = [
                other
                for other in job.record.pending_strikes
                if other.fault.code == fault.code
                and (other.node, other.fault.unit) != (node.name, fault.unit)
            ]
            for other in alike:
                other.excused = True
            job.record.pending_strikes.append(
                PendingStrike(node.name, fault, cx.now, excused=bool(alike))
            )
            cx.enqueue(job)
            break


def count_strikes(cx: Context, job: Job) -> None:
    while job.record.pending_strikes and cx.reached(
        job.record.pending_strikes[0].received + SOFTWARE_TEST
    ):
        pending = job.record.pending_strikes.pop(0)
        if not pending.excused:
            _strike(cx, cx.enqueue_node(pending.node), pending)


def _strike(cx: Context, node: Node, pending: PendingStrike) -> None:
    policy, device, code = cx.world.cluster.repeat_policy, pending.fault.unit, pending.fault.code
    if policy is None:
        return
    strikes = node.record.strikes.setdefault(device, {})
    recent = [time for time in strikes.get(code, ()) if pending.received - time < policy.window]
    if pending.received in recent:  # the pass that counted it was undone
        return
    strikes[code] = (*recent, pending.received)
    if len(strikes[code]) < policy.threshold:
        return
    del strikes[code]
    others = [i for i in node.record.isolations if (i.device, i.code) != (device, code)]
    node.record.isolations = (*others, DeviceIsolation(device, code, cx.now))
    times = f"{policy.threshold} times within {duration(policy.window)}"
    text = f"device {device} {verb(cx, node)} isolated: it had fault {code} {times}"
    cx.log(EntryKind.NODE, text, node=node.name)


def release(cx: Context, node: Node, device: str) -> None:
    kept = tuple(i for i in node.record.isolations if i.device != device)
    if kept != node.record.isolations:
        cx.log(EntryKind.OPERATOR, f"device {device} is released by hand", node=node.name)
    node.record.isolations = kept
    node.record.strikes.pop(device, None)


def isolation_faults(cx: Context, node: Node) -> Iterator[tuple[str, Fault]]:
    policy = cx.world.cluster.repeat_policy
    if policy and policy.release_after is not None:
        for served in [
            i for i in node.record.isolations if cx.reached(i.since + policy.release_after)
        ]:
            node.record.isolations = tuple(i for i in node.record.isolations if i != served)
            text = f"device {served.device} has served its time for fault {served.code}"
            cx.log(EntryKind.NODE, text, node=node.name)
    for isolation in {i.device: i for i in node.record.isolations}.values():
        state = f"{verb(cx, node)} isolated"
        message = f"device {isolation.device} {state} for repeating fault {isolation.code}"
        level = Level.MANUALLY_SEPARATE
        yield (
            SERVER,
            Fault("", level, unit=isolation.device, since=isolation.since, message=message),
        )
