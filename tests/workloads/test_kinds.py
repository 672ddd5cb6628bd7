"""The conventions of the controllers that no test runs."""

import msgspec
import pytest

from clusterd.core.model.pods import Halt
from clusterd.kubeclient.objects import Meta
from clusterd.workloads.kinds.ascend_job import AscendJob
from clusterd.workloads.kinds.batch_job import BatchJob
from clusterd.workloads.kinds.job_set import JobSet
from clusterd.workloads.kinds.pytorch_job import PyTorchJob
from clusterd.workloads.kinds.stateful_set import StatefulSet
from clusterd.workloads.kinds.volcano_job import VolcanoJob

TASKS = {"tasks": [{"name": "ps", "replicas": 2}, {"name": "ps-1", "replicas": 3}]}
LED = {"pytorchReplicaSpecs": {"Worker": {"replicas": 3}, "Master": {}}}
ELASTIC = {"pytorchReplicaSpecs": {"Worker": {"replicas": 3}}}


def read(kind, spec, status=None):
    return msgspec.convert(
        {"metadata": {"name": "job"}, "spec": spec, "status": status or {}}, kind
    )


def pod(name="", role="", index=""):
    labels = {"replica-type": role, "replica-index": index}
    labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
    return Meta(name=name, labels=labels)


@pytest.mark.parametrize(
    ("kind", "spec", "member", "rank", "size"),
    [
        (VolcanoJob, TASKS, pod("job-ps-1"), 1, 5),
        (VolcanoJob, TASKS, pod("job-ps-1-1"), 3, 5),
        (PyTorchJob, LED, pod(role="master", index="0"), 0, 4),
        (PyTorchJob, LED, pod(role="worker", index="0"), 1, 4),
        (PyTorchJob, ELASTIC, pod(role="worker", index="0"), 0, 3),
        (PyTorchJob, LED, pod(role="worker", index="x"), None, 4),
        (StatefulSet, {"replicas": 2, "ordinals": {"start": 5}}, pod("job-6"), 1, 2),
        (BatchJob, {"parallelism": 9, "completions": 4}, pod("job-abcde"), None, 4),
    ],
)
def test_rank_and_size(kind, spec, member, rank, size):
    job = read(kind, spec)
    assert (job.rank(member), job.size()) == (rank, size)


@pytest.mark.parametrize(
    ("kind", "spec", "status", "halt"),
    [
        (VolcanoJob, {}, {"state": {"phase": "Restarting"}}, None),
        (VolcanoJob, {}, {"state": {"phase": "Aborted"}}, Halt.SUSPENDED),
        (VolcanoJob, {}, {"state": {"phase": "Completed"}}, Halt.SUCCEEDED),
        (PyTorchJob, {"runPolicy": {"suspend": True}}, {}, Halt.SUSPENDED),
        (AscendJob, {}, {"conditions": [{"type": "Failed", "status": "False"}]}, None),
        (AscendJob, {}, {"conditions": [{"type": "Failed", "status": "True"}]}, Halt.FAILED),
    ],
)
def test_halt(kind, spec, status, halt):
    assert read(kind, spec, status).halt()[0] is halt


@pytest.mark.parametrize(
    ("of_task", "of_job", "restarts"),
    [("RestartJob", None, True), (None, "RestartJob", True), ("Ignore", "RestartJob", False)],
)
def test_a_volcano_tasks_policy_comes_before_the_jobs(of_task, of_job, restarts):
    def policies(action):
        return {"policies": action and [{"event": "PodEvicted", "action": action}]}

    job = read(VolcanoJob, {"tasks": [policies(of_task)], **policies(of_job)})
    assert job.restarts_job_on("PodEvicted") is restarts


def job_set(restarts):
    child = {"template": {"spec": {"parallelism": 2, "backoffLimit": 0}}}
    return {"replicatedJobs": [child], "failurePolicy": {"maxRestarts": restarts}}


@pytest.mark.parametrize(
    ("kind", "spec", "status", "left"),
    [
        (BatchJob, {"backoffLimit": 6}, {"failed": 4}, 2),
        (BatchJob, {"backoffLimit": 2**31 - 1, "backoffLimitPerIndex": 0}, {}, 0),
        (JobSet, job_set(1), {}, None),
        (JobSet, job_set(1), {"restartsCountTowardsMax": 1}, 0),
    ],
)
def test_how_many_deletions_a_job_survives(kind, spec, status, left):
    assert read(kind, spec, status).controller_behaviour().deletions_left == left
