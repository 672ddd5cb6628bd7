"""Formats the Ascend plugin's records of reschedulings, which the operator and people read."""

import time
from bisect import bisect_right
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import accumulate, islice

from msgspec import field
from msgspec.structs import replace

from clusterd.core.model.faults import Finding, Part
from clusterd.core.model.nodes import NodeView
from clusterd.mindcluster import device_info, gojson
from clusterd.mindcluster.levels import chip_name

_MOST_RECORDS = _MOST_TASKS = 10
_MOST_BYTES = 950 * 1024
_MOST_NODES = 500
_MOST_RETRY_BYTES = 800 * 1024  # they share their ConfigMap with the nodes


class Task(gojson.Record, rename="pascal"):
    reschedule_reason: str = ""
    pod_name: str = ""
    node_name: str = ""
    node_rank_index: str = ""


class _Attempt(gojson.Record, rename="pascal"):
    log_file_format_time: str = ""
    reschedule_time_stamp: int = 0
    reason_of_task: tuple[Task, ...] = ()


class History(gojson.Record, rename="pascal"):
    job_id: str = field(default="", name="JobID")
    total_reschedule_times: int = 0
    reschedule_records: tuple[_Attempt, ...] = ()  # newest first

    def with_attempt(self, total: int, tasks: Iterable[Task], now: float) -> "History":
        """Returns the history with a new attempt, unless it records `total` of them already."""
        if total == self.total_reschedule_times:
            return self
        if total < self.total_reschedule_times:  # the history is an earlier job's, of the same name
            return History(self.job_id).with_attempt(total, tasks, now)
        stamp = time.strftime("I%m%d %H:%M:%S", time.localtime(now))
        latest = _Attempt(stamp, int(now), tuple(islice(tasks, _MOST_TASKS)))
        return History(self.job_id, total, (latest, *self.reschedule_records)[:_MOST_RECORDS])


def read_histories(text: str) -> dict[str, History]:
    with suppress(gojson.FormatError):
        return gojson.decode(text, dict[str, History])
    return {}


def write_histories(histories: Collection[History]) -> str:
    """If the text is too long, drops older records first, then the jobs that were quiet longest."""
    kept = sorted(histories, key=lambda one: -one.reschedule_records[0].reschedule_time_stamp)
    depth = _MOST_RECORDS
    while kept:
        text = gojson.encode(
            {h.job_id: replace(h, reschedule_records=h.reschedule_records[:depth]) for h in kept}
        )
        if len(text) <= _MOST_BYTES:
            return text
        kept, depth = (kept, depth // 2) if depth > 1 else (kept[: len(kept) // 2], 1)
    return ""


def retries_entry(key: str, uid: str, times: int) -> str:
    return gojson.encode({key: {"UUID": uid, "Times": times}})[1:-1]


def write_retries(entries: Collection[str]) -> tuple[str, int]:
    """Returns the text, and how many of the last entries did not fit."""
    kept = bisect_right(list(accumulate(len(entry) + 1 for entry in entries)), _MOST_RETRY_BYTES)
    return f"{{{','.join(islice(entries, kept))}}}" if entries else "", len(entries) - kept


def write_fault_nodes(nodes: Iterable[NodeView]) -> str:
    return gojson.encode([_fault_node(node) for node in islice(nodes, _MOST_NODES)])


def _fault_node(node: NodeView) -> dict[str, object]:
    kind = device_info.chip_type(node)
    faults = [finding for finding in node.visible if finding.fault.level.withholds]
    of_devices = [finding for finding in faults if finding.fault.device is not None]

    def name(finding: Finding) -> str:
        return chip_name(kind, finding.fault.unit) if kind else finding.fault.unit

    def names(part: Part) -> list[str]:
        return sorted({name(finding) for finding in of_devices if finding.fault.part is part})

    only_devices = of_devices and len(of_devices) == len(faults)
    return {
        "FaultDeviceList": [
            {"npu_name": name(f), "fault_level": f.fault.level.value, "fault_code": f.fault.code}
            for f in of_devices
        ],
        "NodeName": node.name,
        "UnhealthyNPU": names(Part.DEVICE),
        "NetworkUnhealthyNPU": names(Part.NETWORK),
        "NodeHealthState": "CardUnhealthy" if only_devices else "NodeUnhealthy",
        "UpdateTime": int(max((finding.received for finding in faults), default=0)),
    }
