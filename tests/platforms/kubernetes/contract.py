"""A real API server, which fetches logs from a stand-in for the kubelet."""

import ssl
from contextlib import AsyncExitStack, asynccontextmanager

from aiohttp import web

from tests.support import kubernetes_objects as make
from tests.support.kubernetes import ControlPlane
from tests.support.ports import free_port

SPACE = "contract"


class Scheduler:
    def __init__(self, plane, kubelet_port):
        self.settings = {"kubeconfig": plane.kubeconfig, "reschedule": "on"}
        self.logs, self._admin = {}, plane.admin
        self._node = make.Node("node", "127.0.0.1")
        node = make.node_object(self._node)
        node["status"]["daemonEndpoints"] = {"kubeletEndpoint": {"Port": kubelet_port}}
        self._admin.create(node)
        self._admin.create(make.namespace(SPACE))
        self._job = make.Job(SPACE, "llm", [self._node] * 3)
        self._admin.start_job(self._job)

    def pods(self):
        metas = (pod["metadata"] for pod in self._admin.items("Pod", SPACE))
        return {meta["name"]: meta["uid"] for meta in metas if "deletionTimestamp" not in meta}

    def replace(self, name):
        self._admin.run_pod(self._job, int(name.rpartition("-")[2]))

    def fail(self, name, text):
        self.logs[name] = text
        status = make.pod_status(self._node, "Failed")
        status["status"]["containerStatuses"][0]["state"] = {"terminated": {"exitCode": 1}}
        self._admin.patch("Pod", SPACE, f"{name}/status", status)


@asynccontextmanager
async def scheduler(folder):
    async def log(request):
        return web.Response(text=found.logs[request.match_info["pod"]])

    async with AsyncExitStack() as stack:
        plane, port = stack.enter_context(ControlPlane(folder)), free_port()
        found = Scheduler(plane, port)
        app = web.Application()
        app.router.add_get("/containerLogs/{space}/{pod}/{container}", log)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(plane.ca, plane.ca.with_suffix(".key"))
        kubelet = web.AppRunner(app)
        await kubelet.setup()
        stack.push_async_callback(kubelet.cleanup)
        await web.TCPSite(kubelet, "127.0.0.1", port, ssl_context=tls).start()
        yield found
