"""Each kind of job as its own guide would have it, with no label of ours. Each is named `train`."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.support.kubernetes_cluster import GPU, indexed_job, replicated, template, workload
from tests.support.operators import (
    JobSets,
    LeaderWorkerSets,
    MpiJobs,
    PyTorchJobs,
    RayJobs,
    TrainJobs,
)
from tests.support.operators.kueue import QUEUE

XID, DEAD, DRAIN, CRASH = FAULTS = ("xid-79", "dead-node", "drain", "crash")


def _job(played, space, spec):
    return workload(*played.kind, space, "train", {}, spec)


def _without_gpus(space):
    return template(f"{space}-cpu", containers=[{"name": "main", "image": "train"}])


def kueue_job(space):
    return indexed_job(space, 3, {QUEUE: "team"}, suspend=True)


def train_job(space):
    trainer = {"numNodes": 3, "resourcesPerNode": {"limits": {GPU: "2"}}}
    return _job(TrainJobs, space, {"runtimeRef": {"name": "torch-distributed"}, "trainer": trainer})


def pytorch_job(space, policy="OnFailure"):
    role = {"restartPolicy": policy, "template": template(space)}
    roles = {"Master": role | {"replicas": 1}, "Worker": role | {"replicas": 2}}
    return _job(PyTorchJobs, space, {"pytorchReplicaSpecs": roles})


def job_set(space):
    """Any failed pod restarts the set, three times at most."""
    job = indexed_job(space, 3, {}, backoffLimit=0)
    jobs = [{"name": "workers", "replicas": 1, "template": {"spec": job["spec"]}}]
    return _job(JobSets, space, {"replicatedJobs": jobs, "failurePolicy": {"maxRestarts": 3}})


def leader_worker_set(space):
    group = {"size": 2, "workerTemplate": template(space)}
    group["restartPolicy"] = "RecreateGroupOnPodRestart"  # the default of its CRD
    return _job(LeaderWorkerSets, space, {"replicas": 2, "leaderWorkerTemplate": group})


def mpi_job(space):
    launcher = {"replicas": 1, "template": _without_gpus(space)}
    roles = {"Launcher": launcher, "Worker": {"replicas": 2, "template": template(space)}}
    return _job(MpiJobs, space, {"slotsPerWorker": 2, "mpiReplicaSpecs": roles})


def ray_job(space):
    workers = {"groupName": "gpu", "replicas": 2, "minReplicas": 2, "maxReplicas": 2}
    cluster = {
        "headGroupSpec": {"template": _without_gpus(space)},
        "workerGroupSpecs": [workers | {"template": template(space)}],
    }
    return _job(RayJobs, space, {"entrypoint": "python train.py", "rayClusterSpec": cluster})


@dataclass(frozen=True)
class Kind:
    manifest: Callable
    pods: int
    victim: str  # a pattern for the name of the pod that meets the fault
    peers: str = ""  # one for the pods that cannot go on without it
    unavoidable: int = 0  # what a drain or a crash takes of the controller's budget


KINDS = {
    "Indexed Job": Kind(lambda space: indexed_job(space, 3, {}), 3, "train-1-", ".", 1),
    "Kueue Job": Kind(kueue_job, 3, "train-1-", ".", 1),
    "TrainJob": Kind(train_job, 3, "train-node-0-1-", ".", 1),
    "StatefulSet": Kind(lambda space: replicated("StatefulSet", space, 3, {}), 3, "train-1"),
    "PyTorchJob": Kind(pytorch_job, 3, "train-worker-0", "."),
    "JobSet": Kind(job_set, 3, "train-workers-0-1-", ".", 1),
    "LeaderWorkerSet": Kind(leader_worker_set, 4, "train-0-1", "train-0"),
    "MPIJob": Kind(mpi_job, 3, "train-worker-1", "train-launcher", 1),
    "RayJob": Kind(ray_job, 4, ".*-gpu-worker-"),
    "Deployment": Kind(lambda space: replicated("Deployment", space, 3, {}), 3, "train-"),
}
