"""The training side of a recovery: TaskD's habits, and a client that a test steers."""

import asyncio

import grpc

from clusterd.wire import recover_pb2 as wire
from clusterd.wire.recover_pb2_grpc import RecoverStub
from tests.support.waiting import eventually

# When TaskD tries an order, until whichever pod has that rank by then takes it.
ORDER_TRIES = (0, 3, 6, 9, 12)
# How often it looks at its latest signal: by default, and at worst.
INTERVALS = (0.1, 0.5, 1)


class Manager:
    """Which signals TaskD acts on. It keeps only the latest, and ignores a repeat.

    A signal is a `ProcessManageSignal`. A report is never repeated, which is up to the caller.
    """

    def __init__(self):
        self.marked = set()  # ranks of the pods that have lost a process, until they are replaced
        self._latest = self._turn = None
        self._done = {}  # by each plugin
        self._in_turn = set()  # done by the plugin that has the turn, or had it last

    def receive(self, signal):
        if signal.signalType != "keep-alive":
            self._latest = signal

    @property
    def is_listening(self):
        return self._turn is None or (self._turn == "exit" and not self.marked)

    @property
    def awaited(self):
        """After an exit it obeys nothing until these pods are replaced."""
        return self.marked if self._turn == "exit" else set()

    def _is_new(self, plugin, mark):
        is_new, self._done[plugin] = self._done.get(plugin) != mark, mark
        return is_new

    def _once_in_turn(self, signal):
        mark = signal.signalType, signal.changeStrategy, *signal.actions
        is_new = mark not in self._in_turn
        self._in_turn.add(mark)
        return is_new

    def look(self):
        """Whether it acts on the latest signal now. Passing the turn on takes a look."""
        if (signal := self._latest) is None:
            return False
        kind, strategy = signal.signalType, signal.changeStrategy
        if self._turn == "stop":
            return self._look_while_stopped(signal, kind)
        if self._turn == "elastic" and strategy not in ("downgrade", "upgrade"):
            self._turn = self._done["elastic"] = None
            return kind == "faultNodesExit"
        if self._turn == "exit":
            self._turn = "exit" if self.marked else None
            return False
        if kind == "stopTrain":
            self._turn = "stop"
            return self._once_in_turn(signal)
        if kind in ("globalFault", "preExitProcess"):
            if (is_new := self._is_new("stop", signal.uuid)) and kind == "globalFault":
                self._in_turn.clear()
            return is_new
        if strategy in ("downgrade", "upgrade"):
            self._turn = "elastic"
            return self._is_new("elastic", True)
        if strategy == "exit":
            acts = self._is_new("exit", signal.uuid) and bool(signal.nodeRankIds)
            if acts:
                self._turn, self.marked = "exit", self.marked | set(map(int, signal.nodeRankIds))
            return acts
        if kind == "hot-switch" or strategy == "migration":
            return self._is_new("hot-switch", (kind, *signal.actions))
        if kind == "saveAndExit" or strategy:
            return self._is_new("recover", (signal.uuid, strategy))
        return kind == "killMaster"

    def _look_while_stopped(self, signal, kind):
        if kind in ("stopTrain", "faultNodesExit"):
            return self._once_in_turn(signal)
        if kind in ("globalFault", "changeStrategy", "preExitProcess"):
            self._turn, self._done["stop"] = None, signal.uuid
            if kind != "preExitProcess":
                self._in_turn.clear()
        return kind in ("globalFault", "preExitProcess")


class Leader:
    """Registers as TaskD does, and then says and expects what the test tells it to."""

    def __init__(self, server, job):
        self._server, self._id = server, job.uid
        self._channel = self._stub = self._stream = None

    async def connect(self):
        await self.close()
        quick = [(f"grpc.{bound}_reconnect_backoff_ms", 100) for bound in ("initial", "max")]
        self._channel = grpc.aio.insecure_channel(self._server.grpc, quick)
        self._stub, who = RecoverStub(self._channel), wire.ClientInfo(jobId=self._id, role="taskd")

        async def accepted(method):
            return (await method(who, wait_for_ready=True, timeout=60)).code == 0

        await eventually(lambda: accepted(self._stub.Init))
        assert await accepted(self._stub.Register)
        self._stream = self._stub.SubscribeProcessManageSignal(who)
        await self._stream.initial_metadata()
        return self

    async def close(self):
        if self._channel:
            await self._channel.close()

    async def signal(self, name):
        """The next signal, which must have this strategy or else this type."""
        async with asyncio.timeout(60):
            while (signal := await self._stream.read()).signalType == "keep-alive":
                pass
        assert (signal.changeStrategy or signal.signalType) == name, signal
        return signal

    async def fault(self, rank, kind=1):
        ranks = [{"rankId": str(rank), "faultType": str(kind)}]
        await self._report("ProcessFault", faultRanks=ranks)

    async def stopped(self):
        await self._report("StopComplete", status={"code": 0})

    async def offer(self, *strategies):
        await self._report("RecoverStrategy", strategies=strategies)

    async def result(self, strategy, code=0, **fields):
        await self._report("RecoverStatus", status={"code": code}, strategy=strategy, **fields)

    async def _report(self, what, **fields):
        request = getattr(wire, f"{what}Request")(jobId=self._id, **fields)
        assert (await getattr(self._stub, f"Report{what}")(request, timeout=60)).code == 0


def ranks(signal):
    return [int(fault.rankId) for fault in signal.faultRanks]
