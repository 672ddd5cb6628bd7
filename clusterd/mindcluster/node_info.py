"""Parses NodeD's report on a host, and builds the scheduler's entry for it."""

from collections import defaultdict
from datetime import datetime

from msgspec import field

from clusterd.core.model.faults import Fault, Finding, Level, Part, Report
from clusterd.core.model.nodes import NodeView
from clusterd.mindcluster import gojson, switch_info
from clusterd.mindcluster.levels import accounts_for, bounded, level_of_status, read_level

SOURCE = "noded"
PREFIX = "mindx-dl-nodeinfo-"


class _Component(gojson.Record, rename="pascal"):
    device_type: str = ""
    device_id: int = 0
    fault_code: list[str] | None = None
    fault_level: str = ""


class _Info(gojson.Record, rename="pascal"):
    fault_dev_list: list[_Component] | None = None
    node_status: str = ""


class _Config(gojson.Record, rename="pascal"):
    node_info: _Info = field(default_factory=_Info)
    check_code: str = ""


class NodeEntry(gojson.Record, rename="pascal"):
    fault_dev_list: list[_Component] = []
    node_status: str = ""
    cm_name: str = ""
    update_time: int = 0


def read(text: str, update_time: str) -> Report:
    """Reads the data keys `NodeInfo` and `updateTime`."""
    config = gojson.decode(text, _Config)
    if config.check_code != gojson.check_code(config.node_info):
        raise gojson.FormatError("CheckCode does not match NodeInfo")
    try:
        since = datetime.fromisoformat(update_time).timestamp()
    except (ValueError, OverflowError):
        since = 0
    faults = [
        Fault(code, read_level(c.fault_level), Part.HOST, str(c.device_id), c.device_type, since)
        for c in config.node_info.fault_dev_list or ()
        for code in c.fault_code or [""]
    ]
    claimed = level_of_status(config.node_info.node_status)
    if claimed is not Level.NOT_HANDLE and not any(accounts_for(f.level, claimed) for f in faults):
        faults.append(Fault("", claimed, Part.HOST, since=since))
    return Report(faults=bounded(faults))


def entry(node: NodeView) -> NodeEntry | None:
    """Returns the host's faults from all sources. A healthy node has no entry."""
    findings = [finding for finding in node.findings if _belongs(finding)]
    faults = [finding.fault for finding in findings]
    if not faults:
        return None
    codes: dict[tuple[str, int, str], list[str]] = defaultdict(list)
    for fault in faults:
        if fault.code or fault.component:
            number = int(fault.unit) if fault.unit.isdecimal() and len(fault.unit) < 10 else 0
            listed = codes[fault.component or fault.part.title(), number, _spell(fault.level)]
            listed += [fault.code] if fault.code and fault.code not in listed else []
    return NodeEntry(
        [_Component(kind, unit, listed, level) for (kind, unit, level), listed in codes.items()],
        "UnHealthy" if any(finding.unusable for finding in findings) else "Healthy",
        PREFIX + node.name,
        round(max(fault.since for fault in faults) * 1000),
    )


def _belongs(finding: Finding) -> bool:
    """Leaves out NotReady, which the scheduler sees itself, and what the switch's entry holds."""
    if finding.fault.part is Part.SWITCH:
        return not finding.suppression and finding.source != switch_info.SOURCE
    return not finding.suppression and finding.fault.part is Part.HOST


def _spell(level: Level) -> str:
    if level.withholds:
        return (Level.PRE_SEPARATE_NODE if level.waits_for_idle else Level.SEPARATE_NODE).value
    return level.value
