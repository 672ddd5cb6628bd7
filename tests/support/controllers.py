"""Makes the objects that each kind's controller would make for a manifest.

It is written from the controllers' conventions, and uses nothing of `clusterd.workloads`.
"""

import copy
from dataclasses import dataclass

_KUBEFLOW, _JOB_SET = "training.kubeflow.org/", "jobset.sigs.k8s.io/"
_INDEX = "batch.kubernetes.io/job-completion-index"


@dataclass
class Created:
    owners: list  # the job, and any object between it and its pods
    groups: list
    pods: list
    pods_are_numbered: bool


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
    for jobs in spec.get("replicatedJobs", ()):
        child = jobs["template"]["spec"]
        for number in range(jobs.get("replicas", 1) * (width := child.get("parallelism", 1))):
            labels = {"replicatedjob-name": jobs["name"], "job-index": str(number // width)}
            labels = {_JOB_SET + key: value for key, value in labels.items()}
            labels[f"{_JOB_SET}jobset-uid"], notes = "job", {_INDEX: str(number % width)}
            yield f"{name}-{jobs['name']}-{number}", child["template"], labels, notes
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


def created_for(manifest):
    job = copy.deepcopy(manifest)
    job["metadata"] = {"namespace": "default", **job["metadata"], "uid": "job"}
    owners, spec, pods = [job], job["spec"], []
    if job["kind"] == "Deployment":
        like = {**spec["template"]["metadata"], "annotations": job["metadata"].get("annotations")}
        owners.append(_owned_by(job, "apps/v1", "ReplicaSet", "set", like) | {"spec": spec})
    for name, template, labels, notes in _pods_of(job):
        pod = _owned_by(owners[-1], "v1", "Pod", name, template.get("metadata") or {})
        pod["metadata"]["labels"] |= labels
        pod["metadata"]["annotations"] |= notes
        pod["spec"] = copy.deepcopy(template["spec"])
        for container in pod["spec"]["containers"]:
            limits = (container.get("resources") or {}).get("limits") or {}
            limits.update({key: str(value) for key, value in limits.items()})
        pods.append(pod)
    assert pods, f"teach `_pods_of` how the controller of a {job['kind']} makes its pods"
    groups = _pod_groups(job, owners[-1], pods)
    ascend = [pod for pod in pods if groups and "huawei.com/" in str(_limits(pod))]
    for rank, pod in enumerate(ascend):
        pod["metadata"]["annotations"]["hccl/rankIndex"] = str(rank)
    is_numbered = bool(ascend) or job["kind"] not in ("Deployment", "ReplicaSet")
    return Created(owners, groups, pods, is_numbered)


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
