"""Cordons, nodes that are not ready, and our condition, on a real API server."""

import pytest

from clusterd.platforms.kubernetes.node_condition import ISOLATED
from clusterd.platforms.kubernetes.taints import TAINT
from tests.support.kubernetes_cluster import Agent, AuditedPlane, gpu_node
from tests.support.kubernetes_server import ChartServer
from tests.support.status_view import api
from tests.support.waiting import until

STRATEGIC = {"Content-Type": "application/strategic-merge-patch+json"}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with AuditedPlane(tmp_path_factory.mktemp("plane")) as plane:
        yield plane


@pytest.fixture(scope="module")
def server(plane, tmp_path_factory):
    server = ChartServer(tmp_path_factory.mktemp("server"), plane)
    server.use("on", not_ready_wait=0, isolation_cap=4, isolation_rate=4)
    yield server
    server.stop()


def set_ready(plane, node, status):
    """As the kubelet does, this leaves the other conditions alone."""
    change = {"status": {"conditions": [{"type": "Ready", "status": status}]}}
    url = f"/api/v1/nodes/{node}/status"
    plane.admin.http.patch(url, json=change, headers=STRATEGIC).raise_for_status()


def cordon(plane, node, is_cordoned=True):
    plane.admin.patch("Node", None, node, {"spec": {"unschedulable": is_cordoned}})


def conditions(plane, node):
    return {one["type"]: one for one in plane.admin.get("Node", None, node)["status"]["conditions"]}


def is_tainted(plane, node):
    return TAINT in plane.admin.get("Node", None, node)["spec"].get("taints", [])


def order(server, name, node):
    with api(server) as client:
        client.post(f"/{name}", json={"node": node}).raise_for_status()


def test_three_waves_of_forty_reboots_leave_nothing_and_the_next_fault_is_acted_on(
    plane, server, space
):
    nodes = [f"{space}-n{number}" for number in range(40)]

    def are_seen(**wanted):
        found = server.get(f"/api/v1/nodes?search={space}-").get("items", ())
        return sum(wanted.items() <= node.items() for node in found) == len(nodes)

    for node in nodes:
        plane.admin.create(gpu_node(node, space))
    until(lambda: are_seen(ready=True))
    for uncordons_early in (False, True, False):
        for node in nodes:
            cordon(plane, node)
            set_ready(plane, node, "Unknown")
        until(lambda: are_seen(ready=False, planned_work=True))
        assert server.get("/api/v1/summary")["nodes_in_planned_work"]["unknown"] == 40
        for node in nodes if uncordons_early else ():
            cordon(plane, node, False)
        for node in nodes:
            set_ready(plane, node, "True")
            cordon(plane, node, False)
        until(lambda: are_seen(ready=True, planned_work=False, takes_pods=True))
    patched = {entry["objectRef"]["name"] for entry in plane.audit("patch", "nodes")}
    incidents = server.get("/api/v1/incidents")["items"]
    assert (patched | {incident["node"] for incident in incidents}).isdisjoint(nodes)

    Agent(server.grpc, nodes[0]).report(0)
    set_ready(plane, nodes[1], "Unknown")
    until(lambda: is_tainted(plane, nodes[0]) and is_tainted(plane, nodes[1]))


def test_an_isolated_node_has_a_condition_until_it_returns(plane, server, space):
    node = f"{space}-n0"
    plane.admin.create(gpu_node(node, space))
    agent = Agent(server.grpc, node)
    agent.report(1)
    faulty = until(lambda: conditions(plane, node).get(ISOLATED))
    assert (faulty["status"], faulty["reason"]) == ("True", "Faulty")
    assert faulty["message"] == f"GPU 1 of {node} fell off the bus (Xid 79, needs repair)"
    assert is_tainted(plane, node)

    agent.report()
    until(lambda: conditions(plane, node)[ISOLATED]["reason"] == "OnProbation")
    assert conditions(plane, node)[ISOLATED]["lastTransitionTime"] == faulty["lastTransitionTime"]
    order(server, "isolate", node)
    until(lambda: conditions(plane, node)[ISOLATED]["reason"] == "Held")
    order(server, "release", node)
    until(lambda: conditions(plane, node).keys() == {"Ready"})
    assert not is_tainted(plane, node)


def test_a_role_that_may_not_write_the_status_still_taints(plane, server, space):
    def refusals():
        lines = plane.admin.http.get("/metrics").text.splitlines()
        return [one for one in lines if one.startswith('authorization_attempts_total{result="no-')]

    def may_patch():
        attributes = {"verb": "patch", "resource": "nodes", "subresource": "status"}
        review = {"spec": {"user": user, "resourceAttributes": attributes}}
        url = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return plane.admin.http.post(url, json=review).json()["status"]["allowed"]

    node, admin = f"{space}-n0", plane.admin
    [account] = admin.get("ClusterRoleBinding", None, "clusterd-server")["subjects"]
    user = f"system:serviceaccount:{account['namespace']}:{account['name']}"
    rules = admin.get("ClusterRole", None, "clusterd-server")["rules"]
    fewer = [rule for rule in rules if "nodes/status" not in rule["resources"]]
    admin.patch("ClusterRole", None, "clusterd-server", {"rules": fewer})
    try:
        until(lambda: not may_patch())
        admin.create(gpu_node(node, space))
        until(lambda: server.get(f"/api/v1/nodes/{node}").get("ready"))
        before = refusals()
        order(server, "isolate", node)
        until(lambda: refusals() != before)
        assert (is_tainted(plane, node), conditions(plane, node).keys()) == (True, {"Ready"})
        order(server, "release", node)
        until(lambda: not is_tainted(plane, node))
        assert server.get("/api/v1/summary")["problems"] == []
        assert "cannot write" not in server.log
    finally:
        admin.patch("ClusterRole", None, "clusterd-server", {"rules": rules})
        until(may_patch)
