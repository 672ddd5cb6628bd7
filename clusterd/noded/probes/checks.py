"""A site's own commands, with the exit statuses of Nagios plugins."""

from clusterd.probing.config import Check
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import ProbeError, Reading, host_fault

OK, WARNING, CRITICAL = 0, 1, 2


class Command(Probe):
    def __init__(self, machine: Machine, check: Check) -> None:
        super().__init__(machine)
        self.detail, self.period, self.timeout = check.name, check.period, check.timeout
        self._check = check

    def read(self, state: ProbeState) -> Reading:
        check = self._check
        status, output = self.machine.run(check.arguments, self.timeout)
        if status == OK:
            return Reading()
        summary = output.strip().partition("\n")[0].partition("|")[0]  # metrics follow the `|`
        if status not in (WARNING, CRITICAL):
            raise ProbeError(f"exit status {status}: {summary}")
        code = "check-warning" if status == WARNING else "check-critical"
        level = check.warning if status == WARNING else check.critical
        return Reading([host_fault("Check", code, summary, check.name, level=level)])


def find(machine: Machine) -> list[Probe]:
    return [Command(machine, check) for check in machine.config.checks]
