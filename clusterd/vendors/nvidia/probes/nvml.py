"""NVIDIA GPUs, through NVML. The driver is open only during a reading, so that it can be
upgraded, and a GPU reset, while the agent runs."""

import importlib.util
import os
import time
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from clusterd.core.model.faults import Device
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import AbsentError, ProbedDevice, ProbeError, RawFault, Reading
from clusterd.vendors.nvidia import VENDOR, kernel_log
from clusterd.vendors.nvidia.probes import _session, _smi
from clusterd.vendors.nvidia.probes._health import LOST, RESET_REQUIRED, Health, fault, judge
from clusterd.vendors.nvidia.probes._session import Gpu, Session, Xid

DRIVER = "/proc/driver/nvidia"
PAUSE_FILE = "/run/clusterd-nvml.pause"
GPU_IS_LOST, MUST_RESET, UNKNOWN_ERROR = 15, 16, 999
LOST_AFTER = 3  # readings in a row
LINKS_EVERY = 6  # periods; NVLinks take a call each
# Without persistence mode, opening an idle GPU takes seconds. A slow reading is followed by a
# rest that is this many times as long, so that the driver is free most of the time.
REST_FACTOR = 10
SLOW_READING = 0.5
LONGEST_REST = 120

_FAILURES = {GPU_IS_LOST: LOST, MUST_RESET: RESET_REQUIRED}


def _known(machine: Machine) -> dict[str, ProbedDevice]:
    return {seen.unit: seen for seen in machine.devices if VENDOR.owns(seen.device.resource)}


def _check_may_open(machine: Machine, state: ProbeState) -> None:
    if machine.path(PAUSE_FILE).exists():
        raise ProbeError(f"paused until {PAUSE_FILE} is removed")
    # NVML would load the module again, in the middle of its upgrade.
    if machine.path(DRIVER).exists():
        state["was_loaded"] = True
    elif state.get("was_loaded"):
        raise ProbeError("the NVIDIA driver is not loaded")


def _answers(gpu: Gpu) -> bool:
    return gpu.health != Health() or not gpu.failures


class Nvml(Probe):
    timeout = 30

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self.awaits_reset = False
        self._usual_period = 0.0
        self._links_due = 0.0
        self._stuck: list[tuple[Session, set[int]]] = []  # with the GPUs that they wait for

    def read(self, state: ProbeState) -> Reading:
        _check_may_open(self.machine, state)
        session = self._query()
        count = session.require_open()
        if not count:  # as while the driver loads or unloads
            raise ProbeError("NVML lists no GPU")
        gpus = [
            session.gpus.get(index) or Gpu(index, failures={0: session.why_silent})
            for index in range(count)
        ]
        self.awaits_reset = any(g.health.awaits_reset or MUST_RESET in g.failures for g in gpus)
        return _evaluate(gpus, _known(self.machine), state)

    def close(self) -> None:
        self.awaits_reset = False
        self._links_due = 0  # a reset takes the links down, and they must be seen to return

    def _query(self) -> Session:
        self._stuck = [(session, gpus) for session, gpus in self._stuck if session.is_alive]
        if not all(gpus for _, gpus in self._stuck):
            raise ProbeError("an earlier call to NVML has not returned")
        skipped = {index for _, gpus in self._stuck for index in gpus}
        usual = self._usual_period = self._usual_period or self.period
        began = time.monotonic()
        mode = "links" if began >= self._links_due else "health"
        session = _session.run(self.machine.root, mode, self.timeout, skipped)
        took = time.monotonic() - began
        if mode == "links":
            self._links_due = began + LINKS_EVERY * usual
        if session.is_alive:
            self._stuck.append((session, {*range(session.count or 0)} - {*session.gpus} - skipped))
        is_slow = session.has_ended and took > SLOW_READING
        self.period = max(usual, min(REST_FACTOR * took, LONGEST_REST)) if is_slow else usual
        return session


def _evaluate(gpus: list[Gpu], known: dict[str, ProbedDevice], state: ProbeState) -> Reading:
    reading = Reading(if_missing=fault(LOST, "", "NVML no longer lists the GPU"))
    reading.devices = []
    some_answer = any(map(_answers, gpus))
    if not some_answer:
        reading.unread.add("")  # the node's own faults
    silent = {bus: seen for bus, seen in known.items() if all(gpu.bus != bus for gpu in gpus)}
    # A GPU without a handle cannot give its address. Its index tells, unless those have shifted.
    nameless = {str(gpu.index) for gpu in gpus if not gpu.bus}
    in_place = len(gpus) >= len(known) and all(s.device.id in nameless for s in silent.values())
    by_index = {seen.device.id: seen for seen in silent.values() if in_place}
    unplaced: set[int] = set()  # the errors of GPUs that could be any of the silent ones
    for gpu in gpus:
        seen = _identify(gpu, known.get(gpu.bus)) if gpu.bus else by_index.get(str(gpu.index))
        if seen:
            reading.devices.append(seen)
            silent.pop(seen.unit, None)
            _examine(gpu, seen.unit, state.setdefault(seen.unit, {}), some_answer, reading)
        elif in_place:  # it has never answered
            _take_failures(gpu, str(gpu.index), reading)
        else:
            unplaced |= {*gpu.failures}
            reading.errors += [f"GPU {gpu.index}: {text}" for text in gpu.failures.values()]
    suspect = some_answer and unplaced <= {GPU_IS_LOST, UNKNOWN_ERROR}
    for bus in silent:
        if not _stays_silent(state.setdefault(bus, {}), suspect):
            reading.mark_unread(bus, f"NVML does not list the GPU at {bus}")
    return reading


def _identify(gpu: Gpu, before: ProbedDevice | None) -> ProbedDevice:
    if before and gpu.names is None:
        return replace(before, device=replace(before.device, id=str(gpu.index)))
    device = Device(str(gpu.index), gpu.model, gpu.bus, VENDOR.resource, uuid=gpu.uuid)
    device = replace(device, serial=gpu.serial or (before.device.serial if before else ""))
    return ProbedDevice(device, gpu.bus, gpu.names or {}, alias=gpu.uuid)


def _examine(gpu: Gpu, bus: str, baseline: ProbeState, some_answer: bool, reading: Reading) -> None:
    judge(bus, gpu.health, baseline, reading)
    suspect = some_answer and not _answers(gpu) and UNKNOWN_ERROR in gpu.failures
    if _stays_silent(baseline, suspect):
        gpu = replace(gpu, failures={GPU_IS_LOST: "Unknown Error, while other GPUs answer"})
    _take_failures(gpu, bus, reading)


def _stays_silent(baseline: ProbeState, suspect: bool) -> bool:
    """A GPU is also silent for a moment while it is reset."""
    readings: int = min(baseline.get("silent", 0) + 1, LOST_AFTER) if suspect else 0
    baseline["silent"] = readings
    return readings == LOST_AFTER


def _take_failures(gpu: Gpu, unit: str, reading: Reading) -> None:
    for code, text in gpu.failures.items():
        reading.unread.add(unit)
        if code in _FAILURES:
            reading.conditions.append(fault(_FAILURES[code], unit, f"NVML: {text}"))
        else:
            reading.errors.append(f"GPU {gpu.index}: {text}")


class Events(Probe):
    """Gives Xids where the kernel log cannot be read. It must keep the driver open for that."""

    detail = "events"

    def __init__(self, machine: Machine, polled: Nvml) -> None:
        super().__init__(machine)
        self._polled = polled
        self._session: Session | None = None
        self._closed: Session | None = None

    def read(self, state: ProbeState) -> Reading:
        reading = Reading()
        try:
            self._listen(state, reading)
        except ProbeError as error:
            reading.errors.append(str(error))
            self.close()
        return reading

    def close(self) -> None:
        if self._session:
            self._session.close()
            self._session, self._closed = None, self._session

    def _listen(self, state: ProbeState, reading: Reading) -> None:
        if session := self._session:
            session.collect(0)
            reading.events += [found for xid in session.xids for found in _xid_faults(xid)]
            session.xids.clear()
        _check_may_open(self.machine, state)
        if self._polled.awaits_reset:
            raise ProbeError("no Xid is seen until the GPU that needs a reset has had it")
        session = session or self._subscribe()
        count = session.require_open()
        if session.has_ended:
            raise ProbeError(session.why_silent)
        for index in range(count):
            texts = gpu.failures.values() if (gpu := session.gpus.get(index)) else ["no answer"]
            reading.errors += [f"GPU {index}: {text}" for text in texts]

    def _subscribe(self) -> Session:
        if self._closed and self._closed.is_alive:
            raise ProbeError("an earlier call to NVML has not returned")
        session = self._session = Session(self.machine.root, "events")
        deadline = time.monotonic() + self.timeout
        while len(session.gpus) != session.count and not session.has_ended:
            if not session.wait(deadline - time.monotonic()):
                break
            session.collect(0)
        return session

    def wait(self) -> None:
        if not (session := self._session):
            time.sleep(self.period)
        elif not session.xids:
            session.wait(self.period)


def _xid_faults(xid: Xid) -> list[RawFault]:
    found = kernel_log.xid(xid.bus, xid.number, f"NVML event: Xid {xid.number}", xid.instance)
    # An event has no text, so the level of these comes from the recovery action.
    if xid.number in kernel_log.NVLINK_ERRORS:
        return [replace(found, listed_as="xid-nonfatal")]
    return [] if xid.number == kernel_log.RECOVERY_ACTION else [found]


def _reads_kernel_log(machine: Machine) -> bool:
    path = machine.kernel_log or machine.path("/dev/kmsg")
    try:
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return "kernel-log" not in machine.config.disable


@cache
def _lists_gpus(root: Path) -> bool:
    """NVML also works without the driver's files, as under WSL. Those show if it loads later."""
    return bool(_session.run(root, "count", Probe.timeout).count)


def read_saved(text: str) -> Reading | None:
    return _smi.read(text)


def find(machine: Machine) -> list[Probe]:
    installed = _known(machine) or any(machine.path(p).exists() for p in (DRIVER, "/dev/nvidiactl"))
    has_binding = importlib.util.find_spec("pynvml") is not None
    if installed and not has_binding:
        raise ProbeError("nvidia-ml-py is not installed; install clusterd[nvidia]")
    may_look = has_binding and not machine.path(PAUSE_FILE).exists()
    if not (installed or (may_look and _lists_gpus(machine.root))):
        raise AbsentError("no NVIDIA driver")
    polled = Nvml(machine)
    return [polled] if _reads_kernel_log(machine) else [polled, Events(machine, polled)]
