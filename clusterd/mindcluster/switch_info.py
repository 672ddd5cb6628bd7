"""Parses the device plugin's report on a node's switch, and builds the scheduler's entry for it."""

from clusterd.bounds import clean_name
from clusterd.core.model.faults import Fault, Level, Part, Report, worst
from clusterd.core.model.nodes import NodeView
from clusterd.mindcluster import gojson, levels
from clusterd.sharing import shared_report

SOURCE = "switch"
PREFIX = "mindx-dl-switchinfo-"


class _Event(gojson.Record, rename="pascal"):
    event_type: int = 0
    assembled_fault_code: str = ""
    peer_port_device: int = 0
    peer_port_id: int = 0
    switch_chip_id: int = 0
    switch_port_id: int = 0
    severity: int = 0
    assertion: int = 0
    alarm_raised_time: int = 0

    @property
    def key(self) -> str:
        return f"{self.assembled_fault_code}_{self.switch_chip_id}_{self.switch_port_id}"

    @property
    def unit(self) -> str:
        return f"{self.switch_chip_id}/{self.switch_port_id}"


class SwitchEntry(gojson.Record, rename="pascal"):
    """The report has the same fields, except `cm_name`."""

    fault_code: list[str] = []
    fault_level: str = ""
    update_time: int = 0
    node_status: str = ""
    fault_time_and_level_map: dict[str, levels.Timing] = {}
    cm_name: str = ""


def read(text: str) -> Report:
    """Reads `SwitchInfoCfg`."""
    info = gojson.decode(text, SwitchEntry)
    claimed = levels.level_of_status(info.node_status)
    overall = levels.read_level(info.fault_level) if info.fault_level else claimed
    events = [gojson.decode(code, _Event) for code in info.fault_code]
    faults = {}
    for event in events:
        timing = info.fault_time_and_level_map.get(event.key, levels.Timing())
        level = levels.read_level(timing.fault_level) if timing.fault_level else overall
        since = (timing.fault_time or event.alarm_raised_time) / 1000
        code = event.assembled_fault_code
        faults[event.key] = Fault(code, level, Part.SWITCH, event.unit, since=since)
    # The status can be worse than any one fault, as when all ports of a chip are down.
    is_explained = any(levels.accounts_for(fault.level, claimed) for fault in faults.values())
    if claimed is not Level.NOT_HANDLE and not is_explained:
        level = overall if levels.accounts_for(overall, claimed) else claimed
        faults[""] = Fault("", level, Part.SWITCH)
    info.fault_code, info.update_time = [gojson.encode(event) for event in events], 0
    original = shared_report(gojson.encode(info))
    return Report(faults=levels.bounded(faults.values()), original=original)


def entry(node: NodeView) -> SwitchEntry | None:
    """Returns the report without the faults that a rule suppresses. Its time is 0."""
    report = node.reports.get(SOURCE)
    if report is None:
        return None
    info = gojson.decode(report.original, SwitchEntry)
    info.cm_name = PREFIX + node.name
    findings = [finding for finding in node.findings if finding.source == SOURCE]
    hidden = {(f.fault.code, f.fault.unit) for f in findings if f.suppression}
    level = worst(f.fault.level for f in findings if not f.suppression)
    if hidden:
        events = {code: gojson.decode(code, _Event) for code in info.fault_code}
        for code, event in events.items():
            if (clean_name(event.assembled_fault_code), event.unit) in hidden:
                info.fault_code = [other for other in info.fault_code if other != code]
                info.fault_time_and_level_map.pop(event.key, None)
        info.fault_level = levels.switch_spelling(level) if level else ""
    if findings:
        unusable = any(f.unusable and not f.suppression for f in findings)
        mild = "SubHealthy" if level is Level.SUB_HEALTH else "Healthy"
        info.node_status = "UnHealthy" if unusable else mild
    return info
