"""Jobs meet their faults side by side on one cluster, each with its own namespace and nodes."""

import itertools
import re
import threading
import time
from contextlib import ExitStack, contextmanager

import httpx

from clusterd.platforms.kubernetes.taints import TAINT
from tests.support.chart import collection
from tests.support.control_loops import (
    JOB,
    POD,
    holds,
    is_deleted,
    name_of,
    node_of,
    restarts_of,
    uid_of,
)
from tests.support.kubernetes_cluster import GPU, WholeCluster, gpu_node
from tests.support.kubernetes_objects import namespace
from tests.support.kubernetes_server import ChartServer
from tests.support.live_agents import LiveAgents
from tests.support.operators import CRDS, OPERATORS
from tests.support.ordinary_jobs import CRASH, DEAD, DRAIN, XID
from tests.support.waiting import until

QUIET = 15  # seconds in which a wrong second step would show: longer than `widen_to_job`
_numbers = itertools.count()
_starting = threading.Semaphore(16)  # more would hold up the recoveries that have begun


@contextmanager
def staged(home, mode, **settings):
    """Yields a function that makes a scene. The server runs under the chart's role."""
    with WholeCluster(home, OPERATORS, CRDS) as cluster, ExitStack() as stack:
        server = ChartServer(home, cluster)
        stack.callback(server.stop)
        server.use(mode, isolation_cap="100%", **settings)

        def new_scene():
            scene = Scene(cluster, server, f"case-{next(_numbers)}")
            stack.callback(scene.close)
            return scene

        yield new_scene


def has_gpus(pod):
    return GPU in pod["spec"]["containers"][0]["resources"].get("limits", {})


class Scene:
    """`before` has the pods that ran before the fault, and `victim` the one that met it."""

    def __init__(self, cluster, server, space):
        self.cluster, self.cache, self.space = cluster, cluster.cache, space
        plain = {"trust_env": False, "verify": False, "headers": {"Connection": "close"}}
        self._api = httpx.Client(base_url=f"{server.url}/api/v1", timeout=60, **plain)
        self.agents = LiveAgents(server.grpc, self._holders)
        self.nodes, self.before, self.job, self.victim, self.fault = [], [], None, None, None
        cluster.admin.create(namespace(space))
        cluster.admin.create(gpu_node(f"{space}-cpu", f"{space}-cpu", gpus=0))

    def close(self):
        self.agents.close()
        self._api.close()

    def _holders(self, node):
        return [
            {"namespace": self.space, "pod": name_of(pod), "devices": ["0", "1"]}
            for pod in self.cache.items(POD, self.space)
            if node_of(pod) == node and pod["status"]["phase"] == "Running" and has_gpus(pod)
        ]

    def add_nodes(self, count):
        for _ in range(count):
            self.nodes.append(f"{self.space}-n{len(self.nodes)}")
            self.cluster.admin.create(gpu_node(self.nodes[-1], self.space))
            self.agents.start(self.nodes[-1])

    def label_namespace(self, labels):
        self.cluster.admin.patch("Namespace", None, self.space, {"metadata": {"labels": labels}})

    def start(self, manifest, pods, spares=1):
        """Returns once its pods are ready, and the server sees it run."""
        with _starting:
            self.add_nodes(pods + spares)
            self.job = self.cluster.submit(manifest)
            self.watch(pods)

    def watch(self, pods):
        self.until(lambda: len(self.ready()) == pods, "the job's pods")
        self.before = self.ready()
        self.until(lambda: self.statuses() == ["running"], "the server to see the job run")

    def meet(self, fault, victim):
        """`victim` is a pattern for a pod's name."""
        self.fault, self.victim = fault, self.among(victim)[0]
        node, http = node_of(self.victim), self.cluster.admin.http
        if fault == XID:  # the program hangs
            self.agents.report_xid_79(node)
        elif fault == DEAD:
            self.agents.die(node)
            self.cluster.kubelet.die(node)
        elif fault == DRAIN:
            self.cluster.admin.patch("Node", None, node, {"spec": {"unschedulable": True}})
            named = {"metadata": {"name": name_of(self.victim)}}
            url = f"{collection(self.victim)}/{name_of(self.victim)}/eviction"
            http.post(
                url, json={"apiVersion": "policy/v1", "kind": "Eviction", **named}
            ).raise_for_status()
        else:
            self.cluster.kubelet.crash(self.victim)

    # What the cluster shows

    def ready(self):
        pods = self.cache.items(POD, self.space)
        return sorted((p for p in pods if holds(p, "Ready") and not is_deleted(p)), key=name_of)

    def among(self, pattern):
        return [pod for pod in self.before if pattern and re.match(pattern, name_of(pod))]

    def _now(self, pod):
        return self.cache.last_seen[POD, self.space][uid_of(pod)]

    def replaced(self):
        """The names of the first pods that have ended or been deleted."""
        pods = map(self._now, self.before)
        return [name_of(p) for p in pods if is_deleted(p) or p["status"]["phase"] != "Running"]

    def successors(self):
        """How many pods have been made since."""
        return len(self.cache.last_seen[POD, self.space]) - len(self.before)

    def waiting(self, peers):
        """The names of the victim and of those peers, for as long as their first process lives."""
        needed = {name_of(pod): self._now(pod) for pod in (self.victim, *self.among(peers))}
        gone = self.replaced()
        return [name for name, pod in needed.items() if name not in gone and not restarts_of(pod)]

    def runs_again(self, peers=""):
        nodes = list(map(node_of, self.ready()))
        is_off_node = self.fault == CRASH or node_of(self.victim) not in nodes
        return not self.waiting(peers) and len(nodes) == len(self.before) and is_off_node

    def _latest(self):
        url = f"{collection(self.job)}/{name_of(self.job)}"
        return self.cluster.admin.http.get(url).raise_for_status().json()

    def has_failed(self):
        job = self._latest()
        return holds(job, "Failed") or job.get("status", {}).get("jobStatus") == "FAILED"

    def budget_spent(self):
        """A JobSet's restarts, and what the batch Jobs that exist now count against their limit."""
        spent = self._latest().get("status", {}).get("restartsCountTowardsMax", 0)
        for job in self.cache.items(JOB, self.space):
            pods = self.cache.owned(POD, job).values()
            spent += job["status"].get("failed", 0)
            spent += sum(restarts_of(pod) for pod in pods if pod["status"]["phase"] == "Running")
        return spent

    def tainted(self):
        nodes = self.cluster.admin.items("Node", labels=f"pool={self.space}")
        return [name_of(node) for node in nodes if TAINT in node["spec"].get("taints", [])]

    def requests(self, verb, resource="pods"):
        """The server's, from the audit log."""
        return [
            entry
            for entry in self.cluster.audit(verb, resource)
            if entry["objectRef"].get("namespace") == self.space
            or entry["objectRef"].get("name") in self.nodes
        ]

    def deleted(self):
        return sorted({entry["objectRef"]["name"] for entry in self.requests("delete")})

    def evicted(self):
        granted = (e for e in self.requests("create") if e["responseStatus"]["code"] == 201)
        return sorted({entry["objectRef"]["name"] for entry in granted})

    def writes_to_pods(self):
        return [entry for verb in ("create", "patch", "delete") for entry in self.requests(verb)]

    # What the server says

    def until(self, condition, what):
        """A hundred scenes that each asked ten times a second would starve the controllers."""
        return until(lambda: condition() or time.sleep(1), what, within=120)

    def _list(self, path, **query):
        def answer():
            response = self._api.get(path, params=query)
            return response.status_code != 503 and response.raise_for_status().json()

        return self.until(answer, "the server's answer")["items"]

    def jobs(self):
        return self._list("jobs", namespace=self.space)

    def statuses(self):
        return [job["status"] for job in self.jobs()]

    def incidents(self):
        """Those that name the job."""
        found = (one for job in self.jobs() for one in self._list("incidents", job=job["id"]))
        return [one for one in found if one["job_name"].startswith(f"{self.space}/train")]

    def story(self):
        """For a person who looks into a failure."""
        journals = [self._list("journal", job=job["id"]) for job in self.jobs()]
        journals += [self._list("journal", node=node_of(self.victim))] if self.victim else []
        entries = sorted({entry["id"]: entry for entry in itertools.chain(*journals)}.items())
        lines = [f"{e['at'][11:23]} {e['kind']}: {e['text']}" for _, e in entries]
        lines += [f"{j['kind']} {j['name']} is {j['status']} {j['reason']}" for j in self.jobs()]
        lines += [
            f"incident: {one['cause']}; {one['rule']}; {one['outcome']}; {one['needs_person']}"
            for one in self.incidents()
        ]
        lines += [
            f"pod {name_of(pod)} on {node_of(pod)}: {pod['status']['phase']}, made "
            f"{pod['metadata']['creationTimestamp'][11:19]}, {restarts_of(pod)} restarts"
            + ", deleted"
            * is_deleted(pod)
            for pod in list(self.cache.last_seen[POD, self.space].values())
        ]
        return "\n".join(lines)
