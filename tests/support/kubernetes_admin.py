"""Changes a test's cluster from outside."""

import ssl
import threading
from collections import defaultdict
from pathlib import Path
from typing import Any

import httpx
import yaml

from tests.support.kubernetes_objects import (
    Job,
    Json,
    Node,
    device_info,
    node_object,
    pod,
    pod_group,
    pod_status,
    reset_config,
)

# kind -> API prefix, plural
KINDS = {
    "Namespace": ("/api/v1", "namespaces"),
    "Node": ("/api/v1", "nodes"),
    "Pod": ("/api/v1", "pods"),
    "ConfigMap": ("/api/v1", "configmaps"),
    "PodGroup": ("/apis/scheduling.volcano.sh/v1beta1", "podgroups"),
    "Job": ("/apis/batch.volcano.sh/v1alpha1", "jobs"),
    "AscendJob": ("/apis/mindxdl.gitee.com/v1", "ascendjobs"),
    "ServiceAccount": ("/api/v1", "serviceaccounts"),
    "ClusterRole": ("/apis/rbac.authorization.k8s.io/v1", "clusterroles"),
    "ClusterRoleBinding": ("/apis/rbac.authorization.k8s.io/v1", "clusterrolebindings"),
    "CustomResourceDefinition": ("/apis/apiextensions.k8s.io/v1", "customresourcedefinitions"),
}


def path(kind: str, space: str | None = None, name: str | None = None) -> str:
    prefix, plural = KINDS[kind]
    return "/".join(filter(None, [prefix, space and f"namespaces/{space}", plural, name]))


class _PoolPerThread(httpx.BaseTransport):
    """In a shared pool, one thread may close as idle a connection that another has just taken."""

    def __init__(self, tls: ssl.SSLContext) -> None:
        limits = httpx.Limits(keepalive_expiry=60)
        self._pools = defaultdict(lambda: httpx.HTTPTransport(verify=tls, limits=limits))

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        return self._pools[threading.get_ident()].handle_request(request)

    def close(self) -> None:
        for pool in list(self._pools.values()):
            pool.close()


class Admin:
    """A blocking client with every right. It plays the job controller, scheduler and kubelet."""

    def __init__(self, kubeconfig: Path) -> None:
        config = yaml.safe_load(kubeconfig.read_text())
        cluster, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        self.http = httpx.Client(
            base_url=cluster["server"],
            transport=_PoolPerThread(
                ssl.create_default_context(cafile=cluster["certificate-authority"])
            ),
            headers={"Authorization": f"Bearer {user['token']}"},
            timeout=60,
            trust_env=False,
        )

    def close(self) -> None:
        self.http.close()

    def _send(self, method: str, url: str, tolerate: int = 0, **options: Any) -> Json | None:
        response = self.http.request(method, url, **options)
        if response.status_code == tolerate:
            return None
        if response.is_error:
            raise RuntimeError(f"{method} {url}: {response.status_code} {response.text}")
        return dict(response.json())

    def get(self, kind: str, space: str | None, name: str) -> Json | None:
        return self._send("GET", path(kind, space, name), tolerate=404)

    def items(self, kind: str, space: str | None = None, labels: str = "") -> list[Json]:
        found = self._send("GET", path(kind, space), params={"labelSelector": labels})
        return list(found["items"]) if found else []

    def create(self, body: Json) -> Json:
        url = path(body["kind"], body["metadata"].get("namespace"))
        return self._send("POST", url, json=body) or {}

    def put(self, body: Json) -> None:
        """Replaces a ConfigMap, or creates it."""
        url = path(body["kind"], body["metadata"].get("namespace"), body["metadata"]["name"])
        if self._send("PUT", url, tolerate=404, json=body) is None:
            self.create(body)

    def patch(self, kind: str, space: str | None, name: str, change: Json) -> None:
        """A merge patch. Add `/status` to the name of a pod or node to change its status."""
        headers = {"Content-Type": "application/merge-patch+json"}
        self._send("PATCH", path(kind, space, name), json=change, headers=headers)

    def delete(self, kind: str, space: str | None, name: str) -> None:
        self._send("DELETE", path(kind, space, name), 404, params={"gracePeriodSeconds": 0})

    def add_node(self, node: Node) -> None:
        self.create(node_object(node))
        self.create(device_info(node))

    def run_pod(self, job: Job, rank: int, body: Json | None = None) -> Json:
        """Creates a bound pod and reports it running."""
        created = self.create(body or pod(job, rank))
        status = pod_status(job.nodes[rank])
        self.patch("Pod", job.namespace, f"{created['metadata']['name']}/status", status)
        return created

    def start_job(self, job: Job) -> None:
        """The job's namespace and nodes must exist."""
        self.create(reset_config(job))
        self.create(pod_group(job))
        for rank in range(len(job.nodes)):
            self.run_pod(job, rank)

    def set_group_phase(self, job: Job, phase: str) -> None:
        self.patch("PodGroup", job.namespace, job.group_name, {"status": {"phase": phase}})

    def replace_pod(self, job: Job, rank: int, node: Node) -> None:
        """Reschedules one pod: same name and rank index, a new uid, on `node`."""
        self.delete("Pod", job.namespace, job.pod_name(rank))
        job.nodes[rank] = node
        self.run_pod(job, rank)

    def delete_job(self, job: Job) -> None:
        for rank in range(len(job.nodes)):
            self.delete("Pod", job.namespace, job.pod_name(rank))
        self.delete("PodGroup", job.namespace, job.group_name)
