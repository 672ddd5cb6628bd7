"""Holds a node's devices and ports against those that it had before it rebooted.

Within one boot the agent itself notices what goes missing, and forgets it only when released.
"""

from collections.abc import Iterator

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.faults import AGENT, DEVICE_MISSING, Fault, Health, Level, Part, Report
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.nodes import Inventory, NodePhase, NodeRecord
from clusterd.core.model.state import Node
from clusterd.sharing import shared_name

DRIVER_MISSING, PORT_MISSING = "driver-missing", "port-missing"
ENUMERATION_WAIT = 60  # after the first device, since a driver brings them up one by one


def _part(key: str) -> Part:
    return Part(key.partition("|")[0])


def _identity(key: str) -> str:
    return key.partition("|")[2]


def _devices(table: dict[str, str]) -> dict[str, str]:
    return {key: unit for key, unit in table.items() if _part(key) is Part.DEVICE}


def _present(report: Report) -> dict[str, str]:
    identities = {device.id: device.bus or device.id for device in report.devices}
    found = {f"{Part.DEVICE}|{identity}": unit for unit, identity in identities.items()}
    for part, unit in report.ports:
        found[f"{part}|{identities.get(unit, unit) if part is Part.NETWORK else unit}"] = unit
    return {shared_name(key): unit for key, unit in found.items()}  # most nodes are alike


def _still_missing(
    missing: dict[str, str], earlier: dict[str, str], present: dict[str, str]
) -> dict[str, str]:
    """Something new stands in for something missing: it has only another address or name."""
    left = {key: unit for key, unit in missing.items() if key not in present}
    for new in sorted(present.keys() - earlier.keys() - missing.keys()):
        left.pop(next((key for key in left if _part(key) is _part(new)), ""), None)
    # Another GPU may have its index now.
    taken = set(_devices(present).values())
    return {
        key: _identity(key) if _part(key) is Part.DEVICE and unit in taken else unit
        for key, unit in left.items()
    }


def _renumber(record: NodeRecord, before: dict[str, str], after: dict[str, str]) -> None:
    """Keeps holds, isolations and strikes on their devices when the devices' ids shift."""
    ids = {unit: after[key] for key, unit in _devices(before).items() if key in after}
    record.holds = tuple(
        replace(hold, device=hold.device and ids.get(hold.device, hold.device))
        for hold in record.holds
    )
    record.isolations = tuple(
        replace(one, device=ids.get(one.device, one.device)) for one in record.isolations
    )
    record.strikes = {ids.get(device, device): one for device, one in record.strikes.items()}


def note_boot(cx: Context, node: Node, boot: str) -> None:
    """The platform may be the only one to tell: an agent's container may need the driver."""
    record, before = node.record, node.record.inventory
    if before is None or boot in ("", before.boot):
        return
    if record.planned_work:  # which may itself have taken the devices away
        was_faulty = record.lifecycle.phase in (NodePhase.ISOLATED, NodePhase.NEEDS_OPERATOR)
    else:
        was_faulty = node.view is not None and node.view.health is Health.FAULTY
        was_faulty |= not (record.lifecycle.in_service or record.lifecycle.planned)
    missing = before.missing | before.present
    record.inventory = Inventory(boot, cx.now, missing=missing, was_faulty=was_faulty)
    record.blamed = {}
    cx.log(EntryKind.NODE, "it has rebooted", node=node.name, incident=record.incident)


def update(cx: Context, node: Node, report: Report) -> None:
    if not report.boot:  # it cannot tell one boot from the next
        node.record.inventory = None
        return
    note_boot(cx, node, report.boot)
    record, present = node.record, _present(report)
    before = record.inventory or Inventory(report.boot, cx.now)
    inventory = replace(before, reported=True)
    if report.probe_errors:  # what it cannot see may still be there
        present = inventory.present | present
    if present != inventory.present:
        inventory = replace(
            inventory,
            present=present,
            missing=_still_missing(inventory.missing, inventory.present, present),
            listed=inventory.listed or (cx.now if report.devices else None),
        )
        _renumber(record, before.missing | before.present, inventory.missing | present)
    record.inventory = inventory


def accept(cx: Context, node: Node, device: str | None) -> list[str]:
    """Stops expecting what is overdue, and names it. What may still come up is still expected."""
    inventory = node.record.inventory
    if not (inventory and inventory.missing):
        return []
    accepted = acceptable(cx, node, device)
    kept = {key: unit for key, unit in inventory.missing.items() if key not in accepted}
    was_faulty = inventory.was_faulty and device is not None
    node.record.inventory = replace(inventory, missing=kept, was_faulty=was_faulty)
    return list(accepted.values())


def acceptable(cx: Context, node: Node, device: str | None) -> dict[str, str]:
    inventory = node.record.inventory
    nouns = {Part.DEVICE: "the device at", Part.NETWORK: "the port of the device at"}
    missing = inventory.missing if inventory else {}
    late = {key for key in missing if inventory and _is_overdue(cx, inventory, key)}
    return {
        key: f"{nouns.get(_part(key), 'port')} {_identity(key)}"
        for key, unit in missing.items()
        # A device's own port goes with it.
        if device in (None, unit) and late & {key, f"{Part.DEVICE}|{_identity(key)}"}
    }


def _is_overdue(cx: Context, inventory: Inventory, key: str) -> bool:
    if inventory.listed and _part(key) is Part.DEVICE:
        return cx.reached(inventory.listed + min(ENUMERATION_WAIT, cx.waits.boot_wait))
    return cx.reached(inventory.booted + cx.waits.boot_wait)


def _is_blind(node: Node, inventory: Inventory) -> bool:
    """Returns whether the platform has the devices, and only the agent has found none."""
    offered = node.facts is not None and node.facts.offers_devices
    return offered and inventory.listed is None and bool(_devices(inventory.missing))


def _faults(node: Node, inventory: Inventory) -> Iterator[tuple[str, Fault]]:
    """Yields a fault for each thing that is missing, with the thing's key."""
    since, devices = inventory.booted, _devices(inventory.missing)
    if devices and inventory.listed is None and not _is_blind(node, inventory):
        # The devices may work even so, and no pod is evicted.
        text = f"none of its {len(devices)} devices has appeared since it rebooted"
        text += "" if inventory.reported else ", nor has its agent"
        fault = Fault(DRIVER_MISSING, Level.PRE_SEPARATE_NODE, Part.HOST, "", "Driver", since, text)
        yield next(iter(devices)), fault
    for key, unit in inventory.missing.items() if inventory.reported else ():
        part, identity = _part(key), _identity(key)
        if part is Part.DEVICE and inventory.listed:
            text = f"the device at {identity} has not appeared since the node rebooted"
            yield key, Fault(DEVICE_MISSING, Level.SEPARATE, part, unit, "", since, text)
        elif part is Part.HOST or f"{Part.DEVICE}|{identity}" not in devices:
            text = "the port worked before the node rebooted, and has not since"
            if part is Part.HOST:
                fault = Fault(PORT_MISSING, Level.PRE_SEPARATE_NODE, part, unit, "NIC", since, text)
            else:
                fault = Fault(PORT_MISSING, Level.PRE_SEPARATE, part, unit, "", since, text)
            yield key, fault


def faults(cx: Context, node: Node) -> Iterator[tuple[str, Fault]]:
    """A node that was well is given time to start. One that was faulty must not seem healed."""
    inventory = node.record.inventory
    if inventory and inventory.missing and not node.gone:
        for key, fault in _faults(node, inventory):
            if inventory.was_faulty or _is_overdue(cx, inventory, key):
                yield AGENT, fault


def overdue(cx: Context, node: Node) -> set[str]:
    """Returns the keys of the faults that waiting will not mend."""
    inventory = node.record.inventory
    found = _faults(node, inventory) if inventory else ()
    return {fault.key for key, fault in found if inventory and _is_overdue(cx, inventory, key)}


def premature(cx: Context, node: Node) -> set[str]:
    """Returns the keys of the faults for what may still come up."""
    inventory = node.record.inventory
    found = _faults(node, inventory) if inventory else ()
    return {fault.key for _, fault in found} - overdue(cx, node)


def doubt(cx: Context, node: Node) -> str:
    """Says what has not been seen since the reboot, and is no fault so far."""
    inventory = node.record.inventory
    if inventory is None or not inventory.missing:
        return ""
    parts = {_part(key) for key in inventory.missing if not _is_overdue(cx, inventory, key)}
    if parts:
        what = "devices" if Part.DEVICE in parts else "ports"
        return f"it has rebooted, and not all of its {what} are back yet"
    return "its agent has found no device since it rebooted" if _is_blind(node, inventory) else ""
