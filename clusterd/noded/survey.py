"""One look at this machine or at a saved output, for `clusterd probe`."""

import asyncio
import time
from pathlib import Path

from msgspec import Struct

from clusterd import codes, vendors
from clusterd.core.model.faults import Device, Fault, Level, Part
from clusterd.noded import probes
from clusterd.noded.rules import Rules
from clusterd.noded.tracker import Books, FaultTracker
from clusterd.noded.watch import Watch
from clusterd.probing.config import Config
from clusterd.probing.machine import Machine, decode
from clusterd.probing.readings import QUERIED, ProbeError

MAX_FILE = 64 << 20


class Finding(Struct):
    subject: str
    code: str
    level: Level
    meaning: str
    remedy: str
    message: str


class Outcome(Struct):
    probe: str
    state: str  # `ok`, `error`, or `absent` when there is nothing for it to look at
    reason: str = ""


class Holder(Struct):
    namespace: str
    pod: str
    devices: tuple[str, ...]


class Survey(Struct):
    devices: tuple[Device, ...]
    faults: list[Finding]
    probes: list[Outcome]
    holders: list[Holder]

    @property
    def is_clear(self) -> bool:
        return not self.faults and all(outcome.state != "error" for outcome in self.probes)


def of_machine(machine: Machine, kinds: list[str], books: Books) -> Survey:
    """`books` are a running agent's, so held faults show too. They are not written back."""
    tracker = FaultTracker(Rules(machine.config), books.on_boot(machine.boot))
    watch = Watch(machine, tracker, kinds)
    asyncio.run(watch.run(once=True))
    absent = watch.absent | dict.fromkeys(machine.config.disable, "disabled by the site")
    return _survey(tracker, watch.working, absent)


def of_file(path: Path, config: Config) -> Survey:
    with path.open("rb") as file:
        content = file.read(MAX_FILE + 1)
    if len(content) > MAX_FILE:
        raise ProbeError(f"it is over {MAX_FILE >> 20} MiB; pass a part of it")
    return of_text(decode(content), config)


def of_text(text: str, config: Config) -> Survey:
    tracker = FaultTracker(Rules(config), Books())
    recognised = set()
    for kind, module in probes.modules().items():
        try:
            if hasattr(module, "read_saved") and (reading := module.read_saved(text)):
                tracker.take(kind, reading, time.time())
                recognised.add(kind)
        except ProbeError as error:
            tracker.set_error(kind, str(error))
            recognised.add(kind)
    if not recognised:
        kinds = ", ".join(
            k for k, module in probes.modules().items() if hasattr(module, "read_saved")
        )
        cause = f"not an output or log of a known kind ({kinds})" if text.strip() else "it is empty"
        tracker.set_error("file", cause)
    return _survey(tracker, recognised, {})


def _survey(tracker: FaultTracker, worked: set[str], absent: dict[str, str]) -> Survey:
    report = tracker.report()
    outcomes = (
        {name: Outcome(name, "ok") for name in worked}
        | {name: Outcome(name, "absent", why) for name, why in absent.items()}
        | {name: Outcome(name, "error", why) for name, why in report.probe_errors}
    )
    nouns = {d.id: v.device_noun for d in report.devices if (v := vendors.owner_of(d.resource))}
    return Survey(
        devices=report.devices,
        faults=[_finding(fault, nouns.get(fault.unit, "chip")) for fault in report.faults],
        probes=[outcomes[name] for name in sorted(outcomes)],
        holders=[Holder(*holder) for holder in report.holders],
    )


def _finding(fault: Fault, noun: str) -> Finding:
    if fault.device is None:
        subject = fault.subject
    elif ":" in fault.unit or fault.code.startswith("gpu-"):
        subject = f"GPU {fault.unit}"
    else:
        subject = "queried chip" if fault.unit == QUERIED else f"{noun} {fault.unit}"
        subject += " network" * (fault.part is Part.NETWORK)
    told = codes.explain(fault)
    return Finding(subject, fault.code, fault.level, told.meaning, told.remedy, fault.message)
