"""The local BMC, through `ipmitool`."""

from clusterd.probing.machine import Machine
from clusterd.probing.readings import AbsentError, ProbeError

_DEVICES = ("/dev/ipmi0", "/dev/ipmi/0", "/dev/ipmidev/0")


class FailedError(ProbeError):
    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output  # what it printed before it failed


def _has_device(machine: Machine) -> bool:
    return any(machine.path(device).exists() for device in _DEVICES)


def require(machine: Machine) -> None:
    if not (_has_device(machine) or machine.tool("ipmitool")):
        raise AbsentError("no /dev/ipmi0, and no ipmitool")


def ask(machine: Machine, timeout: float, *arguments: str) -> str:
    status, output = machine.run(["ipmitool", *arguments], timeout)
    if status and "Could not open device" in output and not _has_device(machine):
        raise AbsentError("no /dev/ipmi0")
    if status:
        raise FailedError(f"ipmitool {arguments[0]} exited with {status}: {output[-200:]}", output)
    return output
