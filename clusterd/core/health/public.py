"""Keeps public faults, which outside systems assert and which stay open until withdrawn."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.events import Assertion, PublicFaultsSent, Reply, Status
from clusterd.core.model.faults import Fault, PublicFault
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import StoredPublicFault
from clusterd.core.model.state import Node
from clusterd.core.prose import from_origin, listing

MAX_STORED = 50_000
# Long enough for every consumer to see even a fault that is withdrawn at once.
MIN_LIFE = 5


def _is_flapping(node: Node, fault: PublicFault) -> bool:
    return any(finding.flapping and finding.fault.code == fault.code for finding in node.findings)


def receive(cx: Context, sent: PublicFaultsSent) -> Reply:
    dropped, news = 0, defaultdict[str, set[str]](set)
    for name, assertion, fault in sent.assertions:
        held, key = cx.enqueue_node(name).record.public, f"{fault.sender}/{fault.id}"
        if stored := held.get(key):
            if assertion is Assertion.RECOVER and stored.ends is None:
                held[key] = replace(stored, ends=max(cx.now, stored.stored + MIN_LIFE))
            elif assertion is not Assertion.RECOVER and stored.withdrawn_early:
                held[key] = StoredPublicFault(fault, cx.now, stored.ends)
        elif cx.world.public_faults >= MAX_STORED:
            dropped += 1
        else:
            ends = None if assertion is Assertion.OCCUR else cx.now + MIN_LIFE
            held[key] = StoredPublicFault(fault, cx.now, ends, assertion is Assertion.RECOVER)
            cx.world.public_faults += 1
        if held.get(key) is not stored and not _is_flapping(cx.enqueue_node(name), fault):
            verb = "withdrawn" if assertion is Assertion.RECOVER else "raised"
            news[f"public fault {fault.code} of {fault.sender} is {verb}"].add(name)
    for what, names in news.items():
        text = f"{what} on {listing('node', names)}{from_origin(sent.origin)}"
        cx.log(EntryKind.REPORT, text, node=min(names) if len(names) == 1 else "")
    if dropped:
        return Reply(Status.TOO_MANY, f"{dropped} dropped: {MAX_STORED} public faults are stored")
    return Reply()


def open_faults(cx: Context, node: Node) -> tuple[PublicFault, ...]:
    held = node.record.public
    for key in [k for k, s in held.items() if s.ends is not None and cx.reached(s.ends)]:
        del held[key]
        cx.world.public_faults -= 1
    return tuple(stored.fault for stored in held.values() if not stored.withdrawn_early)


def per_device(node: Node, faults: tuple[PublicFault, ...]) -> Iterator[tuple[str, Fault]]:
    """Yields a source and a fault for each device, unless nothing reports on the node."""
    for public in faults if node.reports else ():
        for device in public.devices:
            fault = Fault(public.code, public.level, unit=device, since=public.since)
            yield f"public/{public.sender}", fault
