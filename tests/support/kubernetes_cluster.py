"""A whole cluster on loopback: real controllers, a real scheduler, and a faked kubelet."""

import json
import queue

import grpc

from clusterd.wire.agent_pb2 import AgentMessage, AgentReport
from clusterd.wire.agent_pb2_grpc import NodeAgentsStub
from tests.support.chart import collection
from tests.support.control_loops import Cache
from tests.support.kubelet import Kubelet
from tests.support.kubernetes import ControlPlane

GPU = "nvidia.com/gpu"
MORE_CRDS = [
    ("jobset.x-k8s.io", "v1alpha2", "jobsets", "JobSet", True),
    ("kubeflow.org", "v1", "pytorchjobs", "PyTorchJob", True),
]
CONTROLLERS = (
    "job",
    "daemonset",
    "deployment",
    "replicaset",
    "statefulset",
    "disruption",
    "taint-eviction-controller",
    "garbagecollector",
    "podgc",
)
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "Request",
            "userGroups": ["system:serviceaccounts"],
            "verbs": ["create", "delete", "patch"],
            "resources": [{"group": "", "resources": ["pods", "pods/eviction", "nodes"]}],
        }
    ],
}


class AuditedPlane(ControlPlane):
    """Its audit log tells what a service account has asked of pods and nodes."""

    def start_api_server(self, *flags):
        (self.home / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
        super().start_api_server(
            f"--audit-policy-file={self.home / 'audit.json'}",
            f"--audit-log-path={self.home / 'audit.log'}",
            *flags,
        )

    def audit(self, verb, resource):
        log = self.home / "audit.log"
        lines = log.read_text().split("\n")[:-1] if log.exists() else []
        entries = map(json.loads, lines)
        return [e for e in entries if (e["verb"], e["objectRef"]["resource"]) == (verb, resource)]

    def submit(self, body):
        response = self.admin.http.post(collection(body), json=body)
        assert response.is_success, response.text
        return response.json()


class WholeCluster(AuditedPlane):
    """`operators` are played too, and `crds` are those of their kinds."""

    cache = None

    def __init__(self, home, operators=(), crds=()):
        super().__init__(home)
        self._played, self._more_crds, self.loops = (Kubelet, *operators), crds, {}

    def _start(self):
        super()._start()
        self.install_crds([*MORE_CRDS, *self._more_crds])
        common = (f"--kubeconfig={self.kubeconfig}", "--leader-elect=false", "--secure-port=0")
        common += ("--kube-api-qps=500", "--kube-api-burst=500")  # or jobs wait for one another
        self._spawn("kube-scheduler", *common)
        self._spawn("kube-controller-manager", *common, f"--controllers={','.join(CONTROLLERS)}")
        self.cache = Cache(self.kubeconfig)
        for played in self._played:
            self.loops[played] = played(self)
            self.loops[played].start()

    @property
    def kubelet(self):
        return self.loops[Kubelet]

    def __exit__(self, *_):
        for loop in self.loops.values():
            loop.stop()
        super().__exit__()
        if self.cache:
            self.cache.join()
        for loop in self.loops.values():
            if loop.error:
                raise loop.error


class Agent:
    """Says what a node's agent would, for when there are too many nodes for a process each."""

    def __init__(self, target, node):
        self._target, self.node = target, node

    def report(self, *broken, holders=()):
        messages = queue.Queue()
        messages.put(agent_message(self.node, broken, holders))
        with grpc.insecure_channel(self._target) as channel:
            attend = NodeAgentsStub(channel).Attend
            orders = attend(iter(messages.get, None), wait_for_ready=True, timeout=60)
            next(orders)
            messages.put(None)
            list(orders)


def agent_message(node, broken=(), holders=()):
    report = AgentReport(
        devices=[{"id": str(device), "resource": GPU} for device in range(2)],
        faults=[
            {"code": "79", "level": "SeparateNPU", "part": "device", "unit": str(device)}
            for device in broken
        ],
        holders=holders,
    )
    return AgentMessage(node=node, report=report)


def gpu_node(name, pool, gpus=2, taints=()):
    room = {"cpu": "64", "memory": "64Gi", "pods": "110", GPU: str(gpus)}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"pool": pool}},
        "spec": {"taints": list(taints)},
        "status": {
            "capacity": room,
            "allocatable": room,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def template(pool, labels=None, gpus=2, **spec):
    container = {"name": "train", "image": "train", "resources": {"limits": {GPU: str(gpus)}}}
    spec = {"nodeSelector": {"pool": pool}, "containers": [container], **spec}
    return {"metadata": {"labels": labels or {}}, "spec": spec}


def workload(api_version, kind, space, name, labels, spec):
    metadata = {"namespace": space, "name": name, "labels": labels}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def indexed_job(space, pods, labels, name="train", gpus=2, **spec):
    shape = {"completionMode": "Indexed", "completions": pods, "parallelism": pods}
    pod = template(space, gpus=gpus, restartPolicy="Never")
    return workload("batch/v1", "Job", space, name, labels, {**shape, "template": pod, **spec})


def replicated(kind, space, pods, labels, name="train", gpus=2):
    """A Deployment or StatefulSet."""
    spec = {
        "replicas": pods,
        "selector": {"matchLabels": {"name": name}},
        "template": template(space, {"name": name}, gpus),
    }
    spec |= {"podManagementPolicy": "Parallel"} if kind == "StatefulSet" else {}
    return workload("apps/v1", kind, space, name, labels, spec)


def pod_of(owner, name, pod, labels=None, annotations=None):
    """As the owner's controller would make it from the template `pod`."""
    meta = owner["metadata"]
    metadata = {
        "namespace": meta["namespace"],
        "name": name,
        "labels": pod["metadata"]["labels"] | (labels or {}),
        "annotations": annotations or {},
        "ownerReferences": owned_by(owner),
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod["spec"]}


def owned_by(owner):
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    kind = {key: owner[key] for key in ("apiVersion", "kind")}
    return [{**kind, **identity, "controller": True, "blockOwnerDeletion": True}]
