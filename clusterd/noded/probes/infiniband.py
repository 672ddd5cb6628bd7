"""InfiniBand and RoCE ports, from sysfs."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from clusterd.noded.probes import _sysfs
from clusterd.probing.machine import Machine, read_text
from clusterd.probing.probe import Memory, Probe, increase
from clusterd.probing.readings import AbsentError, ProbeError, Reading, Sign, host

FOLDER = "/sys/class/infiniband"
COUNTERS_EVERY = 6  # readings; each counter costs the adapter a firmware command
DROPS = "counters/link_downed"
ERRORS = (
    "counters/symbol_error",
    "counters/port_rcv_errors",
    "counters/link_error_recovery",
    "counters/local_link_integrity_errors",
)

_STATE = re.compile(r"\d: *(NOP|DOWN|INIT|ARMED|ACTIVE|ACTIVE_DEFER)", re.I)
_RATE = re.compile(r"(\d{1,6}(?:\.\d+)?) Gb/sec", re.I)


def port_name(adapter: str, port: str) -> str:
    return adapter if port == "1" else f"{adapter}/{port}"


def judge(
    name: str, values: Mapping[str, str], notes: Memory, required: bool
) -> tuple[list[Sign], list[Sign]]:
    """A port's conditions and events. One that is not required counts once it has been active."""
    state = _STATE.fullmatch(values.get("state", ""))
    if not state:
        raise ProbeError(f"unknown state {values.get('state', '')!r}")
    conditions, events = [], []
    if state[1].upper() == "ACTIVE":
        notes["used"] = True
        if rate := _RATE.match(values.get("rate", "")):
            notes["rate"] = best = max(float(rate[1]), notes.get("rate", 0))
            if float(rate[1]) < best:
                slow = f"{values['rate']}, down from {best:g} Gb/sec"
                conditions.append(host("NIC", "port-slow", slow, name))
        elif "rate" in values:
            raise ProbeError(f"unknown rate {values['rate']!r}")
    elif required or notes.get("used"):
        message = f"state {state[0]}, physical state {values.get('phys_state', 'unknown')}"
        conditions.append(host("NIC", "port-down", message, name))
    for counter in (DROPS, *ERRORS):
        # A kernel prints `N/A (no PMA)` for a counter that the adapter lacks.
        if not values.get(counter, "").isdecimal():
            continue
        new = increase(notes, counter, _sysfs.number(values[counter], counter))
        if new and (required or notes.get("used")):
            sign = host("NIC", "port-errors", f"{Path(counter).name} rose by {new}", name)
            events.append(
                replace(sign, code="link-dropped", count=new) if counter == DROPS else sign
            )
    return conditions, events


def read_saved(text: str) -> Reading | None:
    """One listing has no past, so each port in it is taken as required, and as long down."""
    ports: dict[str, dict[str, str]] = defaultdict(dict)
    for adapter, port, file, value in _sysfs.listed(text, r"([\w.-]{1,64})/ports/(\d+)/([\w/]+)"):
        ports[port_name(adapter, port)][file] = value
    if not ports:
        return None
    signs = [sign for name in ports for sign in judge(name, ports[name], {}, required=True)[0]]
    return Reading(tuple(replace(sign, age=86400) for sign in signs))


class Ports(Probe):
    name = "infiniband"

    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._readings = 0
        self._required = {
            re.sub(r"[:/]1$", "", port).replace(":", "/") for port in machine.config.required_ports
        }

    def read(self, memory: Memory) -> Reading:
        counters = () if self._readings % COUNTERS_EVERY else (DROPS, *ERRORS)
        self._readings += 1
        ports = {
            port_name(port.parts[-3], port.name): port
            for port in sorted(self.machine.path(FOLDER).glob("*/ports/*"))
            # A virtual function comes and goes with the pod that has it.
            if not (port.parents[1] / "device/physfn").exists()
        }
        conditions: list[Sign] = []
        events: list[Sign] = []
        errors: dict[str, str] = {}
        for name, port in ports.items():
            try:
                values = {"state": read_text(port / "state")}
                for file in ("phys_state", "rate", *counters):
                    with suppress(OSError):  # a port that is down may refuse to give its rate
                        values[file] = read_text(port / file)
                signs = judge(name, values, memory.setdefault(name, {}), name in self._required)
            except (OSError, ProbeError) as error:
                errors[name] = f"{name}: {error}"
            else:
                conditions += signs[0]
                events += signs[1]
        expected = self._required | {name for name in memory if memory[name].get("used")}
        for name in sorted(expected - ports.keys()):
            conditions.append(host("NIC", "port-down", "the adapter is not there", name))
        return Reading(
            tuple(conditions), tuple(events), errors=(*errors.values(),), unread=frozenset(errors)
        )


def find(machine: Machine) -> list[Probe]:
    if not (machine.config.required_ports or any(machine.path(FOLDER).glob("*/ports"))):
        raise AbsentError(f"no adapter in {FOLDER}")
    return [Ports(machine)]
