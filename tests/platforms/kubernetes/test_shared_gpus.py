"""Eight MIG instances on two GPUs, with a real API server, server and agent."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest
import yaml

from clusterd.core.model.events import NodeSeen
from clusterd.noded import probes
from clusterd.platforms.kubernetes.nodes import NodeWatch
from clusterd.platforms.kubernetes.taints import TAINT
from tests.noded.conftest import build, host
from tests.support.agents import append, noded
from tests.support.chart import collection
from tests.support.kubernetes import connect
from tests.support.kubernetes_cluster import GPU, gpu_node, pod_of, replicated
from tests.support.kubernetes_server import ChartServer
from tests.support.recording_engine import RecordingEngine
from tests.support.waiting import eventually, running, until

__all__ = ["build", "host"]

XID_79 = "NVRM: Xid (PCI:0000:40:00): 79, pid=1, GPU has fallen off the bus."
XID_94 = "NVRM: Xid (PCI:0000:41:00 GPU-I:09): 94, pid=7, Contained: SM (0x1). RST: No, D-RST: No"
INSTANCES = [(gpu, slot) for gpu in range(2) for slot in range(4)]  # slot 2 is GPU instance 9
DRIVER = "gpu.nvidia.com"


@pytest.fixture(scope="module")
def server(plane, tmp_path_factory):
    server = ChartServer(tmp_path_factory.mktemp("server"), plane)
    server.use("on", isolation_cap=100)
    yield server
    server.stop()


def field(number, *parts):
    """Encodes by the kubelet's field numbers, and not by our copy of them."""
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    size = [len(body)] if len(body) < 128 else [len(body) & 127 | 128, len(body) >> 7]
    return bytes([number << 3 | 2, *size]) + body


class Tenants:
    """One node, whose pods are each a job."""

    def __init__(self, plane, server, space):
        self.admin, self.server, self.space = plane.admin, server, space
        self.names, self._listed = set(), []
        self.admin.create(gpu_node(space, space))

    def _submit(self, body):
        return self.admin.http.post(collection(body), json=body).raise_for_status().json()

    def _run(self, name, resources, held, **spec):
        body = replicated("StatefulSet", self.space, 1, {"fault-scheduling": "force"}, name)
        template = body["spec"]["template"]
        template["spec"] |= {"nodeName": self.space, **spec}
        template["spec"]["containers"][0]["resources"] = resources
        pod = self._submit(pod_of(self._submit(body), f"{name}-0", template))
        self.admin.patch("Pod", self.space, f"{name}-0/status", {"status": {"phase": "Running"}})
        self._listed.append(field(1, field(1, f"{name}-0"), field(2, self.space), field(3, held)))
        self.names.add(name)
        return pod["metadata"]

    def with_limit(self, name, resource, device):
        held = field(2, field(1, resource), field(2, device))
        self._run(name, {"limits": {resource: "1"}}, held)

    def with_claim(self, name, driver, device, listed=True):
        held = field(4, field(2, driver), field(3, self.space), field(4, device))
        claims = [{"name": "it", "resourceClaimName": name}]
        held = field(5, field(2, name), held) if listed else b""
        pod = self._run(name, {"claims": [{"name": "it"}]}, held, resourceClaims=claims)
        request = {"name": "it", "exactly": {"deviceClassName": driver}}
        claim = self._submit(
            {
                "apiVersion": "resource.k8s.io/v1",
                "kind": "ResourceClaim",
                "metadata": {"namespace": self.space, "name": name},
                "spec": {"devices": {"requests": [request]}},
            }
        )
        result = {"request": "it", "driver": driver, "pool": self.space, "device": device}
        claim["status"] = {
            "allocation": {"devices": {"results": [result]}},
            "reservedFor": [{"resource": "pods", "name": pod["name"], "uid": pod["uid"]}],
        }
        self.admin.http.put(f"{collection(claim)}/{name}/status", json=claim).raise_for_status()

    def job(self, name):
        return self.server.get(f"/api/v1/jobs/{self.space}/{name}")

    def node(self):
        return self.server.get(f"/api/v1/nodes/{self.space}")

    def evicted(self):
        pods = (pod["metadata"] for pod in self.admin.items("Pod", self.space))
        return self.names - {pod["name"][:-2] for pod in pods if "deletionTimestamp" not in pod}

    def loses(self, expected):
        """Incidents open in the step that takes the fault, so no other can be on its way."""
        until(lambda: self.evicted() >= expected)
        path = "/api/v1/incidents?job="
        hit = {n for n in self.names if self.server.get(path + self.job(n)["id"])["items"]}
        assert hit == self.evicted() == expected

    @contextmanager
    def agent(self, host, library):
        host.install(library, "lib/libnvidia-ml.so.1")
        for gpu in range(2):
            host.set(gpu, mig=4)
        used = "kubelet", "nvml", "kernel-log"
        host.write("site.yaml", yaml.dump({"disable": sorted(set(probes.modules()) - {*used})}))
        answer = grpc.unary_unary_rpc_method_handler(lambda *_: b"".join(self._listed))
        handler = grpc.method_handlers_generic_handler("v1.PodResourcesLister", {"List": answer})
        kubelet = grpc.server(ThreadPoolExecutor(1), [handler])
        kubelet.add_insecure_port(f"unix:{host.root}/k.sock")
        kubelet.start()
        flags = "--server", self.server.grpc, "--kubelet-socket", host.root / "k.sock", *host.flags
        try:
            with noded(*flags, env=host.env | {"NODE_NAME": self.space}):
                until(lambda: all(self.job(n).get("status") == "running" for n in self.names))
                until(lambda: self.node().get("health") == "healthy")
                yield lambda line: append(host.root / "dev/kmsg", line)
        finally:
            kubelet.stop(None)


@pytest.fixture
def tenants(plane, server, space):
    return Tenants(plane, server, space)


@pytest.mark.parametrize("offered_as", [GPU, "nvidia.com/mig-1g.10gb", DRIVER])
def test_xid_94_hits_one_instance_and_xid_79_all_of_a_gpu(tenants, host, build, offered_as):
    for gpu, slot in INSTANCES:
        if offered_as == DRIVER:  # which names a GPU by its minor number
            tenants.with_claim(f"g{gpu}s{slot}", DRIVER, f"gpu-{gpu ^ 1}-mig-1g10gb-19-{slot}")
        else:
            tenants.with_limit(f"g{gpu}s{slot}", offered_as, f"MIG-bbbb-{gpu}-{slot}")
    tenants.with_claim("imex", "compute-domain.nvidia.com", "channel-0")
    tenants.with_claim("nic", "dra.net", "eth1")
    tenants.with_claim("unlisted", DRIVER, "gpu-7", listed=False)  # as by a kubelet before 1.34
    with tenants.agent(host, build("nvml")) as log:
        log(XID_94)
        tenants.loses({"g1s2"})
        log(XID_79)
        tenants.loses({"g1s2", "g0s0", "g0s1", "g0s2", "g0s3", "unlisted"})


def test_a_condition_closes_a_node_that_has_no_agent(tenants):
    tenants.with_claim("train", DRIVER, "gpu-0")
    until(lambda: tenants.job("train").get("device_count") == 1)
    assert tenants.node()["health"] == "unknown"
    conditions = [{"type": kind, "status": "True"} for kind in ("GPUMissing", "Ready")]
    status = {"conditions": conditions, "allocatable": {GPU: "1"}}
    tenants.admin.patch("Node", None, f"{tenants.space}/status", {"status": status})
    until(lambda: TAINT in tenants.admin.get("Node", None, tenants.space)["spec"].get("taints", ()))
    until(lambda: all(code in str(tenants.node()) for code in ("GPUMissing", "shortfall")))
    assert tenants.evicted() == set()


async def test_a_node_tells_its_boot_and_whether_its_plugin_offers_devices(plane, space):
    engine = RecordingEngine()
    cluster = await connect(plane.kubeconfig, engine)
    cluster.nodes.listen(NodeWatch(cluster).on_node)

    def told():
        facts = (event.facts for event in engine.seen(NodeSeen) if event.name == space)
        return [(one.boot, one.offers_devices) for one in facts]

    plane.admin.create(gpu_node(space, space))
    async with running(cluster.run()):
        await eventually(told)
        status = {"nodeInfo": {"bootID": "boot-2"}, "allocatable": {GPU: "0"}}
        plane.admin.patch("Node", None, f"{space}/status", {"status": status})
        await eventually(lambda: told() == [("", True), ("boot-2", False)])
