"""The conventions of the controllers that no test runs."""

import itertools
import re

import msgspec
import pytest

from clusterd.core.model.pods import Halt
from clusterd.kubeclient.objects import Meta
from clusterd.workloads.kinds.ascend_job import AscendJob
from clusterd.workloads.kinds.batch_job import BatchJob
from clusterd.workloads.kinds.deployment import Deployment
from clusterd.workloads.kinds.job_set import JobSet
from clusterd.workloads.kinds.leader_worker_set import LeaderWorkerSet
from clusterd.workloads.kinds.mpi_job import MpiJob
from clusterd.workloads.kinds.pytorch_job import PyTorchJob
from clusterd.workloads.kinds.ray_cluster import RayCluster
from clusterd.workloads.kinds.ray_job import RayJob
from clusterd.workloads.kinds.stateful_set import StatefulSet
from clusterd.workloads.kinds.train_job import TrainJob
from clusterd.workloads.kinds.volcano_job import VolcanoJob

GPU = "nvidia.com/gpu"
TASKS = {"tasks": [{"name": "ps", "replicas": 2}, {"name": "ps-1", "replicas": 3}]}
LED = {"pytorchReplicaSpecs": {"Worker": {"replicas": 3}, "Master": {}}}
ELASTIC = {"pytorchReplicaSpecs": {"Worker": {"replicas": 3}}}


def read(kind, spec, status=None, **metadata):
    return msgspec.convert(
        {"metadata": {"name": "job", **metadata}, "spec": spec, "status": status or {}}, kind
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
        (RayJob, {}, {"jobDeploymentStatus": "Complete"}, Halt.SUCCEEDED),
        (RayJob, {}, {"jobDeploymentStatus": "Retrying"}, Halt.SUSPENDED),
        (RayJob, {}, {"jobDeploymentStatus": "Failed"}, Halt.FAILED),
        (TrainJob, {}, {"conditions": [{"type": "Complete", "status": "True"}]}, Halt.SUCCEEDED),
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


def runs(*command, env=(), gpus=0):
    container = {"command": command, "env": [{"name": name} for name in env]}
    return {"spec": {"containers": [container | {"resources": {"limits": {GPU: gpus}}}]}}


INDEXED = {"completionMode": "Indexed", "parallelism": 4, "completions": 4}
ASCEND = {"spec": {"containers": [{"resources": {"limits": {"huawei.com/Ascend910": 8}}}]}}
HOROVOD = runs("horovodrun", "--host-discovery-script", "/etc/mpi/discover_hosts.sh")


def set_of(*children, **policy):
    jobs = [{"name": f"r{n}", "template": {"spec": one}} for n, one in enumerate(children)]
    return {"replicatedJobs": jobs, "failurePolicy": policy}


@pytest.mark.parametrize(
    ("kind", "spec", "plain", "grouped", "labelled"),
    [
        (Deployment, {"template": runs("torchrun", gpus=8)}, False, False, False),
        (Deployment, {"template": ASCEND}, False, True, False),
        (StatefulSet, {"template": runs("vllm", "serve")}, False, True, True),
        (StatefulSet, {"template": runs("sh", "-c", "exec torchrun a.py")}, True, True, True),
        (StatefulSet, {"template": runs("train", env=["MASTER_ADDR"])}, True, True, True),
        (BatchJob, INDEXED, True, True, True),
        (BatchJob, {"parallelism": 4}, False, False, True),
        (BatchJob, INDEXED | {"completions": 9}, False, False, True),
        (BatchJob, INDEXED | {"backoffLimitPerIndex": 1}, False, False, True),
        (JobSet, set_of({"parallelism": 2}), True, True, True),
        (JobSet, set_of(INDEXED | {"completions": 9}), False, False, True),
        (JobSet, set_of({"completionMode": "NonIndexed"}), False, False, True),
        (PyTorchJob, LED, True, True, True),
        (PyTorchJob, ELASTIC | {"elasticPolicy": {}}, False, False, False),
        (MpiJob, {"mpiReplicaSpecs": {"Launcher": {"template": runs("mpirun")}}}, True, True, True),
        (MpiJob, {"mpiReplicaSpecs": {"Launcher": {"template": HOROVOD}}}, False, False, False),
        (RayCluster, {}, False, False, False),
        (LeaderWorkerSet, {}, False, False, False),
    ],
)
def test_which_jobs_are_gangs(kind, spec, plain, grouped, labelled):
    job = read(kind, spec)
    found = job.is_gang(False, False), job.is_gang(True, False), job.is_gang(False, True)
    assert found == (plain, grouped, labelled)


def stages(*gpus, succeeded=()):
    """Each replicated job waits for the one before it to complete."""
    spec = set_of(*({"parallelism": 4, "template": runs(gpus=count)} for count in gpus))
    for before, jobs in itertools.pairwise(spec["replicatedJobs"]):
        jobs["dependsOn"] = [{"name": before["name"], "status": "Complete"}]
    done = [{"name": name, "succeeded": 1} for name in succeeded]
    return read(JobSet, spec, {"replicatedJobsStatus": done})


def of_set(name, index=0):
    labels = {"jobset.sigs.k8s.io/replicatedjob-name": name, "jobset.sigs.k8s.io/job-index": "0"}
    return Meta(labels=labels, annotations={"batch.kubernetes.io/job-completion-index": str(index)})


@pytest.mark.parametrize(
    ("job", "ranks"),
    [
        (stages(0, 0, 8), [None, None, 0]),
        (stages(0, 0, 8, succeeded=["r0", "r1"]), [None, None, 0]),
        (stages(0, 8, 1), [None, 0, None]),
        (stages(0, 8, 1, succeeded=["r0", "r1"]), [None, None, 0]),
    ],
)
def test_only_the_stage_that_trains_has_ranks(job, ranks):
    pods = [of_set(name) for name in ("r0", "r1", "r2")]
    assert [job.rank(one) for one in pods] == ranks
    assert [job.is_member(one) for one in pods] == [rank is not None for rank in ranks]
    assert job.size() == 4


def test_a_job_that_others_wait_to_be_ready_is_a_member_and_may_be_a_host():
    spec = set_of({"parallelism": 3, "template": runs("/usr/sbin/sshd")}, {})
    spec["replicatedJobs"][1]["dependsOn"] = [{"name": "r0", "status": "Ready"}]
    job = read(JobSet, spec)
    assert (job.size(), job.rank(of_set("r1"))) == (4, 3)
    assert job.controller_behaviour().host_roles == {"r0"}


def rule(action, **conditions):
    return {"action": action, **conditions}


@pytest.mark.parametrize(
    ("policy", "status", "failed", "left"),
    [
        ({}, {}, 0, None),
        ({}, {}, 4, 2),
        ({"maxRestarts": 2}, {"restarts": 5, "restartsCountTowardsMax": 1}, 4, None),
        ({"maxRestarts": 2}, {"restartsCountTowardsMax": 2}, 4, 2),
        ({"maxRestarts": 2}, {"replicatedJobsStatus": [{"jobRestartsCountTowardsMax": [2]}]}, 4, 2),
        ({"maxRestarts": 2, "rules": [rule("FailJobSet")]}, {}, 4, 2),
        (
            {"maxRestarts": 2, "rules": [rule("FailJobSet", targetReplicatedJobs=["x"])]},
            {},
            4,
            None,
        ),
        ({"maxRestarts": 2, "rules": [rule("FailJobSet", onJobFailureReasons=["x"])]}, {}, 4, None),
        ({"rules": [rule("RestartJobSetAndIgnoreMaxRestarts"), rule("FailJobSet")]}, {}, 4, None),
    ],
)
def test_a_job_set_counts_its_childrens_failures_where_they_end_it(policy, status, failed, left):
    child = read(BatchJob, {}, {"failed": failed}, labels=of_set("r0").labels)
    job = read(JobSet, set_of({"parallelism": 4}, **policy), status)
    assert job.controller_behaviour([child]).deletions_left == left


IGNORE = rule("Ignore", onPodConditions=[{"type": "DisruptionTarget", "status": "True"}])
FORCE = {"fault-scheduling": "force"}


def on_exit(action, operator, *values):
    return rule(action, onExitCodes={"operator": operator, "values": values})


def failing(*rules):
    return {"podFailurePolicy": {"rules": rules}}


def volcano(*policies, **spec):
    return {"tasks": [{"name": "main"}], "policies": policies, **spec}


def pytorch(policy, *command):
    worker = {"restartPolicy": policy, "template": runs(*command)}
    return {"pytorchReplicaSpecs": {"Master": {}, "Worker": worker}}


KILLED = failing(on_exit("FailJob", "In", 137), IGNORE)
RESTART = rule("RestartJob", event="PodEvicted")


@pytest.mark.parametrize(
    ("job", "role", "words"),
    [
        (read(BatchJob, KILLED), "", "rule 1 of its podFailurePolicy .* 137"),
        (read(BatchJob, failing(on_exit("FailJob", "NotIn", 42))), "", "rule 1 .* 143"),
        (
            read(BatchJob, failing(on_exit("Ignore", "In", 143), on_exit("FailJob", "NotIn", 1))),
            "",
            "rule 2 .* 137",
        ),
        (read(JobSet, set_of(KILLED)), "r0", "rule 1"),
        (read(VolcanoJob, volcano(rule("AbortJob", event="PodEvicted"))), "main", "AbortJob"),
        (
            read(VolcanoJob, volcano(rule("TerminateJob", events=["*"])), labels=FORCE),
            "main",
            "PodEvicted with TerminateJob",
        ),
        (read(VolcanoJob, volcano(rule("CompleteJob", exitCode=143))), "main", "exit code 143"),
        (read(VolcanoJob, volcano(rule("AbortJob", event="PodFailed"))), "main", "PodFailed"),
        (read(VolcanoJob, volcano(RESTART), {"retryCount": 2}), "main", "maxRetry is 3"),
        (read(PyTorchJob, pytorch("Never")), "worker", "Never.*OnFailure"),
        (read(PyTorchJob, pytorch("ExitCode", "torchrun")), "worker", "ExitCode.*OnFailure"),
        (read(RayJob, {"rayClusterSpec": {}}), "head", "backoffLimit"),
        (
            read(RayCluster, {}, annotations={"ray.io/disable-provisioned-head-restart": "true"}),
            "head",
            "no new head",
        ),
    ],
)
def test_a_deletion_that_would_end_the_job_is_objected_to(job, role, words):
    ((found, why),) = job.controller_behaviour().objections.items()
    assert found == role
    assert re.search(words, why)


@pytest.mark.parametrize(
    "job",
    [
        read(BatchJob, failing(IGNORE, on_exit("FailJob", "In", 137))),
        read(BatchJob, failing(on_exit("FailJob", "In", 42), IGNORE)),
        read(BatchJob, failing(rule("FailJob", onPodConditions=[{"type": "DisruptionTarget"}]))),
        read(BatchJob, KILLED, labels=FORCE),
        read(JobSet, set_of(KILLED, maxRestarts=1)),
        read(VolcanoJob, volcano(RESTART), {"retryCount": 1}),
        read(VolcanoJob, volcano(), {"retryCount": 9}),
        read(VolcanoJob, volcano(rule("AbortJob", event="PodEvicted", timeout="10m"))),
        read(VolcanoJob, volcano(rule("AbortJob", event="PodFailed")), labels=FORCE),
        read(VolcanoJob, volcano(rule("CompleteJob", event="TaskCompleted"))),
        read(PyTorchJob, pytorch("OnFailure", "torchrun")),
        read(PyTorchJob, pytorch("ExitCode", "python")),
        read(PyTorchJob, pytorch("Never"), labels=FORCE),
        read(RayCluster, {}),
    ],
)
def test_no_other_deletion_is(job):
    assert job.controller_behaviour().objections == {}


@pytest.mark.parametrize(("failed", "roles"), [(0, []), (1, ["head"])])
def test_a_ray_job_with_a_retry_left_can_lose_its_head(failed, roles):
    cluster = read(RayCluster, {}, ownerReferences=[{"kind": "RayJob", "controller": True}])
    owner = read(RayJob, {"backoffLimit": 1}, {"failed": failed})
    assert list(cluster.controller_behaviour((), owner).objections) == roles
    assert list(cluster.controller_behaviour().objections) == ["head"]


@pytest.mark.parametrize(
    ("kind", "spec", "habits"),
    [
        (AscendJob, {}, ""),
        (BatchJob, {}, "replaces_failed"),
        (Deployment, {}, "replaces_failed serves"),
        (StatefulSet, {}, "replaces_failed serves"),
        (StatefulSet, {"template": runs("torchrun")}, "replaces_failed"),
        (JobSet, set_of({}, maxRestarts=1), "replaces_failed"),
        (JobSet, set_of({"backoffLimit": 0}), "replaces_failed"),
        (JobSet, set_of({"backoffLimit": 0}, maxRestarts=1), "replaces_failed restarts_peers"),
        (JobSet, set_of({"backoffLimit": 0} | failing(IGNORE), maxRestarts=1), "replaces_failed"),
        (PyTorchJob, LED, "replaces_failed"),
        (PyTorchJob, pytorch("ExitCode"), ""),
        (MpiJob, {}, ""),
        (RayCluster, {}, "replaces_failed serves"),
        (LeaderWorkerSet, {}, "replaces_failed restarts_peers serves"),
        (
            LeaderWorkerSet,
            {"leaderWorkerTemplate": {"restartPolicy": "None"}},
            "replaces_failed serves",
        ),
        (VolcanoJob, volcano(RESTART), ""),
        (VolcanoJob, volcano(rule("RestartJob", event="*")), "replaces_failed restarts_peers"),
    ],
)
def test_what_each_controller_does_by_itself(kind, spec, habits):
    found = read(kind, spec).controller_behaviour()
    names = ("replaces_failed", "restarts_peers", "serves")
    assert [name for name in names if getattr(found, name)] == habits.split()


@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        *((kind, {"suspend": True}) for kind in (BatchJob, JobSet, TrainJob, RayJob, RayCluster)),
        *((kind, {"runPolicy": {"suspend": True}}) for kind in (PyTorchJob, MpiJob)),
    ],
)
def test_a_job_that_kueue_holds_says_so(kind, spec):
    queued = {"kueue.x-k8s.io/queue-name": "team"}
    why = f"the {kind.resource.kind} waits for Kueue to admit it from queue team"
    assert read(kind, spec, labels=queued).halt() == (Halt.SUSPENDED, why)
    assert read(kind, {}, labels=queued).halt() == (None, "")


@pytest.mark.parametrize(("completions", "is_gang"), [(4, False), (2, True)])
def test_a_job_that_kueue_admits_in_part_has_the_size_that_it_was_given(completions, is_gang):
    job = read(BatchJob, INDEXED | {"parallelism": 2, "completions": completions})
    assert (job.size(), job.is_gang(False, False)) == (2, is_gang)


@pytest.mark.parametrize(
    ("group", "pods"),
    [
        ({"replicas": 3, "numOfHosts": 2}, 6),
        ({"minReplicas": 2}, 2),
        ({"replicas": 9, "maxReplicas": 4}, 4),
        ({"replicas": 3, "suspend": True}, 0),
    ],
)
def test_the_size_of_a_ray_cluster(group, pods):
    assert read(RayCluster, {"workerGroupSpecs": [group]}).size() == 1 + pods


def test_another_operators_pod_is_no_mpi_jobs():
    labels = {"job-name": "llm", "operator-name": "pytorchjob-controller"}
    labels = {f"training.kubeflow.org/{key}": value for key, value in labels.items()}
    assert MpiJob.job_named_by(Meta(labels=labels)) == ""
