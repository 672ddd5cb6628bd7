"""A site's own commands, with the exit statuses of Nagios plugins."""

from msgspec.structs import replace

from clusterd.probing.config import Check
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import ProbeError, Reading, host_fault

OK, WARNING, CRITICAL = 0, 1, 2


def evaluate(check: Check, status: int, output: str) -> Reading:
    summary = output.strip().partition("\n")[0].partition("|")[0]  # performance data follows `|`
    if status == OK:
        return Reading()
    if status not in (WARNING, CRITICAL):
        raise ProbeError(f"exit status {status}: {summary}")
    code = "check-warning" if status == WARNING else "check-critical"
    level = check.warning if status == WARNING else check.critical
    return Reading((replace(host_fault("Check", code, summary, check.name), level=level),))


class Command(Probe):
    def __init__(self, machine: Machine, check: Check) -> None:
        super().__init__(machine)
        self.name = f"checks:{check.name}"
        self.period, self.timeout = check.period, check.timeout
        self._check = check

    def read(self, state: ProbeState) -> Reading:
        return evaluate(self._check, *self.machine.run(self._check.arguments, self.timeout))


def find(machine: Machine) -> list[Probe]:
    return [Command(machine, check) for check in machine.config.checks]
