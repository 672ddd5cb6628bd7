"""The training side of a recovery, played over a real socket."""

import asyncio

import grpc

from clusterd.wire import recover_pb2 as wire
from clusterd.wire.recover_pb2_grpc import RecoverStub
from tests.support.waiting import eventually


class Leader:
    """What TaskD does in a job's first pod."""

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
