"""NVIDIA GPUs, through NVML: their state by polling, and Xid events as they come."""

import time
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from clusterd.core.model.faults import Device, Part
from clusterd.probing import readings
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState, increase
from clusterd.probing.readings import AbsentError, ProbedDevice, ProbeError, RawFault, Reading
from clusterd.vendors.nvidia import VENDOR, kernel_log

INVALID_ARGUMENT, NOT_SUPPORTED, TIMEOUT, FUNCTION_NOT_FOUND = 2, 3, 10, 13
GPU_IS_LOST, RESET_REQUIRED = 15, 16
UNCORRECTED, VOLATILE = 1, 0
RECOVERY_ACTION_FIELD = 230
XID_EVENT = 0x8
SLOWDOWNS = {0x08: "hardware", 0x40: "thermal", 0x80: "power brake"}
LINKS_EVERY = 6  # readings; NVLinks take a call each

_FAILURES = {GPU_IS_LOST: "gpu-lost", RESET_REQUIRED: "gpu-reset-required"}


def _fault(code: str, gpu: str, message: str) -> RawFault:
    return RawFault(code, Part.DEVICE, gpu, message=message)


def _bus(nvml: Any, handle: Any) -> str:
    pci = nvml.nvmlDeviceGetPciInfo(handle)
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}"


class Nvml(Probe):
    def __init__(self, machine: Machine, nvml: Any) -> None:
        super().__init__(machine)
        self._nvml = nvml
        self._seen: dict[int, ProbedDevice] = {}
        self._links_due: dict[str, float] = {}

    def read(self, state: ProbeState) -> Reading:
        nvml = self._nvml
        reading = Reading(if_missing=_fault("gpu-lost", "", "NVML no longer lists the GPU"))
        reading.devices = []
        for index in range(nvml.nvmlDeviceGetCount()):
            seen = self._seen.get(index) or self._remembered(index)
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                seen = self._identify(index, handle)
                self._examine(handle, seen.unit, state.setdefault(seen.unit, {}), reading)
            except nvml.NVMLError as error:
                if error.value in _FAILURES:
                    gpu = seen.unit if seen else str(index)
                    reading.conditions.append(_fault(_FAILURES[error.value], gpu, f"NVML: {error}"))
                else:
                    reading.errors.append(f"GPU {index}: {error}")
                reading.unread.update([seen.unit] if seen else [])
            reading.devices += [seen] if seen else []
        return reading

    def _remembered(self, index: int) -> ProbedDevice | None:
        """Finds the GPU in the saved state, since a lost GPU cannot give its address."""
        known = (seen for seen in self.machine.devices if seen.alias)
        return next((seen for seen in known if seen.device.id == str(index)), None)

    def _identify(self, index: int, handle: Any) -> ProbedDevice:
        nvml, bus = self._nvml, _bus(self._nvml, handle)
        if index not in self._seen or self._seen[index].unit != bus:
            model, uuid = nvml.nvmlDeviceGetName(handle), nvml.nvmlDeviceGetUUID(handle)
            device = Device(str(index), model, bus, VENDOR.resource, uuid=uuid)
            self._seen[index] = ProbedDevice(device, bus, alias=uuid)
        return self._seen[index]

    def _ask(self, handle: Any, function: Callable[..., Any], *arguments: Any) -> Any:
        """Calls NVML. Returns None for a feature that this GPU or driver lacks."""
        try:
            return function(handle, *arguments)
        except self._nvml.NVMLError as error:
            if error.value in (INVALID_ARGUMENT, NOT_SUPPORTED, FUNCTION_NOT_FOUND):
                return None
            raise

    def _examine(self, handle: Any, gpu: str, baseline: ProbeState, reading: Reading) -> None:
        nvml, faults, events = self._nvml, reading.conditions, reading.events
        ask = partial(self._ask, handle)
        fields = ask(nvml.nvmlDeviceGetFieldValues, [RECOVERY_ACTION_FIELD])
        if fields and fields[0].nvmlReturn == 0:
            if action := fields[0].value.uiVal:
                message = f"recovery action {action:#x}"
                faults.append(kernel_log.recovery_action(gpu, action, message))
            elif baseline.get("action") in kernel_log.RESET_ACTIONS:
                events.append(readings.WasReset(gpu))
            baseline["action"] = action

        _, _, pending, failed = ask(nvml.nvmlDeviceGetRemappedRows) or (0, 0, 0, 0)
        if failed:
            faults.append(_fault("gpu-remap-failed", gpu, "a row remapping has failed"))
        if pending or ask(nvml.nvmlDeviceGetRetiredPagesPendingStatus):
            faults.append(_fault("gpu-remap-pending", gpu, "memory is retired at the next reset"))

        errors = ask(nvml.nvmlDeviceGetTotalEccErrors, UNCORRECTED, VOLATILE)
        if errors is not None and (new := increase(baseline, "ecc", errors)):
            events.append(_fault("gpu-ecc-uncorrected", gpu, f"{new} new, {errors} in all"))

        reasons = ask(nvml.nvmlDeviceGetCurrentClocksEventReasons)
        if reasons is None:  # its name before driver 535
            reasons = ask(nvml.nvmlDeviceGetCurrentClocksThrottleReasons) or 0
        if causes := [name for bit, name in SLOWDOWNS.items() if reasons & bit]:
            faults.append(_fault("gpu-slowdown", gpu, f"slowdown: {', '.join(causes)}"))

        if width := ask(nvml.nvmlDeviceGetCurrPcieLinkWidth):
            baseline["width"] = widest = max(width, baseline.get("width", 0))
            if width < widest:
                faults.append(_fault("gpu-pcie-narrowed", gpu, f"x{width}, down from x{widest}"))

        if time.monotonic() >= self._links_due.get(gpu, 0):
            links = range(nvml.NVML_NVLINK_MAX_LINKS)
            baseline["up"] = [link for link in links if ask(nvml.nvmlDeviceGetNvLinkState, link)]
            baseline["links"] = sorted({*baseline["up"], *baseline.get("links", ())})
            self._links_due[gpu] = time.monotonic() + LINKS_EVERY * self.period
        if down := sorted({*baseline.get("links", ())} - {*baseline.get("up", ())}):
            faults.append(_fault("gpu-nvlink-down", gpu, f"links down: {str(down)[1:-1]}"))


class Events(Probe):
    """Gives Xids where the kernel log cannot be read, as in an unprivileged container."""

    detail = "events"

    def __init__(self, machine: Machine, nvml: Any) -> None:
        super().__init__(machine)
        self._nvml = nvml
        self._set: Any = None
        self._arrived: deque[RawFault] = deque()  # `wait` may add to it during a reading
        self._errors: list[str] = []

    def read(self, state: ProbeState) -> Reading:
        if self._set is None or self._errors:
            self._subscribe()
        arrived = (self._arrived.popleft() for _ in range(len(self._arrived)))
        return Reading(events=list(arrived), errors=self._errors)

    def _subscribe(self) -> None:
        nvml = self._nvml
        self._set = self._set or nvml.nvmlEventSetCreate()
        self._errors = ["not yet subscribed"]
        errors = []
        for index in range(nvml.nvmlDeviceGetCount()):
            try:
                handle = nvml.nvmlDeviceGetHandleByIndex(index)
                nvml.nvmlDeviceRegisterEvents(handle, XID_EVENT, self._set)
            except nvml.NVMLError as error:
                if error.value != NOT_SUPPORTED:
                    errors.append(f"GPU {index}: {error}")
        self._errors = errors

    def wait(self) -> None:
        nvml = self._nvml
        if self._set is None:
            time.sleep(self.period)
            return
        try:
            event = nvml.nvmlEventSetWait_v2(self._set, int(self.period * 1000))
            number, gpu = int(event.eventData), _bus(nvml, event.device)
        except nvml.NVMLError as error:
            if error.value == TIMEOUT:
                return
            raise ProbeError(f"waiting for events: {error}") from None
        fault = kernel_log.xid(gpu, number, f"NVML event: Xid {number}")
        # An event has no text, so the level of these comes from the log or the recovery action.
        if number in kernel_log.NVLINK_ERRORS:
            self._arrived.append(replace(fault, listed_as="xid-nonfatal"))
        elif number != kernel_log.RECOVERY_ACTION:
            self._arrived.append(fault)


def find(machine: Machine) -> list[Probe]:
    installed = any(machine.path(p).exists() for p in ("/proc/driver/nvidia", "/dev/nvidiactl"))
    failure = ProbeError if installed else AbsentError
    try:
        import pynvml
    except ImportError:
        hint = "nvidia-ml-py is not installed; install clusterd[nvidia]"
        raise failure(hint if installed else "no NVIDIA driver") from None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise failure(f"NVML cannot start: {error}" if installed else "no NVIDIA driver") from None
    return [Nvml(machine, pynvml), Events(machine, pynvml)]
