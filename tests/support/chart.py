"""The Helm chart as tests use it: rendered, applied, and its containers run as plain processes.

release = render({"reschedule": "on"})
kubeconfig = release.grant(plane)  # the server's own account, role and pod
command, env = release.server.process(tmp_path)
subprocess.Popen(command, env=env | {"KUBECONFIG": str(kubeconfig), ...free ports})
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.support.tools import programs

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy" / "chart"
NAMESPACE = "mindx-dl"


class HelmError(Exception):
    pass


def helm(*arguments, values=None, kubeconfig=os.devnull):
    """Sees no kubeconfig, plugin or setting of the machine's."""
    command = [programs("kubernetes-helm") / "helm", *arguments, "--namespace", NAMESPACE]
    with tempfile.TemporaryDirectory() as home:
        done = subprocess.run(
            [*command, "--values=-"] if values else command,
            input=values if isinstance(values, str) else json.dumps(values),
            env={"HOME": home, "KUBECONFIG": str(kubeconfig), "GOGC": "400"},
            capture_output=True,
            text=True,
        )
    if done.returncode:
        raise HelmError(done.stdout + done.stderr)
    return done.stdout


def value_files(*names):
    return [f"--values={ROOT / 'deploy' / 'values' / name}.yaml" for name in names]


def render(values=None, files=()):
    """`values` is a dict or YAML text, and `files` are names in deploy/values."""
    return Release(helm("template", "clusterd", CHART, *value_files(*files), values=values))


def collection(body):
    version, kind = body["apiVersion"], body["kind"].lower()
    prefix = f"/apis/{version}" if "/" in version else f"/api/{version}"
    space = body["metadata"].get("namespace")
    plural = re.sub("ss$", "sse", re.sub("y$", "ie", kind)) + "s"
    return f"{prefix}/namespaces/{space}/{plural}" if space else f"{prefix}/{plural}"


def apply(plane, body, **query):
    """Server-side, and strict about unknown fields. Returns the API server's response."""
    response = plane.admin.http.patch(
        f"{collection(body)}/{body['metadata']['name']}",
        params={"fieldManager": "test", "fieldValidation": "Strict", "force": "true"} | query,
        headers={"Content-Type": "application/apply-patch+yaml"},
        content=json.dumps(body),
    )
    assert response.is_success, response.text
    return response


class Workload:
    """The server's Deployment or the agents' DaemonSet."""

    def __init__(self, body):
        self.body, self.template = body, body["spec"]["template"]
        self.pod = self.template["spec"]
        (self.container,) = self.pod["containers"]
        self.name = f"{body['metadata']['name']}-0"

    def pod_object(self, name=None, **spec):
        metadata = self.template["metadata"] | {"name": name or self.name, "namespace": NAMESPACE}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": self.pod | spec}

    def process(self, home, name=None, node="node-0", secrets=None):
        """The command and environment that a kubelet would give, with each volume under `home`.

        `secrets` is {Secret: {key: text}}. Secret and ConfigMap volumes are the caller's to fill.
        """
        mounts = [mount["mountPath"] for mount in self.container["volumeMounts"]]
        for mount in mounts:
            (home / mount[1:]).mkdir(parents=True, exist_ok=True)
        mounted = re.compile(f"(?<![^=:])(?=({'|'.join(map(re.escape, mounts))})(/|$))")
        fields = {
            "status.podIP": "127.0.0.1",
            "metadata.name": name or self.name,
            "metadata.namespace": NAMESPACE,
            "spec.nodeName": node,
        }

        def local(text):
            return mounted.sub(str(home), text.replace("$$", "$"))

        def value(variable):
            match variable.get("valueFrom"):
                case {"fieldRef": {"fieldPath": path}}:
                    return fields[path]
                case {"secretKeyRef": {"name": secret, "key": key}}:
                    return secrets[secret][key]
            return local(variable["value"])

        assert self.container["command"] == ["/usr/local/bin/clusterd"]
        command = [sys.executable, "-m", "clusterd", *map(local, self.container["args"])]
        return command, {variable["name"]: value(variable) for variable in self.container["env"]}


class Release:
    def __init__(self, text):
        self.text = text
        self.objects = [body for body in yaml.load_all(text, yaml.CSafeLoader) if body]

    def find(self, kind, name=None):
        found = (body for body in self.objects if body["kind"] == kind)
        return next((body for body in found if name in (None, body["metadata"]["name"])), None)

    @property
    def server(self):
        return Workload(self.find("Deployment", "clusterd-server"))

    @property
    def agent(self):
        return Workload(self.find("DaemonSet"))

    def grant(self, plane):
        """Applies accounts, roles, keys and one server pod. Returns the server's kubeconfig."""
        for body in self.objects:
            is_for_keys = body["metadata"]["name"] == "clusterd-keys"
            if is_for_keys or body["kind"].startswith(("ServiceAccount", "ClusterRole")):
                apply(plane, body)
        self.add_server_pod(plane)
        token = account_token(plane, self.server.pod["serviceAccountName"])
        return plane.write_kubeconfig("chart-kubeconfig", {"token": token})

    def add_server_pod(self, plane, name=None):
        """It is there to take the leader's label, and no scheduler picks it up."""
        plane.admin.delete("Pod", NAMESPACE, name or self.server.name)
        apply(plane, self.server.pod_object(name, schedulerName="nobody"))


def account_token(plane, account, **spec):
    path = f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts/{account}/token"
    return (
        plane.admin.http.post(path, json={"spec": spec})
        .raise_for_status()
        .json()["status"]["token"]
    )
