"""The client against a scripted server. The demo's tests run it against the real one."""

import queue
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from clusterd.client import (
    Client,
    ClientError,
    FaultType,
    RecoveryDisabledError,
    Result,
    SignalType,
    Strategy,
)
from clusterd.wire import recover_pb2 as wire
from clusterd.wire import recover_pb2_grpc as service


class Server(service.RecoverServicer):
    def __init__(self):
        self.port = 0
        self.init_codes = []
        self.reports = []
        self.start()

    def start(self):
        self.registered = None
        self.signals = queue.SimpleQueue()
        self._server = grpc.server(ThreadPoolExecutor(4))
        service.add_RecoverServicer_to_server(self, self._server)
        self.port = self._server.add_insecure_port(f"127.9.8.7:{self.port}")
        self._server.start()

    def stop(self):
        self._server.stop(0).wait()
        self.signals.put(None)

    def send(self, kind, uuid="U", **fields):
        self.signals.put(wire.ProcessManageSignal(signalType=kind, uuid=uuid, **fields))

    def Init(self, request, context):
        return wire.Status(code=self.init_codes.pop(0) if self.init_codes else 0, info="why")

    def Register(self, request, context):
        self.registered = (request.jobId, request.role)
        return wire.Status()

    def SubscribeProcessManageSignal(self, request, context):
        yield from iter(self.signals.get, None)

    def report(self, request, context):
        if not self.registered:
            return wire.Status(code=400)
        self.reports.append(request)
        return wire.Status()

    ReportProcessFault = ReportStopComplete = ReportRecoverStrategy = ReportRecoverStatus = report


@pytest.fixture
def server(monkeypatch):
    server = Server()
    monkeypatch.setenv("MINDX_SERVER_IP", "127.9.8.7")
    monkeypatch.setenv("CLUSTERD_GRPC_PORT", str(server.port))
    monkeypatch.setenv("MINDX_TASK_ID", "job")
    yield server
    server.stop()


def test_reports(server):
    server.init_codes = [502]
    with Client() as client:
        assert server.registered == ("job", "sdk")
        client.report_fault([9])
        client.report_fault({3: FaultType.MEMORY})
        client.report_stopped()
        client.offer([Strategy.RECOVER, "exit"])
        client.report_result(Strategy.RECOVER, Result.CAN_DUMP)
    assert server.reports == [
        wire.ProcessFaultRequest(jobId="job", faultRanks=[{"rankId": "9", "faultType": "1"}]),
        wire.ProcessFaultRequest(jobId="job", faultRanks=[{"rankId": "3", "faultType": "0"}]),
        wire.StopCompleteRequest(jobId="job", status={"code": 0}),
        wire.RecoverStrategyRequest(jobId="job", strategies=["recover", "exit"]),
        wire.RecoverStatusRequest(jobId="job", status={"code": 406}, strategy="recover"),
    ]


def test_a_signal_that_is_sent_again_after_a_restart_arrives_once(server):
    with Client() as client:
        server.send("keep-alive")
        server.send("globalFault", nodeRankIds=["1"], actions=["fault_nodes_exit"])
        first = client.receive(60)
        assert (first.type, first.pods, first.ends_pods) == (SignalType.GLOBAL_FAULT, (1,), True)
        server.stop()
        server.start()
        server.send("globalFault", actions=["fault_nodes_exit"])
        server.send("changeStrategy", faultRanks=[{"rankId": "9", "faultType": "2"}])
        second = client.receive(60)
        assert (second.type, second.ranks) == (SignalType.STRATEGY, {9: FaultType.NETWORK})
        assert client.receive(0) is None
    assert list(client) == []


def test_a_report_waits_for_the_server_to_return(server):
    with Client() as client:
        server.stop()
        threading.Timer(0.3, server.start).start()
        client.report_stopped()
    assert len(server.reports) == 1


def test_a_closed_client_refuses(server):
    client = Client()
    client.close()
    with pytest.raises(ClientError, match="closed"):
        client.report_stopped()


def test_only_a_client_that_times_steps_has_a_thread_for_them(server):
    earlier = set(threading.enumerate())

    def senders():
        return [thread.name for thread in {*threading.enumerate()} - earlier].count(
            "clusterd-times"
        )

    with Client() as client:
        assert senders() == 0
        for step in range(3):
            client.report_step(step, 10, [9, 9], 2)
        assert senders() == 1


def test_a_job_without_recovery(server):
    server.init_codes = [403]
    with pytest.raises(RecoveryDisabledError, match="recover-strategy"):
        Client()


def test_no_server():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ClientError, match=r"127\.0\.0\.1:\d+ .* within 0\.2 s"):
            Client(f"127.0.0.1:{unused.getsockname()[1]}", "job", server_timeout=0.2)


def test_no_address(monkeypatch):
    monkeypatch.delenv("MINDX_SERVER_IP", raising=False)
    with pytest.raises(ClientError, match="MINDX_SERVER_IP is not set"):
        Client()


def test_it_imports_nothing_of_the_server():
    probe = "import sys, clusterd.client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", probe], text=True).split()
    packages = {name.split(".")[1] for name in modules if name.startswith("clusterd.")}
    assert packages == {"access", "client", "programs", "wire"}
