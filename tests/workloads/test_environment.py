"""The variables that each kind's controller sets."""

from pathlib import Path

import pytest
import yaml

from clusterd.workloads.manifests import load_workload
from clusterd.workloads.preview import preview
from tests.support.manifests import workload_of

SAMPLES = Path(__file__).with_name("samples")


@pytest.mark.parametrize(
    ("sample", "pod", "expected"),
    [
        ("batch_job", "2", "JOB_COMPLETION_INDEX=2"),
        ("job_set", "workers-3", "JOB_COMPLETION_INDEX=1"),
        ("pytorch_job", "worker-1", "RANK=2 WORLD_SIZE=3 PET_NNODES=3 MASTER_ADDR=llm-master-0"),
        ("train_job", "0", "PET_NODE_RANK=0 PET_NNODES=4 PET_MASTER_ADDR=llm-node-0-0.llm"),
        ("mpi_job", "launcher", "OMPI_MCA_orte_set_default_slots=8 NVIDIA_VISIBLE_DEVICES="),
        ("mpi_job", "worker-1", "K_MPI_JOB_ROLE=worker"),
        ("leader_worker_set", "1-2", "LWS_WORKER_INDEX=2 HEAD=llm-1.llm.default:6379"),
        ("ray_cluster", "head", "RAY_ADDRESS=127.0.0.1:6379"),
        ("ray_cluster", "gpu-0", "RAY_ADDRESS=llm-head-svc.default.svc.cluster.local:6379"),
    ],
)
def test_a_pod_gets_its_controllers_variables(sample, pod, expected):
    found = preview(load_workload(SAMPLES / f"{sample}.yaml"), pod).variables
    assert set(expected.split()) <= {f"{name}={value}" for name, value in found.items()}


@pytest.mark.parametrize(("trains", "pods"), [(True, [(3, 8), (1, 8)]), (False, [(4, 0), (1, 8)])])
def test_a_train_job_on_an_mpi_runtime(trains, pods):
    job, runtime = yaml.safe_load_all((SAMPLES / "train_job.yaml").read_text())
    launcher = runtime["spec"]["template"]["spec"]["replicatedJobs"][-1]
    launcher |= {"name": "launcher", "dependsOn": [{"name": "node", "status": "Ready"}]}
    host = {"containers": [{"name": "node", "command": ["/usr/sbin/sshd"]}]}
    hosts = {"name": "node", "template": {"spec": {"template": {"spec": host}}}}
    runtime["spec"]["template"]["spec"]["replicatedJobs"] = [hosts, launcher]
    runtime["spec"]["mlPolicy"] = {"numNodes": 1, "mpi": {"runLauncherAsNode": trains}}
    workload = workload_of(job, runtime)
    assert [(role.replicas, role.chips) for role in workload.roles] == pods
    assert workload.controller.host_roles == {"node"}
    assert "PET_NNODES" not in preview(workload, "launcher-0").variables
