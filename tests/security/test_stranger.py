"""Servers with nothing set, as they are seen from another network namespace."""

import asyncio
import json
import signal
from contextlib import asynccontextmanager
from types import SimpleNamespace

import grpc
import httpx
import pytest

from clusterd.wire.public_fault_pb2_grpc import PubFaultStub
from tests.support import kubernetes_objects as make
from tests.support import services
from tests.support.ascend_cluster import recoverable, start_noded
from tests.support.chart_cases import release
from tests.support.kubernetes import ControlPlane
from tests.support.namespaces import inside, joined
from tests.support.process import ServerProcess
from tests.support.reach import OPEN, all_routes, check_reach, routes_reached
from tests.support.security import DIRECT, channel_from, connect_from, relay_from
from tests.support.stock_pod import grant_stock_role, stock_arguments
from tests.support.taskd import Leader
from tests.support.waiting import eventually, until

pytestmark = pytest.mark.root

SERVER, STRANGER, POD, NODED = (f"198.51.100.{host}" for host in range(1, 5))
LIVENESS_PORT = 11253


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """The API server is on the near side's loopback, and a job's pod on the far side."""
    with joined([SERVER], [STRANGER, POD, NODED]) as (near, far):

        def connect(source, target):
            with inside(far):
                return connect_from(source, target)

        with inside(near):
            plane = ControlPlane(tmp_path_factory.mktemp("plane")).__enter__()
        try:
            node = make.Node("n0", POD, chips=4)
            job = recoverable("default", [node])
            with inside(near):
                plane.admin.add_node(node)
                plane.admin.start_job(job)
                start_noded(plane.admin, node, NODED)
                stock = plane.write_kubeconfig("stock", {"token": grant_stock_role(plane)})
            yield SimpleNamespace(near=near, connect=connect, plane=plane, job=job, stock=stock)
        finally:
            plane.__exit__()


def bare(world, home):
    return ServerProcess(home, ["serve"], {}, POD_IP=SERVER)


def stock_pod(world, home):
    variables = {"POD_IP": SERVER, "KUBERNETES_SERVICE_HOST": "x", "KUBECONFIG": str(world.stock)}
    variables |= {"CLUSTERD_SITE_CONFIG_DIR": str(home), "CLUSTERD_IMAGE_CONFIG_DIR": str(home)}
    server = ServerProcess(home, stock_arguments(home, LIVENESS_PORT), {}, **variables)
    # Not even root can write there, as to the pod's own files.
    server.folder, server.env["HOME"] = "/proc", "/proc"
    del server.env["XDG_STATE_HOME"]
    return server


def chart(world, home):
    server, default = ServerProcess(home, (), {}), release("default")
    server.command, env = default.server.process(home)
    server.env = env | {"POD_IP": SERVER, "KUBECONFIG": str(default.grant(world.plane))}
    return server


@asynccontextmanager
async def serving(world, make_server, home):
    """On the usual ports. `told` is what a command beside the server prints."""

    def told(*arguments):
        with inside(world.near):
            return json.loads(server.command_line(*arguments, "--json").stdout or "{}")

    with inside(world.near):
        server = make_server(world, home)
        server.settings = {"http_port": 8080}
        server.start()
    try:
        server.told = told
        until(lambda: "tokens come from" in server.log, server.log_file)
        until(lambda: told("status").get("server", {}).get("status") == "ok", server.log_file)
        yield server
    finally:
        assert server.kill(signal.SIGTERM) == 0
        assert "Traceback" not in server.log


def routes_from(target):
    with httpx.Client(base_url=f"http://{target}", trust_env=False, timeout=60) as client:
        return routes_reached(client, all_routes())


@pytest.mark.parametrize("make_server", [bare, stock_pod, chart])
async def test_a_stranger_reaches_only_health(world, make_server, tmp_path):
    def state():
        shown = [server.told(name)["items"] for name in ("nodes", "jobs", "incidents")]
        return [len(items) for items in shown], server.told("status")["pause"]

    async def try_every_method(channel):
        subjects = (world.job.uid, "n0", "")
        await asyncio.gather(*(check_reach(channel, subject, set()) for subject in subjects))

    async with serving(world, make_server, tmp_path) as server:
        before = state()
        async with channel_from(STRANGER, f"{SERVER}:8899", world.connect) as channel:
            await try_every_method(channel)
        async with relay_from(STRANGER, f"{SERVER}:8080", world.connect) as target:
            assert await asyncio.to_thread(routes_from, target) == OPEN
        if make_server is chart:
            with inside(world.near):
                public = world.plane.admin.get("ConfigMap", "mindx-dl", "clusterd-keys")["data"]
            trust = grpc.ssl_channel_credentials(public["ca.crt"].encode())
            name = "grpc.ssl_target_name_override", "clusterd-grpc-svc.mindx-dl.svc"
            async with (
                relay_from(STRANGER, f"{SERVER}:8898", world.connect) as target,
                grpc.aio.secure_channel(target, trust, [*DIRECT, name]) as channel,
            ):
                await try_every_method(channel)
        if make_server is stock_pod:
            with world.connect(STRANGER, f"{SERVER}:{LIVENESS_PORT}") as link:
                link.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
                assert link.makefile("rb").read().endswith(b"\r\n\r\nok")
        assert state() == before

        def causes():
            return [one["cause"] for one in server.told("status")["problems"]]

        for setting in ("trusted_callers", "anonymous_view"):
            until(lambda s=setting: any(s in cause and STRANGER in cause for cause in causes()))


async def test_mindclusters_clients_need_nothing_from_its_stock_pod(world, tmp_path):
    async with serving(world, stock_pod, tmp_path) as server:
        async with relay_from(POD, f"{SERVER}:8899", world.connect) as target:
            leader = await Leader(SimpleNamespace(grpc=target), world.job).connect()
            await leader.fault(1)
            await leader.signal("stopTrain")
            await leader.close()
        async with channel_from(NODED, f"{SERVER}:8899", world.connect) as channel:
            storage = services.claim("n0", faultType="Storage", faultCode="110001020")
            request = services.request(storage, resource="dpcStorage")
            assert (await PubFaultStub(channel).SendPublicFault(request)).code == 0
        await eventually(lambda: server.told("status")["open_faults"])
        assert server.told("status")["problems"] == []
        assert server.told("dashboard")["url"].startswith("http://127.0.0.1:8080/sign-in?token=")
    assert f"http://{SERVER}:8080, http://127.0.0.1:8080, database" in server.log
    assert (tmp_path / "clusterd.secrets").exists()
