"""The chart on a real API server. No kubelet runs, so containers are plain processes."""

import json
import os
import re
import subprocess
from contextlib import contextmanager, suppress

import httpx
import pytest

from tests.support import chart
from tests.support import kubernetes_objects as make
from tests.support.ascend_cluster import broken_chips, new_nodes, recoverable
from tests.support.chart import CHART, NAMESPACE, ROOT, apply, helm
from tests.support.chart_cases import every_case, release
from tests.support.ports import free_port
from tests.support.waiting import eventually


def selects(service, labels):
    return service["spec"]["selector"].items() <= labels.items()


@every_case
def test_the_api_server_accepts_it(case, plane):
    for body in release(case).objects:
        assert "warning" not in apply(plane, body, dryRun="All").headers


@pytest.mark.parametrize("case", ["default", "secure"])
def test_the_server_meets_the_restricted_pod_security_standard(case, plane, space):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    plane.admin.patch("Namespace", None, space, {"metadata": {"labels": labels}})
    pod = release(case).server.pod_object()
    pod["metadata"]["namespace"] = space
    apply(plane, pod, dryRun="All")


def refusals(plane):
    """How many requests the API server's authorizer has turned down."""
    counts = re.findall(
        r'^authorization_attempts_total{result="(?!allowed)[^"]*"} (\d+)',
        plane.admin.http.get("/metrics").text,
        re.MULTILINE,
    )
    return sum(map(int, counts))


@contextmanager
def running(command, env, log):
    with log.open("w") as output:
        env = env | {"PATH": os.environ["PATH"]}
        process = subprocess.Popen(command, env=env, cwd=log.parent, stdout=output, stderr=output)
    try:
        yield
    finally:
        process.kill()
        process.wait()
        print(log.read_text())
    assert "Traceback" not in log.read_text()


def answer(client, path):
    with suppress(httpx.TransportError):
        response = client.get(path)
        return response if response.is_success else None
    return None


async def test_the_default_server_is_refused_nothing(plane, space, tmp_path):
    default, port = release("default"), free_port()
    command, env = default.server.process(tmp_path)
    env |= {"KUBECONFIG": str(default.grant(plane))}
    env |= {"CLUSTERD_HTTP_PORT": str(port), "CLUSTERD_GRPC_PORT": "0"}
    *nodes, spare = new_nodes(plane, space, 3)
    job = recoverable(space, nodes)
    plane.admin.start_job(job)
    before, summary = refusals(plane), ("ConfigMap", space, f"job-summary-{job.name}")
    with (
        running(command, env, tmp_path / "log"),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as http,
    ):
        await eventually(lambda: answer(http, "/livez") and answer(http, "/healthz"))
        await eventually(lambda: plane.admin.get(*summary))
        plane.admin.put(make.device_info(spare, [make.DeviceFault(1, "80E18402", "SeparateNPU")]))
        await eventually(lambda: broken_chips(plane, spare) == "Ascend910-1")
        plane.admin.delete_job(job)
        await eventually(
            lambda: plane.admin.get("Pod", NAMESPACE, default.server.name)["metadata"][
                "labels"
            ].get("clusterd/leader")
        )
    assert refusals(plane) == before
    assert (tmp_path / "var/lib/clusterd/clusterd.db").exists()

    token = chart.account_token(plane, "clusterd-server")
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{default.server.name}"
    refused = plane.admin.http.delete(path, headers={"Authorization": f"Bearer {token}"})
    assert (refused.status_code, refusals(plane)) == (403, before + 1)


def fill_secret_volumes(workload, home, secrets):
    for volume in workload.pod["volumes"]:
        if secret := volume.get("secret"):
            (mount,) = (
                m for m in workload.container["volumeMounts"] if m["name"] == volume["name"]
            )
            data = secrets[secret["secretName"]]
            for item in secret.get("items") or [{"key": key, "path": key} for key in data]:
                (home / mount["mountPath"][1:] / item["path"]).write_text(data[item["key"]])


def certificate(home, name):
    """Self-signed, as the data of a Secret."""
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
    options = ["-subj", "/CN=test", "-addext", f"subjectAltName=DNS:{name}"]
    options += ["-keyout", home / f"{name}.key", "-out", home / f"{name}.crt"]
    subprocess.run([*command.split(), *options], check=True, capture_output=True)
    key, public = ((home / f"{name}.{kind}").read_text() for kind in ("key", "crt"))
    return {"tls.key": key, "tls.crt": public, "ca.crt": public}


async def test_an_agent_reaches_the_leader_with_every_guard_on(plane, space, postgres, tmp_path):
    secure, http_port, grpc_port = release("secure"), free_port(), free_port()
    server, agent, name = secure.server, secure.agent, f"clusterd-grpc-svc.{NAMESPACE}.svc"
    secrets = {
        "clusterd-postgres": {"url": postgres.new_database() + "\n"},
        "clusterd-tls": certificate(tmp_path, name),
        "clusterd-callers": certificate(tmp_path, "agent"),
        "clusterd-tokens": {"secrets": os.urandom(24).hex()},
    }
    command, env = server.process(tmp_path / "server", secrets=secrets)
    fill_secret_volumes(server, tmp_path / "server", secrets)
    env |= {"KUBECONFIG": str(secure.grant(plane))}
    env |= {"CLUSTERD_HTTP_PORT": str(http_port), "CLUSTERD_GRPC_TLS_PORT": str(grpc_port)}

    (node,) = new_nodes(plane, space, 1)
    apply(plane, agent.pod_object(nodeName=node.name))
    agent_command, agent_env = agent.process(tmp_path / "agent", node=node.name)
    fill_secret_volumes(agent, tmp_path / "agent", secrets)
    (projected,) = (v["projected"] for v in agent.pod["volumes"] if "projected" in v)
    token = chart.account_token(
        plane,
        agent.pod["serviceAccountName"],
        audiences=[projected["sources"][0]["serviceAccountToken"]["audience"]],
        boundObjectRef={"apiVersion": "v1", "kind": "Pod", "name": agent.name},
    )
    (tmp_path / agent_env["CLUSTERD_TOKEN_FILE"]).write_text(token)
    (tmp_path / agent_env["CLUSTERD_NODED_CONFIG"]).write_text(
        secure.find("ConfigMap")["data"]["site.yaml"]
    )
    # There is no cluster DNS, and no hardware.
    assert f"--server={name}" in agent_command
    kernel_log = tmp_path / "kernel.log"
    agent_command += [f"--server=127.0.0.1:{grpc_port}", "--virtual-devices=2"]
    agent_command += [f"--kernel-log={kernel_log}"]
    agent_env["CLUSTERD_SERVER_NAME"] = name

    def labels():
        return plane.admin.get("Pod", NAMESPACE, server.name)["metadata"]["labels"]

    def taints():
        with kernel_log.open("a") as log:  # again and again, as the agent starts at the end
            log.write("NVRM: Xid (PCI:0000:10:00): 79, GPU has fallen off the bus.\n")
        return plane.admin.get("Node", None, node.name)["spec"].get("taints")

    grpc_service, before = secure.find("Service", "clusterd-grpc-svc"), refusals(plane)
    assert selects(secure.find("Service", "clusterd-http"), labels())
    assert not selects(grpc_service, labels())
    with (
        running(command, env, tmp_path / "server.log"),
        running(agent_command, agent_env, tmp_path / "agent.log"),
        # The kubelet checks no certificate, and has none.
        httpx.Client(
            base_url=f"https://127.0.0.1:{http_port}", verify=False, trust_env=False
        ) as http,
    ):
        await eventually(lambda: selects(grpc_service, labels()))
        (taint,) = await eventually(taints)
        assert refusals(plane) == before
        await eventually(lambda: answer(http, "/livez"))
    for workload in (release("unusual").server, release("unusual").agent):
        assert {"key": taint["key"], "operator": "Exists"} in workload.pod["tolerations"]


def test_mindclusters_service_outlasts_install_upgrade_and_uninstall(plane):
    def run(*arguments):
        return helm(*arguments, kubeconfig=plane.kubeconfig)

    def spec(body):
        path = f"{chart.collection(body)}/{body['metadata']['name']}"
        return plane.admin.http.get(path).raise_for_status().json()["spec"]

    for body in release("default").objects:  # what earlier tests have left
        plane.admin.http.delete(f"{chart.collection(body)}/{body['metadata']['name']}")
    service = {"apiVersion": "v1", "kind": "Service"}
    service["metadata"] = {"name": "clusterd-grpc-svc", "namespace": NAMESPACE}
    service["spec"] = {"selector": {"app": "clusterd"}, "ports": [{"port": 8899}]}
    address, deployment = (
        apply(plane, service).json()["spec"]["clusterIP"],
        release("default").server.body,
    )

    run("install", "clusterd", CHART, *chart.value_files("mindcluster"))
    labels = spec(deployment)["template"]["metadata"]["labels"]
    assert selects(service, labels)

    files = chart.value_files("mindcluster", "replicas")
    notes = run("upgrade", "clusterd", CHART, *files, "--set=tls.secret=clusterd-tls")
    assert spec(deployment)["replicas"] == 2
    commands = re.findall(r"kubectl .* patch service .*", notes)
    assert len(commands) == 2
    for command in commands:
        assert command in (ROOT / "docs/reference/chart.md").read_text()
        kind = "merge" if "--type merge" in command else "strategic-merge"
        plane.admin.http.patch(
            f"{chart.collection(service)}/clusterd-grpc-svc",
            json=json.loads(command.split("'")[1]),
            headers={"Content-Type": f"application/{kind}-patch+json"},
        ).raise_for_status()

    run("uninstall", "clusterd")
    kept = spec(service)
    assert kept["clusterIP"] == address
    assert kept["selector"] == {"app": "clusterd", "clusterd/leader": "true"}
    assert [port["targetPort"] for port in kept["ports"]] == [8899, 8898]
