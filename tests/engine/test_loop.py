import asyncio

import pytest

from clusterd.core.jobs import views
from clusterd.core.model import effects, events
from clusterd.core.model.config import Config
from clusterd.core.model.faults import Fault, FaultType, Level, Part, Report
from clusterd.core.model.nodes import NodeFacts
from clusterd.core.model.pods import JobSpec, Pod, PodPhase
from clusterd.core.model.policy import Policy, Strategy
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.signals import Result
from clusterd.engine import answers, inbox, loop
from clusterd.engine.leadership import Leadership
from clusterd.engine.port import PendingError, StoreError, UnavailableError
from tests.support.json_store import JsonStore

REPORT = messages.FaultReport("job", ((1, FaultType.OTHER),))


class Store(JsonStore):
    broken = False
    nearly_full = False  # only an empty commit works
    answers_lost = 0  # commits that work, but seem not to

    def commit(self, changes):
        if self.broken or (self.nearly_full and changes.entries):
            raise StoreError("the disk is full")
        super().commit(changes)
        if self.answers_lost and changes.entries:
            self.answers_lost -= 1
            raise StoreError("the connection broke")


class Rig:
    def __init__(self, leadership):
        self.leadership = leadership
        self.store, self.now, self.effects = Store(), 1000.0, []
        self.engine = loop.Engine(Config(), self.store, self, leadership)
        self.engine.listen(self.effects.append)

    def __call__(self):
        return self.now

    def follow_system(self):
        return 0

    def signals(self):
        return [e.signal.kind for e in self.effects if isinstance(e, messages.Send)]

    async def pass_time(self, seconds):
        self.now += seconds
        self.engine.post(events.AgentBeat("nobody"))
        await asyncio.sleep(0.01)

    async def until(self, condition):
        async with asyncio.timeout(30):
            while not condition():
                await self.pass_time(0.1)


@pytest.fixture
async def rig(request, monkeypatch):
    monkeypatch.setattr(answers, "PENDING_WAIT", 0.01)
    rig = Rig(getattr(request, "param", Leadership)())
    running = asyncio.create_task(rig.engine.run())
    policy = Policy(process_recovery=True, strategies=frozenset({Strategy.RECOVER}))
    rig.engine.post(events.JobSeen(JobSpec("job", "default", "job", "Job", 2, policy)))
    for rank in range(2):
        pod = Pod(f"p{rank}", "job", "default", f"p{rank}", rank, f"n{rank}", PodPhase.RUNNING)
        rig.engine.post(events.NodeSeen(pod.node, NodeFacts()))
        rig.engine.post(events.PodSeen(pod))
    rig.engine.post(events.Synced())
    await rig.engine.ask(messages.Init("job"))
    await rig.engine.ask(messages.Register("job", "taskd"))
    rig.engine.post(messages.Subscribed("job", 1, True))
    yield rig
    rig.engine.close()
    await running


async def test_a_signal_goes_out_only_once_it_is_stored(rig):
    stored_phases = []

    def look_in_the_store(effect):
        if isinstance(effect, messages.Send):
            stored_phases.append(rig.store.load().jobs[0].drivers["mindcluster"].flow.phase)

    rig.engine.listen(look_in_the_store)
    await rig.engine.ask(REPORT)
    assert stored_phases == ["stopping"]


async def test_what_can_be_observed_again_is_stored_later(rig):
    assert rig.store.load().pods == []
    await rig.until(lambda: len(rig.store.load().pods) == 2)


async def test_a_lost_store_holds_decisions_back_but_not_the_health_of_nodes(rig):
    rig.store.broken = True
    with pytest.raises(UnavailableError, match="the disk is full"):
        await rig.engine.ask(REPORT)
    fault = Fault("E1", Level.SEPARATE, unit="7")
    rig.engine.post(events.FaultsReported("n0", "plugin", Report((fault,))))
    await rig.until(
        lambda: getattr(rig.effects[-1], "node", None) and rig.effects[-1].node.findings
    )
    await rig.pass_time(3600)
    assert rig.signals() == []

    rig.store.broken = False
    await rig.until(lambda: not rig.engine.store_error)
    await rig.engine.ask(REPORT)
    assert rig.signals() == ["stop"]


ORDERS = [
    events.Isolate("ops", "why", "n1", evict=True),
    events.Pause("ops", "why"),
    events.Release("ops", "why", "n0"),
]


def journal(rig):
    return [e.entry.text for e in rig.effects if isinstance(e, effects.Journaled)]


@pytest.mark.parametrize("order", ORDERS, ids=lambda order: type(order).__name__)
async def test_an_order_that_is_refused_is_never_carried_out(rig, order):
    await rig.until(lambda: len(rig.store.load().pods) == 2)
    before, rig.store.broken = journal(rig), True
    for _ in range(2):  # the first is the one that finds out
        with pytest.raises(UnavailableError, match=r"^the disk is full"):
            await rig.engine.ask(order)
    rig.store.broken = False
    await rig.until(lambda: not rig.engine.store_error)
    await rig.engine.ask(messages.Init("job"))
    assert journal(rig) == before
    assert (await rig.engine.ask(order)).status is events.Status.OK
    assert journal(rig) != before


async def test_an_order_whose_own_commit_fails_is_pending_and_then_carried_out(rig):
    await rig.engine.ask(messages.Init("job"))
    rig.store.nearly_full = True
    unknown = events.Isolate("ops", "why", "nowhere")
    pending, refused = await asyncio.gather(
        rig.engine.ask(ORDERS[0]), rig.engine.ask(unknown), return_exceptions=True
    )
    assert (type(pending), refused.status) == (PendingError, events.Status.UNKNOWN_NODE)
    assert rig.store.load().node_records == {}
    rig.store.nearly_full = False
    await rig.until(lambda: "n1" in rig.store.load().node_records)


async def test_an_order_whose_commit_only_seemed_to_fail_is_answered(rig, monkeypatch):
    monkeypatch.setattr(answers, "PENDING_WAIT", 600)
    await rig.engine.ask(messages.Init("job"))
    rig.store.answers_lost = 1
    asking = asyncio.create_task(rig.engine.ask(ORDERS[1]))
    await rig.until(asking.done)
    assert (asking.result(), rig.store.answers_lost) == (events.Reply(), 0)
    assert sum("paused the server" in text for text in journal(rig)) == 1


async def test_a_report_made_once_while_the_store_is_lost_is_kept(rig):
    await rig.engine.ask(REPORT)
    rig.store.broken = True
    with pytest.raises(UnavailableError):
        await rig.engine.ask(ORDERS[1])
    with pytest.raises(PendingError):
        await rig.engine.ask(messages.StopReport("job", Result.OK))
    await rig.pass_time(3600)
    assert rig.signals() == ["stop"]
    rig.store.broken = False
    await rig.until(lambda: rig.signals() == ["stop", "global"])


async def test_after_a_freeze_the_client_gets_time_to_answer(rig):
    await rig.engine.ask(REPORT)
    await rig.pass_time(3600)
    await rig.engine.ask(messages.StopReport("job", Result.OK))
    assert rig.signals() == ["stop", "global"]


async def test_a_broken_listener_stops_nobody_else(rig, caplog):
    rig.engine._listeners.insert(0, lambda effect: 1 / 0)
    await rig.engine.ask(REPORT)
    assert rig.signals() == ["stop"]
    assert "ZeroDivisionError" in caplog.text


class Lease(Leadership):
    lapsed = False

    def holds(self):
        return not self.lapsed


@pytest.mark.parametrize("rig", [Lease], indirect=True)
async def test_no_deadline_passes_for_want_of_the_lease(rig):
    await rig.engine.ask(REPORT)
    await rig.until(lambda: len(rig.store.load().pods) == 2)
    await rig.pass_time(Config().waits.report_timeout - 10)
    rig.leadership.lapsed = True
    with pytest.raises(UnavailableError):
        await rig.engine.ask(messages.Init("job"))
    for _ in range(20):
        await rig.pass_time(1)

    rig.leadership.lapsed = False
    await rig.until(lambda: not rig.engine.store_error)
    await rig.engine.ask(messages.StopReport("job", Result.OK))
    assert rig.signals() == ["stop", "global"]


async def test_jobs_that_wait_for_the_store_cost_nothing_meanwhile(rig, monkeypatch):
    rig.store.broken = True
    with pytest.raises(UnavailableError):
        await rig.engine.ask(REPORT)
    rig.engine.post(
        events.FaultsReported("n1", "plugin", Report((Fault("E", Level.SEPARATE_NODE, Part.HOST),)))
    )
    await rig.until(lambda: any(isinstance(e, effects.JobFaultsChanged) for e in rig.effects))
    viewed, view = [], views.view
    monkeypatch.setattr(views, "view", lambda cx, job: viewed.append(job) or view(cx, job))
    for _ in range(5):
        await rig.pass_time(0.1)
    assert viewed == []

    rig.store.broken = False
    await rig.until(lambda: viewed and "stop" in rig.signals())


async def test_a_request_overtakes_a_flood_that_waits_for_room(rig):
    names = [f"flood-{number}" for number in range(50 * inbox.MAX_QUEUED)]

    async def observe(name):
        await rig.engine.room()
        rig.engine.post(events.NodeSeen(name, NodeFacts()))

    def seen():
        changed = (e.node.name for e in rig.effects if isinstance(e, effects.NodeChanged))
        return [name for name in changed if name.startswith("flood")]

    flood = [asyncio.create_task(observe(name)) for name in names]
    await asyncio.sleep(0)
    flood[-2].cancel()  # a waiter that has gone holds up nobody
    await rig.engine.ask(REPORT)
    assert len(seen()) <= 3 * inbox.MAX_QUEUED
    await flood[-1]
    await rig.engine.ask(messages.Init("job"))
    assert seen() == [*names[:-2], names[-1]]


async def test_heartbeats_keep_an_agent_alive_and_bring_a_silent_one_back(rig):
    async def state_after(seconds, *posted):
        rig.now += seconds
        for event in posted:
            rig.engine.post(event)
        await rig.engine.ask(messages.Init("job"))
        await rig.engine.ask(messages.Init("job"))
        views = [e.node for e in rig.effects if isinstance(e, effects.NodeChanged)]
        return [view.agent for view in views if view.name == "n0"][-1]

    assert await state_after(0, events.AgentReported("n0", Report())) == "reporting"
    for _ in range(100):
        assert await state_after(2, events.AgentBeat("n0")) == "reporting"
    assert [await state_after(2) for _ in range(31)][-3:] == ["reporting", "silent", "silent"]
    assert await state_after(2, events.AgentBeat("n0")) == "reporting"


@pytest.mark.parametrize(
    ("between", "batches"),
    [((), [1, inbox.MAX_QUEUED]), ((events.PodGone("p1"),), [inbox.MAX_QUEUED + 2, 0])],
)
async def test_in_a_flood_a_request_passes_reports_on_health_but_nothing_else(between, batches):
    waiting = inbox.Inbox()
    for event in (*[events.AgentBeat("n0")] * inbox.MAX_QUEUED, *between, REPORT):
        waiting.add((event, None))
    outside = asyncio.create_task(waiting.room())
    await asyncio.sleep(0)
    taken = [waiting.take(), waiting.take()]
    assert [len(batch) for batch in taken] == batches
    assert taken[0][-1][0] is REPORT
    await outside


async def test_the_platform_gets_room_before_agents_that_have_waited_longer():
    waiting = inbox.Inbox()
    for _ in range(inbox.MAX_QUEUED):
        waiting.add((events.AgentBeat("n0"), None))
    agents = [asyncio.create_task(waiting.room()) for _ in range(inbox.MAX_QUEUED)]
    platform = asyncio.create_task(waiting.room(first=True))
    await asyncio.sleep(0)
    waiting.take()
    await platform
    assert not agents[-1].done()
    waiting.take()
    await asyncio.gather(*agents)


async def test_requests_without_end_do_not_starve_a_flood():
    waiting = inbox.Inbox()
    for _ in range(inbox.MAX_QUEUED):
        waiting.add((events.AgentBeat("n0"), None))
    outside = asyncio.create_task(waiting.room())
    await asyncio.sleep(0)
    for _ in range(2):
        waiting.add((REPORT, None))
        waiting.take()
    assert not waiting
    await outside
