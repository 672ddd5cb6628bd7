"""The program that calls NVML for the agent. It prints one JSON object on each line.

It runs often, so it imports nothing of clusterd. The arguments are `count`, `health`, `links`
(health and NVLinks) or `events`, and then the indexes of GPUs to leave alone.
"""

import json
import os
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

import pynvml as nvml

RECOVERY_ACTION_FIELD = 230
UNCORRECTED, VOLATILE = 1, 0
NO_INSTANCE = 0xFFFFFFFF
RETRY = 5
_LACKING = (
    nvml.NVML_ERROR_INVALID_ARGUMENT,
    nvml.NVML_ERROR_NOT_SUPPORTED,
    nvml.NVML_ERROR_NOT_FOUND,
    nvml.NVML_ERROR_FUNCTION_NOT_FOUND,
)
_printing = threading.Lock()


def _say(kind: str, **fields: Any) -> None:
    with _printing:
        print(json.dumps({"type": kind, **fields}), flush=True)


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls NVML. Returns None for what this GPU or driver lacks."""
    try:
        return function(*arguments)
    except nvml.NVMLError as error:
        if error.value in _LACKING:
            return None
        raise


def _bus(gpu: Any) -> str:
    pci = nvml.nvmlDeviceGetPciInfo(gpu)
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}"


def _serial(gpu: Any) -> Any:
    try:
        return nvml.nvmlDeviceGetSerial(gpu)
    except (nvml.NVMLError, UnicodeError):  # a damaged InfoROM must not hide the GPU's health
        return None


def _names(gpu: Any) -> dict[str, str]:
    minor, uuid = _ask(nvml.nvmlDeviceGetMinorNumber, gpu), nvml.nvmlDeviceGetUUID(gpu)
    names = {} if minor is None else {f"gpu-{minor}": "", f"nvidia{minor}": ""}  # DRA's, and GKE's
    has_mig, _ = _ask(nvml.nvmlDeviceGetMigMode, gpu) or (False, False)
    for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu) if has_mig else 0):
        if mig := _ask(nvml.nvmlDeviceGetMigDeviceHandleByIndex, gpu, slot):
            instance = nvml.nvmlDeviceGetGpuInstanceId(mig)
            older = f"MIG-{uuid}/{instance}/{nvml.nvmlDeviceGetComputeInstanceId(mig)}"
            claimed = (f"gpu-{minor}-mig-{end}" for end in _dra_endings(gpu, mig, instance))
            found = (nvml.nvmlDeviceGetUUID(mig), older, f"nvidia{minor}/gi{instance}", *claimed)
            names |= dict.fromkeys(found, str(instance))
    return names


def _dra_endings(gpu: Any, mig: Any, instance: int) -> tuple[str, ...]:
    """Returns how the DRA driver's names for an instance end, in its newer and older releases."""
    try:
        info = nvml.nvmlGpuInstanceGetInfo(nvml.nvmlDeviceGetGpuInstanceById(gpu, instance))
    except nvml.NVMLError_NoPermission:
        return ()
    profile = nvml.nvmlDeviceGetName(mig).rpartition(" ")[2].replace(".", "").lower()
    place = f"{info.profileId}-{info.placement.start}"
    return f"{re.sub('[^a-z0-9]', '-', profile)}-{place}", f"{place}-{info.placement.size}"


def _action(gpu: Any) -> Any:
    (field,) = nvml.nvmlDeviceGetFieldValues(gpu, [RECOVERY_ACTION_FIELD])
    if field.nvmlReturn:
        raise nvml.NVMLError(field.nvmlReturn)
    return field.value.uiVal


def _clock_events(gpu: Any) -> Any:
    reasons = _ask(nvml.nvmlDeviceGetCurrentClocksEventReasons, gpu)
    # The other is its name before driver 535.
    return nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu) if reasons is None else reasons


def _links(gpu: Any) -> list[int] | None:
    if _ask(nvml.nvmlDeviceGetPersistenceMode, gpu) == 0:
        rates = _ask(nvml.nvmlDeviceGetUtilizationRates, gpu)
        if not (rates and rates.gpu):  # we may have woken it, and its links take time to come up
            return None
    links = range(nvml.NVML_NVLINK_MAX_LINKS)
    return [link for link in links if _ask(nvml.nvmlDeviceGetNvLinkState, gpu, link)]


_HEALTH: dict[str, Callable[[Any], Any]] = {
    "action": _action,
    "remap_pending": lambda gpu: bool(nvml.nvmlDeviceGetRemappedRows(gpu)[2]),
    "remap_failed": lambda gpu: bool(nvml.nvmlDeviceGetRemappedRows(gpu)[3]),
    "retirement_pending": lambda gpu: bool(nvml.nvmlDeviceGetRetiredPagesPendingStatus(gpu)),
    "uncorrected": lambda gpu: nvml.nvmlDeviceGetTotalEccErrors(gpu, UNCORRECTED, VOLATILE),
    "clock_events": _clock_events,
    "width": nvml.nvmlDeviceGetCurrPcieLinkWidth,
}
_IDENTITY: dict[str, Callable[[Any], Any]] = {
    "bus": _bus,
    "model": nvml.nvmlDeviceGetName,
    "uuid": nvml.nvmlDeviceGetUUID,
    "serial": _serial,
    "names": _names,
}


def _examine(index: int, mode: str) -> None:
    failures: dict[int, str] = {}

    def answers(gpu: Any, queries: dict[str, Callable[[Any], Any]]) -> dict[str, Any]:
        found = {}
        for name, query in queries.items():
            try:
                found[name] = _ask(query, gpu)
            except nvml.NVMLError as error:
                failures[error.value] = str(error)
        return {name: value for name, value in found.items() if value is not None}

    try:
        gpu = nvml.nvmlDeviceGetHandleByIndex(index)
    except nvml.NVMLError as error:
        _say("Gpu", index=index, failures={error.value: str(error)})
        return
    identity = answers(gpu, _IDENTITY)
    health = answers(gpu, _HEALTH | ({"links": _links} if mode == "links" else {}))
    _say("Gpu", index=index, health=health, failures=failures, **identity)


def _listen(index: int, _: str) -> None:
    events = None
    while True:
        try:
            gpu = nvml.nvmlDeviceGetHandleByIndex(index)
            bus = _bus(gpu)  # a lost GPU cannot give it
            events = events or nvml.nvmlEventSetCreate()
            _ask(nvml.nvmlDeviceRegisterEvents, gpu, nvml.nvmlEventTypeXidCriticalError, events)
            _say("Gpu", index=index)
            while True:
                _pass_on(events, bus)
        except nvml.NVMLError as error:
            _say("Gpu", index=index, failures={error.value: str(error)})
            time.sleep(RETRY)


def _pass_on(events: Any, bus: str) -> None:
    try:
        event = nvml.nvmlEventSetWait_v2(events, RETRY * 1000)
    except nvml.NVMLError_Timeout:
        return
    instance = "" if event.gpuInstanceId == NO_INSTANCE else str(event.gpuInstanceId)
    _say("Xid", bus=bus, number=event.eventData, instance=instance)


def _end_with_agent() -> None:
    os.read(0, 1)
    os._exit(0)


def main(mode: str, *skipped: str) -> None:
    threading.Thread(target=_end_with_agent, daemon=True).start()
    try:
        nvml.nvmlInit()
        count = nvml.nvmlDeviceGetCount()
    except nvml.NVMLError as error:
        _say("Refused", reason=str(error))
        return
    _say("Opened", count=count)
    work = _listen if mode == "events" else _examine
    indexes = [i for i in range(count) if mode != "count" and str(i) not in skipped]
    threads = [threading.Thread(target=work, args=(index, mode)) for index in indexes]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    nvml.nvmlShutdown()


if __name__ == "__main__":
    main(*sys.argv[1:])
