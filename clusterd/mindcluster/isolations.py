"""Parses the policy for chips that fail repeatedly, and the record of those that it isolated."""

from collections.abc import Iterable

import yaml
from msgspec import field

from clusterd.bounds import clean_name, time_or_zero
from clusterd.core.model.config import RepeatPolicy
from clusterd.core.model.faults import Level
from clusterd.core.model.nodes import DeviceIsolation
from clusterd.mindcluster import gojson
from clusterd.mindcluster.gojson import FormatError, Record
from clusterd.mindcluster.levels import check_devices, chip_id, chip_name
from clusterd.workloads.documents import ManifestError, parse_documents

_HOUR = 3600
_NEVER = -1
_LONGEST_POLICY = 16_384


class _Separate(Record):
    fault_window_hours: int = 0
    fault_threshold: int = 0


class _Release(Record):
    fault_free_hours: int = 0


class _Policy(Record):
    enabled: bool | None = None
    separate: _Separate = field(default_factory=_Separate)
    release: _Release = field(default_factory=_Release)


class _Reason(Record, rename="pascal"):
    fault_code: str = ""
    fault_level: str = ""
    last_separate_time: int = 0


class _NodeRecord(Record, rename="pascal"):
    total: list[str] = []
    detail: dict[str, list[_Reason]] = {}


def read_policy(text: str) -> RepeatPolicy | None:
    """Returns None if the policy is turned off."""
    if len(text) > _LONGEST_POLICY:
        raise FormatError(f"it is longer than {_LONGEST_POLICY} characters")
    try:
        parse_documents(text.encode())  # it limits the depth, and the expansion of aliases
        policy = gojson.convert(yaml.safe_load(text), _Policy, strict=False)
    except (ManifestError, yaml.YAMLError, ValueError, RecursionError) as error:
        raise FormatError(" ".join(str(error).split())) from None
    if policy.enabled is None:  # turning it off releases every chip, so a typo must not do that
        raise FormatError("`enabled` is missing")
    if not policy.enabled:
        return None
    window, threshold = policy.separate.fault_window_hours, policy.separate.fault_threshold
    release = policy.release.fault_free_hours
    if not 1 <= window <= 720:
        raise FormatError(f"separate.fault_window_hours is {window}, not 1 to 720")
    if not 1 <= threshold <= 50:
        raise FormatError(f"separate.fault_threshold is {threshold}, not 1 to 50")
    if not 1 <= release <= 240 and release != _NEVER:
        raise FormatError(f"release.fault_free_hours is {release}, not 1 to 240 or -1")
    return RepeatPolicy(threshold, window * _HOUR, None if release == _NEVER else release * _HOUR)


def read_record(text: str, now: float) -> tuple[DeviceIsolation, ...]:
    """`Total` decides which chips are isolated. One with no time in `Detail` counts from `now`."""
    record = gojson.decode(text.removeprefix("\ufeff"), _NodeRecord, strict=False)
    check_devices(record.total)
    return tuple(
        DeviceIsolation(
            chip_id(chip.strip()),
            clean_name(reason.fault_code),
            time_or_zero(reason.last_separate_time / 1000) or now,
        )
        for chip in dict.fromkeys(record.total)
        for reason in record.detail.get(chip) or [_Reason()]
    )


def write_record(chip_type: str, isolations: Iterable[DeviceIsolation]) -> str:
    detail: dict[str, list[_Reason]] = {}
    for one in sorted(isolations, key=lambda one: (one.device, one.code)):
        reason = _Reason(one.code, Level.MANUALLY_SEPARATE.value, round(one.since * 1000))
        detail.setdefault(chip_name(chip_type, one.device), []).append(reason)
    return gojson.encode(_NodeRecord(list(detail), detail))
