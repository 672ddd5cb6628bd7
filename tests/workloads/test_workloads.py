import pytest

from clusterd.core.model.policy import Eviction, Success
from clusterd.workloads.environment import Placement, container_variables, operator_variables
from clusterd.workloads.manifests import load_workload
from clusterd.workloads.model import Restart
from tests.support.manifests import ascend_job, deployment, template, volcano_job, workload_of

PLACE = Placement("job", "pod", "fd00::b", "n1", "fd00::1", ("4", "5"), "fd00::a", 2222, "fd00::5")


def variables(workload, index):
    replica = workload.replicas[index]
    return container_variables(workload, replica, replica.role.containers[0], PLACE)


def test_pytorch():
    workload = workload_of(ascend_job(workers=3, annotations={"sp-block": "4"}))
    assert [one.name for one in workload.replicas[:2]] == ["llm-master-0", "llm-worker-0"]
    assert variables(workload, 2) == {
        "MASTER_ADDR": "fd00::a",
        "MASTER_PORT": "2222",
        "WORLD_SIZE": "8",
        "RANK": "2",
        "LOCAL_WORLD_SIZE": "2",
        "LOCAL_RANK": "0,1",
        "MINDX_SERVER_IP": "fd00::5",
        "MINDX_SERVER_DOMAIN": "clusterd-grpc-svc.mindx-dl.svc.cluster.local",
        "MINDX_TASK_ID": "job",
        "HostNetwork": "false",
        "HCCL_LOGIC_SUPERPOD_ID": "1",
        "REPLICA_TYPE": "Worker",
        "ASCEND_VISIBLE_DEVICES": "Ascend910-4,Ascend910-5",
    }


def test_a_mindspore_scheduler_without_chips_has_no_rank():
    job = ascend_job("mindspore", workers=2)
    job["spec"]["replicaSpecs"]["Scheduler"]["template"] = template(chips=0)
    workload = workload_of(job)
    assert [one.rank for one in workload.replicas] == [None, 0, 1]
    names = ("MS_ROLE", "MS_NODE_RANK", "NPU_POD", "MS_WORKER_NUM", "MS_LOCAL_WORKER")
    assert [[variables(workload, pod)[name] for name in names] for pod in range(3)] == [
        ["MS_SCHED", "0", "false", "4", "2"],
        ["MS_WORKER", "0", "true", "4", "2"],
        ["MS_WORKER", "1", "true", "4", "2"],
    ]


def test_mindspore_with_only_a_worker_gets_nothing():
    job = ascend_job("mindspore", chips=1)
    del job["spec"]["replicaSpecs"]["Scheduler"]
    assert variables(workload_of(job), 0) == {}


def test_tensorflow():
    found = variables(workload_of(ascend_job("tensorflow")), 1)
    assert {name: value for name, value in found.items() if name.startswith("CM_")} == {
        "CM_CHIEF_IP": "fd00::a",
        "CM_CHIEF_PORT": "2222",
        "CM_CHIEF_DEVICE": "0",
        "CM_WORKER_SIZE": "4",
        "CM_LOCAL_WORKER": "2",
        "CM_RANK": "1",
        "CM_WORKER_IP": "fd00::b",
    }


@pytest.mark.parametrize(
    ("framework", "strategies", "expected"),
    [
        ("pytorch", "recover,dump", {"HIGH_AVAILABILITY": "dump,recover", "PROCESS_RECOVER": "on"}),
        ("pytorch", "recover-in-place", {"ENABLE_RESTART_FAULT_PROCESS": "on"}),
        ("pytorch", "elastic-training", {"ELASTIC_PROCESS_RECOVER_ENABLE": None}),
        ("mindspore", "dump,recover", {"MS_ENABLE_TFT": "{ARF:1,TTP:1}"}),
        ("tensorflow", "dump", {"PROCESS_RECOVER": None}),
    ],
)
def test_recovery_variables(framework, strategies, expected):
    workload = workload_of(ascend_job(framework, annotations={"recover-strategy": strategies}))
    assert workload.policy.process_recovery
    assert {name: variables(workload, 0).get(name) for name in expected} == expected


def test_an_inference_job_gets_only_its_identity():
    workload = workload_of(ascend_job(labels={"jobID": "chat", "app": "mindie-ms-server"}))
    found = operator_variables(workload, workload.replicas[0], PLACE)
    assert (found["MINDX_TASK_ID"], found["APP_TYPE"], len(found)) == (
        "chat",
        "mindie-ms-server",
        4,
    )


def test_the_manifests_own_variables():
    env = [
        {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "URL", "value": "[$(IP)] $(LATER) $$(IP)"},
        {"name": "LATER", "value": 3},
        {"name": "RATE", "valueFrom": {"configMapKeyRef": {"name": "tuning", "key": "rate"}}},
        {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "hub", "key": "token"}}},
    ]
    job = ascend_job(name="sidecar", env=env, envFrom=[{"configMapRef": {"name": "tuning"}}])
    tuning = {"kind": "ConfigMap", "metadata": {"name": "tuning"}, "data": {"rate": "0.1"}}
    assert variables(workload_of(job, tuning), 0) == {
        "rate": "0.1",
        "IP": "fd00::b",
        "URL": "[fd00::b] $(LATER) $(IP)",
        "LATER": "3",
        "RATE": "0.1",
    }


def test_unequal_roles_add_up_unless_the_operator_sets_the_variables():
    job = volcano_job(1)
    job["metadata"]["labels"] = {"framework": "pytorch"}
    job["spec"]["tasks"] += [{"name": "large", "replicas": 2, "template": template(8)}]
    workload = workload_of(job)
    found = operator_variables(workload, workload.replicas[2], PLACE)
    assert [found[name] for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "RANK")] == ["18", "8", "2"]
    assert workload.ranks.of_pod(2) == range(10, 18)
    job = ascend_job()
    job["spec"]["replicaSpecs"]["Worker"]["template"] = template(8)
    assert [variables(workload_of(job), pod)["WORLD_SIZE"] for pod in (0, 1)] == ["4", "16"]


def test_success_policies():
    job = ascend_job()
    assert workload_of(job).policy.success is Success.ALL_PODS
    del job["spec"]["successPolicy"]
    assert workload_of(job).policy.success is Success.ANY_POD
    assert workload_of(volcano_job()).policy.success is Success.ALL_PODS
    assert workload_of(deployment()).policy.success is Success.NEVER


@pytest.mark.parametrize(("limit", "volcano", "ascend"), [(None, 3, None), (0, 3, None), (7, 7, 7)])
def test_restart_limits(limit, volcano, ascend):
    policy = workload_of(volcano_job(maxRetry=limit)).policy
    assert (policy.restart_limit, policy.restart_limit_name) == (volcano, "maxRetry")
    job = ascend_job()
    job["spec"]["runPolicy"] = {"backoffLimit": limit}
    policy = workload_of(job).policy
    assert (policy.restart_limit, policy.restart_limit_name) == (ascend, "backoffLimit")


def test_a_volcano_tasks_policy_comes_before_the_jobs():
    job = volcano_job(policies=[{"events": ["PodEvicted", "PodFailed"], "action": "RestartJob"}])
    policy = workload_of(job).policy
    assert (policy.restarts_job_on_failure, policy.restarts_job_on_eviction) == (True, True)
    job["spec"]["tasks"][0]["policies"] = [{"event": "PodFailed", "action": "Ignore"}]
    policy = workload_of(job).policy
    assert (policy.restarts_job_on_failure, policy.restarts_job_on_eviction) == (False, True)


def test_a_deployments_pod_labels_come_before_its_own():
    job = deployment()
    job["metadata"]["labels"] = {"fault-scheduling": "force", "pod-rescheduling": "on"}
    job["spec"]["template"]["metadata"] = {"labels": {"fault-scheduling": "grace"}}
    workload = workload_of(job)
    assert (workload.policy.eviction, workload.policy.pod_rescheduling) == (Eviction.GRACE, True)
    assert workload.roles[0].restart is Restart.ALWAYS


@pytest.mark.shared
def test_real_manifests(shared):
    workloads = [load_workload(path) for path in sorted((shared / "data/jobs").glob("*.yaml"))]
    assert [(w.framework[:2], w.size, w.chips_per_pod) for w in workloads] == [
        *[("mi", 3, 4), ("mi", 2, 16), ("py", 2, 8), ("py", 2, 16), ("te", 2, 8)],
        *[("mi", 1, 8), ("py", 1, 8), ("mi", 1, 1), ("py", 1, 8), ("te", 1, 8)],
    ]
