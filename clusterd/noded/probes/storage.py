"""The status files of Huawei's DPC and DTFS storage clients."""

import re

from clusterd.probing.machine import Machine, read_text
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.queries import Queries
from clusterd.probing.readings import AbsentError, Family, ProbeError, Reading, host_fault

QUERY_LIMIT = 3

# Each client's keys, with the value that means a fault and that fault's code.
_CLIENTS = {
    "DPC": {"DPC_INTERNAL_ERROR": ("-12", "110001021"), "DPC_PROCESS_ERROR": ("-1", "110001020")},
    "DTFS": {"DTFS_PROCESS_ERROR": ("-1", "110001022"), "DTFS_LINK_ERROR": ("-1", "110001023")},
}
_INSTANCE = re.compile(r"\[instidx\s*=\s*(\d+)\]", re.I)


def _file(client: str) -> str:
    return f"/user/mind-cluster/{client.lower()}status/{client.lower()}_status_check"


def parse(client: str, text: str, age: float = 0) -> Reading:
    """One bad value leaves the client unread, and hides no other value's fault."""
    reading = Reading()
    _, *blocks = _INSTANCE.split(text)
    if not blocks or text.rfind("[") > text.rfind("]"):
        reading.mark_unread(client, f"the {client} status is empty or cut off")
    for instance, block in zip(blocks[::2], blocks[1::2], strict=True):
        for key, (faulty, code) in _CLIENTS[client].items():
            found = re.search(rf"{key}\s*:[ \t]*(\S+)", block, re.I)
            if not found or found[1] not in ("0", faulty):
                reading.mark_unread(client, f"instance {instance} has no known value for {key}")
            elif found[1] == faulty:
                message = f"instance {instance}: {key} is {faulty}"
                fault = host_fault("Storage", code, message, client, family=Family.PUBLIC, age=age)
                reading.conditions.append(fault)
    return reading


def read_saved(text: str) -> Reading | None:
    """A saved file has no history, so a fault in it counts as one that has lasted."""
    clients = [client for client in _CLIENTS if re.search(rf"\b{client}_\w+_ERROR", text, re.I)]
    if not clients or not _INSTANCE.search(text):
        return None
    return parse(clients[0], text, age=86400)


class Status(Probe):
    def __init__(self, machine: Machine) -> None:
        super().__init__(machine)
        self._texts = Queries[str, str](lambda c: read_text(machine.path(_file(c))), QUERY_LIMIT)

    def read(self, state: ProbeState) -> Reading:
        reading = Reading()
        state.update({c: True for c in _CLIENTS if self.machine.path(_file(c)).exists()})
        for client, text in self._texts.ask(state).items():
            if isinstance(text, ProbeError):
                reading.mark_unread(client, f"{client}: {text}")
                continue
            found = parse(client, text)
            reading.conditions += found.conditions
            for error in found.errors:
                reading.mark_unread(client, f"{client}: {error}")
        return reading


def find(machine: Machine) -> list[Probe]:
    if not any(machine.path(_file(client)).exists() for client in _CLIENTS):
        raise AbsentError("no DPC or DTFS status file in /user/mind-cluster")
    return [Status(machine)]
