"""Makes the objects that each kind's controller would make for a manifest.

It is written from the controllers' conventions, and uses nothing of `clusterd.workloads`.
"""

import copy
from dataclasses import dataclass

_KUBEFLOW, _JOB_SET = "training.kubeflow.org/", "jobset.sigs.k8s.io/"
_LWS = "leaderworkerset.sigs.k8s.io/"
_INDEX = "batch.kubernetes.io/job-completion-index"


@dataclass
class Created:
    owners: list  # the job, and any object between it and its pods
    groups: list
    pods: list
    pods_are_numbered: bool
    others: list  # pods that serve the job without being part of it


def _pods_of(job):
    """Yields each pod's name, template, labels and annotations, with the leader first."""
    name, spec = job["metadata"]["name"], job["spec"]
    for task in spec.get("tasks", ()):
        for index in range(task["replicas"]):
            yield f"{name}-{task['name']}-{index}", task["template"], {}, {}
    roles = spec.get("replicaSpecs") or spec.get("pytorchReplicaSpecs") or {}
    for role in sorted(roles, key=lambda role: role == "Worker"):
        for index in range(roles[role].get("replicas", 1)):
            labels = {"replica-type": role.lower(), "replica-index": str(index)}
            labels = {_KUBEFLOW + key: value for key, value in labels.items()}
            yield f"{name}-{role.lower()}-{index}", roles[role]["template"], labels, {}
    for index in range(spec.get("replicas", spec.get("parallelism", 1)) * ("template" in spec)):
        notes = {_INDEX: str(index)} if spec.get("completionMode") == "Indexed" else {}
        yield f"{name}-{index}", spec["template"], {}, notes


def _owned_by(owner, api_version, kind, name, like):
    meta = {key: dict(like.get(key) or {}) for key in ("labels", "annotations")}
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    reference |= {key: owner["metadata"][key] for key in ("name", "uid")}
    meta |= {"name": name, "uid": f"{kind}-{name}", "ownerReferences": [reference]}
    meta["namespace"] = owner["metadata"]["namespace"]
    return {"apiVersion": api_version, "kind": kind, "metadata": meta}


def _prefixed(prefix, labels):
    return {prefix + key: str(value) for key, value in labels.items()}


class _Maker:
    """Each method adds what one controller makes, and returns the owner of the PodGroup."""

    def __init__(self, job):
        self.owners, self.pods, self.others = [job], [], []

    def child(self, owner, api_version, kind, name, spec, like=None):
        self.owners.append(_owned_by(owner, api_version, kind, name, like or {}) | {"spec": spec})
        return self.owners[-1]

    def pod(self, owner, name, template, labels, notes=None, into=None):
        pod = _owned_by(owner, "v1", "Pod", name, template.get("metadata") or {})
        pod["metadata"]["labels"] |= labels
        pod["metadata"]["annotations"] |= notes or {}
        pod["spec"] = copy.deepcopy(template["spec"])
        for container in pod["spec"]["containers"]:
            limits = (container.get("resources") or {}).get("limits") or {}
            limits.update({key: str(value) for key, value in limits.items()})
        (self.pods if into is None else into).append(pod)
        return pod

    def plain(self, job):
        for pod in _pods_of(job):
            self.pod(job, *pod)
        return job

    def deployment(self, job):
        spec = job["spec"]
        like = {**spec["template"]["metadata"], "annotations": job["metadata"].get("annotations")}
        replica_set = self.child(job, "apps/v1", "ReplicaSet", "set", spec, like)
        for pod in _pods_of(job):
            self.pod(replica_set, *pod)
        return replica_set

    def job_set(self, job):
        name, every = job["metadata"]["name"], job["spec"]["replicatedJobs"]
        needs = [one for jobs in every for one in jobs.get("dependsOn", ())]
        awaited = {one["name"] for one in needs if one["status"] == "Complete"}
        for jobs in every:
            spec, stem = jobs["template"]["spec"], f"{name}-{jobs['name']}"
            width, into = (
                spec.get("parallelism", 1),
                self.others if jobs["name"] in awaited else None,
            )
            for number in range(jobs.get("replicas", 1)):
                labels = {"replicatedjob-name": jobs["name"], "job-index": number}
                labels = _prefixed(_JOB_SET, labels | {"jobset-uid": job["metadata"]["uid"]})
                like = {"labels": labels}
                child = self.child(job, "batch/v1", "Job", f"{stem}-{number}", spec, like)
                for index in range(width):
                    pod, notes = f"{stem}-{number * width + index}", {_INDEX: str(index)}
                    self.pod(child, pod, spec["template"], labels, notes, into)
        return job

    def train_job(self, job, runtime):
        spec, trainer = copy.deepcopy(runtime["spec"]["template"]["spec"]), job["spec"]["trainer"]
        nodes = spec["replicatedJobs"][-1]["template"]["spec"]
        nodes["parallelism"] = nodes["completions"] = trainer["numNodes"]
        (container,) = nodes["template"]["spec"]["containers"]
        container |= {"resources": trainer["resourcesPerNode"], "command": trainer["command"]}
        name = job["metadata"]["name"]
        return self.job_set(self.child(job, "jobset.x-k8s.io/v1alpha2", "JobSet", name, spec))

    def mpi_job(self, job):
        name, roles = job["metadata"]["name"], job["spec"]["mpiReplicaSpecs"]
        labels = {"operator-name": "mpi-operator", "job-name": name, "job-role": "launcher"}
        template, like = roles["Launcher"]["template"], {"labels": {"app": name}}
        child = self.child(job, "batch/v1", "Job", f"{name}-launcher", {"template": template}, like)
        self.pod(child, f"{name}-launcher", template, _prefixed(_KUBEFLOW, labels))
        for index in range(roles["Worker"]["replicas"]):
            own = _prefixed(_KUBEFLOW, labels | {"job-role": "worker", "replica-index": index})
            self.pod(job, f"{name}-worker-{index}", roles["Worker"]["template"], own)
        return job

    def leader_worker_set(self, job):
        name, group = job["metadata"]["name"], job["spec"]["leaderWorkerTemplate"]
        workers = {"replicas": group["size"] - 1, "template": group["workerTemplate"]}
        leaders = {"replicas": job["spec"]["replicas"]}
        leaders["template"] = group.get("leaderTemplate", workers["template"])

        def stateful_set(owner, called, spec, labels):
            like = {"labels": job["metadata"].get("labels", {}) | _prefixed(_LWS, labels)}
            return self.child(owner, "apps/v1", "StatefulSet", called, spec, like)

        parent = stateful_set(job, name, leaders, {"name": name})
        for number in range(leaders["replicas"]):
            labels, stem = {"name": name, "group-index": number}, f"{name}-{number}"
            own = _prefixed(_LWS, labels | {"worker-index": 0})
            leader = self.pod(parent, stem, leaders["template"], own)
            child = stateful_set(leader, stem, workers | {"ordinals": {"start": 1}}, labels)
            for index in range(1, group["size"]):
                own = _prefixed(_LWS, labels | {"worker-index": index})
                self.pod(child, f"{stem}-{index}", workers["template"], own)
        return job

    def ray_cluster(self, job, name=None):
        name, spec = name or job["metadata"]["name"], job["spec"]
        labels = {"cluster": job["metadata"]["name"], "node-type": "head", "group": "headgroup"}
        self.pod(
            job, f"{name}-head", spec["headGroupSpec"]["template"], _prefixed("ray.io/", labels)
        )
        for group in spec["workerGroupSpecs"]:
            own = _prefixed(
                "ray.io/", labels | {"node-type": "worker", "group": group["groupName"]}
            )
            for index in range(group["replicas"]):
                self.pod(job, f"{name}-{group['groupName']}-{index}", group["template"], own)
        return job

    def ray_job(self, job):
        name, template = job["metadata"]["name"], {"spec": {"containers": [{"name": "submit"}]}}
        submitter = self.child(job, "batch/v1", "Job", name, {"template": template})
        self.pod(submitter, f"{name}-submitter", template, {}, into=self.others)
        spec, like = job["spec"]["rayClusterSpec"], job["metadata"]
        cluster = self.child(job, "ray.io/v1", "RayCluster", f"{name}-x7k2p", spec, like)
        return self.ray_cluster(cluster, name)


_MAKERS = {
    "Deployment": _Maker.deployment,
    "JobSet": _Maker.job_set,
    "TrainJob": _Maker.train_job,
    "MPIJob": _Maker.mpi_job,
    "LeaderWorkerSet": _Maker.leader_worker_set,
    "RayCluster": _Maker.ray_cluster,
    "RayJob": _Maker.ray_job,
}
_UNNUMBERED = ("Deployment", "ReplicaSet", "RayCluster", "RayJob")


def created_for(manifest, *runtime):
    job = copy.deepcopy(manifest)
    job["metadata"] = {"namespace": "default", **job["metadata"], "uid": "job"}
    made = _Maker(job)
    owner, pods = _MAKERS.get(job["kind"], _Maker.plain)(made, job, *runtime), made.pods
    assert pods, f"teach `_pods_of` how the controller of a {job['kind']} makes its pods"
    groups = _pod_groups(job, owner, pods)
    ascend = [pod for pod in pods if groups and "huawei.com/" in str(_limits(pod))]
    for rank, pod in enumerate(ascend):
        pod["metadata"]["annotations"]["hccl/rankIndex"] = str(rank)
    is_numbered = bool(ascend) or job["kind"] not in _UNNUMBERED
    return Created(made.owners, groups, pods, is_numbered, made.others)


def _limits(pod):
    return [(one.get("resources") or {}).get("limits") for one in pod["spec"]["containers"]]


def _pod_groups(job, owner, pods):
    spec, copies = job["spec"], job["kind"] == "AscendJob" or "tasks" in job["spec"]
    if not copies and pods[0]["spec"].get("schedulerName") != "volcano":
        return []
    like = job["metadata"] if copies else {}
    group = _owned_by(owner, "scheduling.volcano.sh/v1beta1", "PodGroup", "group", like)
    if job["kind"] == "AscendJob" and "recover-strategy" in group["metadata"]["annotations"]:
        group["metadata"]["labels"]["process-recover-enable"] = "on"
    gang = spec.get("runPolicy", {}).get("schedulingPolicy", spec)
    group["spec"] = {"minMember": gang.get("minAvailable", len(pods)) if copies else 1}
    for pod in pods:
        pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = "group"
    return [group]
