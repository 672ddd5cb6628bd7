"""Agent processes that carry out a server's orders, with stand-ins for every command."""

import asyncio
import subprocess
import sys
from contextlib import asynccontextmanager

import psutil
import pytest
import yaml

from clusterd import codes
from clusterd.access.credentials import Credentials
from clusterd.core.model import events
from clusterd.core.model.config import Config, RepairMode, Repairs, Rescheduling
from clusterd.core.model.effects import NodeChanged, RepairOrdered
from clusterd.core.model.nodes import NodeFacts
from clusterd.core.model.repairs import Executor, RepairOrder, Step
from clusterd.engine.loop import Engine
from clusterd.noded.link import Link, target
from clusterd.noded.repair.orders import CUT_OFF
from clusterd.rpc.agents import AgentService
from clusterd.rpc.server import make_server
from tests.support.agents import append, listening, noded
from tests.support.json_store import JsonStore
from tests.support.process import clean_environment
from tests.support.waiting import eventually, running

# Notes its call, waits while `hold` exists, and then does what `<step>.sh` says.
STAND_IN = """#!/bin/sh
PATH=/usr/bin:/bin
cd "$(dirname "$0")"
echo $$ > pid
echo "$*" >> calls
while [ -e hold ]; do sleep 0.02; done
[ ! -e "$1.sh" ] || . "./$1.sh"
"""


def xid(bus, number):
    return f"NVRM: Xid (PCI:0000:{bus}:00): {number}, pid=1, name=python, detail"


def found(report):
    return {(fault.unit, fault.code) for fault in report.faults}


class Node:
    def __init__(self, host):
        self.host, self.log = host, host.root / "dev/kmsg"
        tool = host.write("stand-in", STAND_IN)
        tool.chmod(0o755)
        self.repair = {
            "reset": [str(tool), "reset", "--gpus={ids}", "{addresses}"],
            "reboot": [str(tool), "reboot"],
            "check": [str(tool), "check"],
        }
        self.flags = [*host.flags, "--node", "n1", "--virtual-devices", 3, "--kernel-log", self.log]

    @property
    def calls(self):
        path = self.host.root / "calls"
        return path.read_text().splitlines() if path.exists() else []

    @property
    def command(self):
        return psutil.Process(int((self.host.root / "pid").read_text()))

    def hold(self):
        self.host.write("hold", "")

    def let_go(self):
        (self.host.root / "hold").unlink(missing_ok=True)

    @asynccontextmanager
    async def running(self, **site):
        site = {"repair": self.repair, "periods": {"kernel-log": 600}} | site
        self.host.write("site.yaml", yaml.dump(site))
        async with listening() as server:
            with noded("--server", server.address, *self.flags, env=self.host.env) as process:
                await server.report()
                server.process = process
                yield server


@pytest.fixture
def node(host):
    made = Node(host)
    yield made
    made.let_go()


async def test_a_reset_ends_the_faults_of_its_devices_only(node):
    node.host.write("sys/class/dmi/id/product_serial", "SN-1\n")
    async with node.running() as server:
        assert server.reports[-1].steps == {"reset", "reboot", "check"}
        assert server.reports[-1].serial == "SN-1"
        append(node.log, xid(10, 119), xid(11, 119), xid(12, 48))
        error, report = await server.carry_out("a", "reset", "2", "0")
        assert (error, found(report)) == ("", {("1", "119")})
        assert (await server.carry_out("b", "check"))[0] == ""
        assert (await server.carry_out("c", "reboot"))[0] == ""
    assert node.calls == ["reset --gpus=0,2 0000:10:00.0,0000:12:00.0", "check", "reboot"]


async def test_faults_outlast_a_reset_that_fails_and_come_with_the_answer_if_they_recur(node):
    often = [{"codes": [94], "times": 1, "window": 60, "level": "ManuallySeparateNPU"}]
    async with node.running(frequencies=often) as server:
        append(node.log, xid(10, 119), xid(10, 48), xid(10, 94))
        node.host.write("reset.sh", "seq 100000; echo In use by another client >&2; exit 255")
        error, report = await server.carry_out("a", "reset", "0")
        assert error == "stand-in exited with 255: 99999 | 100000 | In use by another client"
        assert found(report) == {("0", "119"), ("0", "48"), ("0", "94")}
        node.host.write("reset.sh", f"echo '{xid(10, 119)}' >> {node.log}")
        error, report = await server.carry_out("b", "reset", "0")
        assert (error, found(report)) == ("", {("0", "119"), ("0", "94")})


async def test_orders_that_are_refused(node):
    node.repair = {"reset": [*node.repair["reset"], "{uuids}"]}
    async with node.running() as server:
        for number, (order, boot, why) in enumerate(
            [
                (("reset", "0"), "boot-0", "another boot"),
                (("check",), "", "another boot"),
                (("reboot",), None, "permits no reboot"),
                (("power-cycle",), None, "permits no power-cycle"),
                (("reset",), None, "names no device"),
                (("reset", "0", "--all"), None, "has no device --all"),
                (("reset", "0"), None, "needs {uuids}"),
            ]
        ):
            assert why in (await server.carry_out(f"o{number}", *order, boot=boot))[0]
    assert node.calls == []


async def test_without_a_section_only_a_reading_is_permitted(node):
    node.repair = {}
    node.host.write("sys/class/dmi/id/product_serial", "To Be Filled By O.E.M.\n")
    async with node.running() as server:
        assert (server.reports[-1].steps, server.reports[-1].serial) == ({"check"}, "")
        assert "permits no reset" in (await server.carry_out("a", "reset", "0"))[0]
        append(node.log, xid(10, 79))
        error, report = await server.carry_out("b", "check")
        assert (error, found(report)) == ("", {("0", "79")})


async def test_an_order_for_another_executor_stays_on_the_server(node):
    async with node.running() as server:
        server.tell(RepairOrdered("n1", RepairOrder("a", Step.REBOOT, Executor.COMMAND, "boot-1")))
        await server.carry_out("b", "check")
    assert node.calls == ["check"]


async def test_a_repeat_gets_the_stored_result_even_after_a_restart(node):
    node.host.write("reboot.sh", "echo refused; exit 1")
    refused = "stand-in exited with 1: refused"
    async with node.running() as server:
        node.hold()
        server.order("a", "reset", "0")
        await server.until(lambda: node.calls)
        server.order("a", "reset", "0")
        node.let_go()
        assert (await server.result("a"))[0] == ""
        for _ in range(2):
            assert (await server.carry_out("b", "reboot"))[0] == refused
        server.process.kill()
    async with node.running() as server:
        assert (await server.result("b"))[0] == refused
        assert (await server.carry_out("a", "reset", "0"))[0] == ""
    assert [call.split()[0] for call in node.calls] == ["reset", "reboot"]


@pytest.mark.parametrize(
    ("step", "error", "runs"), [("reset", CUT_OFF, 1), ("reboot", CUT_OFF, 1), ("check", "", 2)]
)
async def test_an_order_that_the_agents_death_cut_off(node, step, error, runs):
    async with node.running() as server:
        node.hold()
        server.order("a", step, "0")
        await server.until(lambda: node.calls)
        server.process.kill()
    node.let_go()
    async with node.running() as server:
        assert (await server.carry_out("a", step, "0"))[0] == error
    assert len(node.calls) == runs


async def test_an_answer_reaches_the_next_server_unasked(node):
    node.host.write("site.yaml", yaml.dump({"repair": node.repair}))
    async with listening() as vacated:
        address = vacated.address
    with noded("--server", address, *node.flags, env=node.host.env):
        async with listening(address) as server:
            await server.report()
            await server.carry_out("a", "reset", "0")
        async with listening(address) as server:
            assert (await server.result("a"))[0] == ""
    assert len(node.calls) == 1


async def test_an_order_that_cannot_be_stored_is_not_run(node):
    (node.host.root / "state/state.new").mkdir(parents=True)
    async with node.running() as server:
        assert "cannot store the order" in (await server.carry_out("a", "reboot"))[0]
    assert node.calls == []


async def test_a_long_check_holds_up_nothing_and_gives_way_to_the_next_order(node):
    async with node.running() as server:
        node.hold()
        server.order("a", "check")
        await server.until(lambda: node.calls)
        command, beats = node.command, server.beats
        append(node.log, xid(11, 79))
        await server.report(lambda report: found(report) == {("1", "79")})
        await server.until(lambda: server.beats > beats + 2)
        server.order("b", "reboot")
        assert (await server.result("a"))[0] == "the order was withdrawn"
        assert not command.is_running()
        node.let_go()
        assert (await server.carry_out("b", "reboot"))[0] == ""
    assert node.calls == ["check", "reboot"]


async def test_commands_that_misbehave(node):
    node.repair |= {"check_timeout": "2s", "reset": ["no-such-tool"]}
    async with node.running() as server:
        assert "not installed" in (await server.carry_out("a", "reset", "0"))[0]
        node.host.write("check.sh", "trap '' TERM; echo stuck; sleep 60")
        error, _ = await server.carry_out("b", "check")
        assert error == "stand-in did not finish within 2 s: stuck"
        assert not psutil.pid_exists(int((node.host.root / "pid").read_text()))
        # It leaves a daemon behind, which keeps its output open.
        node.host.write("check.sh", "touch hold; while [ -e hold ]; do sleep 0.02; done &")
        assert (await server.carry_out("c", "check"))[0] == ""
        node.let_go()
        node.host.write("reboot.sh", "head -c 30000000 /dev/zero | tr '\\0' x; exit 3")
        error, _ = await server.carry_out("d", "reboot")
        assert error == f"stand-in exited with 3: {'x' * 199}…"
        node.host.write("reboot.sh", "kill -TERM $$")
        assert (await server.carry_out("e", "reboot"))[0] == ""


class Served:
    """The server's engine and its agent service. The platform has one node, which is empty."""

    def __init__(self):
        repairs = Repairs(RepairMode.ON, first_steps=codes.first_steps())
        self.engine = Engine(Config(rescheduling=Rescheduling.ON, repairs=repairs), JsonStore())
        self.engine.listen(self._hear)
        self.view = None

    def _hear(self, effect):
        if isinstance(effect, NodeChanged):
            self.view = effect.node
        elif isinstance(effect, RepairOrdered) and effect.order.step is Step.DRAIN:
            self.engine.post(events.RepairAnswered("n1", effect.order.id))

    async def repaired(self, times):
        await eventually(lambda: len(self.view.repairs) == times and self.view.lifecycle.in_service)
        repair = self.view.repairs[-1]
        return repair.outcome, [(taken.step, taken.error) for taken in repair.steps]


@pytest.fixture
async def served(node):
    made, server = Served(), make_server()
    # No heartbeat comes, so nothing may wait for one.
    AgentService(made.engine, 3600).add_to(server)
    node.flags += ["--server", f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"]
    node.host.write("site.yaml", yaml.dump({"repair": node.repair}))
    await server.start()
    async with running(made.engine.run()):
        made.engine.post(events.NodeSeen("n1", NodeFacts()))
        made.engine.post(events.Synced())
        yield made
        await server.stop(None)


async def test_from_a_fault_back_into_service(node, served):
    with noded(*node.flags, env=node.host.env):
        await eventually(lambda: served.view and served.view.devices)
        append(node.log, xid(11, 119))
        assert await served.repaired(1) == ("verified", [("reset", "")])
        node.host.write("reset.sh", "echo busy; exit 255")
        append(node.log, xid(10, 119))
        await eventually(lambda: served.view.repair and "reboot" in node.calls)
        await eventually(lambda: served.view.repair.answer == "")
    node.host.write("proc/sys/kernel/random/boot_id", "boot-2")
    with noded(*node.flags, env=node.host.env):
        steps = [("reset", "stand-in exited with 255: busy"), ("reboot", "")]
        assert await served.repaired(2) == ("verified", steps)
    assert " ".join(call.split()[0] for call in node.calls) == "reset check reset reboot check"


async def test_a_release_stops_the_check(node, served):
    node.host.write("check.sh", "touch checking; sleep 600")
    with noded(*node.flags, env=node.host.env):
        await eventually(lambda: served.view and served.view.devices)
        append(node.log, xid(11, 119))
        await eventually((node.host.root / "checking").exists)
        command = node.command
        await served.engine.ask(events.Release("ann", "it is needed", "n1"))
        await eventually(lambda: not command.is_running())
    assert served.view.lifecycle.in_service


async def test_a_diagnostic_that_skips_everything_has_not_passed(node):
    skipped = '{"DCGM Diagnostic": {"test_categories": []}}'
    node.host.write("check.sh", f"echo '{skipped}'")
    async with node.running() as server:
        assert (await server.carry_out("a", "check"))[0] == "the diagnostic skipped every test"


@pytest.mark.parametrize(
    ("server", "repair", "why"),
    [
        ("0.0.0.0", {"reboot": ["true"]}, "needs TLS"),
        ("0.0.0.0", {"check": ["true"]}, "needs TLS"),
        ("127.0.0.1", {"reboot": "built-in"}, "a virtual node"),
        ("127.0.0.1", {"reboot": "true; true"}, "repair.reboot"),
        ("127.0.0.1", {"check": "built-in"}, "repair.check"),
    ],
)
async def test_a_file_that_is_refused(node, server, repair, why):
    node.host.write("site.yaml", yaml.dump({"repair": repair}))
    command = [sys.executable, "-m", "clusterd", "noded", *map(str, node.flags)]
    options = {"env": clean_environment(), "capture_output": True, "text": True, "timeout": 60}
    async with listening() as own:
        command += ["--server", own.address.replace("127.0.0.1", server)]
        done = await asyncio.to_thread(subprocess.run, command, **options)
    assert done.returncode == 2
    assert why in done.stderr


def test_which_servers_are_trusted(tmp_path):
    def trusts(server, **credentials):
        return Link(target(server), "n1", Credentials(**credentials)).is_trusted

    assert all(map(trusts, ("127.0.0.1", "127.3.0.1:9", "::1", "localhost")))
    assert not any(map(trusts, ("192.0.2.1", "localhost.example", "127.0.0.1.example")))
    assert not trusts("server.example", fixed_token="a")
    assert trusts("server.example", ca_file=tmp_path / "ca.crt")
