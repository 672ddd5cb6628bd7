"""A real server tells its cluster from another, and a machine from one that takes its name."""

import shlex
import signal

import pytest

from tests.support import kubernetes_objects as make
from tests.support.kubernetes_server import KubernetesServer
from tests.support.status_view import items
from tests.support.waiting import until

# The controller manager would make it.
MARK = make.config_map("kube-system", "kube-root-ca.crt", {})


@pytest.fixture
def server(plane, tmp_path):
    plane.admin.put(MARK)
    database = tmp_path / "clusterd.db"
    with KubernetesServer(tmp_path, plane.kubeconfig, reschedule="on", database=database) as server:
        yield server


def join(plane, name, machine=""):
    body = make.node_object(make.Node(name, "10.0.0.1"))
    body["status"]["nodeInfo"] = {"systemUUID": machine}
    plane.admin.create(body)


def shown(server, name, **query):
    until(lambda: "gRPC on" in server.log, "the server")
    return name in [node["name"] for node in items(server, "nodes", **query)]


def isolate(plane, server, name):
    until(lambda: shown(server, name), "the node")
    assert server.command_line("isolate", name).returncode == 0
    until(lambda: is_tainted(plane, name), "the taint")


def is_tainted(plane, name):
    return bool(plane.admin.get("Node", None, name)["spec"].get("taints"))


def test_a_hold_returns_with_its_machine_and_with_no_other(plane, space, server):
    def rejoin(machine):
        plane.admin.delete("Node", None, space)
        until(lambda: not shown(server, space), "the node to go")
        join(plane, space, machine)
        until(lambda: shown(server, space), "the node to return")

    join(plane, space, "4C4C4544-AA")
    isolate(plane, server, space)
    rejoin("4c4c4544-aa")
    until(lambda: is_tainted(plane, space), "the taint")
    rejoin("4c4c4544-bb")
    assert not shown(server, space, withheld=True)
    assert "another machine has its name" in server.log


def test_another_cluster_is_refused_the_database_until_it_is_handed_over(plane, space, server):
    join(plane, space)
    isolate(plane, server, space)
    assert server.kill(signal.SIGTERM) == 0

    # To the server this is a new cluster, with a node of the same name.
    plane.admin.delete("ConfigMap", "kube-system", "kube-root-ca.crt")
    plane.admin.create(MARK)
    plane.admin.patch("Node", None, space, {"spec": {"taints": None}})
    server.start()
    assert server.process.wait(60) == 1
    refusal = server.log.splitlines()[-1]
    assert "belongs to the cluster with" in refusal
    assert "Warning" not in server.log
    assert not is_tainted(plane, space)

    assert server.command_line(*shlex.split(refusal.split("`")[-2])[1:]).returncode == 0
    server.start()
    until(lambda: is_tainted(plane, space), "the taint")
