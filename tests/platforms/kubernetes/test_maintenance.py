"""Orders for nodes that are chosen by their labels, on a real API server."""

import queue
import threading

import grpc
import pytest

from clusterd.wire.agent_pb2 import AgentMessage
from clusterd.wire.agent_pb2_grpc import NodeAgentsStub
from tests.support.kubernetes_cluster import Agent, agent_message, gpu_node
from tests.support.kubernetes_server import ChartServer
from tests.support.waiting import until

ZONE, LEAF = "topology.kubernetes.io/zone", "network.topology.nvidia.com/leaf"


@pytest.fixture(scope="module")
def server(plane, tmp_path_factory):
    for pool, count in (("broken", 3), ("checked", 2)):
        for number in range(count):
            node = gpu_node(f"{pool}-{number}", pool)
            node["metadata"]["labels"] |= {ZONE: "a", LEAF: pool}
            plane.admin.create(node)
    server = ChartServer(tmp_path_factory.mktemp("server"), plane)
    try:
        server.use("on", {"repair": "on"})
        yield server
    finally:
        server.stop()


def answer_checks(channel, node, error):
    """An agent that can do nothing else. It ends when the channel closes."""
    messages, first = queue.Queue(), agent_message(node)
    first.report.boot = "boot"
    first.report.steps.append("check")
    messages.put(first)
    try:
        for orders in NodeAgentsStub(channel).Attend(iter(messages.get, None)):
            if orders.HasField("repair"):
                messages.put(AgentMessage(repair={"order": orders.repair.id, "error": error}))
    except grpc.RpcError:
        messages.put(None)


def test_a_shared_incident_names_the_narrowest_label(server):
    for number in range(3):
        Agent(server.grpc, f"broken-{number}").report(0)
    until(lambda: len(server.get("/api/v1/incidents/1").get("nodes", ())) == 3)
    incident = server.get("/api/v1/incidents/1")
    assert incident["shared_labels"] == [f"{LEAF}=broken", f"{ZONE}=a"]
    assert incident["cause"].endswith(f"they share {LEAF}=broken")


def test_a_selector_that_is_wrong_or_matches_nothing_is_explained(server):
    assert "no node matches" in server.command_line("isolate", "-l", "pool=none").stderr
    assert "cannot select nodes" in server.command_line("isolate", "-l", "pool in (").stderr


def test_selected_nodes_are_repaired_and_waited_for(server, plane):
    order = "repair", "-l", "pool in (checked)", "--step", "check"
    with grpc.insecure_channel(server.grpc) as channel:
        for node, error in (("checked-0", ""), ("checked-1", "too slow")):
            threading.Thread(target=answer_checks, args=(channel, node, error), daemon=True).start()
            until(lambda node=node: server.get(f"/api/v1/nodes/{node}").get("device_count"))
        assert server.command_line(*order, "--dry-run").stdout.startswith("2 of 2 nodes would be")
        assert server.get("/api/v1/nodes/checked-0")["phase"] == "in-service"
        done = server.command_line(*order, "--wait")
    assert done.returncode == 1
    assert "checked-0: its repair has ended as verified" in done.stderr
    assert "checked-1: its repair has ended as failed" in done.stderr

    def reasons():
        conditions = plane.admin.get("Node", None, "checked-1")["status"]["conditions"]
        return [condition.get("reason") for condition in conditions]

    until(lambda: "NeedsOperator" in reasons())
