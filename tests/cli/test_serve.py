import json
import signal
import socket
import sqlite3
import subprocess
import sys

import grpc
import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)
from grpc_reflection.v1alpha.reflection_pb2_grpc import ServerReflectionStub

from clusterd.client import Client
from clusterd.core.model.policy import Policy, Strategy
from clusterd.store.database import open_database
from clusterd.wire import recover_pb2, recover_pb2_grpc
from tests.support.agents import append, noded
from tests.support.ports import free_port
from tests.support.process import clean_environment
from tests.support.server import Server
from tests.support.waiting import until

RECOVERS = Policy(process_recovery=True, strategies=frozenset({Strategy.RECOVER}))


def refusal(folder, *arguments, **environment):
    command = [sys.executable, "-m", "clusterd", "serve", "--grpc-port=0", "--http-port=0"]
    ended = subprocess.run(
        [*command, *arguments],
        cwd=folder,
        env=clean_environment(**environment),
        capture_output=True,
        text=True,
        timeout=60,
    )
    (line,) = ended.stderr.splitlines()
    return ended.returncode, line


@pytest.mark.parametrize("kind", ["gRPC", "HTTP"])
def test_a_taken_port(tmp_path, kind):
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as taken:
        port = taken.getsockname()[1]
        assert refusal(tmp_path, f"--{kind.lower()}-port={port}") == (
            1,
            f"clusterd: cannot serve {kind} on 127.0.0.1:{port}: Address already in use",
        )


def test_a_locked_database(tmp_path):
    with open_database(str(tmp_path / "clusterd.db")):
        pass
    other = sqlite3.connect(tmp_path / "clusterd.db", isolation_level=None)
    other.execute("BEGIN EXCLUSIVE")
    message = "clusterd: cannot use the database clusterd.db: database is locked"
    assert refusal(tmp_path) == (1, message)
    other.close()


def test_a_bad_setting(tmp_path):
    status, line = refusal(tmp_path, POD_IP="0.0.0.0")
    assert status == 2
    assert line == "clusterd: address (from POD_IP): it must be an address of this pod or machine"


def test_health_reflection_and_liveness_over_ipv6(tmp_path):
    liveness = free_port()
    with Server(tmp_path, address="::1", liveness_port=liveness) as server:
        assert server.grpc.startswith("[::1]:")
        with grpc.insecure_channel(server.grpc) as channel:
            checked = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
            assert checked.status == health_pb2.HealthCheckResponse.SERVING
            reflected = ProtoReflectionDescriptorDatabase(channel)
            assert {"Recover", "clusterd.v1.NodeAgents"} <= set(reflected.get_services())
            asked = reflection_pb2.ServerReflectionRequest(file_containing_symbol="Recover")
            (told,) = ServerReflectionStub(channel).ServerReflectionInfo(iter([asked]))
            (file,) = told.file_descriptor_response.file_descriptor_proto
            assert FileDescriptorProto.FromString(file).service[0].name == "Recover"
        with socket.create_connection(("::1", liveness)) as probe:
            probe.sendall(b"GET / HTTP/1.1\r\n\r\n")
            assert probe.makefile("rb").read().endswith(b"\r\n\r\nok")
        assert server.kill(signal.SIGTERM) == 0
        assert "Traceback" not in server.log


def test_a_frozen_agent_is_unknown_and_its_fault_reaches_the_status_view(tmp_path):
    log = tmp_path / "kernel.log"
    log.touch()
    with Server(tmp_path, heartbeat_period=0.1, heartbeat_loss=2) as server:

        def becomes(health):
            def healths():
                return [node["health"] for node in server.get("/api/v1/nodes")["items"]]

            until(lambda: healths() == [health], f"the node to be {health}")

        flags = ["--server", server.grpc, "--node", "n1", "--state-dir", tmp_path / "agent"]
        with noded(*flags, "--virtual-devices", 2, "--kernel-log", log) as agent:
            becomes("healthy")
            agent.send_signal(signal.SIGSTOP)
            try:
                becomes("unknown")
            finally:
                agent.send_signal(signal.SIGCONT)
            becomes("healthy")
            append(log, "NVRM: Xid (PCI:0000:11:00): 79, GPU has fallen off the bus.")
            becomes("faulty")


def test_nothing_is_acknowledged_while_postgres_is_away(tmp_path, postgres):
    with Server(tmp_path, postgres.new_database()) as server:
        server.add_job("llm", RECOVERS)
        with Client(server.grpc, "llm") as client, grpc.insecure_channel(server.grpc) as channel:
            rank = recover_pb2.FaultRank(rankId="9", faultType="1")
            report = recover_pb2.ProcessFaultRequest(jobId="llm", faultRanks=[rank])
            postgres.stop()
            try:
                with pytest.raises(grpc.RpcError) as refused:
                    recover_pb2_grpc.RecoverStub(channel).ReportProcessFault(report)
                assert refused.value.code() is grpc.StatusCode.UNAVAILABLE
                assert client.receive(0.2) is None
            finally:
                postgres.start()
            client.report_fault([9])
            assert client.receive(60).type == "stopTrain"
            client.report_stopped()
            assert client.receive(60).type == "globalFault"
        assert len(server.get("/api/v1/incidents")["items"]) == 1


def test_a_name_cannot_forge_a_line_of_the_log(tmp_path):
    log = tmp_path / "logs" / "clusterd.log"
    with Server(tmp_path, log_file=log, log_format="json") as server:
        server.add_job("a\nb\x1b[2J", RECOVERS)
        until(lambda: "the job is running" in log.read_text())
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    assert lines[-1]["job"] == "a\nb\x1b[2J"
