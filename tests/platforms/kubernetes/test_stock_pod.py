"""The server as MindCluster's own manifests would start it, on a cluster that gives it trouble."""

import asyncio
import json
from contextlib import suppress

import httpx
import pytest

from clusterd.kubeclient.api import NODES, Api, ApiError
from clusterd.kubeclient.credentials import load_credentials
from tests.support import kubernetes_objects as make
from tests.support import loopback
from tests.support.ascend_cluster import broken_chips, new_nodes, outcome, recoverable
from tests.support.kubernetes import ControlPlane
from tests.support.kubernetes_objects import DeviceFault
from tests.support.kubernetes_server import KubernetesServer
from tests.support.ports import free_port
from tests.support.stock_pod import grant_stock_role, stock_arguments
from tests.support.taskd import Leader
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane"), crds=False) as plane:
        yield plane


@pytest.fixture(scope="module")
def token(plane):
    return grant_stock_role(plane)


async def test_a_pods_token_is_read_again_once_it_is_rejected(plane, token, tmp_path):
    (tmp_path / "ca.crt").write_bytes(plane.ca.read_bytes())
    (tmp_path / "token").write_text("expired")
    pod = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(plane.port)}
    api = Api(await load_credentials(pod, tmp_path))
    try:
        (tmp_path / "token").write_text(f"{token}\n")
        with pytest.raises(ApiError, match="Unauthorized"):
            await api.request("GET", NODES.path())
        assert json.loads(await api.request("GET", NODES.path()))["kind"] == "NodeList"
    finally:
        await api.aclose()


async def test_stock_arguments_and_role_without_crds_and_through_an_outage(
    plane, space, token, tmp_path
):
    def is_alive():
        with suppress(httpx.TransportError):
            return loopback.get(f"http://127.0.0.1:{health}/").text == "ok"

    async def publishes(node, chip):
        plane.admin.put(make.device_info(node, [DeviceFault(chip, "80E18402", "SeparateNPU")]))
        await eventually(lambda: broken_chips(plane, node) == f"Ascend910-{chip}")

    root, logs, health = tmp_path / "root", tmp_path / "logs", free_port()
    root.mkdir(mode=0o555)
    arguments = stock_arguments(logs, health)
    server = KubernetesServer(
        tmp_path, plane.write_kubeconfig("stock", {"token": token}), arguments
    )
    server.folder = root
    server.env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "HOME": str(root), "TMPDIR": str(root)}
    *nodes, spare = new_nodes(plane, space, 3)
    with server:
        await eventually(is_alive)
        await publishes(spare, 2)

        plane.install_crds()
        job = recoverable(space, nodes)
        plane.admin.start_job(job)
        leader = await Leader(server, job).connect()

        plane.kill_api_server()
        await leader.fault(2)
        await leader.signal("stopTrain")
        await leader.stopped()
        await leader.signal("globalFault")
        assert is_alive()
        await eventually(lambda: "lost touch" in server.command_line("status").stdout)
        await asyncio.to_thread(plane.start_api_server)

        def listed_ranks():
            data = plane.admin.get("ConfigMap", space, "reset-config-job")["data"]
            return [rank["RankId"] for rank in json.loads(data["reset.json"]).get("RankList", [])]

        await eventually(lambda: listed_ranks() == [2, 3])
        await leader.offer("recover", "exit")
        await leader.signal("recover")
        plane.admin.replace_pod(job, 1, spare)
        await eventually(lambda: listed_ranks() == [])
        await leader.result("recover")
        await eventually(lambda: outcome(plane, job) == "recover-success")
        await publishes(spare, 3)
        await leader.close()

        server.process.terminate()
        assert server.process.wait(60) == 0
    assert list(root.iterdir()) == []
    assert (logs / "clusterd.db").exists()
    assert "cannot write" not in (logs / "clusterd.log").read_text()
    assert 'in API group "apps"' not in (logs / "clusterd.log").read_text().replace("\\", "")
