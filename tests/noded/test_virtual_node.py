"""Agent processes that follow a log file and report over gRPC."""

import asyncio
import os
import subprocess
import sys

import pytest

from clusterd.core.model.faults import Level
from clusterd.noded.link import target
from tests.support.agents import append, listening, noded


def xid(bus, number):
    return f"[12.345678] NVRM: Xid (PCI:0000:{bus}:00): {number}, pid=1, name=python, detail"


def found(report):
    return {(fault.unit, fault.code) for fault in report.faults}


@pytest.fixture
def log(tmp_path):
    (tmp_path / "kern.log").write_text(xid("10", 48) + "\n")
    return tmp_path / "kern.log"


@pytest.fixture
def flags(log, tmp_path):
    state = tmp_path / ("long" * 30)
    return ["--node", "n1", "--virtual-devices", 2, "--kernel-log", log, "--state-dir", state]


async def test_faults_reach_the_server_and_outlive_restarts_of_both(log, flags, tmp_path):
    (tmp_path / "site.yaml").write_text("event_hold: 1")
    flags += ["--config", tmp_path / "site.yaml"]
    async with listening() as server:
        flags += ["--server", server.address]
        with noded(*flags, "--virtual-resource", "example.com/x") as agent:
            first = await server.report()
            assert (first.faults, first.probe_errors) == ((), ())
            assert [(d.id, d.bus, d.resource, d.virtual) for d in first.devices] == [
                ("0", "0000:10:00", "example.com/x", True),
                ("1", "0000:11:00", "example.com/x", True),
            ]
            append(log, xid("11", 79), xid("3b", 94))
            await server.until(
                lambda: {("1", "79"), ("0000:3b:00", "94")} in map(found, server.reports)
            )
            held = await server.report(lambda report: found(report) == {("1", "79")})
            assert held.faults[0].level is Level.SEPARATE
            await server.until(lambda: server.beats >= 2)
        assert agent.returncode == 0

    append(log, xid("10", 119))  # while neither runs
    with noded(*flags):
        async with listening(server.address) as server:
            await server.report()
            assert found(server.reports[0]) == {("1", "79"), ("0", "119")}
            assert held.faults[0] in server.reports[0].faults
        append(log, xid("10", 64))
        async with listening(server.address) as server:
            await server.report(lambda report: len(report.faults) == 3)
            released = await asyncio.to_thread(run, *flags, "--release", "0")
            assert released.stdout == "released 119 on device 0\nreleased 64 on device 0\n"
            await server.report(lambda report: found(report) == {("1", "79")})


async def test_ipv6_from_the_environment_and_a_damaged_state_file(tmp_path):
    (tmp_path / "state.json").write_text('{"boot": "')
    async with listening("[::1]:0") as server:
        env = os.environ | {"MINDX_SERVER_IP": server.address, "NODE_NAME": "from-env"}
        with noded("--virtual-devices", 0, "--state-dir", tmp_path, env=env):
            report = await server.report()
            second = await asyncio.to_thread(
                run, "--virtual-devices", 0, "--state-dir", tmp_path, env=env
            )
    assert server.events[0].node == "from-env"
    assert "are lost" in dict(report.probe_errors)["state"]
    assert (tmp_path / "state.unreadable").read_text() == '{"boot": "'
    assert (second.returncode, "another agent" in second.stderr) == (1, True)


def run(*flags, env=None):
    command = [sys.executable, "-m", "clusterd", "noded", *map(str, flags)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=60)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("10.0.0.1", "10.0.0.1:8899"),
        ("clusterd.svc:1", "clusterd.svc:1"),
        ("fd00::1", "[fd00::1]:8899"),
        ("[fd00::1]", "[fd00::1]:8899"),
        (" [::1]:9000\n", "[::1]:9000"),
    ],
)
def test_server_addresses(given, meant):
    assert target(given) == meant


@pytest.mark.parametrize("given", ["", "http://a", "a:0", "a:70000", "a:b", "unix:/x"])
def test_bad_server_addresses(given):
    with pytest.raises(ValueError, match="HOST:PORT"):
        target(given)
