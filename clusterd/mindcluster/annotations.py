"""Parses and writes the annotations that hold structured values."""

from collections.abc import Mapping

from msgspec import field

from clusterd.core.model.faults import FaultType, RankFaults
from clusterd.core.model.pods import Steering
from clusterd.core.model.policy import Strategy
from clusterd.mindcluster import gojson
from clusterd.mindcluster.levels import check_devices

CONFIRM_FAULT = "ProcessConfirmFault"

_PLATFORM_STRATEGIES = {
    s.value: s for s in (Strategy.RETRY, Strategy.RECOVER, Strategy.DUMP, Strategy.EXIT)
}


class _BaseDevice(gojson.Record):
    address: str = field(default="", name="IP")
    super_device_id: int = field(default=0, name="SuperDeviceID")


def read_super_device_ids(text: str) -> tuple[str, ...]:
    """Parses a node's `baseDeviceInfos`."""
    chips = gojson.decode(text, dict[str, _BaseDevice]).values()
    check_devices(chips)
    return tuple(map(str, sorted(chip.super_device_id for chip in chips)))


class _ResetDevice(gojson.Record):
    physical_id: int = field(default=0, name="PhyID")


class _ResetInfo(gojson.Record):
    manual: list[_ResetDevice] | None = field(default=None, name="ManualResetDevs")
    third_party: list[_ResetDevice] | None = field(default=None, name="ThirdPartyResetDevs")


def read_failed_resets(text: str) -> tuple[str, ...]:
    """Parses a node's `ResetInfo`, and returns the chips that the plugin has left to others."""
    if not text.strip():
        return ()
    info = gojson.decode(text, _ResetInfo)
    chips = {chip.physical_id for chip in (*(info.manual or ()), *(info.third_party or ()))}
    check_devices(chips)
    return tuple(map(str, sorted(chips)))


def read_steering(annotations: Mapping[str, str], faults: RankFaults | None) -> Steering:
    """`faults` is `ProcessResultFault`. The caller parses it separately, since that may fail."""
    ready = annotations.get("RankTableReady", "").strip()
    strategy = annotations.get("ProcessRecoverStrategy", "").strip(", ")
    return Steering(
        strategy=_PLATFORM_STRATEGIES.get(strategy),
        confirmation_pending=bool(annotations.get(CONFIRM_FAULT, "").strip()),
        faults=faults,
        rank_table_ready=ready == "true" if ready else None,
    )


def read_rank_faults(text: str) -> RankFaults:
    faults = {}
    for pair in filter(None, "".join(text.split()).split(",")):
        rank, _, kind = pair.partition(":")
        if not (rank.isdecimal() and len(rank) < 10 and kind in ("0", "1", "2")):
            raise gojson.FormatError(f"{pair!r} is not <rank>:<fault type 0, 1 or 2>")
        faults[int(rank)] = FaultType(int(kind))
    return tuple(sorted(faults.items()))


def write_rank_faults(faults: RankFaults) -> str:
    return ",".join(f"{rank}:{kind.value}" for rank, kind in faults)
