"""What every executor does with the core's orders, and what only a `RebootNode` does."""

import asyncio
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest

from clusterd.core.model.effects import NodeChanged, RepairOrdered
from clusterd.core.model.events import RepairAnswered
from clusterd.core.model.faults import Health
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.repairs import Executor, Repair, RepairOrder
from clusterd.executors.dispatch import Dispatcher
from tests.support.executors import rig_for
from tests.support.janitor import Janitor
from tests.support.kubernetes import plane
from tests.support.recording_engine import RecordingEngine
from tests.support.waiting import eventually, running

__all__ = ["plane"]

OURS = sorted({*Executor} - {Executor.AGENT, Executor.PLATFORM, Executor.DEVICE_PLUGIN})
janitor_only = pytest.mark.parametrize("rig", [Executor.REBOOT_NODE], indirect=True)


@pytest.fixture(scope="module")
def janitor(plane):
    return Janitor(plane)


@pytest.fixture(params=OURS)
async def rig(request, tmp_path):
    async with rig_for(request.param, tmp_path, request) as made:
        yield made


class Server:
    def __init__(self, rig):
        self.rig, self.engine, self.leads, self.asked = rig, RecordingEngine(), True, 0
        self.order = RepairOrder("1a-1", rig.step, rig.kind, "boot")
        executors = {(rig.step, rig.kind): rig.executor}
        self.dispatcher = Dispatcher(self.engine, SimpleNamespace(holds=self._holds), executors)

    def _holds(self):
        self.asked += 1
        return self.leads

    def show(self, order):
        repair = Repair(0, "it is broken", self.rig.step, order=order)
        self.engine.issue(NodeChanged(NodeView(self.rig.node, Health.FAULTY, repair=repair)))

    def give_order(self):
        self.engine.issue(RepairOrdered(self.rig.node, self.order))
        self.show(self.order)

    async def error(self, serve=True):
        await eventually(lambda: (serve and self.rig.serve()) or self.engine.events)
        [answer] = self.engine.seen(RepairAnswered)
        assert (answer.node, answer.order) == (self.rig.node, self.order.id)
        return answer.error


@asynccontextmanager
async def serving(rig):
    server = Server(rig)
    async with running(server.dispatcher.run()):
        yield server


async def test_it_acts_once_on_the_order_and_never_on_a_view(rig):
    async with serving(rig) as server:
        server.show(server.order)
        await asyncio.sleep(0)
        server.give_order()
        server.show(server.order)
        assert await server.error() == ""
    assert rig.acted() == 1


async def test_a_refusal_ends_the_attempt_and_says_why(rig):
    rig.refuse()
    async with serving(rig) as server:
        server.give_order()
        assert "in lockdown" in await server.error()
    assert rig.acted() == 0


@pytest.mark.parametrize("is_withdrawn", [False, True])
async def test_it_acts_only_while_it_leads_and_the_order_stands(rig, is_withdrawn):
    async with serving(rig) as server:
        server.leads = False
        server.give_order()
        await eventually(lambda: server.asked > 1)
        assert rig.acted() == 0
        server.show(None if is_withdrawn else server.order)
        server.leads = True
        assert await server.error() == ""
    assert rig.acted() == (not is_withdrawn)


@janitor_only
async def test_a_repeated_order_finds_its_reboot_node(rig):
    async with serving(rig) as server:
        server.give_order()
        await eventually(rig.acted)
    async with serving(rig) as server:
        server.give_order()
        assert await server.error() == ""
    assert rig.acted() == 1


@janitor_only
@pytest.mark.parametrize("is_sent", [False, True])
async def test_a_reboot_node_that_is_called_off_in_time_is_deleted(rig, is_sent):
    async with serving(rig) as server:
        server.give_order()
        [found] = await eventually(lambda: rig.janitor.asked_for(rig.node))
        if is_sent:
            rig.janitor.signal(found)
            asked = server.asked
            await eventually(lambda: server.asked > asked + 1)
        server.show(None)
        await server.error(serve=False)
    assert rig.acted() == is_sent


@janitor_only
async def test_an_earlier_servers_reboot_node_is_called_off_too(rig):
    async with serving(rig) as server:
        server.give_order()
        await eventually(rig.acted)
    async with serving(rig) as server:
        server.show(server.order)  # in a pause, the core does not repeat it
        server.show(None)
        await eventually(lambda: not rig.acted())
    assert not server.engine.events


@janitor_only
async def test_a_reboot_node_that_someone_deletes_is_not_made_again(rig):
    async with serving(rig) as server:
        server.give_order()
        [found] = await eventually(lambda: rig.janitor.asked_for(rig.node))
        rig.janitor.delete(found)
        assert "was deleted" in await server.error(serve=False)
    assert rig.acted() == 0
