"""Checks the messages in which outside systems assert and withdraw faults, and records them."""

import re
from collections.abc import Iterable, Mapping

from msgspec import field

from clusterd.bounds import clean_name, time_or_zero
from clusterd.core.model.events import Assertion
from clusterd.core.model.faults import Level, PublicFault
from clusterd.mindcluster import gojson

Asserted = tuple[str, Assertion, PublicFault]  # node first

_ID = re.compile(r"[A-Za-z0-9._-]{8,128}")
_NODE_NAME = re.compile(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?")
_DESCRIPTION = re.compile(r"[^\t\n\f\r]{0,512}")
_KINDS = ("NPU", "Node", "Network", "Storage")
_EARLIEST = 1_735_689_600_000
_CHIPS = frozenset(range(32))
_MOST_RECORDED = 4_500


class Influence(gojson.Record, rename="camel"):
    node_name: str = ""
    serial: str = field(default="", name="nodeSN")
    device_ids: list[int] = []


class Claim(gojson.Record, rename="camel"):
    fault_id: str = ""
    fault_type: str = ""
    fault_code: str = ""
    fault_time: int = 0
    assertion: str = ""
    fault_location: dict[str, str] = {}
    influence: list[Influence] = []
    description: str = ""


class Message(gojson.Record):
    id: str = ""
    timestamp: int = 0
    version: str = ""
    resource: str = ""  # the sender
    faults: list[Claim] = []


def check(
    message: Message, levels: Mapping[str, Level], nodes_by_serial: Mapping[str, str]
) -> tuple[list[Asserted], list[str]]:
    """Returns what the valid faults assert, and why the others are dropped. Raises ValueError."""
    if not _ID.fullmatch(message.id):
        raise ValueError("invalid id")
    if len(str(message.timestamp)) != 13:
        raise ValueError("invalid timestamp")
    if message.timestamp < _EARLIEST:
        raise ValueError("invalid timestamp, can not before 2025/01/01T00:00:00Z")
    if message.version != "1.0":
        raise ValueError("invalid version")
    if not 1 <= len(message.faults) <= 100:
        raise ValueError("invalid faults length")
    asserted, dropped = [], []
    for number, claim in enumerate(message.faults, 1):
        try:
            asserted += _assertions(message.resource, claim, levels, nodes_by_serial)
        except ValueError as error:
            dropped.append(f"fault {number}: {error}")
    if not asserted:
        raise ValueError(f"there is no valid fault ({dropped[0]})")
    return asserted, dropped


def _assertions(
    sender: str, claim: Claim, levels: Mapping[str, Level], nodes_by_serial: Mapping[str, str]
) -> list[Asserted]:
    place = claim.fault_location
    valid = {
        "faultId": _ID.fullmatch(claim.fault_id),
        "faultType": claim.fault_type in _KINDS,
        "faultCode": claim.fault_code in levels,
        "faultTime": _EARLIEST <= claim.fault_time < 10**13,
        "assertion": claim.assertion in tuple(Assertion),
        "faultLocation": len(place) <= 10
        and all(len(k.encode()) <= 16 and len(v.encode()) <= 128 for k, v in place.items()),
        "influence": 1 <= len(claim.influence) <= 1000,
        "description": _DESCRIPTION.fullmatch(claim.description),
    }
    if bad := [name for name, passed in valid.items() if not passed]:
        raise ValueError(f"invalid {bad[0]}")
    chips_by_node: dict[str, set[int]] = {}
    for influence in claim.influence:
        node = influence.node_name or nodes_by_serial.get(influence.serial)
        chips = set(influence.device_ids)
        if node is None:
            raise ValueError("no nodeName, and no node has that nodeSN")
        if not _NODE_NAME.fullmatch(node):
            raise ValueError("invalid nodeName")
        if not chips or len(chips) < len(influence.device_ids) or not chips <= _CHIPS:
            raise ValueError("invalid deviceIds")
        chips_by_node.setdefault(node, chips)
    level, since = levels[claim.fault_code], claim.fault_time // 1000
    facts = (sender, claim.fault_id, claim.fault_type, claim.fault_code, level)
    return [
        (node, Assertion(claim.assertion), PublicFault(*facts, _ids(chips), since))
        for node, chips in chips_by_node.items()
    ]


def _ids(chips: Iterable[int]) -> tuple[str, ...]:
    return tuple(map(str, sorted(chips)))


class _Recorded(gojson.Record, rename="camel", omit_defaults=True):
    resource: str = ""
    dev_ids: list[int] = []
    fault_id: str = ""
    type: str = ""
    fault_code: str = ""
    level: str = ""
    fault_time: int = 0


def write_record(faults_by_node: Mapping[str, Iterable[PublicFault]]) -> dict[str, str | None]:
    """Returns the data of `statistic-fault-info`. None marks a key that must not be there."""
    faults = [(node, fault) for node in sorted(faults_by_node) for fault in faults_by_node[node]]
    text, listed = gojson.truncated(faults[:_MOST_RECORDED], _listing)
    notice = f"Only {listed} of the {len(faults)} public faults are listed."
    return {
        "PublicFaults": text,
        "FaultNum": gojson.encode({"publicFaultNum": len(faults)}),
        "Description": notice if listed < len(faults) else None,
    }


def _listing(faults: Iterable[tuple[str, PublicFault]]) -> str:
    nodes: dict[str, list[_Recorded]] = {}
    for node, f in faults:
        chips = [int(device) for device in f.devices]
        entry = _Recorded(f.sender, chips, f.id, f.kind, f.code, f.level, int(f.since))
        nodes.setdefault(node, []).append(entry)
    return gojson.encode(nodes)


def read_record(text: str) -> tuple[list[Asserted], list[str]]:
    """Returns the faults that a record holds, and why some are dropped. Raises ValueError."""
    asserted, dropped = [], []
    for node, entries in gojson.decode(text or "{}", dict[str, list[_Recorded]]).items():
        for entry in entries:
            if entry.level not in tuple(Level):
                dropped.append(f"fault {entry.fault_id!r} has the unknown level {entry.level!r}")
                continue
            names = entry.resource, entry.fault_id, entry.type, entry.fault_code
            sender, fault_id, kind, code = map(clean_name, names)
            chips, since = _ids(entry.dev_ids), time_or_zero(entry.fault_time)
            fault = PublicFault(sender, fault_id, kind, code, Level(entry.level), chips, since)
            asserted.append((clean_name(node), Assertion.OCCUR, fault))
    return asserted, dropped
