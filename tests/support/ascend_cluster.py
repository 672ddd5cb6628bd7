"""Puts Ascend nodes and jobs on a test's cluster, and reads what clusterd says of them."""

import json

from tests.support import kubernetes_objects as make


def new_nodes(plane, space, count, **fields):
    nodes = [make.Node(f"{space}-n{i}", f"10.0.0.{i + 1}", chips=4, **fields) for i in range(count)]
    for node in nodes:
        plane.admin.add_node(node)
    return nodes


def recoverable(space, nodes, strategies="recover", labels=None, annotations=None):
    """A job whose pods use two chips each."""
    labels = {"framework": "pytorch", "process-recover-enable": "on"} | (labels or {})
    annotations = {"recover-strategy": strategies} | (annotations or {})
    return make.Job(space, "job", list(nodes), 2, labels, annotations)


def start_noded(admin, node, address, space="mindx-dl"):
    """The pod of MindCluster's NodeD."""
    metadata = {"namespace": space, "name": f"noded-{node.name}", "labels": {"app": "noded"}}
    spec = {"nodeName": node.name, "containers": [{"name": "noded", "image": "noded"}]}
    admin.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    status = {"status": {"phase": "Running", "podIP": address}}
    admin.patch("Pod", space, f"{metadata['name']}/status", status)


def published(plane, kind, node):
    """A node's `device`, `switch` or `node` entry, looked for as the scheduler does."""
    for found in plane.admin.items("ConfigMap", "mindx-dl", "mx-consumer-volcano=true"):
        entries = json.loads(found["data"][found["metadata"]["name"]] or "{}")
        if entry := entries.get(f"mindx-dl-{kind}info-{node.name}"):
            return entry
    return None


def broken_chips(plane, node, chip=make.CHIP):
    entry = published(plane, "device", node)
    assert entry
    return entry["DeviceList"][f"huawei.com/{chip}-Unhealthy"]


def outcome(plane, job):
    group = plane.admin.get("PodGroup", job.namespace, job.group_name)
    return group["metadata"]["annotations"].get("ProcessRecoverStatus")
