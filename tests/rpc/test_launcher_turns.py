"""How one job's launchers share the server, on streams whose pace the test sets."""

import asyncio

import pytest

from clusterd.core.model.events import Reply
from clusterd.drivers.launcher.protocol import (
    LauncherLeft,
    LauncherStated,
    Ordered,
    OrderKind,
    Orders,
)
from clusterd.rpc import launchers
from clusterd.rpc.launchers import AT_ONCE
from clusterd.wire.launch_pb2 import LauncherMessage, LauncherOrders

IDENTITY = {"launcher": "a", "ranks_per_pod": 1, "address": "a", "job_name": "a", "node": "a"}
STATUS = {"port": 1000}


class Engine:
    def __init__(self):
        self.asked, self.posted, self.places = [], [], asyncio.Semaphore(0)

    def listen(self, listener):
        self.tell = listener

    async def ask(self, request):
        self.asked.append(request)
        return Reply()

    async def room(self):
        await self.places.acquire()

    def post(self, event):
        self.posted.append(event)


class Call:
    identity = "job large"

    def __init__(self, job, pod_rank, pods):
        identity = IDENTITY | {"job": job, "pod_rank": pod_rank, "pods": pods}
        self.unread, self.reads, self.kind = asyncio.Queue(), asyncio.Event(), None
        self.unread.put_nowait(LauncherMessage(identity=identity, status=STATUS))
        self.reads.set()

    def peer(self):
        return "ipv4:10.0.0.7:4000"

    async def read(self):
        return await self.unread.get()

    async def write(self, message):
        self.kind = message.kind
        await self.reads.wait()

    async def abort(self, code, text):
        self.kind = code


async def settle():
    for _ in range(500):
        await asyncio.sleep(0)


@pytest.fixture
def engine():
    return Engine()


@pytest.fixture
def service(engine):
    return launchers.LauncherService(engine)


@pytest.fixture
async def calls(service, monkeypatch):
    """A hundred of a large job, and last that of a small one."""
    monkeypatch.setattr(launchers, "LONGEST_TURN", 1000)
    monkeypatch.setattr(launchers, "SILENCE", 1000)
    calls = [*(Call("large", pod_rank, 100) for pod_rank in range(100)), Call("small", 0, 1)]
    tasks = [asyncio.create_task(service.Attend(None, call)) for call in calls]
    await settle()
    yield calls
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


async def halt_while_none_reads(engine, calls):
    for call in calls:
        call.reads.clear()
    for job in ("large", "small"):
        engine.tell(Ordered(job, Orders(OrderKind.HALT)))
    await settle()


def told(calls):
    return sum(call.kind == LauncherOrders.HALT for call in calls)


async def test_a_small_jobs_order_passes_those_of_a_large_one(engine, calls):
    await halt_while_none_reads(engine, calls)
    assert (told(calls[:-1]), told(calls[-1:])) == (AT_ONCE, 1)


async def test_launchers_that_do_not_read_keep_no_order_from_their_peers(
    engine, calls, monkeypatch
):
    monkeypatch.setattr(launchers, "LONGEST_TURN", 0)
    await halt_while_none_reads(engine, calls)
    assert told(calls) == len(calls)


async def test_a_small_jobs_status_passes_those_of_a_large_one(engine, calls):
    for call in calls:
        call.unread.put_nowait(LauncherMessage(status=STATUS))
    await settle()
    for _ in range(AT_ONCE + 1):
        engine.places.release()
    await settle()
    assert [event.job for event in engine.posted] == ["large"] * AT_ONCE + ["small"]


async def test_a_launcher_whose_status_waits_its_turn_is_not_silent(engine, service, calls):
    calls[0].unread.put_nowait(LauncherMessage(status=STATUS))
    await settle()
    for _ in range(10):
        service._check_silence()
    engine.places.release()
    await settle()
    about_it = [type(e) for e in engine.posted if e.stream == 1]
    assert about_it == [LauncherStated]
    assert sum(isinstance(event, LauncherLeft) for event in engine.posted) == len(calls) - 1


async def test_the_core_learns_where_a_launcher_calls_from(engine, calls):
    assert engine.asked[0].origin == "job large (10.0.0.7)"
