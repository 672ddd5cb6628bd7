"""Who is blamed for a device's errors and for a scheduler's signals. Model-labelled."""

import pytest

from tests.support.logs import diagnose, steps, traceback

COUNT = "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error"
EXCEPTIONS = {
    "device_fabric": [
        "torch.AcceleratorError: CUDA error: system not yet initialized",
        "cupy.CUDARuntimeError: cudaErrorSystemNotReady",
        "CudaAPIError: [802] Call to cuInit results in CUDA_ERROR_SYSTEM_NOT_READY",
    ],
    "device_driver": [
        f"{COUNT} 803: system has unsupported display driver / cuda driver combination",
        f"{COUNT} 804: forward compatibility was attempted on non supported HW",
        f"{COUNT} 304: OS call failed or operation not supported on this OS",
        f"{COUNT} 2: out of memory",
        "RuntimeError: The NVIDIA driver on your system is too old (found version 11040).",
        "RuntimeError: Found no NVIDIA driver on your system.",
        "RuntimeError: CUDA driver initialization failed",
        "RuntimeError: CUDA error: MPS client failed to connect to the MPS control daemon",
        "pynvml.NVMLError_DriverNotLoaded: Driver Not Loaded",
        "pynvml.NVMLError_LibRmVersionMismatch: RM has detected an NVML/RM version mismatch.",
        "ImportError: libcuda.so.1: cannot open shared object file: No such file or directory",
        "ImportError: /usr/lib/libcuda.so.1: file too short",
        "ImportError: libascend_hal.so: cannot open shared object file: No such file or directory",
        "RuntimeError: HIP error: driver version is insufficient for runtime version",
    ],
    "device_hardware": ["pynvml.NVMLError_ResetRequired: GPU requires restart"],
    "device_unavailable": [
        "RuntimeError: No CUDA GPUs are available",
        "RuntimeError: No NPUs are available",
        "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable",
        "RuntimeError: HIP error: no ROCm-capable device is detected",
    ],
    "unknown": [
        f"{COUNT} 101: invalid device ordinal",
        "RuntimeError: CUDA error: initialization error",
        "RuntimeError: CUDA error: a wording of next year",
        "RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED when calling `cublasCreate(h)`",
        "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR",
        "XlaRuntimeError: FAILED_PRECONDITION: DNN library initialization failed.",
        "RuntimeError: GET was unable to find an engine to execute this computation",
        "RuntimeError: miopenStatusUnknownError",
        "RuntimeError: hipErrorLaunchFailure",
        "RuntimeError: NVML_SUCCESS == r INTERNAL ASSERT FAILED",
        "pynvml.NVMLError_Unknown: Unknown Error",
        "RuntimeError: Failed to infer device type",
        "RuntimeError: Unable to initialize backend 'tpu'",
        "AssertionError: CUDA is not available",
        "acme.Trouble: the driver went away",
        "Exception: all_reduce did not come back",
        "OSError: [Errno 19] No such device",
        "FileNotFoundError: [Errno 2] No such file or directory: '/dev/nvidia0'",
        "OSError: [Errno 30] Read-only file system: '/ckpt'",
    ],
    "device_oom": ["torch.OutOfMemoryError: HIP out of memory. GPU 0 has 1 GiB free"],
    "user_code": [
        "RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)",
        "RuntimeError: Expected all tensors to be on the same device, but found cuda:0 and cpu!",
        "RuntimeError: Input type (torch.FloatTensor) and weight type (torch.cuda.FloatTensor)",
        "RuntimeError: CUDA error: device-side assert triggered",
        "RuntimeError: HIP error: an illegal memory access was encountered",
        "RuntimeError: CUDA error: invalid device ordinal",
        "RuntimeError: Cannot re-initialize CUDA in forked subprocess.",
        "AssertionError: Torch not compiled with CUDA enabled",
        "ModuleNotFoundError: No module named 'flash_attn_2_cuda'",
        "ImportError: libcudart.so.11.0: cannot open shared object file",
        "AttributeError: 'list' object has no attribute 'cuda'",
        "TypeError: can't convert cuda:0 device type tensor to numpy.",
        "ValueError: 30 heads are not divisible by 8 GPUs",
        "ValueError: the input has no relationship column",
        "ValueError: sort in ascending order",
        "FileNotFoundError: [Errno 2] No such file or directory: '/data/gpu/train.json'",
    ],
}


@pytest.mark.parametrize(
    ("cause", "error"), [(cause, error) for cause in EXCEPTIONS for error in EXCEPTIONS[cause]]
)
def test_an_exception(cause, error):
    for prefix in ("", "[rank3]: "):
        verdict = diagnose(traceback(error, prefix))
        assert verdict.cause == cause
        assert "user_code" not in [line.cause for line in verdict.also_seen]


def test_nccl_s_vague_error_does_not_hide_another_rank_s_own():
    vague = traceback("RuntimeError: NCCL error: unhandled cuda error (run with NCCL_DEBUG=INFO)")
    assert diagnose(vague).cause == "unknown"
    assert diagnose({"0.log": vague, "1.log": traceback("KeyError: 1")}).cause == "user_code"


def slurm(reason):
    return f"slurmstepd: error: *** JOB 5 ON n1 CANCELLED AT 2026-03-04T10:00:00 {reason}***\n"


LIMIT, NODE = slurm("DUE TO TIME LIMIT "), slurm("DUE TO NODE FAILURE, SEE SLURMCTLD LOG ")
STOPS = {
    LIMIT: "time_limit",
    NODE: "node_failure",
    slurm("DUE TO PREEMPTION "): "preempted",
    slurm("DUE TO JOB REQUEUE "): "requeued",
    slurm(""): "cancelled",
    slurm("DUE to SIGNAL Terminated "): "cancelled",
    "TERM_RUNLIMIT: job killed\n": "time_limit",
    "TERM_PREEMPT: job killed\n": "preempted",
    "TERM_REQUEUE_ADMIN: job killed\n": "requeued",
    "TERM_OWNER: job killed\n": "cancelled",
    "=>> PBS: job killed: walltime 3620 exceeded limit 3600\n": "time_limit",
    "Pod was active on the node longer than the specified deadline\n": "time_limit",
    "Preempted in order to admit critical pod\n": "preempted",
    "Pod was terminated in response to imminent node shutdown.\n": "node_failure",
}
TIMEOUT = "Watchdog caught collective operation timeout\n"
AFTERMATH = (
    traceback("api.SignalException: Process 9 got signal: 15")
    + traceback("RuntimeError: [gloo/transport/tcp/pair.cc:1] Connection closed by peer")
    + traceback("RuntimeError: CUDA error: driver shutting down")
    + "n1:5:9 [0] NCCL WARN NET/IB : Got completion with error 12\n"
    + "run.sh: line 1: 12 Killed python train.py\n"
)


@pytest.mark.parametrize(("line", "cause"), STOPS.items())
def test_a_scheduler_outranks_what_its_signals_bring_about(line, cause):
    for logs in (line + AFTERMATH, AFTERMATH + line, {"a": AFTERMATH, "b": line}):
        assert diagnose(logs).cause == cause
    assert diagnose(line + TIMEOUT + traceback("ValueError: closed file")).cause == cause
    assert diagnose(line + steps(3)).cause == cause


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (traceback("KeyError: 1") + LIMIT, "user_code"),
        (TIMEOUT + LIMIT, "collective_timeout"),
        (TIMEOUT + NODE, "node_failure"),
        ("E0304 09:00:00 CUDA error: unknown error\n" + LIMIT, "unknown"),
        (slurm("") + "slurmstepd: error: Detected 1 oom_kill event\n", "host_oom"),
        (slurm("DUE TO JOB REQUEUE ") + steps(30), "healthy"),
        (slurm("DUE TO JOB REQUEUE ") + "E0304 11:00:00 KeyError: 1\n", "user_code"),
    ],
)
def test_a_failure_of_its_own_outranks_the_scheduler(log, cause):
    assert diagnose(log).cause == cause
