"""ray-project/kuberay: a RayJob makes a RayCluster, and then a Job that submits to it."""

from tests.support.control_loops import (
    JOB,
    POD,
    Loop,
    holds,
    is_deleted,
    labels_of,
    name_of,
    restarts_of,
    uid_of,
)
from tests.support.operators.children import child, marked, pod_from, prefixed

PREFIX = "ray.io/"


class RayClusters(Loop):
    """A pod that is being deleted still counts, so its successor waits until it is gone."""

    kind, also_watches = ("ray.io/v1", "RayCluster"), (POD,)

    def reconcile(self, cluster):
        name, spec = name_of(cluster), cluster["spec"]
        pods = self.cache.owned(POD, cluster).values()
        head = spec["headGroupSpec"] | {"groupName": "headgroup", "replicas": 1}
        for group in (head, *spec["workerGroupSpecs"]):
            title, role = group["groupName"], "head" if group is head else "worker"
            members = [pod for pod in pods if labels_of(pod)[PREFIX + "group"] == title]
            for pod in members:
                if pod["status"]["phase"] in ("Failed", "Succeeded"):
                    self.cache.delete(pod)
            labels = {"cluster": name, "node-type": role, "group": title, "is-ray-node": "yes"}
            labels = prefixed(PREFIX, labels | {"identifier": f"{name}-{role}"})
            labels |= prefixed(
                "app.kubernetes.io/", {"name": "kuberay", "created-by": "kuberay-operator"}
            )
            stem = f"{name}-head-" if group is head else f"{name}-{title}-worker-"
            for _ in range(group["replicas"] - len(members)):
                self.cache.create(pod_from(cluster, stem, marked(group["template"], labels)))
        if pods and all(holds(pod, "Ready") for pod in pods):
            self.cache.set_status(cluster, state="ready")


class RayJobs(Loop):
    """The job lives in the head, and fails with it. Ray itself makes up for a lost worker."""

    kind, also_watches, lag = ("ray.io/v1", "RayJob"), (RayClusters.kind, POD, JOB), 0.5

    def __init__(self, cluster):
        super().__init__(cluster)
        self._heads = {}

    def reconcile(self, job):
        state = job.get("status", {}).get("jobDeploymentStatus")
        name = f"{name_of(job)}-{uid_of(job)[:5]}"
        origin = {"originated-from-cr-name": name_of(job), "originated-from-crd": "RayJob"}
        origin, spec = prefixed(PREFIX, origin), job["spec"]["rayClusterSpec"]
        cluster = self.cache.owned(RayClusters.kind, job).get(name)
        if not state:
            self.cache.set_status(job, jobDeploymentStatus="Initializing", rayClusterName=name)
        elif not cluster:
            self.cache.create(child(job, RayClusters.kind, name, spec, labels_of(job) | origin))
        elif state == "Initializing" and cluster.get("status", {}).get("state") == "ready":
            if not self.cache.owned(JOB, job):
                pod = {"containers": [{"name": "ray-job-submitter", "image": "ray"}]}
                pod["nodeSelector"] = spec["headGroupSpec"]["template"]["spec"]["nodeSelector"]
                submitter = {
                    "backoffLimit": 2,
                    "template": {"spec": pod | {"restartPolicy": "Never"}},
                }
                self.cache.create(child(job, JOB, name_of(job), submitter, origin))
            self._heads[uid_of(job)] = self._head(cluster)
            self.cache.set_status(job, jobDeploymentStatus="Running", jobStatus="RUNNING")
        elif state == "Running":
            gave_up = any(holds(one, "Failed") for one in self.cache.owned(JOB, job).values())
            if gave_up or self._head(cluster) != self._heads[uid_of(job)]:
                self.cache.set_status(
                    job, jobDeploymentStatus="Failed", jobStatus="FAILED", failed=1
                )

    def _head(self, cluster):
        return [
            (uid_of(pod), restarts_of(pod))
            for pod in self.cache.owned(POD, cluster).values()
            if labels_of(pod)[PREFIX + "node-type"] == "head" and not is_deleted(pod)
        ]
