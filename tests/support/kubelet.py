"""Plays every node's kubelet, and the node lifecycle controller for a node that has died."""

from contextlib import suppress

from tests.support.control_loops import (
    POD,
    Loop,
    StaleError,
    condition,
    is_deleted,
    name_of,
    node_of,
    now,
    restarts_of,
    space_of,
    uid_of,
)

START, STOP, REMOVE = 0.3, 0.3, 0.2  # seconds; a real pod also has an image to pull
UNREACHABLE = "node.kubernetes.io/unreachable"


def _container(pod):
    [spec] = pod["spec"]["containers"]
    new = {"name": spec["name"], "image": spec["image"], "imageID": "", "restartCount": 0}
    return pod["status"].get("containerStatuses", [new])[0]


class Kubelet(Loop):
    kind, lag, workers = POD, 0.01, 16

    def __init__(self, cluster):
        super().__init__(cluster)
        self.hung = set()  # nodes whose pods do not stop
        self.dead = set()

    def reconcile(self, pod):
        node, phase = node_of(pod), pod["status"]["phase"]
        if not node or node in self.dead or (is_deleted(pod) and node in self.hung):
            return
        if is_deleted(pod) and phase in ("Pending", "Running"):
            if self.has_waited(pod, "stop", STOP):
                self._end(pod, "Failed", 143)
        elif is_deleted(pod):
            is_asked = pod["metadata"]["deletionGracePeriodSeconds"] == 0
            if not is_asked and self.has_waited(pod, "remove", REMOVE):
                self.cache.delete(pod, gracePeriodSeconds=0)
        elif phase == "Pending":
            if self.has_waited(pod, "start", START):
                self._report(pod, "Running", {"running": {"startedAt": now()}})
        elif phase == "Running" and "running" not in _container(pod)["state"]:
            self._restart(pod)

    def _restart(self, pod):
        """The first time at once, and then after 10 s, doubling."""
        count, container = restarts_of(pod), _container(pod)
        last = container["state"] if "terminated" in container["state"] else container["lastState"]
        if self.has_waited(pod, count, min(5 * 2**count, 300) if count else START):
            running = {"running": {"startedAt": now()}}
            self._report(pod, "Running", running, restartCount=count + 1, lastState=last)
        elif count and "terminated" in container["state"]:
            self._report(
                pod, "Running", {"waiting": {"reason": "CrashLoopBackOff"}}, lastState=last
            )

    def _report(self, pod, phase, state, **more):
        is_up = "running" in state
        ready = [condition(kind, str(is_up)) for kind in ("Ready", "ContainersReady")]
        container = _container(pod) | {"state": state, "ready": is_up, "started": is_up} | more
        status = {"phase": phase, "conditions": ready, "containerStatuses": [container]}
        self.cache.patch(pod, {"status": status}, "/status", "strategic-merge")

    def _end(self, pod, phase, code):
        ended = {"exitCode": code, "reason": "Error" if code else "Completed", "finishedAt": now()}
        self._report(pod, phase, {"terminated": ended})

    def _with_latest(self, pod, act):
        url = f"/api/v1/namespaces/{space_of(pod)}/pods/{name_of(pod)}"
        while uid_of(pod) == (latest := self.cache.http.get(url).json())["metadata"].get("uid"):
            with suppress(StaleError):
                return act(latest)
        return None

    def set_phase(self, pod, phase, exit_code=0):
        """Ends the pod, whatever its `restartPolicy`."""
        self._with_latest(pod, lambda latest: self._end(latest, phase, exit_code))

    def crash(self, pod):
        """Its container exits with 1."""
        phase = "Failed" if pod["spec"]["restartPolicy"] == "Never" else "Running"

        def end(latest):
            if latest["status"]["phase"] == "Running":
                self._end(latest, phase, 1)

        self._with_latest(pod, end)

    def die(self, node):
        """Without the 50 s that Kubernetes takes to notice."""
        self.dead.add(node)
        url, http = f"/api/v1/nodes/{node}", self.cache.http
        unknown = condition("Ready", "Unknown", reason="NodeStatusUnknown")
        headers = {"Content-Type": "application/strategic-merge-patch+json"}
        status = {"status": {"conditions": [unknown]}}
        http.patch(f"{url}/status", json=status, headers=headers).raise_for_status()
        added = [
            {"key": UNREACHABLE, "effect": effect, "timeAdded": now()}
            for effect in ("NoSchedule", "NoExecute")
        ]
        while True:
            with suppress(StaleError):
                found = http.get(url).raise_for_status().json()
                self.cache.patch(
                    found, {"spec": {"taints": found["spec"].get("taints", []) + added}}
                )
                break
        unready = {"status": {"conditions": [condition("Ready", "False")]}}
        there = http.get("/api/v1/pods", params={"fieldSelector": f"spec.nodeName={node}"})
        for pod in there.json()["items"]:
            self._with_latest(
                pod, lambda latest: self.cache.patch(latest, unready, "/status", "strategic-merge")
            )
