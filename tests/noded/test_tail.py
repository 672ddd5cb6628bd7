import socket
import time

import pytest

from clusterd.noded import tail
from clusterd.noded.probes.kernel_log import KernelLog
from clusterd.noded.rules import Rules
from clusterd.noded.state import SavedState
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.config import Config
from clusterd.probing.machine import Machine
from tests.support.agents import append


def drain(source, state):
    return [line for _ in range(3) for line, _ in source.read(state)]


def test_a_file_is_followed_through_truncation_rotation_and_restarts(tmp_path):
    log, state = tmp_path / "log", {}
    log.write_text("history\n")
    source = tail.follow(log)
    assert drain(source, state) == []
    with log.open("a") as file:
        file.write("one\nhalf of ")
    assert drain(source, state) == ["one"]
    append(log, "two")
    assert drain(source, state) == ["half of two"]
    log.write_text("truncated, and then longer than before\n")
    assert drain(source, state) == ["truncated, and then longer than before"]
    log.rename(tmp_path / "log.1")
    append(tmp_path / "log.1", "last of the old")
    append(log, "first of the new")
    assert drain(source, state) == ["last of the old", "first of the new"]
    append(log, "while stopped")
    assert drain(tail.follow(log), state) == ["while stopped"]


@pytest.fixture
def kmsg(monkeypatch):
    """Like /dev/kmsg, a datagram socket gives one record for each read."""
    kernel, reader = socket.socketpair(socket.AF_UNIX, socket.SOCK_DGRAM)
    reader.setblocking(False)

    def reopen(*records):
        for sequence, age, *text in records:
            logged = int((time.monotonic() - age) * 1e6)
            line = text[0] if text else f"record {sequence}"
            kernel.send(f"4,{sequence},{logged},-;{line}\n SUBSYSTEM=pci\n".encode())
        return tail.Kmsg(reader.fileno())

    monkeypatch.setattr(time, "monotonic", lambda: 10_000)
    with kernel, reader:
        yield reopen


def test_a_restart_repeats_no_record_and_misses_none(kmsg):
    state = {}
    assert kmsg((1, 5000), (2, 90)).read(state) == [("record 1", 5000), ("record 2", 90)]
    again = kmsg((1, 5000), (2, 90), (3, 30))
    assert (again.read(state), again.overrun) == ([("record 3", 30)], False)
    later = kmsg((9, 1))
    assert (later.read(state), later.overrun) == ([("record 9", 1)], True)


def test_a_reading_that_leaves_records_says_so(kmsg, monkeypatch):
    monkeypatch.setattr(tail, "BACKLOG_RECORDS", 2)
    monkeypatch.setattr(tail, "follow", lambda _: kmsg((1, 0), (2, 0), (3, 0)))
    probe, state = KernelLog(Machine(Config())), {}
    assert [probe.read(state).partial for _ in range(2)] == [True, False]


def test_what_was_logged_long_before_the_first_start_is_shown_and_evicts_nobody(kmsg, monkeypatch):
    ages = {119: 5000, 94: 120, 79: 120, 8: 5}
    lines = [
        (n, age, f"NVRM: Xid (PCI:0000:01:00): {xid}, x")
        for n, (xid, age) in enumerate(ages.items())
    ]
    monkeypatch.setattr(tail, "follow", lambda _: kmsg(*lines))
    tracker = FaultTracker(Rules(Config()), SavedState())
    tracker.take("kernel-log", KernelLog(Machine(Config())).read({}), 1e9)
    assert {fault.code: fault.level for fault in tracker.report().faults} == {
        "119": "NotHandleFault",
        "79": "SeparateNPU",
        "8": "RestartBusiness",
    }
