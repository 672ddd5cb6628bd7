"""A server among its load: the stand-in and the agents, each in a process of its own."""

import json
import os
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from unittest.mock import patch

import grpc
import httpx
import psutil

from benchmarks.scale.agents import ASCEND, NVIDIA, Agents
from benchmarks.scale.keys import SERVER_NAME, Keys
from benchmarks.scale.layout import Layout
from benchmarks.scale.remote import Remote
from benchmarks.scale.specimens import Specimens
from benchmarks.scale.stalls import Stalls
from benchmarks.scale.stand_in import AGENTS_ACCOUNT, StandIn
from benchmarks.scale.unlabelled import Unlabelled
from clusterd.client import Client
from clusterd.wire.recover_pb2 import ClientInfo
from clusterd.wire.recover_pb2_grpc import RecoverStub
from tests.support import postgres
from tests.support.kubernetes import ControlPlane
from tests.support.ports import free_port
from tests.support.process import ServerProcess
from tests.support.waiting import until

_EAGER = [(f"grpc.{bound}_reconnect_backoff_ms", 100) for bound in ("initial", "max")]


class Server(ServerProcess):
    """It takes only TLS and tokens. A second port would halve the open files left for agents."""

    def __init__(self, folder, kubeconfig, mode="on", **settings):
        arguments = ["serve", "--platform=kubernetes", "--profile=default", f"--reschedule={mode}"]
        self.keys, self.port = Keys(folder), free_port()
        settings |= (
            self.keys.tls | self.keys.tokens | {"service_accounts": f"agent={AGENTS_ACCOUNT}"}
        )
        settings |= {"cleartext": "off", "grpc_tls_port": self.port, "log_format": "json"}
        settings["liveness_port"] = free_port()
        super().__init__(folder, arguments, settings)
        self.grpc = f"127.0.0.1:{self.port}"
        self.env["KUBECONFIG"], self._read = str(kubeconfig), 0

    def start(self):
        self.started = time.time()
        super().start()

    def client(self, job):
        with patch.dict(
            os.environ,
            CLUSTERD_TOKEN=self.keys.token("job", job.uid),
            CLUSTERD_CA_FILE=str(self.keys.certificate),
            CLUSTERD_SERVER_NAME=SERVER_NAME,
        ):
            return Client(self.grpc, job.uid)

    def news(self):
        """The lines that its log has gained. One of the journal is logged once it is committed."""
        with self.log_file.open("rb") as log:
            log.seek(self._read)
            text = b"".join(log.read().rpartition(b"\n")[:2])
        self._read += len(text)
        lines = [json.loads(line) for line in text.splitlines() if line.startswith(b"{")]
        for line in lines:
            # The log cuts the time down to a millisecond.
            line["time"] = datetime.fromisoformat(line["time"]).timestamp() + 0.001
            if line["level"] in ("error", "warning"):
                print(line, file=sys.stderr)
        return lines

    def cpu(self):
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    def mib(self, field="VmRSS"):
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) >> 10

    def time_to_decide(self, job):
        """From the start of the process until it lets a client register, which takes a commit."""
        job_info = ClientInfo(jobId=job.uid, role="sdk")
        token = [("authorization", f"Bearer {self.keys.token('job', job.uid)}")]
        tls = grpc.ssl_channel_credentials(self.keys.certificate.read_bytes())
        options = [*_EAGER, ("grpc.ssl_target_name_override", SERVER_NAME)]
        with grpc.secure_channel(self.grpc, tls, options) as channel:
            stub = RecoverStub(channel)

            def is_registered():
                assert self.process.poll() is None, self.log[-2000:]
                with suppress(grpc.RpcError):
                    calls = stub.Init, stub.Register
                    return not any(call(job_info, metadata=token).code for call in calls)

            until(is_registered, "a registration", 600)
        return round(time.time() - self.started, 1)

    def time_to_obey(self):
        """The same where no job has a client: until it has loaded, and has committed an order."""
        with httpx.Client(base_url=self.url, trust_env=False, verify=False, timeout=600) as http:
            http.headers["Authorization"] = f"Bearer {self.keys.token('operator', 'benchmark')}"

            def has_loaded():
                assert self.process.poll() is None, self.log[-2000:]
                with suppress(httpx.TransportError):
                    return http.get("/healthz").is_success

            until(has_loaded, "the server", 600)
            http.post("/api/v1/pause", json={}).raise_for_status()
            seconds = round(time.time() - self.started, 1)
            http.post("/api/v1/resume", json={}).raise_for_status()
        return seconds


class Rig:
    def __init__(self, layout, specimens, api, server):
        self.layout, self.specimens, self.api, self.server = layout, specimens, api, server
        self.agents, self.is_unlabelled = None, isinstance(specimens, Unlabelled)

    def time_to_decide(self, job):
        return self.server.time_to_obey() if self.is_unlabelled else self.server.time_to_decide(job)

    def _jobs_written(self):
        if not self.is_unlabelled:
            return self.api.summaries()
        time.sleep(1)
        return self.server.get("/api/v1/summary")["jobs"].get("running", 0)

    def replace_pod(self, job, rank, node):
        self.api.remove([self.specimens.pod(job, rank)])
        job.nodes[rank] = node
        self.api.put([self.specimens.pod(job, rank)])

    def settle(self):
        """Waits until every job's summary has been written, or else its row."""
        until(lambda: self._jobs_written() >= len(self.layout.jobs), "the jobs", 600)
        time.sleep(5)


@contextmanager
def assembled(size, with_postgres=False, unlabelled=False, **settings):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with ControlPlane(folder) as plane:
            specimens = (Unlabelled if unlabelled else Specimens)(plane.admin)
        if with_postgres:
            settings["database"] = stack.enter_context(postgres.running(fsync=True)).new_database()
        api = stack.enter_context(Remote(StandIn, specimens, size))
        port = api.start(plane.ca, plane.ca.with_suffix(".key"))
        kubeconfig = plane.write_kubeconfig("stand-in", {"token": "any"}, port)
        server = Server(folder, kubeconfig, "all" if unlabelled else "on", **settings)
        stack.callback(lambda: server.process and server.kill())
        rig = Rig(Layout(size), specimens, api, server)

        def add_agents(nodes):
            names = [node.name for node in nodes]
            hardware = NVIDIA if unlabelled else ASCEND
            rig.agents = stack.enter_context(
                Remote(Agents, names, server.port, server.keys, hardware)
            )

        rig.add_agents = add_agents
        rig.stalls = stack.enter_context(Remote(Stalls, server.settings["liveness_port"]))
        yield rig
