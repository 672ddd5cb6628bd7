"""The chart on a real API server. No kubelet runs, so containers are plain processes."""

import base64
import json
import os
import re
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest

from tests.support import chart
from tests.support import kubernetes_objects as make
from tests.support.ascend_cluster import broken_chips, new_nodes, recoverable
from tests.support.chart import CHART, NAMESPACE, ROOT, apply, helm
from tests.support.chart_cases import SECRETS, every_case, release
from tests.support.ports import free_port
from tests.support.process import ServerProcess
from tests.support.waiting import eventually, until

GRPC_NAME = f"clusterd-grpc-svc.{NAMESPACE}.svc"
KEYS = f"/api/v1/namespaces/{NAMESPACE}/secrets/clusterd-keys"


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
    env |= {"CLUSTERD_GRPC_TLS_PORT": "0"}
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


def agent_process(plane, of, home, node, port):
    """The command and environment of that node's agent, which reads `home/kernel.log`."""
    agent, name = of.agent, f"noded-{node.name}"
    apply(plane, agent.pod_object(name, nodeName=node.name))
    command, env = agent.process(home, node=node.name)
    (projected,) = (v["projected"] for v in agent.pod["volumes"] if "projected" in v)
    token = chart.account_token(
        plane,
        agent.pod["serviceAccountName"],
        audiences=[projected["sources"][0]["serviceAccountToken"]["audience"]],
        boundObjectRef={"apiVersion": "v1", "kind": "Pod", "name": name},
    )
    Path(env["CLUSTERD_TOKEN_FILE"]).write_text(token)
    Path(env["CLUSTERD_NODED_CONFIG"]).write_text(of.find("ConfigMap")["data"]["site.yaml"])
    # There is no cluster DNS, and no hardware.
    assert f"--server={GRPC_NAME}" in command
    command += [f"--server=127.0.0.1:{port}", "--virtual-devices=2"]
    return [*command, f"--kernel-log={home / 'kernel.log'}"], env


async def test_an_agent_reaches_the_leader_with_every_guard_on(plane, space, postgres, tmp_path):
    secure, http_port, grpc_port = release("secure"), free_port(), free_port()
    server = secure.server
    secrets = {
        "clusterd-postgres": {"url": postgres.new_database() + "\n"},
        "clusterd-tls": certificate(tmp_path, GRPC_NAME),
        "clusterd-callers": certificate(tmp_path, "agent"),
        "clusterd-tokens": {"secrets": os.urandom(24).hex()},
    }
    command, env = server.process(tmp_path / "server", secrets=secrets)
    fill_secret_volumes(server, tmp_path / "server", secrets)
    env |= {"KUBECONFIG": str(secure.grant(plane))}
    env |= {"CLUSTERD_HTTP_PORT": str(http_port), "CLUSTERD_GRPC_TLS_PORT": str(grpc_port)}

    (node,) = new_nodes(plane, space, 1)
    agent_command, agent_env = agent_process(plane, secure, tmp_path / "agent", node, grpc_port)
    fill_secret_volumes(secure.agent, tmp_path / "agent", secrets)
    kernel_log = tmp_path / "agent/kernel.log"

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


def remove_what_earlier_tests_left(plane):
    for body in release("default").objects:
        plane.admin.http.delete(f"{chart.collection(body)}/{body['metadata']['name']}")


def server_pod(plane, of, home, secrets=SECRETS):
    """Its commands run as `kubectl exec` would run them."""
    home.mkdir()
    server = ServerProcess(home, (), {"grpc_tls_port": free_port()})
    server.command, env = of.server.process(home, secrets=secrets)
    token = chart.account_token(plane, of.server.pod["serviceAccountName"])
    server.env = env | {"KUBECONFIG": str(plane.write_kubeconfig(home.name, {"token": token}))}
    return server


def keys_of(plane):
    data = plane.admin.http.get(KEYS).json().get("data", {})
    return {name: base64.b64decode(value).decode() for name, value in data.items()}


def change_keys(plane, **data):
    data = {name: text and base64.b64encode(text.encode()).decode() for name, text in data.items()}
    headers = {"Content-Type": "application/merge-patch+json"}
    plane.admin.http.patch(KEYS, json={"data": data}, headers=headers).raise_for_status()


def scrapes(server, token):
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=60) as http:
        return bool(answer(http, "/metrics"))


def published_certificate(plane, agent):
    (source,) = (v["configMap"] for v in agent.pod["volumes"] if v["name"] == "authority")
    data = plane.admin.get("ConfigMap", NAMESPACE, source["name"]).get("data", {})
    return data.get(source["items"][0]["key"])


def test_one_install_is_closed_and_works_and_an_upgrade_keeps_its_keys(plane, space, tmp_path):
    remove_what_earlier_tests_left(plane)
    plane.admin.http.patch(  # no controller runs that would let go of the claim
        f"/api/v1/namespaces/{NAMESPACE}/persistentvolumeclaims/clusterd-data",
        json={"metadata": {"finalizers": None}},
        headers={"Content-Type": "application/merge-patch+json"},
    )
    notes = helm("install", "clusterd", CHART, kubeconfig=plane.kubeconfig)
    default, (node,) = release("default"), new_nodes(plane, space, 1)
    with server_pod(plane, default, tmp_path / "server") as server:
        port = server.settings["grpc_tls_port"]
        command, env = agent_process(plane, default, tmp_path / "agent", node, port)
        authority = until(lambda: published_certificate(plane, default.agent))
        Path(env["CLUSTERD_CA_FILE"]).write_text(authority)
        (tmp_path / "agent/kernel.log").touch()
        with running(command, env, tmp_path / "agent.log"):
            until(lambda: f"reporting {node.name}" in (tmp_path / "agent.log").read_text())
        keys = keys_of(plane)
        until(lambda: scrapes(server, keys["metrics-token"]))
        assert not scrapes(server, "wrong")
        said = [server.command_line(word) for word in re.findall(r"-- clusterd (\w+)", notes)]
        assert [one.stderr for one in said] == ["", ""]
        assert httpx.get(said[1].stdout.strip(), trust_env=False).status_code == 303

        helm("upgrade", "clusterd", CHART, "--set=reschedule=on", kubeconfig=plane.kubeconfig)
        apply(plane, default.find("Secret"))  # as with the output of `helm template`
        assert keys_of(plane) == keys
        assert published_certificate(plane, default.agent) == authority

        plane.kill_api_server()
        server.restart()
        until(lambda: scrapes(server, keys["metrics-token"]))
        plane.start_api_server()
        assert not any(secret in server.log for secret in keys.values())
    helm("uninstall", "clusterd", kubeconfig=plane.kubeconfig)


def test_replicas_wait_for_one_secret_and_follow_its_changes(plane, postgres, tmp_path):
    replicas = release("replicas")
    secrets = {"clusterd-postgres": {"url": postgres.new_database()}}
    replicas.grant(plane)
    plane.admin.http.delete(KEYS)
    with (
        server_pod(plane, replicas, tmp_path / "one", secrets) as one,
        server_pod(plane, replicas, tmp_path / "two", secrets) as two,
    ):

        def both_take(token):
            return scrapes(one, token), scrapes(two, token)

        until(lambda: all("waiting for Secret" in server.log for server in (one, two)))
        apply(plane, replicas.find("Secret"))
        keys = until(lambda: keys_of(plane))
        until(lambda: all(both_take(keys["metrics-token"])))
        token = one.command_line("token", "viewer", "leaver").stdout.strip()
        assert all(both_take(token))

        change_keys(plane, secrets=keys["secrets"] + "revoke viewer leaver\n")
        until(lambda: not any(both_take(token)))
        change_keys(plane, **{"secrets": None, "tls.crt": None})
        until(lambda: not any(both_take(keys["metrics-token"])))
        renewed = keys_of(plane)
        until(lambda: all(both_take(renewed["metrics-token"])))
        until(lambda: published_certificate(plane, replicas.agent) == renewed["tls.crt"])
        assert not renewed.items() & keys.items()


def test_mindclusters_service_outlasts_install_upgrade_and_uninstall(plane):
    def run(*arguments):
        return helm(*arguments, kubeconfig=plane.kubeconfig)

    def spec(body):
        path = f"{chart.collection(body)}/{body['metadata']['name']}"
        return plane.admin.http.get(path).raise_for_status().json()["spec"]

    remove_what_earlier_tests_left(plane)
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
        assert command in (ROOT / "docs/mindcluster.md").read_text()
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
