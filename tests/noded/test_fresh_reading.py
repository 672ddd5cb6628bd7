"""The server asks a real agent to read its node now."""

from types import SimpleNamespace

import grpc
import pytest

from clusterd.core.model.policy import Policy, Strategy
from clusterd.noded import probes
from clusterd.noded.tail import BATCH_BYTES
from clusterd.wire.agent_pb2 import AgentMessage, AgentReport
from clusterd.wire.agent_pb2_grpc import NodeAgentsStub
from tests.support.agents import append, listening, noded
from tests.support.server import Server
from tests.support.taskd import Leader
from tests.support.waiting import eventually

NEVER = 3600
XID = "NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus."
# It takes its status, notes that it has begun, and ends only when there is no hold.
CHECK = """#!/bin/sh
PATH=/usr/bin:/bin
status=$(cat "$0.status")
echo >> "$0.runs"
while [ -e "$0.hold" ]; do sleep 0.01; done
exit $status
"""


def checked(host, timeout=NEVER):
    """A site whose one check runs only on request."""
    host.write("check.status", "0")
    host.write("check", CHECK).chmod(0o755)
    check = {"name": "a", "command": str(host.root / "check"), "period": NEVER, "timeout": timeout}
    return {"checks": [check], "periods": {}}


def runs(host):
    return len((host.root / "check.runs").read_text())


def codes(report):
    return {fault.code for fault in report.faults}


async def test_it_answers_with_or_without_a_change(host, build):
    host.install(build("nvml"), "lib/libnvidia-ml.so.1")
    kinds = ("nvml", "kernel-log")
    async with host.agent(*kinds, periods=dict.fromkeys(kinds, NEVER)) as server:
        server.ask(1)
        assert await server.answer(1) == server.reports[0]
        host.set(0, failed=1)
        append(host.root / "dev/kmsg", *["x" * 99] * (BATCH_BYTES // 2), XID)
        server.ask(2)
        assert codes(await server.answer(2)) == {"gpu-remap-failed", "79"}


async def test_a_reading_that_began_earlier_is_no_answer(host):
    async with host.agent("checks", **checked(host)) as server:
        hold = host.write("check.hold", "")
        server.ask(1)
        await server.until(lambda: runs(host) == 2)
        host.write("check.status", "2")
        server.ask(2)
        beats = server.beats
        await server.until(lambda: server.beats > beats + 3)
        hold.unlink()
        assert codes(await server.answer(2)) == {"check-critical"}


@pytest.mark.parametrize(
    ("file", "cause"), [("check.status", "status 3"), ("check.hold", "within 1 s")]
)
async def test_a_probe_that_fails_or_hangs_leaves_it_unanswered(host, file, cause):
    async with host.agent("checks", **checked(host, timeout=1)) as server:
        host.write(file, "3")
        server.ask(1)
        await server.complains("checks:a", cause)
        server.ask(2)
        beats = server.beats
        await server.until(lambda: server.beats > beats + 3)
        assert server.answers == {}


async def test_one_server_s_request_is_not_answered_to_the_next(host):
    host.write("site.yaml", str(only_checks(host)))
    async with listening() as first:
        address = first.address
    with noded("--server", address, *host.flags, env=host.env):
        async with listening(address) as first:
            await first.report(lambda report: not report.probe_errors)
            hold = host.write("check.hold", "")
            first.ask(1)
            await first.until(lambda: runs(host) == 2)
        async with listening(address) as second:
            await second.report()
            hold.unlink()
            await second.until(lambda: second.beats > 10)
            second.ask(2)
            await second.answer(2)
            assert list(second.answers) == [2]


def only_checks(host):
    return checked(host) | {"disable": [kind for kind in probes.modules() if kind != "checks"]}


async def test_an_agent_of_the_first_release_is_not_asked():
    async with listening() as server, grpc.aio.insecure_channel(server.address) as channel:
        call = NodeAgentsStub(channel).Attend()
        await call.write(AgentMessage(node="n1", report=AgentReport()))
        await call.read()
        await server.report()
        server.ask(1)
        await call.done_writing()
        assert await call.read() is grpc.aio.EOF


async def test_a_restart_in_place_waits_for_the_answer_and_no_longer(tmp_path):
    strategies = frozenset({Strategy.IN_PLACE, Strategy.RECOVER})
    log = tmp_path / "kernel.log"
    log.touch()
    with Server(tmp_path, in_place_delay=NEVER) as server:
        server.add_job("llm", Policy(process_recovery=True, strategies=strategies))
        flags = ["--server", server.grpc, "--node", "llm-n1", "--state-dir", tmp_path / "agent"]
        with noded(*flags, "--virtual-devices", 8, "--kernel-log", log):
            await eventually(lambda: server.get("/api/v1/nodes/llm-n1")["devices"])
            leader = await Leader(server, SimpleNamespace(uid="llm")).connect()
            await leader.fault(9)
            await leader.signal("stopTrain")
            await leader.stopped()
            assert list((await leader.signal("globalFault")).nodeRankIds) == []
            await leader.close()
        assert "Traceback" not in server.log
