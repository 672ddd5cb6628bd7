"""A real etcd and kube-apiserver on loopback, with no scheduler, controllers or kubelet.

A conftest.py imports the fixtures: `plane` lasts for a test file, `space` for one test.
"""

import itertools
import json
import secrets
import signal
import subprocess
import time
from contextlib import contextmanager, suppress

import httpx
import pytest

from clusterd.kubeclient.api import Api
from clusterd.kubeclient.credentials import load_credentials
from clusterd.platforms.kubernetes.cluster import Cluster
from tests.support.kubernetes_admin import Admin
from tests.support.kubernetes_objects import namespace
from tests.support.ports import free_port
from tests.support.tools import programs

# group, version, plural, kind, whether status is a subresource
CRDS = [
    ("scheduling.volcano.sh", "v1beta1", "podgroups", "PodGroup", False),
    ("batch.volcano.sh", "v1alpha1", "jobs", "Job", True),
    ("mindxdl.gitee.com", "v1", "ascendjobs", "AscendJob", True),
]
_spaces = itertools.count()


class ControlPlane:
    def __init__(self, home, crds=True, etcd=None):
        self.home, self._crds = home, crds
        self.port = free_port()
        self.ca = home / "certs" / "apiserver.crt"
        self.token = secrets.token_hex(16)
        self.kubeconfig = self.write_kubeconfig("kubeconfig", {"token": self.token})
        self._bin = programs("kubernetes-server", "etcd")
        self._other_programs = {"etcd": etcd} if etcd else {}
        self._etcd = f"http://127.0.0.1:{free_port()}"
        self._children = {}
        self.admin = None

    def __enter__(self):
        try:
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.admin:
            self.admin.close()
        for name in list(self._children):
            self._stop(name)

    def _start(self):
        (self.home / "tokens.csv").write_text(f"{self.token},admin,1,system:masters\n")
        make_key = ["openssl", "genrsa", "-out", self.home / "sa.key", "2048"]
        subprocess.run(make_key, check=True, capture_output=True)
        peer = f"http://127.0.0.1:{free_port()}"
        self._spawn(
            "etcd",
            f"--data-dir={self.home / 'etcd'}",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            "--unsafe-no-fsync",
        )
        self.start_api_server()
        for name in ("mindx-dl", "cluster-system"):
            self.admin.create(namespace(name))
        if self._crds:
            self.install_crds()

    def write_kubeconfig(self, name, user, port=None):
        cluster = {
            "server": f"https://127.0.0.1:{port or self.port}",
            "certificate-authority": str(self.ca),
        }
        config = {
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        (self.home / name).write_text(json.dumps(config))
        return self.home / name

    def start_api_server(self, *flags):
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            "--endpoint-reconciler-type=none",
            f"--secure-port={self.port}",
            f"--cert-dir={self.ca.parent}",
            f"--token-auth-file={self.home / 'tokens.csv'}",
            "--authorization-mode=RBAC",
            "--allow-privileged",
            "--service-account-issuer=https://127.0.0.1",
            f"--service-account-key-file={self.home / 'sa.key'}",
            f"--service-account-signing-key-file={self.home / 'sa.key'}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            *flags,
        )
        self._wait_for("/readyz")

    def kill_api_server(self):
        """etcd keeps the objects for `start_api_server`."""
        self._stop("kube-apiserver")

    @contextmanager
    def etcd_stopped(self):
        """Yields etcd's data folder. The API server is down meanwhile too."""
        flags = self._children["etcd"].args[1:]
        self.kill_api_server()
        self._stop("etcd")
        yield self.home / "etcd"
        self._spawn("etcd", *flags)
        self.start_api_server()

    @contextmanager
    def frozen(self):
        """The API server keeps its connections, and answers nothing."""
        child = self._children["kube-apiserver"]
        child.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            child.send_signal(signal.SIGCONT)

    def install_crds(self, crds=CRDS, scope="Namespaced"):
        schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        for group, version, plural, kind, status in crds:
            served = {"name": version, "served": True, "storage": True}
            served["schema"] = {"openAPIV3Schema": schema}
            served["subresources"] = {"status": {}} if status else {}
            names = {"plural": plural, "kind": kind}
            spec = {"group": group, "scope": scope, "names": names, "versions": [served]}
            metadata = {"name": f"{plural}.{group}"}
            self.admin.create(
                {"kind": "CustomResourceDefinition", "metadata": metadata, "spec": spec}
            )
        for group, version, plural, _, _ in crds:
            self._wait_for(f"/apis/{group}/{version}/{plural}")

    def _wait_for(self, path):
        deadline = time.monotonic() + 150
        while time.monotonic() < deadline:
            if any(child.poll() is not None for child in self._children.values()):
                break
            with suppress(OSError, httpx.HTTPError):
                self.admin = self.admin or Admin(self.kubeconfig)  # once there is a certificate
                if self.admin.http.get(path).is_success:
                    return
            time.sleep(0.1)
        raise RuntimeError(f"{path} did not answer: see the logs in {self.home}")

    def _spawn(self, name, *flags):
        with (self.home / f"{name}.log").open("ab") as log:
            command = [self._other_programs.get(name, self._bin / name), *flags]
            self._children[name] = subprocess.Popen(command, stdout=log, stderr=log)

    def _stop(self, name):
        child = self._children.pop(name)
        child.kill()
        child.wait()


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as running:
        yield running


@pytest.fixture
def space(plane):
    """A new namespace. Nodes are shared by the file's tests, so start their names with it."""
    name = f"case-{next(_spaces)}"
    plane.admin.create(namespace(name))
    return name


async def connect(kubeconfig, engine, write_rate=200):
    """A `Cluster` that is not yet running."""
    api = Api(await load_credentials({"KUBECONFIG": str(kubeconfig)}))
    return Cluster(api, engine, write_rate)
