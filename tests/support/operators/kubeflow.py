"""PyTorchJob as in Kubeflow's training operator 1.9, and kubeflow/mpi-operator's MPIJob."""

from tests.support.control_loops import (
    JOB,
    POD,
    Loop,
    condition,
    holds,
    is_deleted,
    name_of,
    node_of,
    restarts_of,
    uid_of,
)
from tests.support.operators.children import child, marked, pod_from, prefixed

PREFIX = "training.kubeflow.org/"


def _template(job, role, operator, default_policy, labels):
    labels = prefixed(PREFIX, {"operator-name": operator, "job-name": name_of(job), **labels})
    policy = role.get("restartPolicy", default_policy)
    return marked(role["template"], labels, restartPolicy=policy.replace("ExitCode", "Never"))


def _exit_code(pod):
    return pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"]


class PyTorchJobs(Loop):
    kind, also_watches = ("kubeflow.org/v1", "PyTorchJob"), (POD,)

    def reconcile(self, job):
        if holds(job, "Failed"):
            return
        pods = self.cache.owned(POD, job)
        restarts = sum(restarts_of(p) for p in pods.values() if p["status"]["phase"] == "Running")
        limit = job["spec"].get("runPolicy", {}).get("backoffLimit")
        has_failed = limit is not None and restarts >= max(limit, 1)
        for title, role in job["spec"]["pytorchReplicaSpecs"].items():
            for index in range(role["replicas"]):
                name = f"{name_of(job)}-{title.lower()}-{index}"
                if name in pods:
                    has_failed |= self._ends_job(pods[name], role.get("restartPolicy", "OnFailure"))
                    continue
                labels = {"replica-type": title.lower(), "replica-index": index}
                labels |= {"job-role": "master"} if title == "Master" else {}
                template = _template(job, role, "pytorchjob-controller", "OnFailure", labels)
                self.cache.create(pod_from(job, name, template))
        if has_failed:
            self.cache.set_status(job, conditions=[condition("Failed", reason="PyTorchJobFailed")])

    def _ends_job(self, pod, policy):
        """Deletes a failed pod that is to be made again."""
        has_failed = pod["status"]["phase"] == "Failed"
        if policy == "Never":
            return has_failed or is_deleted(pod)  # a pod that is stopping counts as failed
        if has_failed and policy == "ExitCode" and _exit_code(pod) < 128:
            return True
        if has_failed:
            self.cache.delete(pod)
        return False


class MpiJobs(Loop):
    """A worker is made again only once it is gone, so one that has failed stays."""

    kind, also_watches = ("kubeflow.org/v2beta1", "MPIJob"), (POD, JOB)

    def reconcile(self, job):
        if holds(job, "Failed"):
            return
        roles, name = job["spec"]["mpiReplicaSpecs"], name_of(job)
        launcher = self.cache.owned(JOB, job).get(f"{name}-launcher")
        if launcher and holds(launcher, "Failed"):
            failed = condition("Failed", reason="BackoffLimitExceeded")
            self.cache.set_status(job, conditions=[failed])
            return
        workers = self.cache.owned(POD, job)
        for index in range(roles["Worker"]["replicas"]):
            if f"{name}-worker-{index}" not in workers:
                labels = {"job-role": "worker", "replica-index": index}
                template = _template(job, roles["Worker"], "mpi-operator", "Never", labels)
                self.cache.create(pod_from(job, f"{name}-worker-{index}", template))
        if not launcher:
            labels = {"job-role": "launcher"}
            template = _template(job, roles["Launcher"], "mpi-operator", "OnFailure", labels)
            spec = {"template": template, "podReplacementPolicy": "Failed"}
            spec["backoffLimit"] = job["spec"].get("runPolicy", {}).get("backoffLimit")
            self.cache.create(child(job, JOB, f"{name}-launcher", spec, {"app": name}))


class Mpirun(Loop):
    """The launcher's program. It exits when a worker hangs up, which a dead node never does."""

    kind, also_watches = MpiJobs.kind, (POD,)
    ATTEMPTS = 10  # of ssh, one a second

    def __init__(self, cluster):
        super().__init__(cluster)
        self._reached = {}  # the workers of each run of a launcher's container

    def reconcile(self, job):
        dead, size = self.cluster.kubelet.dead, job["spec"]["mpiReplicaSpecs"]["Worker"]["replicas"]
        workers = self.cache.owned(POD, job).values()
        up = {uid_of(pod): node_of(pod) for pod in workers if holds(pod, "Ready")}
        for launcher in self.cache.owned(JOB, job).values():
            for pod in self.cache.owned(POD, launcher).values():
                if not holds(pod, "Ready") or is_deleted(pod):
                    continue
                run = uid_of(pod), restarts_of(pod)
                if len(up) == size:
                    self._reached.setdefault(run, up)
                if reached := self._reached.get(run):
                    exits = any(uid not in up and node not in dead for uid, node in reached.items())
                else:
                    exits = self.has_waited(pod, run, self.ATTEMPTS)
                if exits:
                    self.cluster.kubelet.crash(pod)
