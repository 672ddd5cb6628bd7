"""Parses the device plugin's report on a node's chips, and builds the scheduler's entry for it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache

import msgspec
from msgspec import field
from msgspec.structs import replace

from clusterd.core.model.faults import Device, Fault, Finding, Level, Part, Report, Suppression
from clusterd.core.model.nodes import NodeView
from clusterd.mindcluster import gojson
from clusterd.mindcluster.levels import Timing, bounded, chip_id, chip_ids, chip_name, read_level
from clusterd.sharing import shared_name, shared_report

SOURCE = "device-plugin"
PREFIX = "mindx-dl-deviceinfo-"

_CHIP_TYPES = ("Ascend910", "Ascend310P", "Ascend310")
_CARD, _NETWORK, _PUBLIC = "CardUnhealthy", "CardNetworkUnhealthy", "PublicFault"
_NETWORK_CODES = frozenset({"81078603", "81078607", "110001024", "110000002"})
_NO_FAULT = "NormalNPU"
# An agent may give a device's fault one of the levels for nodes.
_CHIP_LEVELS = {Level.PRE_SEPARATE_NODE: Level.PRE_SEPARATE, Level.SEPARATE_NODE: Level.SEPARATE}

_Lists = tuple[str, list[str], list[str], list[str]]  # the first fields of `_Original`


class _Info(gojson.Record, rename="pascal"):
    device_list: dict[str, str] | None = None
    update_time: int = 0


class _Config(gojson.Record, rename="pascal"):
    device_info: _Info = field(default_factory=_Info)
    super_pod: int = field(default=0, name="SuperPodID")
    server_index: int = 0
    rack: int = field(default=0, name="RackID")
    check_code: str = ""


class _FaultEntry(gojson.Record):
    fault_type: str = ""
    npu_name: str = ""
    large_model_fault_level: str = ""
    fault_level: str = ""
    fault_handling: str = ""
    fault_code: str = ""
    fault_time_and_level_map: dict[str, Timing] = {}


class _Original(msgspec.Struct, array_like=True):
    """The report's other fields. It has no time, so a repeated report compares equal."""

    chip_type: str
    free: list[str]
    cut_off: list[str]
    recovering: list[str]
    super_pod: int
    rack: int
    server_index: int


class DeviceEntry(gojson.Record, rename="pascal"):
    device_list: dict[str, str] = {}
    update_time: int = 0
    cm_name: str = ""
    super_pod: int = field(default=0, name="SuperPodID")
    rack: int = field(default=0, name="RackID")
    server_index: int = 0


def read(text: str) -> tuple[Report, int]:
    """Returns the report in `DeviceInfoCfg`, and when it was made."""
    config = gojson.decode(text, _Config)
    if config.check_code != gojson.check_code(config.device_info):
        raise gojson.FormatError("CheckCode does not match DeviceInfo")
    report, lists = _read_lists(tuple((config.device_info.device_list or {}).items()))
    fields = _Original(*lists, config.super_pod, config.rack, config.server_index)
    original = shared_report(msgspec.json.encode(fields).decode())
    return replace(report, original=original), config.device_info.update_time


@lru_cache(maxsize=1024)  # most nodes say the same, and say it again every few minutes
def _read_lists(items: tuple[tuple[str, str], ...]) -> tuple[Report, _Lists]:
    lists = dict(items)
    kind = next((t for t in _CHIP_TYPES if any(t in key for key in lists)), "npu")
    free, broken, cut_off, recovering = (
        chip_ids(lists.get(f"huawei.com/{kind}{suffix}", ""))
        for suffix in ("", "-Unhealthy", "-NetworkUnhealthy", "-Recovering")
    )
    entries = gojson.decode(lists.get(f"huawei.com/{kind}-Fault") or "[]", list[_FaultEntry])
    listed = [fault for entry in entries for fault in _split(entry)]
    faults = {f.key: f for f in sorted(listed, key=lambda fault: fault.level.severity)}
    report = Report(
        faults=bounded([faults[key] for key in sorted(faults)]),
        devices=_devices(kind, frozenset(free + broken + cut_off + recovering)),
        broken=frozenset(broken),
    )
    return report, (kind, sorted(free), sorted(cut_off), sorted(recovering))


def _split(entry: _FaultEntry) -> Iterator[Fault]:
    if entry.fault_level == _NO_FAULT:
        return
    part = Part.NETWORK if entry.fault_type == _NETWORK else Part.DEVICE
    chip = chip_id(entry.npu_name)
    overall = read_level(entry.fault_level)
    levels = set()
    for code in filter(None, entry.fault_code.replace(" ", "").split(",")):
        timing = entry.fault_time_and_level_map.get(code, Timing())
        if timing.fault_level != _NO_FAULT:
            level = read_level(timing.fault_level) if timing.fault_level else overall
            levels.add(level)
            yield Fault(code, level, part, chip, since=timing.fault_time / 1000)
    if not levels or (overall is Level.MANUALLY_SEPARATE and overall not in levels):
        yield Fault("", overall, part, chip)


@lru_cache(maxsize=1024)  # nearly all nodes share one of a few
def _devices(kind: str, chips: frozenset[str]) -> tuple[Device, ...]:
    in_order = sorted(chips, key=lambda chip: (len(chip), chip))
    return tuple(Device(chip, kind, resource=f"huawei.com/{kind}") for chip in in_order)


def chip_type(node: NodeView) -> str | None:
    report = node.reports.get(SOURCE)
    return msgspec.json.decode(report.original, type=_Original).chip_type if report else None


def entry(node: NodeView) -> DeviceEntry | None:
    """Returns the report after the fault rules, with other sources' faults. Its time is 0."""
    report = node.reports.get(SOURCE)
    if report is None:
        return None
    original = msgspec.json.decode(report.original, type=_Original)
    findings = [finding for finding in node.findings if finding.fault.device is not None]
    free, broken, cut_off = _chip_lists(report, original, findings)
    kind = original.chip_type

    def names(chips: Iterable[str]) -> str:
        return shared_name(",".join(sorted(chip_name(kind, chip) for chip in chips)))

    shown = [finding for finding in findings if finding.suppression is None]
    lists = {
        "": "" if node.closed else names(free),
        "-Fault": gojson.encode(_join(kind, shown)),
        "-NetworkUnhealthy": names(cut_off),
        "-Recovering": names(original.recovering),
        "-Unhealthy": names(broken),
    }
    return DeviceEntry(
        {shared_name(f"huawei.com/{kind}{suffix}"): text for suffix, text in lists.items()},
        cm_name=PREFIX + node.name,
        super_pod=original.super_pod,
        rack=original.rack,
        server_index=original.server_index,
    )


def _chip_lists(
    report: Report, original: _Original, findings: list[Finding]
) -> tuple[set[str], set[str], set[str]]:
    """Returns the chips that are free, broken, and cut off from the network."""
    free = set(original.free)
    listed = {Part.DEVICE: set(report.broken), Part.NETWORK: set(original.cut_off)}
    unlisted: set[tuple[Part, str]] = set()  # unlisted, unless another fault keeps it listed
    held: set[tuple[Part, str]] = set()
    for finding in findings:
        fault = finding.fault
        if not fault.level.withholds:
            continue
        # The device plugin has listed its own faults as it sees fit: it may be resetting the chip.
        pre_separated = fault.level is Level.PRE_SEPARATE and fault.part is Part.DEVICE
        ours_to_list = (
            finding.source != SOURCE
            or fault not in report.faults
            or (pre_separated and fault.code not in _NETWORK_CODES)
        )
        if ours_to_list and finding.suppression not in (Suppression.OVERRIDE, Suppression.LIMIT):
            free.discard(fault.unit)
        if not finding.suppression and (finding.unusable or not ours_to_list):
            held.add((fault.part, fault.unit))
            if ours_to_list:
                listed[fault.part].add(fault.unit)
        elif finding.source == SOURCE:
            unlisted.add((fault.part, fault.unit))
    for part, chip in unlisted - held:
        listed[part].discard(chip)
    return free, listed[Part.DEVICE], listed[Part.NETWORK]


def _join(kind: str, findings: list[Finding]) -> list[_FaultEntry]:
    groups: dict[tuple[str, str], list[Fault]] = defaultdict(list)
    for finding in findings:
        fault = finding.fault
        fault_type = _NETWORK if fault.part is Part.NETWORK else _CARD
        if finding.source.startswith("public/"):
            fault_type = _PUBLIC
        groups[chip_name(kind, fault.unit), fault_type].append(fault)
    entries = []
    for (chip, fault_type), faults in sorted(groups.items()):
        faults.sort(key=lambda fault: fault.level.severity)
        # MindCluster's readers have always had a public fault's time in seconds.
        scale = 1 if fault_type == _PUBLIC else 1000
        timings = {
            fault.code: Timing(round(fault.since * scale), _level_name(fault.level))
            for fault in faults
            if fault.code and fault.level is not Level.MANUALLY_SEPARATE
        }
        level = _level_name(faults[-1].level)
        codes = ",".join(sorted(timings))
        entries.append(_FaultEntry(fault_type, chip, level, level, level, codes, timings))
    return entries


def _level_name(level: Level) -> str:
    return _CHIP_LEVELS.get(level, level).value
