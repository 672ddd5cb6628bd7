"""kubernetes-sigs/jobset, without failure rules, and kubeflow/trainer 2, which makes JobSets."""

from tests.support.control_loops import (
    JOB,
    Loop,
    condition,
    holds,
    is_deleted,
    labels_of,
    name_of,
    uid_of,
)
from tests.support.operators.children import child, marked, prefixed

PREFIX = "jobset.sigs.k8s.io/"


class JobSets(Loop):
    kind, also_watches = ("jobset.x-k8s.io/v1alpha2", "JobSet"), (JOB,)

    def reconcile(self, job_set):
        jobs, attempt = self.cache.owned(JOB, job_set), job_set.get("status", {}).get("restarts", 0)
        failed = holds(job_set, "Failed")
        current = []
        for job in jobs.values():
            is_old = int(labels_of(job)[PREFIX + "restart-attempt"]) < attempt
            if not is_old:
                current.append(job)
            if not is_deleted(job) and (is_old or (failed and not holds(job, "Failed"))):
                self.cache.delete(job, propagationPolicy="Foreground")
        if failed:
            return
        if not any(holds(job, "Failed") for job in current):
            for job in _jobs_of(job_set, attempt):
                if name_of(job) not in jobs:
                    self.cache.create(job)
        elif attempt < job_set["spec"].get("failurePolicy", {}).get("maxRestarts", 0):
            self.cache.set_status(
                job_set, restarts=attempt + 1, restartsCountTowardsMax=attempt + 1
            )
        else:
            reason = "ReachedMaxRestarts" if "failurePolicy" in job_set["spec"] else "FailedJobs"
            ended = [condition("Failed", reason=reason)]
            self.cache.set_status(job_set, conditions=ended, terminalState="Failed")


def _jobs_of(job_set, attempt):
    groups = job_set["spec"]["replicatedJobs"]
    places = [(group, index) for group in groups for index in range(group["replicas"])]
    for overall, (group, index) in enumerate(places):
        marks = {
            "jobset-name": name_of(job_set),
            "jobset-uid": uid_of(job_set),
            "replicatedjob-name": group["name"],
            "replicatedjob-replicas": group["replicas"],
            "global-replicas": len(places),
            "job-index": index,
            "job-global-index": overall,
            "restart-attempt": attempt,
        }
        marks, job = prefixed(PREFIX, marks), group["template"]
        spec = job["spec"] | {"template": marked(job["spec"]["template"], marks, marks)}
        labels = job.get("metadata", {}).get("labels", {}) | marks
        yield child(
            job_set, JOB, f"{name_of(job_set)}-{group['name']}-{index}", spec, labels, marks
        )


class TrainJobs(Loop):
    """With the runtime `torch-distributed`, which has no failure policy.

    The mode and the restart policy are the defaults of JobSet's webhook. The runtime is taken to
    select the nodes whose `pool` is the namespace.
    """

    kind, also_watches = ("trainer.kubeflow.org/v1alpha1", "TrainJob"), (JobSets.kind,)

    def reconcile(self, job):
        if job_set := self.cache.owned(JobSets.kind, job).get(name_of(job)):
            self.cache.set_status(job, conditions=job_set.get("status", {}).get("conditions", []))
            return
        trainer = job["spec"]["trainer"]
        container = {"name": "node", "image": "torch", "resources": trainer["resourcesPerNode"]}
        pod = {"containers": [container], "restartPolicy": "OnFailure"}
        pod["nodeSelector"] = {"pool": job["metadata"]["namespace"]}
        spec = dict.fromkeys(("parallelism", "completions"), trainer["numNodes"])
        spec |= {"completionMode": "Indexed", "template": {"metadata": {}, "spec": pod}}
        step = {"labels": {"trainer.kubeflow.org/trainjob-ancestor-step": "trainer"}}
        nodes = {"name": "node", "replicas": 1, "template": {"metadata": step, "spec": spec}}
        self.cache.create(child(job, JobSets.kind, name_of(job), {"replicatedJobs": [nodes]}))
