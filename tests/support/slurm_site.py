"""A real server and real agents, with virtual GPUs, on a real Slurm."""

import uuid
from contextlib import suppress

import httpx

from clusterd.access.identity import Identity, Role
from clusterd.access.tokens import read_keyring
from clusterd.noded.agent import FIRST_VIRTUAL_BUS
from tests.support import loopback
from tests.support.agents import append
from tests.support.process import ServerProcess
from tests.support.waiting import until

QUICK = {
    "reschedule": "on",
    "isolation_cap": 2,
    "slurm_poll_period": 1,
    "heartbeat_period": 1,
    "heartbeat_loss": 8,
    "client_return_wait": 6,
    "not_ready_wait": 5,
}


class Site(ServerProcess):
    """Jobs that are submitted once it exists find its server."""

    def __init__(self, slurm, agents=None, **settings):
        variables = {name: slurm.env[name] for name in ("PATH", "SLURM_CONF")}
        super().__init__(slurm.folder, ("serve", "--platform=slurm"), QUICK | settings, **variables)
        self._slurm, self._agents = slurm, slurm.nodes if agents is None else agents
        slurm.env["MINDX_SERVER_IP"] = self.grpc

    def __enter__(self):
        self.start()
        until(lambda: self.find("nodes/n1"), "the server")
        for node in self._agents:
            self.boot(node)
        for node in self._agents:
            self.await_node(node, health="healthy")
        return self

    def __exit__(self, *_):
        self.kill()
        print(f"--- the server\n{self.log[-12000:]}")

    def boot(self, node):
        """Starts the node's agent in a new boot, which ends its faults."""
        self._slurm.end(f"agent-{node}")
        root = self.folder / f"root-{node}"
        (root / "proc/sys/kernel/random").mkdir(parents=True, exist_ok=True)
        (root / "proc/sys/kernel/random/boot_id").write_text(str(uuid.uuid4()))
        (root / "kern.log").write_text("")
        flags = f"--host-root={root}", f"--state-dir={root}/state", f"--kernel-log={root}/kern.log"
        command = "clusterd", "noded", "--munge", f"--node={node}", "--virtual-devices=2", *flags
        self._slurm.spawn(f"agent-{node}", *command)

    def xid_79(self, node, gpu=0):
        line = (
            f"NVRM: Xid (PCI:0000:{FIRST_VIRTUAL_BUS + gpu:02x}:00): 79, GPU has fallen off the bus"
        )
        append(self.folder / f"root-{node}/kern.log", line)

    def _read(self, path):
        token = read_keyring(self.folder / "clusterd.secrets").issue(Identity(Role.VIEWER, "test"))
        answer = loopback.get(self.url + path, headers={"Authorization": f"Bearer {token}"})
        return answer.raise_for_status()

    def page(self, path):
        return self._read(path).text

    def find(self, path):
        with suppress(httpx.HTTPError, ValueError):
            return self._read(f"/api/v1/{path}").json()

    def _await(self, path, expected):
        seen = {}

        def matches():
            seen.update(self.find(path) or {})
            return expected.items() <= seen.items()

        try:
            until(matches, path)
        except AssertionError:
            raise AssertionError(f"{path} is not {expected}: {seen}") from None
        return seen

    def await_node(self, node, **expected):
        return self._await(f"nodes/{node}", expected)

    def await_job(self, job, **expected):
        return self._await(f"jobs/{job}", expected)

    def incidents(self, job):
        found = self.find("incidents")["items"]
        return [self.find(f"incidents/{one['id']}") for one in found if one["job"] == job]

    def problems(self):
        return {one["subject"]: one["cause"] for one in self.find("summary")["problems"]}
