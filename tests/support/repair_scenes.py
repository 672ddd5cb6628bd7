"""Nodes are repaired on a whole cluster, by a server under the chart's role and real agents."""

import itertools
import json
import shutil
import time
from contextlib import ExitStack, contextmanager

from clusterd.platforms.kubernetes.taints import TAINT
from tests.support.control_loops import POD, holds, is_deleted, name_of, node_of
from tests.support.janitor import Janitor
from tests.support.kubernetes_cluster import WholeCluster, gpu_node, template, workload
from tests.support.kubernetes_objects import namespace
from tests.support.kubernetes_server import ChartServer
from tests.support.machines import Machine
from tests.support.redfish import SYSTEMS, MockBmc
from tests.support.status_view import api
from tests.support.waiting import until

SETTINGS = {"isolation_cap": 1000, "repair_cap": 1000}
_numbers = itertools.count()


class Stage:
    """A cluster with a BMC for its machines. It takes one server at a time."""

    def __init__(self, home, cluster, bmc):
        self.home, self.cluster, self.bmc, self.janitor = home, cluster, bmc, Janitor(cluster)
        # A server's `reboot_command`, which passes the order to that node's own stand-in.
        self.reboot_command = f"/bin/sh {home}/{{node}}/stand-in reboot"

    @contextmanager
    def server(self, mode="on", **settings):
        """It has a new database. Power is cycled by Redfish."""
        server = ChartServer(self.home / f"server-{next(_numbers)}", self.cluster)
        for secret, file in (("redfish", self.bmc.credentials), ("redfish-authority", self.bmc.ca)):
            (volume := server.folder / "etc/clusterd" / secret).mkdir(parents=True)
            shutil.copy(file, volume)
        values = {"repair": "on", "redfish": {"secret": "bmc", "caSecret": "bmc-authority"}}
        settings = SETTINGS | {"redfish_url": f"{self.bmc.url}{SYSTEMS}/{{node}}"} | settings
        try:
            server.use(mode, values, **settings)
            yield server
        finally:
            server.stop()

    @contextmanager
    def scene(self, server):
        with ExitStack() as stack:
            yield RepairScene(self, server, f"case-{next(_numbers)}", stack)


@contextmanager
def staged(home):
    with WholeCluster(home) as cluster, MockBmc(home / "bmc") as bmc:
        yield Stage(home, cluster, bmc)


class RepairScene:
    """A namespace, and a pool of nodes with the same name."""

    def __init__(self, stage, server, space, stack):
        self.stage, self.server, self.space, self._stack = stage, server, space, stack
        self.cluster, self.admin, self.machines = stage.cluster, stage.cluster.admin, []
        self.admin.create(namespace(space))

    def machine(self, labels=(), capacity=None, **hardware):
        """Returns once the server knows it to be healthy. Its BMC's part is `system`."""
        name = f"{self.space}-n{len(self.machines)}"
        node = gpu_node(name, self.space, hardware.get("devices", 2))
        node["metadata"]["labels"] |= dict(labels)
        node["status"]["capacity"] = node["status"]["capacity"] | (capacity or {})
        self.admin.create(node)
        self._stack.callback(self.admin.delete, "Node", None, name)
        machine = Machine(self.stage.home / name, name, self.cluster, self.server, **hardware)
        self._stack.callback(machine.close)
        self.machines.append(machine)
        machine.system = self.stage.bmc.add(name, on_boot=machine.press_button, UUID=machine.uuid)
        machine.start(is_new_boot=True)
        self.until(lambda: self.shown(machine).get("health") == "healthy", f"{name} to be healthy")
        return machine

    def run(self, manifest, pods=1):
        """Returns its pods once they are ready."""
        before = len(self.ready())
        self.cluster.submit(manifest)
        until(lambda: len(self.ready()) == before + pods, "its pods")
        return self.ready(name_of(manifest))

    def service(self, kind, name, **spec):
        """A Deployment or DaemonSet whose pods have no accelerator."""
        pod = template(self.space, {"name": name}, 0, **spec)
        shape = {"selector": {"matchLabels": {"name": name}}, "template": pod}
        return self.run(workload("apps/v1", kind, self.space, name, {}, shape))[0]

    def protect(self, name):
        """Returns a function that deletes the budget, which allows no eviction."""
        spec = {"minAvailable": 1, "selector": {"matchLabels": {"name": name}}}
        self.cluster.submit(
            workload("policy/v1", "PodDisruptionBudget", self.space, name, {}, spec)
        )
        url = f"/apis/policy/v1/namespaces/{self.space}/poddisruptionbudgets/{name}"
        until(lambda: self.admin.http.get(url).json()["status"]["currentHealthy"], "the budget")
        return lambda: self.admin.http.delete(url).raise_for_status()

    def order(self, name, **fields):
        with api(self.server) as client:
            client.post(f"/{name}", json=fields).raise_for_status()

    # What the cluster shows

    def ready(self, prefix=""):
        pods = self.cluster.cache.items(POD, self.space)
        up = (pod for pod in pods if holds(pod, "Ready") and not is_deleted(pod))
        return [pod for pod in up if name_of(pod).startswith(prefix)]

    def node(self, machine):
        return self.admin.get("Node", None, machine.name)

    def is_tainted(self, machine):
        return TAINT in self.node(machine)["spec"].get("taints", [])

    def requests(self, verb, resource="pods"):
        """The server's, from the audit log."""
        entries = self.cluster.audit(verb, resource)
        places = ((e, e["objectRef"].get("namespace") or e["objectRef"]["name"]) for e in entries)
        return [entry for entry, place in places if f"{place}-".startswith(f"{self.space}-")]

    # What the server says

    def until(self, condition, what):
        """For a question that many scenes must not ask ten times a second."""
        return until(lambda: condition() or time.sleep(0.3), what)

    def shown(self, machine):
        return self.server.get(f"/api/v1/nodes/{machine.name}")

    def journal(self, machine):
        entries = self.server.get(f"/api/v1/journal?node={machine.name}&limit=200").get("items", ())
        return [f"{e['at'][11:23]} {e['text']}" for e in sorted(entries, key=lambda e: e["id"])]

    def _awaits(self, machine, condition, what):
        def look():
            page = self.shown(machine)
            # Other scenes' failures must not stop this one's repair.
            if "repairs in a row have failed" in (page.get("repair_status") or ""):
                self.order("resume")
            return page and condition(page)

        self.until(look, what)

    def says(self, machine, text):
        """Waits until the node's page has the text."""
        self._awaits(machine, lambda page: text in json.dumps(page), text)

    def reaches(self, machine, phase):
        self._awaits(machine, lambda page: page["phase"] == phase, phase)

    def returns(self, machine):
        def is_verified(page):
            return [repair["outcome"] for repair in page["repairs"]] == ["verified"]

        self._awaits(machine, is_verified, "its verification")
        until(lambda: not self.is_tainted(machine), "its taint to go")

    def story(self):
        """For a person who looks into a failure."""
        lines = []
        for machine in self.machines:
            lines += [f"{machine.name}: {machine.calls}, {machine.system.resets}"]
            lines += [*self.journal(machine), str(self.shown(machine).get("repair_status"))]
        pods = self.cluster.cache.items(POD, self.space)
        lines += [f"pod {name_of(p)} on {node_of(p)}: {p['status']['phase']}" for p in pods]
        return "\n".join(lines)
