"""Writes a node's ticket: all that someone needs to have it mended."""

from collections.abc import Iterator, Sequence

from clusterd.core.context import Context
from clusterd.core.model.config import RepairMode
from clusterd.core.model.faults import DEVICE_MISSING, FLAPPING, Device, Fault, Finding
from clusterd.core.model.nodes import NodePhase, NodeView
from clusterd.core.model.repairs import Step
from clusterd.core.model.state import Node
from clusterd.core.nodes.repair import drain, slots
from clusterd.core.nodes.repair.ladder import NOUNS
from clusterd.core.prose import duration
from clusterd.core.safety import limits

LISTED = 8


def remember_devices(node: Node, before: NodeView | None, findings: Sequence[Finding]) -> None:
    """A device that has dropped off the bus can no longer be asked for its serial number."""
    record = node.record
    missing = record.inventory.missing if record.inventory else {}
    if not (findings or missing):
        if record.lifecycle.in_service:
            record.faulty_devices = {}
        return
    faulty = {finding.fault.device for finding in findings}
    now = {device.bus or device.id: device for device in node.view.devices} if node.view else {}
    earlier = {device.bus or device.id: device for device in before.devices} if before else {}
    # After a reboot all are gone until the driver has loaded, so one that returns well is dropped.
    known = {
        key: device
        for key, device in record.faulty_devices.items()
        if key in earlier or key not in now
    }
    known |= {key: device for key, device in earlier.items() if key not in now}
    record.faulty_devices = known | {key: one for key, one in now.items() if one.id in faulty}


def describe_in_full(cx: Context, node: Node, fault: Fault) -> str:
    """Adds the device's address, since its number may mean another device after a reboot."""
    text = cx.describe(node, fault)
    if fault.code == DEVICE_MISSING:
        return f"{text}: {fault.message}" if fault.message else text
    devices = node.view.devices if node.view else ()
    found = next((one for one in devices if one.id == fault.device and not one.virtual), None)
    return f"{text}, at PCI address {found.bus}" if found and found.bus else text


def serial_of(node: Node) -> str:
    return node.view.serial if node.view else ""


def _identity(device: Device) -> str:
    known = (
        ("model", device.model),
        ("serial number", device.serial),
        ("UUID", device.uuid),
        ("PCI address", device.bus),
    )
    return ", ".join(f"{name} {value}" for name, value in known if value)


def _hardware(node: Node, findings: Sequence[Finding]) -> Iterator[str]:
    yield f"The serial number of {node.name} is {serial_of(node) or 'not known'}"
    present = {device.bus or device.id for device in node.view.devices} if node.view else set()
    faulty = {finding.fault.device for finding in findings}
    for key, device in list(node.record.faulty_devices.items())[: 2 * LISTED]:
        if key not in present and _identity(device):
            yield f"The missing device was number {device.id}: {_identity(device)}"
        elif _identity(device) and (device.id in faulty or faulty <= {None}):
            yield f"Device {device.id}: {_identity(device)}"


def evidence(cx: Context, node: Node, finding: Finding) -> str:
    text, message = describe_in_full(cx, node, finding.fault), finding.fault.message
    return f"Evidence: {text}" + ("" if message in text else f": {message}")


def tried(cx: Context, node: Node) -> Iterator[str]:
    lifecycle = node.record.lifecycle
    repairs = [] if lifecycle.in_service else node.record.repairs
    steps = [step for one in repairs if one.began >= lifecycle.since for step in one.steps]
    for step in steps:
        took = duration((step.ended or step.began) - step.began)
        end = f"it failed after {took}: {step.error}" if step.error else "it was cut short"
        yield f"Tried a {NOUNS[step.step]}; {end}"
    if steps:
        return
    if why := lifecycle.stays_because or (node.repair_status and node.repair_status.text):
        yield f"No reset or reboot was tried: {why}"
    else:
        is_off = cx.config.repairs.mode is RepairMode.OFF
        yield "No reset or reboot was tried" + ": repair is off" * is_off


def _next(cx: Context, node: Node) -> str:
    name, repairs = node.name, cx.config.repairs.mode is RepairMode.ON and limits.acts_on(cx, node)
    if node.refusal:
        return f"if it really is broken, run `clusterd isolate {name} --evict`"
    if repairs and node.record.lifecycle.phase is NodePhase.ISOLATED:
        status = node.repair_status
        if status and not status.needs_person and drain.in_the_way(node, Step.REBOOT, ()):
            return f"end the jobs that `clusterd repair {name} --dry-run` lists"
        if cx.world.cluster.failed_repairs >= slots.FAILURES_IN_A_ROW:
            return "find out why repairs fail, and then run `clusterd resume`"
    if repairs and node.record.inventory:
        return f"have it mended, and then run `clusterd repair {name} --step check`"
    return f"have it mended, and then run `clusterd release {name}`"


def write(cx: Context, node: Node, findings: Sequence[Finding]) -> tuple[str, ...]:
    faults = [evidence(cx, node, f) for f in findings if f.fault.unit != FLAPPING][:LISTED]
    return (
        *_hardware(node, findings),
        *(faults or [f"Evidence: {node.record.lifecycle.reason}"]),
        *tried(cx, node),
        f"Next, {_next(cx, node)}",
    )
