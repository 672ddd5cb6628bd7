"""InfiniBand and RoCE ports, from sysfs."""

import re
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from clusterd.core.model.faults import Part
from clusterd.noded.probes import _sysfs
from clusterd.probing.machine import Machine, read_text
from clusterd.probing.probe import Probe, ProbeState, increase
from clusterd.probing.queries import Queries
from clusterd.probing.readings import AbsentError, ProbeError, Reading, host_fault

FOLDER = "/sys/class/infiniband"
IS_SHARED = "/sys/module/ib_core/parameters/netns_mode"
PCI_DEVICES = "/sys/bus/pci/devices"
COUNTERS_EVERY = 6  # readings; each counter costs the adapter a firmware command
QUERY_LIMIT = 5  # an adapter whose firmware hangs blocks the reads of its files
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


def evaluate(name: str, values: Mapping[str, str], baseline: ProbeState, required: bool) -> Reading:
    """Returns a port's conditions and events. An optional port counts once it has been active."""
    link_state = _STATE.fullmatch(values.get("state", ""))
    if not link_state:
        raise ProbeError(f"unknown state {values.get('state', '')!r}")
    reading = Reading()
    if link_state[1].upper() == "ACTIVE":
        baseline["used"] = True
        if rate := _RATE.match(values.get("rate", "")):
            baseline["rate"] = best = max(float(rate[1]), baseline.get("rate", 0))
            if float(rate[1]) < best:
                slow = f"{values['rate']}, down from {best:g} Gb/sec"
                reading.conditions.append(host_fault("NIC", "port-slow", slow, name))
        elif "rate" in values:
            raise ProbeError(f"unknown rate {values['rate']!r}")
    elif required or baseline.get("used"):
        message = f"state {link_state[0]}, physical state {values.get('phys_state', 'unknown')}"
        reading.conditions.append(host_fault("NIC", "port-down", message, name))
    for counter in (DROPS, *ERRORS):
        # A kernel prints `N/A (no PMA)` for a counter that the adapter lacks.
        if not values.get(counter, "").isdecimal():
            continue
        new = increase(baseline, counter, _sysfs.number(values[counter], counter))
        if new and (required or baseline.get("used")):
            code, count = ("link-dropped", new) if counter == DROPS else ("port-errors", 0)
            message = f"{Path(counter).name} rose by {new}"
            reading.events.append(host_fault("NIC", code, message, name, count=count))
    return reading


def read_saved(text: str) -> Reading | None:
    """A listing has no history, so every port counts as required, and every outage as long."""
    ports: dict[str, dict[str, str]] = defaultdict(dict)
    for adapter, port, file, value in _sysfs.listed(text, r"([\w.-]{1,64})/ports/(\d+)/([\w/]+)"):
        ports[port_name(adapter, port)][file] = value
    if not ports:
        return None
    readings = [evaluate(name, values, {}, required=True) for name, values in ports.items()]
    return Reading([replace(fault, age=86400) for port in readings for fault in port.conditions])


class Ports(Probe):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._readings = 0
        self._counters: tuple[str, ...] = ()
        self._queries = Queries(self._query, QUERY_LIMIT)
        self._required = {
            re.sub(r"[:/]1$", "", port).replace(":", "/") for port in machine.config.required_ports
        }

    def _query(self, port: Path) -> dict[str, str]:
        values = {"state": read_text(port / "state")}
        for file in ("phys_state", "rate", *self._counters):
            with suppress(OSError):  # a port that is down may refuse to give its rate
                values[file] = read_text(port / file)
        return values

    def read(self, state: ProbeState) -> Reading:
        self._counters = () if self._readings % COUNTERS_EVERY else (DROPS, *ERRORS)
        self._readings += 1
        ports = {
            port_name(port.parts[-3], port.name): port
            for port in sorted(self.machine.path(FOLDER).glob("*/ports/*"))
            # A virtual function comes and goes with the pod that has it.
            if not (port.parents[1] / "device/physfn").exists()
        }
        reading, answers = Reading(), self._queries.ask(ports.values())
        for name, port in ports.items():
            try:
                if isinstance(values := answers[port], ProbeError):
                    raise values
                found = evaluate(name, values, state.setdefault(name, {}), name in self._required)
                if (function := port.parents[1] / "device").is_symlink():
                    state[name]["pci"] = function.resolve().name
            except (OSError, ProbeError) as error:
                reading.mark_unread(name, f"{name}: {error}")
            else:
                reading.conditions += found.conditions
                reading.events += found.events
        used = sorted(name for name in state if state[name].get("used"))
        for name in sorted({*self._required, *used} - ports.keys()):
            if self._is_in_a_pod(state.get(name, {}).get("pci", "")):
                reading.unread.add(name)
            else:
                missing = host_fault("NIC", "port-down", "the adapter is not there", name)
                reading.conditions.append(missing)
        reading.ports = [(Part.HOST, name) for name in used]
        return reading

    def _is_in_a_pod(self, address: str) -> bool:
        """In exclusive mode, an adapter that is in a pod's network namespace shows only there.

        Its PCI device stays on the host, bound to its driver.
        """
        with suppress(OSError):
            if read_text(self.machine.path(IS_SHARED)) == "Y":
                return False
        return bool(address) and self.machine.path(f"{PCI_DEVICES}/{address}/driver").exists()


def find(machine: Machine) -> list[Probe]:
    if not (machine.config.required_ports or any(machine.path(FOLDER).glob("*/ports"))):
        raise AbsentError(f"no adapter in {FOLDER}")
    return [Ports(machine)]
