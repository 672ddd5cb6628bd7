"""Renders a node's findings for the `fault.Fault` service, in a job's view or the cluster's."""

from collections import defaultdict
from collections.abc import Iterable
from enum import IntEnum

from clusterd.core.model.faults import Fault, Finding, Level, Part, Suppression, worst
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.values import Value
from clusterd.mindcluster.levels import switch_spelling
from clusterd.wire import fault_pb2

_WHOLE_NODE = "-1"


class _State(IntEnum):
    Healthy = 0
    SubHealthy = 1
    UnHealthy = 2


class _Entry(Value, frozen=True):
    """The faults of one chip or host component, of all switches, or of the node itself."""

    id: str
    type: str
    part: Part
    level: Level
    faults: list[Fault]


def shown_to_job(findings: Iterable[Finding], *, with_filtered: bool) -> list[Fault]:
    """`with_filtered` adds the faults that the job's filter hides, for its controller to handle."""
    return [
        finding.fault
        for finding in findings
        if (finding.known_to_job or (with_filtered and finding.suppression is Suppression.FILTER))
        and (finding.fault.level is not Level.FREE_RESTART or finding.stops_jobs)
    ]


def job_view(faults: Iterable[Fault]) -> fault_pb2.NodeFaultInfo:
    devices = []
    for entry in sorted(_entries(faults), key=lambda entry: (entry.id, entry.type)):
        state = _state(entry.level, if_due_for_repair=_State.SubHealthy)
        devices.append(_device(entry, state, with_levels=True, one_switch_level=True))
    return _node(devices)


def cluster_view(node: NodeView) -> fault_pb2.NodeFaultInfo:
    """Returns the scheduler's view, in which a part due for repair is UnHealthy or Healthy."""
    order = (Part.DEVICE, Part.SWITCH, Part.HOST, Part.NODE)
    entries = _entries(finding.fault for finding in node.visible)
    devices = []
    for entry in sorted(entries, key=lambda entry: (order.index(entry.part), entry.id, entry.type)):
        is_chip = entry.part is Part.DEVICE
        if_due_for_repair = _State.UnHealthy if is_chip or not node.in_use else _State.Healthy
        state = _state(entry.level, if_due_for_repair)
        devices.append(_device(entry, state, with_levels=is_chip, one_switch_level=False))
    return _node(devices)


def _entries(faults: Iterable[Fault]) -> list[_Entry]:
    groups: defaultdict[tuple[str, str, Part], list[Fault]] = defaultdict(list)
    for fault in faults:
        if fault.device is not None:
            groups[fault.device, "NPU", Part.DEVICE].append(fault)
        elif fault.part is Part.SWITCH:
            groups[_WHOLE_NODE, "Switch", fault.part].append(fault)
        elif fault.part is Part.HOST:
            groups[fault.unit or _WHOLE_NODE, fault.component or "System", fault.part].append(fault)
        else:
            groups[_WHOLE_NODE, "Node", fault.part].append(fault)
    return [
        _Entry(*key, worst(fault.level for fault in group) or Level.NOT_HANDLE, group)
        for key, group in groups.items()
    ]


def _state(level: Level, if_due_for_repair: _State) -> _State:
    if level in (Level.PRE_SEPARATE, Level.PRE_SEPARATE_NODE):
        return if_due_for_repair
    mild = {Level.NOT_HANDLE: _State.Healthy, Level.SUB_HEALTH: _State.SubHealthy}
    return mild.get(level, _State.UnHealthy)


def _device(
    entry: _Entry, state: _State, *, with_levels: bool, one_switch_level: bool
) -> fault_pb2.DeviceFaultInfo:
    device = fault_pb2.DeviceFaultInfo(
        deviceId=entry.id, deviceType=entry.type, faultLevel=state.name
    )
    if entry.part is Part.NODE:
        return device
    levels: dict[str, str] = {}
    # Mildest first, so that a code's worst level is the one that stays.
    for fault in sorted(entry.faults, key=lambda f: (f.code, f.level.severity, f.unit)):
        level = fault.level.value
        if entry.part is Part.SWITCH:
            level = switch_spelling(entry.level if one_switch_level else fault.level)
            chip, _, port = fault.unit.partition("/")
            device.switchFaultInfos.add(
                faultCode=fault.code,
                switchChipId=chip,
                switchPortId=port,
                faultTime=str(round(fault.since * 1000)),
                faultLevel=level,
            )
        if fault.code:
            levels[fault.code] = level
    device.faultCodes.extend(levels)
    if with_levels:
        device.faultLevels.extend(levels.values())
    return device


def _node(devices: list[fault_pb2.DeviceFaultInfo]) -> fault_pb2.NodeFaultInfo:
    state = max((_State[device.faultLevel] for device in devices), default=_State.Healthy)
    return fault_pb2.NodeFaultInfo(faultLevel=state.name, faultDevice=devices)
