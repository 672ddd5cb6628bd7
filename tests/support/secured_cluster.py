"""A server on Kubernetes with TLS, tokens and service accounts."""

from contextlib import contextmanager
from types import SimpleNamespace

import grpc

from clusterd.wire import recover_pb2
from clusterd.wire.recover_pb2_grpc import RecoverStub
from tests.support import kubernetes_objects as make
from tests.support.ascend_cluster import recoverable
from tests.support.kubernetes import ControlPlane
from tests.support.kubernetes_server import KubernetesServer
from tests.support.security import DIRECT, Keys, bearer, tls_target
from tests.support.waiting import until

PROXY = "127.0.0.7"


@contextmanager
def secured_cluster(home, **settings):
    """A server with every defence on, and the jobs `a/job` and `b/job`, each of one pod."""
    keys = Keys(home)
    settings = keys.settings | {
        "cleartext": "pods",
        "trusted_callers": "127.0.9.0/24",
        "service_accounts": "agent=a/noded, viewer=a/monitor, operator=a/admin, job=b/*, "
        "team=a/research",
        "proxy_addresses": PROXY,
        "proxy_roles": "team=*",
        "log_level": "debug",
        **settings,
    }
    with (
        ControlPlane(home) as plane,
        KubernetesServer(home, plane.kubeconfig, **settings) as server,
    ):
        jobs = {}
        for space, address in (("a", "127.0.0.11"), ("b", "127.0.0.12")):
            node = make.Node(f"node-{space}", address, chips=4)
            jobs[space] = recoverable(space, [node])
            plane.admin.create(make.namespace(space))
            plane.admin.add_node(node)
            plane.admin.start_job(jobs[space])
        tls = until(lambda: tls_target(server.log), "the server")
        with grpc.insecure_channel(server.grpc, DIRECT) as channel:
            for job in jobs.values():
                until(lambda job=job: _registers(RecoverStub(channel), job, keys), "a job")
        yield SimpleNamespace(plane=plane, server=server, keys=keys, tls=tls, **jobs)


def _registers(stub, job, keys):
    who, token = recover_pb2.ClientInfo(jobId=job.uid), bearer(keys.token("job", job.uid))
    return not (stub.Init(who, metadata=token).code or stub.Register(who, metadata=token).code)


def account_token(cluster, space, account, pod_of=None, audience="clusterd", bound=True):
    """`pod_of` is the job in which a pod that bears the token is made."""
    admin, spec = cluster.plane.admin, {"audiences": [audience]}
    if not admin.get("ServiceAccount", space, account):
        metadata = {"namespace": space, "name": account}
        admin.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
    if pod_of:
        name = f"{pod_of.name}-{account}"
        pod = make.pod(pod_of, 0, bound, name)
        pod["spec"]["serviceAccountName"] = account
        pod["metadata"]["annotations"] = {}
        admin.create(pod)
        spec["boundObjectRef"] = {"apiVersion": "v1", "kind": "Pod", "name": name}
    path = f"/api/v1/namespaces/{space}/serviceaccounts/{account}/token"
    return admin.http.post(path, json={"spec": spec}).raise_for_status().json()["status"]["token"]
