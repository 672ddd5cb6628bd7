"""Probes this machine once, or reads a saved output, for `clusterd probe`."""

import asyncio
import time
from pathlib import Path

from msgspec import Struct

from clusterd import codes, vendors
from clusterd.core.model.faults import Device, Fault, Level, Part
from clusterd.noded import probes
from clusterd.noded.rules import Rules
from clusterd.noded.runner import ProbeRunner
from clusterd.noded.state import SavedState
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.config import Config
from clusterd.probing.machine import Machine, decode
from clusterd.probing.readings import QUERIED, ProbeError

MAX_FILE = 64 << 20


class ExplainedFault(Struct):
    subject: str
    code: str
    level: Level
    meaning: str
    remedy: str
    message: str


class ProbeStatus(Struct):
    probe: str
    state: str  # `ok`, `error`, or `absent` if the machine has nothing for it to read
    reason: str = ""


class Holder(Struct):
    namespace: str
    pod: str
    devices: tuple[str, ...]


class ProbeSummary(Struct):
    devices: tuple[Device, ...]
    faults: list[ExplainedFault]
    probes: list[ProbeStatus]
    holders: list[Holder]

    @property
    def is_clear(self) -> bool:
        return not self.faults and all(status.state != "error" for status in self.probes)


def of_machine(machine: Machine, kinds: list[str], state: SavedState) -> ProbeSummary:
    """Starts from the agent's saved state, so held faults show too. It saves nothing."""
    tracker = FaultTracker(Rules(machine.config), state.on_boot(machine.boot))
    runner = ProbeRunner(machine, tracker, kinds)
    asyncio.run(runner.run(once=True))
    absent = runner.absent | dict.fromkeys(machine.config.disable, "disabled by the site")
    return _summarise(tracker, runner.working, absent)


def of_file(path: Path, config: Config) -> ProbeSummary:
    with path.open("rb") as file:
        content = file.read(MAX_FILE + 1)
    if len(content) > MAX_FILE:
        raise ProbeError(f"it is over {MAX_FILE >> 20} MiB; pass a part of it")
    return of_text(decode(content), config)


def of_text(text: str, config: Config) -> ProbeSummary:
    tracker = FaultTracker(Rules(config), SavedState())
    recognised = set()
    readers = {k: m.read_saved for k, m in probes.modules().items() if hasattr(m, "read_saved")}
    for kind, read_saved in readers.items():
        try:
            if reading := read_saved(text):
                tracker.take(kind, reading, time.time())
                recognised.add(kind)
        except ProbeError as error:
            tracker.set_error(kind, str(error))
            recognised.add(kind)
    if not recognised:
        kinds = ", ".join(readers)
        cause = f"not an output or log of a known kind ({kinds})" if text.strip() else "it is empty"
        tracker.set_error("file", cause)
    return _summarise(tracker, recognised, {})


def _summarise(tracker: FaultTracker, worked: set[str], absent: dict[str, str]) -> ProbeSummary:
    report = tracker.report()
    statuses = (
        {name: ProbeStatus(name, "ok") for name in worked}
        | {name: ProbeStatus(name, "absent", why) for name, why in absent.items()}
        | {name: ProbeStatus(name, "error", why) for name, why in report.probe_errors}
    )
    nouns = {d.id: v.device_noun for d in report.devices if (v := vendors.owner_of(d.resource))}
    return ProbeSummary(
        devices=report.devices,
        faults=[_explained(fault, nouns.get(fault.unit, "chip")) for fault in report.faults],
        probes=[statuses[name] for name in sorted(statuses)],
        holders=[Holder(*holder) for holder in report.holders],
    )


def _explained(fault: Fault, noun: str) -> ExplainedFault:
    if fault.device is None:
        subject = fault.subject
    elif ":" in fault.unit or fault.code.startswith("gpu-"):
        subject = f"GPU {fault.unit}"
    else:
        subject = "queried chip" if fault.unit == QUERIED else f"{noun} {fault.unit}"
        subject += " network" * (fault.part is Part.NETWORK)
    text = codes.explain(fault)
    return ExplainedFault(
        subject, fault.code, fault.level, text.meaning, text.remedy, fault.message
    )
