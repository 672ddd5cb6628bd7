import pytest

from clusterd.workloads.environment import Placement, operator_variables
from clusterd.workloads.variables import CHECKS, check_environment, visible_devices
from tests.support.manifests import ascend_job, workload_of


def problems(line):
    found = check_environment(dict(pair.split("=") for pair in line.split()))
    return [(problem.variable, problem.level) for problem in found]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("POD_IP", ["10.0.0.1", "fd00::a"], ["[fd00::a]", "10.0.0.1:80", "0.0.0.0", "::", ""]),
        ("HOST_IP", ["fd00::a"], ["10.0.0.256", "fe80::1%eth0", "010.0.0.1"]),
        ("NODE_NAME", ["n1.rack-2"], ["", "a b"]),
        ("KUBELET_PORT", ["0", "65535"], ["65536", "-1"]),
        ("ASCEND_DOCKER_RUNTIME", ["true", "True"], ["yes"]),
        ("PANIC_ON_ERROR", ["false"], ["False"]),
        ("MASTER_PORT", ["0", "65520"], ["65521", "22 22", "\N{ARABIC-INDIC DIGIT ONE}"]),
        ("MS_SCHED_PORT", ["1024", "65535"], ["1023"]),
        ("WORLD_SIZE", ["1"], ["0", "8.0", "9" * 5000]),
        ("CM_WORKER_SIZE", ["0", "32768"], ["32769"]),
        ("LOCAL_RANK", ["0,1,2", "{0,1}", "3"], ["1,2", "0,,1", "{0,1", "a"]),
        ("MS_ROLE", ["MS_SCHED"], ["MS_PSERVER"]),
        ("HIGH_AVAILABILITY", ["dump,recover"], ["dump, recover", "exit"]),
        ("MS_ENABLE_TFT", ["{ARF:1,TTP:1}"], ["ARF:1"]),
        ("ASCEND_RUNTIME_OPTIONS", ["", "NODRV,VIRTUAL"], ["nodrv", "NODRV," * 25 + "NODRV"]),
        ("ASCEND_ALLOW_LINK", ["", "True"], ["true"]),
        (
            "ASCEND_VISIBLE_DEVICES",
            ["", "void", "0-128", "500", "npu-0, npu-3"],
            ["0-129", "3-1", "0,,1", "0,npu-1", "npu-0,Ascend910-1", "npu-0-2", "all"],
        ),
        ("TASKD_STD_LOG_LEVEL", ["WARNING"], ["WARN"]),
        ("MINDIO_WAIT_MINDX_TIME", ["1", "3600"], ["0", "3601"]),
    ],
)
def test_syntax_and_range(name, good, bad):
    assert [value for value in good + bad if CHECKS[name](value)] == bad


def test_a_chip_counts_once():
    assert visible_devices("0-2, 5,1") == {0, 1, 2, 5}


@pytest.mark.parametrize(
    ("line", "variable", "level"),
    [
        ("WORLD_SIZE=6 LOCAL_WORLD_SIZE=4", "WORLD_SIZE", "error"),
        ("WORLD_SIZE=8 LOCAL_WORLD_SIZE=2 RANK=4 LOCAL_RANK=0,1", "RANK", "error"),
        ("WORLD_SIZE=8 LOCAL_WORLD_SIZE=2 RANK=8 LOCAL_RANK=1", "RANK", "error"),
        ("LOCAL_WORLD_SIZE=2 LOCAL_RANK=0,1,2", "LOCAL_RANK", "error"),
        ("LOCAL_WORLD_SIZE=2 LOCAL_RANK=2", "LOCAL_RANK", "error"),
        ("CM_LOCAL_WORKER=4 ASCEND_VISIBLE_DEVICES=0-1", "CM_LOCAL_WORKER", "error"),
        ("MS_WORKER_NUM=8 MS_LOCAL_WORKER=8 MS_NODE_RANK=1", "MS_NODE_RANK", "error"),
        ("RANK=1 HCCL_LOGIC_SUPERPOD_ID=2", "HCCL_LOGIC_SUPERPOD_ID", "error"),
        ("REPLICA_TYPE=Worker MS_ROLE=MS_SCHED", "MS_ROLE", "error"),
        ("REPLICA_TYPE=Master RANK=1", "RANK", "error"),
        ("NPU_POD=false ASCEND_VISIBLE_DEVICES=0", "NPU_POD", "error"),
        ("POD_IP=fd00::a CM_WORKER_IP=fd00::b", "CM_WORKER_IP", "error"),
        ("POD_IP=10.0.0.1 HOST_IP=10.0.0.2 HostNetwork=true", "HOST_IP", "error"),
        ("POD_IP=10.0.0.1 MASTER_ADDR=fd00::a", "MASTER_ADDR", "warning"),
        ("MINDX_SERVER_IP=clusterd-grpc-svc.mindx-dl", "MINDX_SERVER_IP", "warning"),
        ("MASTER_ADDR=10.0.0.256", "MASTER_ADDR", "error"),
        ("ELASTIC_PROCESS_RECOVER_ENABLE=true", "ELASTIC_PROCESS_RECOVER_ENABLE", "warning"),
        ("ENABLE_RESTART_FAULT_PROCESS=on", "ENABLE_RESTART_FAULT_PROCESS", "error"),
        ("PERF_DUMP_CONFIG=on PERF_DUMP_PATH=", "PERF_DUMP_CONFIG", "warning"),
        ("WORLD_SIZE=x LOCAL_WORLD_SIZE=2 RANK=9", "WORLD_SIZE", "error"),
    ],
)
def test_disagreement(line, variable, level):
    assert problems(line) == [(variable, level)]


@pytest.mark.parametrize(
    "line",
    [
        "WORLD_SIZE=8 LOCAL_WORLD_SIZE=2 RANK=7 LOCAL_RANK=1",  # as torchrun sets them
        "POD_IP=fd00::a CM_WORKER_IP=fd00:0::A",
        "WORLD_SIZE=0 ASCEND_RUNTIME_OPTIONS=VIRTUAL",
        "PERF_DUMP_CONFIG=on PERF_DUMP_PATH=/dump",
    ],
)
def test_agreement(line):
    assert problems(line) == []


@pytest.mark.parametrize("framework", ["pytorch", "mindspore", "tensorflow"])
@pytest.mark.parametrize("chips", [1, 8])
def test_what_the_operator_sets_passes(framework, chips):
    notes = {"recover-strategy": "retry,recover-in-place,dump", "sp-block": "16"}
    workload = workload_of(ascend_job(framework, workers=3, chips=chips, annotations=notes))
    devices = tuple(map(str, range(chips)))
    place = Placement("j", "p", "fd00::1", "n", "fd00::2", devices, "fd00::3", 2222, "fd00::4")
    for replica in workload.replicas:
        assert check_environment(operator_variables(workload, replica, place)) == []
