"""Replicas on a real Postgres and API server, the ways to hurt them, and jobs that keep failing."""

import asyncio
import contextlib
import signal
import time
from collections import Counter

import grpc
import httpx
import psycopg

from clusterd.wire import recover_pb2 as wire
from clusterd.wire.recover_pb2_grpc import RecoverStub
from tests.support import kubernetes_objects as make
from tests.support.ascend_cluster import new_nodes, outcome
from tests.support.kubernetes_server import KubernetesServer
from tests.support.taskd import INTERVALS, Manager
from tests.support.waiting import eventually

RETRY = 0.02
START_UP = 0.3  # of a successor
PATIENCE = 30  # MindIO's, for each signal
CHANNEL = [(f"grpc.{bound}_reconnect_backoff_ms", 100) for bound in ("initial", "max")]


class Cable:
    """Forwards a port of its own to Postgres, until it is cut."""

    def __init__(self, port):
        self._port, self._ends, self.is_cut = port, set(), False

    async def plug(self):
        self._server = await asyncio.start_server(self._join, "127.0.0.1", 0)
        return self._server.sockets[0].getsockname()[1]

    def cut(self):
        self.is_cut = True
        for end in self._ends:
            end.transport.abort()

    def unplug(self):
        self._server.close()
        self.cut()

    async def _join(self, reader, writer):
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            if not self.is_cut:
                far_reader, far_writer = await asyncio.open_connection("127.0.0.1", self._port)
                await asyncio.gather(self._pump(reader, far_writer), self._pump(far_reader, writer))

    async def _pump(self, reader, writer):
        self._ends.add(writer)
        with contextlib.suppress(OSError), contextlib.closing(writer):
            while data := await reader.read(65536):
                writer.write(data)
        self._ends.discard(writer)


class Replica(KubernetesServer):
    async def state(self):
        with contextlib.suppress(httpx.HTTPError):
            return (await self.call("GET", "/healthz")).json()["status"]
        return "away"

    async def call(self, method, path, **options):
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=10) as client:
            return await client.request(method, f"{self.url}{path}", **options)


class Replicas:
    def __init__(self, home, plane, space, postgres, count, lease):
        self.plane, self.space, self.postgres, self.lease = plane, space, postgres, lease
        self._home, self._count, self.url = home, count, postgres.new_database()
        self.all, self._stack = [], contextlib.ExitStack()

    async def __aenter__(self):
        front, _, back = self.url.rpartition(":")
        port, _, name = back.partition("/")
        for number in range(self._count):
            (home := self._home / f"replica-{number}").mkdir()
            cable = Cable(int(port))
            database = f"{front}:{await cable.plug()}/{name}"
            replica = Replica(home, self.plane.kubeconfig, database=database, lease=self.lease)
            replica.cable, replica.name = cable, home.name
            replica.env |= {"POD_NAME": home.name, "POD_NAMESPACE": self.space}
            spec = {"containers": [{"name": "clusterd", "image": "clusterd"}]}
            metadata = {"namespace": self.space, "name": home.name}
            self.plane.admin.create({"kind": "Pod", "metadata": metadata, "spec": spec})
            self.all.append(self._stack.enter_context(replica))
            self._stack.callback(cable.unplug)
        return self

    async def __aexit__(self, *_):
        self._stack.close()

    async def settled(self):
        """Waits until one replica leads and the others stand by. Returns the leader."""

        async def leader():
            states = [await replica.state() for replica in self.all]
            whole = sorted(states) == ["ok"] + ["standby"] * (self._count - 1)
            return whole and self.all[states.index("ok")]

        return await eventually(leader)

    def labelled(self):
        pods = self.plane.admin.items("Pod", self.space, "clusterd/leader=true")
        return [pod["metadata"]["name"] for pod in pods]

    def count(self, table, where):
        with psycopg.connect(self.url) as connection:
            return connection.execute(f"SELECT count(*) FROM {table} WHERE {where}").fetchone()[0]

    async def hurt(self, leader, how, taken_over):
        """`taken_over` returns once another replica signals. Returns how long that took."""
        began = time.monotonic()
        if how == "restart postgres":
            await asyncio.to_thread(self.postgres.stop)
            await asyncio.to_thread(self.postgres.start)
            return None
        if how == "cut":
            leader.cable.cut()
        else:
            leader.process.send_signal(getattr(signal, how))
        await taken_over()
        took = time.monotonic() - began
        if how == "cut":
            leader.cable.is_cut = False
        elif how == "SIGSTOP":
            leader.process.send_signal(signal.SIGCONT)
        else:
            await asyncio.to_thread(leader.process.wait)
            leader.restart()
        return took


class Trainer:
    """A job and its lock-step client, with TaskD's habits. It talks to whichever replica leads."""

    def __init__(self, replicas, name):
        self._admin, self._plane, self.recoveries = replicas.plane.admin, replicas.plane, 0
        nodes = new_nodes(replicas.plane, f"{replicas.space}-{name}", 2)
        labels = {"framework": "pytorch", "process-recover-enable": "on"}
        self.job = make.Job(replicas.space, name, nodes, 2, labels, {"recover-strategy": "recover"})
        self._admin.start_job(self.job)
        self._targets = [replica.grpc for replica in replicas.all]
        self._who = wire.ClientInfo(jobId=self.job.uid, role="taskd")
        self._manager, self._latest, self._signals = Manager(), None, asyncio.Queue()
        self._stub = None
        self.heard_from = set()  # the replicas that have sent a signal, or repeated one
        self.lost = Counter()  # reports
        self.is_known_to_train = True

    async def listen(self):
        await asyncio.gather(self._look(), *map(self._listen_to, self._targets))

    async def _listen_to(self, target):
        async with grpc.aio.insecure_channel(target, CHANNEL) as channel:
            stub = RecoverStub(channel)
            while True:
                with contextlib.suppress(grpc.RpcError):
                    await self._subscribe(target, stub)
                await asyncio.sleep(RETRY)

    async def _subscribe(self, target, stub):
        if (await stub.Init(self._who)).code == (await stub.Register(self._who)).code == 0:
            self._stub = stub
            async for message in stub.SubscribeProcessManageSignal(self._who):
                if message.signalType != "keep-alive":
                    self.heard_from.add(target)
                    self._manager.receive(message)
                    self._latest = message

    async def _look(self):
        while True:
            await asyncio.sleep(INTERVALS[0])
            if self._manager.look():
                self._signals.put_nowait(self._latest)

    async def _report(self, what, **fields):
        """Four tries without a pause, all on one connection, and never again."""
        request = getattr(wire, f"{what}Request")(jobId=self.job.uid, **fields)
        method = getattr(await eventually(lambda: self._stub), f"Report{what}")
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(5):
                for _ in range(4):
                    with contextlib.suppress(grpc.RpcError):
                        if (await method(request)).code == 0:
                            return True
        self.lost[what] += 1
        return False

    async def _expect(self, signal_type, patience=PATIENCE):
        async with asyncio.timeout(patience):
            message = await self._signals.get()
        assert message.signalType == signal_type, f"{self.job.name} would choke on {message}"
        return message

    async def stop(self):
        """Nothing makes up for a crash's first report, so if that is lost, another rank crashes."""
        cleared = {"metadata": {"annotations": {"ProcessRecoverStatus": None}}}
        group = "PodGroup", self.job.namespace, self.job.group_name
        await asyncio.to_thread(self._admin.patch, *group, cleared)
        crash = [{"rankId": "3", "faultType": "1"}]
        while not await self._report("ProcessFault", faultRanks=crash):
            with contextlib.suppress(TimeoutError):
                return await self._expect("stopTrain", patience=5)
        return await self._expect("stopTrain")

    async def mend(self):
        await self._report("StopComplete", status={"code": 0})
        dismissed = (await self._expect("globalFault")).nodeRankIds
        await self._report("RecoverStrategy", strategies=["recover", "exit"])
        order = await self._expect("changeStrategy")
        assert order.changeStrategy == "recover", order
        # TaskD would try a second order until the pod's successor took it.
        assert not {*dismissed} & {*order.nodeRankIds}, f"a second order to exit: {order}"
        await asyncio.to_thread(self._admin.replace_pod, self.job, 1, self.job.nodes[1])
        await asyncio.sleep(START_UP)
        self.recoveries += 1
        self.is_known_to_train = await self._report(
            "RecoverStatus", status={"code": 0}, strategy="recover"
        )

        async def published():
            return await asyncio.to_thread(outcome, self._plane, self.job) == "recover-success"

        if self.is_known_to_train:
            await eventually(published)
        assert self._signals.empty()


async def _interrupt(replicas, probe, how):
    """Harms the leader before the stop report. Returns the seconds to a signal and to training."""
    await replicas.settled()
    await probe.stop()
    leader = await replicas.settled()
    await eventually(lambda: replicas.labelled() == [leader.name])
    probe.heard_from.clear()

    async def taken_over():
        async with asyncio.timeout(30):
            while not probe.heard_from - {leader.grpc}:  # noqa: ASYNC110
                await asyncio.sleep(0.005)

    async def trains():
        began = time.monotonic()
        await asyncio.sleep(0.1)
        await probe.mend()
        return time.monotonic() - began

    return await asyncio.gather(replicas.hurt(leader, how, taken_over), trains())


async def ordeal(replicas, harms, jobs=2, pause=0.2):
    """Does each harm to the leader while jobs recover.

    Returns the number of recoveries, the times by harm, and how many reports were lost.
    """
    await replicas.settled()
    probe, *others = trainers = [Trainer(replicas, f"job{n}") for n in range(jobs + 1)]
    times, over = {}, asyncio.Event()

    async def keep_failing(trainer):
        # Only the next crash shows that a repair whose result was lost has worked.
        while not (over.is_set() and trainer.is_known_to_train):
            await trainer.stop()
            await trainer.mend()
            await asyncio.sleep(pause)

    async with asyncio.TaskGroup() as tasks:
        listeners = [tasks.create_task(trainer.listen()) for trainer in trainers]
        busy = [tasks.create_task(keep_failing(trainer)) for trainer in others]
        for how in harms:
            times.setdefault(how, []).append(await _interrupt(replicas, probe, how))
        over.set()
        await asyncio.gather(*busy, keep_failing(probe))
        for listener in listeners:
            listener.cancel()
    recoveries = sum(trainer.recoveries for trainer in trainers)
    await eventually(lambda: replicas.count("incidents", "outcome <> 'recovered'") == 0)
    begun = replicas.count("journal", "kind = 'phase' AND text = 'stopping'")
    assert begun == recoveries, f"{recoveries} faults led to {begun} recoveries"
    return recoveries, times, sum((trainer.lost for trainer in trainers), Counter())
