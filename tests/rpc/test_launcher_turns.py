"""How one job's launchers share the server, on streams whose pace the test sets."""

import asyncio

import grpc
import pytest

from clusterd.core.model.events import Reply
from clusterd.drivers.launcher.protocol import (
    LauncherLeft,
    LauncherStated,
    Ordered,
    OrderKind,
    Orders,
)
from clusterd.rpc import launcher_streams, launchers
from clusterd.rpc.launcher_streams import AT_ONCE
from clusterd.wire.launch_pb2 import LauncherMessage, LauncherOrders

IDENTITY = {"launcher": "a", "ranks_per_pod": 1, "address": "a", "job_name": "a", "node": "a"}
STATUS = {"port": 1000}
PODS = 3 * AT_ONCE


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
def longest_turn():
    return 1000


@pytest.fixture
async def calls(service, longest_turn, monkeypatch):
    """Those of a large job, and last that of a small one."""
    monkeypatch.setattr(launcher_streams, "LONGEST_TURN", longest_turn)
    monkeypatch.setattr(launchers, "SILENCE", 1000)
    calls = [*(Call("large", pod_rank, PODS) for pod_rank in range(PODS)), Call("small", 0, 1)]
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


@pytest.mark.parametrize("longest_turn", [0])
async def test_launchers_that_do_not_read_keep_no_order_from_their_peers(engine, calls):
    await halt_while_none_reads(engine, calls)
    assert told(calls) == len(calls)


async def test_a_small_jobs_status_passes_those_of_a_large_one(engine, calls):
    for call in calls:
        call.unread.put_nowait(LauncherMessage(status=STATUS))
    await settle()
    engine.places.release()
    await settle()
    assert [event.job for event in engine.posted] == ["small"] + ["large"] * AT_ONCE


async def test_a_launcher_whose_news_waits_its_turn_is_not_silent(engine, service, calls):
    calls[0].unread.put_nowait(LauncherMessage(failed_check="too slow"))
    await settle()
    for _ in range(10):
        service._check_silence()
    await settle()
    left = [event.stream for event in engine.posted if isinstance(event, LauncherLeft)]
    assert sorted(left) == list(range(2, len(calls) + 1))


async def test_the_core_gets_a_launchers_last_status_before_it_leaves(engine, calls):
    for leaving in (False, True):
        calls[0].unread.put_nowait(LauncherMessage(status=STATUS | {"leaving": leaving}))
    calls[0].unread.put_nowait(None)
    await settle()
    assert [type(event) for event in engine.posted] == [LauncherStated, LauncherLeft]
    assert engine.posted[0].status.leaving


async def test_a_later_status_that_is_nonsense_ends_only_its_own_call(engine, calls):
    calls[0].unread.put_nowait(LauncherMessage(status=STATUS | {"generation": 1}))
    calls[1].unread.put_nowait(LauncherMessage(status=STATUS))
    engine.places.release()
    await settle()
    assert calls[0].kind is grpc.StatusCode.INVALID_ARGUMENT
    assert [(type(event), event.stream) for event in engine.posted] == [
        (LauncherStated, 2),
        (LauncherLeft, 1),
    ]


async def test_alike_statuses_keep_their_own_ports_and_paces(engine, calls):
    for number, call in enumerate(calls[:3], 1):
        call.unread.put_nowait(LauncherMessage(status={"port": number, "step_seconds": number}))
    engine.places.release()
    await settle()
    found = [(event.status.port, event.status.step_seconds) for event in engine.posted]
    assert found == [(1, 1), (2, 2), (3, 3)]


async def test_a_launcher_that_reads_again_gets_the_latest_orders(engine, calls):
    await halt_while_none_reads(engine, calls)
    engine.tell(Ordered("large", Orders(OrderKind.END)))
    for call in calls:
        call.reads.set()
    await settle()
    assert {call.kind for call in calls[:-1]} == {LauncherOrders.END}


@pytest.mark.parametrize(("kind", "is_heard"), [(OrderKind.HALT, True), (OrderKind.RUN, False)])
async def test_statuses_wait_only_for_the_orders_that_start_a_generation(
    engine, calls, kind, is_heard
):
    for call in calls:
        call.reads.clear()
    engine.tell(Ordered("large", Orders(kind, 1, members={"a": 0})))
    calls[0].unread.put_nowait(LauncherMessage(status=STATUS))
    engine.places.release()
    await settle()
    assert bool(engine.posted) == is_heard
    for call in calls:
        call.reads.set()
    await settle()
    assert len(engine.posted) == 1


async def test_the_core_learns_where_a_launcher_calls_from(engine, calls):
    assert engine.asked[0].origin == "job large (10.0.0.7)"
