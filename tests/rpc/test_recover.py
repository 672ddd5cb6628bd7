"""The Recover service over a real socket, with the real engine and SQLite behind it."""

import asyncio
import json
from contextlib import asynccontextmanager

import grpc
import pytest
from msgspec.structs import replace

from clusterd.core.model import effects, events
from clusterd.core.model.config import Config, Waits
from clusterd.core.model.faults import Fault, Level, Report
from clusterd.core.model.nodes import NodeFacts
from clusterd.core.model.pods import JobSpec, Pod, PodPhase
from clusterd.core.model.policy import Policy
from clusterd.drivers.mindcluster import messages
from clusterd.engine.loop import Engine
from clusterd.rpc import recover
from clusterd.store.database import open_database
from clusterd.store.sql import SqlStore
from clusterd.wire import recover_pb2 as pb
from clusterd.wire.recover_pb2_grpc import RecoverStub, add_RecoverServicer_to_server
from tests.support.story import strategies_in

JOB = "train"
WAITS = Waits(pre_exit_wait=0.05, in_place_delay=0.05, in_place_list_hold=0.05, signal_spacing=0.02)
POD_1 = tuple(range(8, 16))
LIMIT = 30


def ranks(numbers, kind="1"):
    return [pb.FaultRank(rankId=str(number), faultType=kind) for number in numbers]


def signal(kind, *actions, faulty=(), pods=(), **fields):
    return pb.ProcessManageSignal(
        jobId=JOB,
        signalType=kind,
        actions=actions,
        faultRanks=faulty,
        nodeRankIds=map(str, pods),
        **fields,
    )


def change(strategy, *actions, **fields):
    return signal("changeStrategy", "change_strategy", *actions, changeStrategy=strategy, **fields)


STOP = signal("stopTrain", "stop_train", faulty=ranks([9]))
GLOBAL = signal("globalFault", "on_global_rank", "fault_nodes_exit", faulty=ranks(POD_1), pods=[1])
RECOVER = change("recover", faulty=ranks(POD_1))


class Scene:
    """Plays the platform and the client of a job with two pods of eight ranks."""

    def __init__(self, engine, stub):
        self.engine, self.stub = engine, stub
        self.writes, self.ids, self.pods = [], [], {}
        self.me = pb.ClientInfo(jobId=JOB, role="taskd")
        engine.listen(self._hear)

    def _hear(self, effect):
        if isinstance(effect, effects.Write):
            self.writes.append(effect)
            self.engine.post(events.Written(effect))

    def place(self, rank, node):
        if old := self.pods.get(rank):
            self.engine.post(events.PodGone(old.uid))
        pod = Pod(node, JOB, "default", f"train-{rank}", rank, node, PodPhase.RUNNING)
        self.pods[rank] = replace(pod, devices=tuple("01234567"), wants=8)
        self.engine.post(events.NodeSeen(node, NodeFacts()))
        self.engine.post(events.PodSeen(self.pods[rank]))

    async def subscribe(self):
        self.stream = self.stub.SubscribeProcessManageSignal(self.me)
        await self.stream.initial_metadata()

    async def connect(self):
        assert (await self.stub.Init(self.me)).code == 0
        assert (await self.stub.Register(self.me)).code == 0
        await self.subscribe()

    async def next(self):
        """The next signal but for keep-alives. Its id goes to `ids`."""
        async with asyncio.timeout(LIMIT):
            while (message := await self.stream.read()).signalType == "keep-alive":
                pass
        self.ids.append(message.uuid)
        message.ClearField("uuid")
        return message

    async def fault(self, faulty, job=JOB):
        return await self.stub.ReportProcessFault(
            pb.ProcessFaultRequest(jobId=job, faultRanks=faulty)
        )

    async def stopped(self):
        await self.stub.ReportStopComplete(pb.StopCompleteRequest(jobId=JOB, status=pb.Status()))

    async def offer(self, *names):
        await self.stub.ReportRecoverStrategy(
            pb.RecoverStrategyRequest(jobId=JOB, strategies=names)
        )

    async def status(self, code, strategy, isolated=()):
        request = pb.RecoverStatusRequest(
            jobId=JOB, status=pb.Status(code=code), strategy=strategy, isolateRankIds=isolated
        )
        return await self.stub.ReportRecoverStatus(request)

    def written(self, kind):
        return [write for write in self.writes if isinstance(write, kind)]

    async def file_becomes(self, **fields):
        async with asyncio.timeout(LIMIT):
            while True:
                last = self.written(effects.RestartFile)[-1]
                if last == effects.RestartFile(last.job, **fields):
                    return
                await asyncio.sleep(0.005)

    def results(self):
        return [
            (write.strategy, write.succeeded) for write in self.written(messages.RecoveryResult)
        ]

    async def recover_pod_1(self):
        """From the signal that names the whole pod, to the order to replace it."""
        assert await self.next() == GLOBAL
        await self.file_becomes(ranks=POD_1)
        await self.fault(ranks(POD_1))
        await self.offer("exit", "dump", "recover")
        assert await self.next() == RECOVER


@asynccontextmanager
async def serving(folder, strategies, connect=True):
    policy = Policy("pytorch", strategies is not None, strategies_in(strategies or ""))
    with open_database(str(folder / "clusterd.db")) as database:
        engine, server = Engine(Config(WAITS), SqlStore(database)), grpc.aio.server()
        add_RecoverServicer_to_server(recover.RecoverService(engine), server)
        port = server.add_insecure_port("127.0.0.1:0")
        async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
            scene = Scene(engine, RecoverStub(channel))
            engine.post(events.JobSeen(JobSpec(JOB, "default", JOB, "AscendJob", 2, policy)))
            for rank in range(2):
                scene.place(rank, f"node-{rank}")
            engine.post(events.Synced())
            running = asyncio.create_task(engine.run())
            await engine.started.wait()
            await server.start()
            try:
                if connect:
                    await scene.connect()
                yield scene
            finally:
                engine.close()
                await running
                await server.stop(None)


@pytest.fixture(autouse=True)
def no_internal_errors(caplog):
    yield
    assert [r.message for r in caplog.get_records("call") if r.name.startswith("clusterd")] == []


async def test_a_process_crashes_and_its_pod_is_replaced(tmp_path):
    async with serving(tmp_path, "recover,dump") as scene:
        await scene.fault(ranks([9]))
        assert await scene.next() == STOP
        await scene.file_becomes(flushing=True)
        await scene.stopped()
        await scene.recover_pod_1()
        scene.place(1, "spare")
        await scene.file_becomes()
        await scene.status(0, "recover")
        assert scene.results() == [("recover", True)]
        assert [write.blame for write in scene.written(effects.BlamePod)] == ["software"]
        assert scene.ids == [scene.ids[0]] * 3


async def test_a_memory_fault_is_retried_in_vain(tmp_path):
    async with serving(tmp_path, "retry,recover") as scene:
        memory = ranks([9], "0")
        await scene.fault(memory)
        assert await scene.next() == signal("stopTrain", "stop_train", faulty=memory)
        await scene.stopped()
        assert await scene.next() == signal("globalFault", "on_global_rank", faulty=memory)
        await scene.fault(memory)
        await scene.offer("exit", "dump", "retry", "recover")
        assert await scene.next() == change("retry", faulty=memory, pods=[1])
        await scene.status(405, "retry")
        await scene.recover_pod_1()
        scene.place(1, "spare")
        await scene.status(0, "recover")
        assert scene.results() == [("retry", False), ("recover", True)]
        assert [write.blame for write in scene.written(effects.BlamePod)] == ["retry-fault"]
        first, second = dict.fromkeys(scene.ids)
        assert scene.ids == [first] * 3 + [second] * 2


async def test_a_device_breaks_and_the_recovery_fails(tmp_path):
    async with serving(tmp_path, "recover,dump") as scene:
        report = Report((Fault("E1", Level.SEPARATE, unit="1"),))
        scene.engine.post(events.FaultsReported("node-1", "device-plugin", report))
        pre_exit = signal("preExitProcess", "pre exit process", faulty=ranks([9]), pods=[1])
        assert await scene.next() == pre_exit
        await scene.fault(ranks([9]))
        assert await scene.next() == STOP
        await scene.stopped()
        await scene.recover_pod_1()
        await scene.status(406, "recover")
        assert await scene.next() == change("dump", faulty=ranks(POD_1), pods=[1])
        await scene.status(0, "dump")
        assert await scene.next() == change("exit", pods=[1], extraParams="dump_exit")
        scene.place(1, "spare")
        await scene.file_becomes(restarts=1)
        assert scene.results() == [("recover", False), ("dump", True)]
        assert scene.written(effects.BlamePod) == []
        assert scene.ids[0] not in scene.ids[1:]


async def test_a_process_crashes_and_restarts_in_place(tmp_path):
    async with serving(tmp_path, "recover-in-place") as scene:
        await scene.fault(ranks([9]))
        assert await scene.next() == STOP
        await scene.stopped()
        actions = "on_global_rank", "fault_nodes_exit"
        assert await scene.next() == signal("globalFault", *actions, faulty=ranks([9]))
        await scene.file_becomes(ranks=(9,), in_place=True)
        await scene.fault(ranks([9]))
        await scene.offer("exit", "dump", "recover")
        assert await scene.next() == change(
            "recover",
            "fault_nodes_restart",
            faulty=ranks([9]),
            pods=[1],
            extraParams="recover-in-place",
        )
        await scene.file_becomes()
        await scene.status(0, "recover")
        assert scene.results() == [("recover", True)]


async def test_a_job_scales_in_and_out_across_a_restart(tmp_path):
    async with serving(tmp_path, "downgrade") as scene:
        await scene.fault(ranks([9]))
        await scene.next()
        await scene.stopped()
        await scene.next()
        await scene.offer("exit", "downgrade", "upgrade")
        assert (await scene.next()).extraParams == '{"scale-in-strategy": "DP"}'
        await scene.status(201, "downgrade", map(str, POD_1))
        assert await scene.next() == signal("faultNodesExit", "fault_nodes_exit")
        await scene.status(0, "downgrade")
    async with serving(tmp_path, "downgrade", connect=False) as scene:
        await scene.subscribe()
        assert (await scene.next()).signalType == "faultNodesExit"
        scene.place(1, "spare")
        extra = '{"scale-out-strategy": "DP"}'
        assert await scene.next() == change(
            "upgrade", faulty=ranks(POD_1), pods=[1], extraParams=extra
        )


async def test_the_codes_before_registration(tmp_path):
    async with serving(tmp_path, None, connect=False) as scene:
        stub, stranger = scene.stub, pb.ClientInfo(jobId="nobody")
        replies = [
            await stub.Init(stranger),
            await stub.Init(scene.me),
            await stub.Register(scene.me),
            await scene.fault(ranks([9])),
            await scene.fault(ranks(["nine"]), job="nobody"),
            await stub.HealthCheck(stranger),
        ]
        assert [reply.code for reply in replies] == [502, 403, 408, 400, 400, 0]
        with pytest.raises(grpc.aio.AioRpcError) as refusal:
            await stub.SubscribeProcessManageSignal(scene.me).read()
        assert refusal.value.code() is grpc.StatusCode.UNKNOWN
        assert refusal.value.details() == "jobId=train not registed"


async def test_a_malformed_report_is_refused_with_its_cause_and_changes_nothing(tmp_path):
    async with serving(tmp_path, "recover") as scene:
        replies = [await scene.fault(ranks([rank])) for rank in ("", "-1", "9.0", "²", "9" * 5000)]
        assert all(reply.info.endswith("is not a rank") for reply in replies)
        replies += [
            await scene.fault(ranks([16])),
            await scene.fault(ranks([9], "3")),
            await scene.stub.ReportStopComplete(pb.StopCompleteRequest(jobId=JOB)),
            await scene.stub.ReportRecoverStatus(pb.RecoverStatusRequest(jobId=JOB)),
            await scene.status(201, "downgrade", ["all"]),
        ]
        assert {reply.code for reply in replies} == {409}
        assert (await scene.status(0, "recover")).code == 0
        await scene.fault(ranks([" 9"]))
        assert await scene.next() == STOP


async def test_the_newest_stream_wins_and_is_kept_alive_with_the_rounds_id(tmp_path, monkeypatch):
    monkeypatch.setattr(recover, "KEEP_ALIVE_PERIOD", 0.02)
    async with serving(tmp_path, "recover") as scene:
        assert await scene.stream.read() == signal("keep-alive")
        await scene.fault(ranks([9]))
        await scene.next()
        assert await scene.stream.read() == signal("keep-alive", uuid=scene.ids[0])
        old = scene.stream
        await scene.subscribe()
        assert (await scene.next(), scene.ids[1]) == (STOP, scene.ids[0])
        while await old.read() is not grpc.aio.EOF:
            pass
        assert await old.code() is grpc.StatusCode.OK


async def test_a_stress_test_and_its_verdict_for_an_operator_who_comes_late(tmp_path):
    asking = pb.StressTestRequest(jobID=JOB)
    async with serving(tmp_path, "recover") as scene:
        stub = scene.stub
        orders = stub.SubscribeNotifyExecStressTest(scene.me)
        await orders.initial_metadata()
        assert (await stub.StressTest(pb.StressTestParam(jobID=JOB))).code == 413
        request = pb.StressTestParam(jobID=JOB, stressParam={"node-1": pb.StressOpList(ops=[0])})
        assert [(await stub.StressTest(request)).code for _ in range(2)] == [0, 411]
        assert await scene.next() == signal("stopTrain", "pause_train", timeout=900)
        await scene.stopped()
        assert sorted(map(int, (await orders.read()).stressParam)) == list(POD_1)
        found = pb.StressTestRankResult(rankResult={"0": pb.StressTestOpResult(code="2")})
        await stub.ReplyStressTestResult(pb.StressTestResult(jobId=JOB, stressResult={"9": found}))
        kinds = [(await scene.next()).signalType for _ in range(3)]
        assert kinds == ["pauseStartAgent", "continueStartAgent", "stopTrain"]
    async with serving(tmp_path, "recover") as scene:
        verdict = await scene.stub.SubscribeStressTestResponse(asking).read()
        text, _, results = verdict.msg.partition(",result:")
        assert text == "stress test find fault, isolate node:map[node-1:{}]"
        assert json.loads(results) == {"node-1": {"1": {"rankResult": {"0": {"code": "2"}}}}}
