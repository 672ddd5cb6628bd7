"""How the launcher names GPUs, on a host whose minor numbers are not in the order of the bus."""

from functools import partial

import pytest

from clusterd.client.launch import plan
from clusterd.vendors.nvidia.visible import identify

A, B, C = "0000:1a:00", "0000:3b:00", "0000:c1:00"
GPUS = {A: (2, "GPU-aa11"), B: (0, "GPU-aa22"), C: (1, "GPU-cc33")}


def describe(host, bus, model="H100"):
    minor, uuid = GPUS[bus]
    text = (
        f"Model: \t\t {model}\nGPU UUID: \t {uuid}\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n"
    )
    host.write(f"proc/driver/nvidia/gpus/{bus}.0/information", text)
    host.write(f"dev/nvidia{minor}", "")


@pytest.fixture
def named(host, build):
    host.install(build("cuda"), "lib/libcuda.so.1")
    host.write("dev/nvidiactl", "")
    for bus in GPUS:
        describe(host, bus)
    return lambda words, **more: identify(words.split(","), host.env | more, host.root)


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("2,0", (C, A)),
        ("GPU-cc33,GPU-aa2", (C, B)),
        ("GPU-aa", ("GPU-aa",)),
        ("MIG-GPU-aa11/7/0", (A,)),
        ("MIG-bbbb,MIG-gone", (B, "MIG-gone")),
        ("1,7,0", (B,)),
    ],
)
def test_words_become_addresses(named, words, names):
    assert named(words) == names


def test_a_container_numbers_only_its_own(host, named):
    (host.root / "dev/nvidia2").unlink()
    assert named("0,1") == (B, C)


def test_cuda_says_which_of_mixed_models_is_first(host, named):
    describe(host, A, "T400")
    assert named("0,1") == (C, B)
    assert named("0,1", CUDA_DEVICE_ORDER="PCI_BUS_ID") == (A, B)


def test_without_a_driver_the_words_stay(host):
    assert identify(["1", "GPU-aa11"], host.env, host.root) == ("1", "GPU-aa11")


@pytest.mark.parametrize(("flag", "devices"), [(None, [C, A]), ("5,6", ["5", "6"])])
def test_the_plan_has_one_for_each_rank(host, named, monkeypatch, flag, devices):
    monkeypatch.setattr(plan, "identify", partial(identify, root=host.root))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,0,1")
    flags = plan.Flags(["x"], module=True, nproc_per_node="2", devices=flag)
    made = plan.make(flags, {"CUDA_VISIBLE_DEVICES": "2,0,1"})
    assert made.identity.devices == devices
    assert made.shared_variables()["CUDA_VISIBLE_DEVICES"] == "2,0,1"
