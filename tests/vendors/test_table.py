from pathlib import Path

import pytest

from clusterd import vendors

OWNED = {
    "nvidia": "nvidia.com/gpu nvidia.com/gpu.shared nvidia.com/mig-1g.10gb",
    "ascend": "huawei.com/Ascend910 huawei.com/Ascend310P huawei.com/Ascend910-2c "
    "huawei.com/Ascend310P-4c.3cpu huawei.com/ascend-1980 huawei.com/npu huawei.com/npu-core",
    "amd": "amd.com/gpu amd.com/cpx_nps4 amd.com/spx_nps1",
    "aws": "aws.amazon.com/neuron",
    "google": "google.com/tpu",
    "habana": "habana.ai/gaudi",
    "intel": "gpu.intel.com/i915 gpu.intel.com/xe",
}


@pytest.mark.parametrize("name", OWNED)
def test_an_accelerator_has_one_owner(name: str) -> None:
    for resource in OWNED[name].split():
        assert [vendor for vendor in vendors.ALL if vendor.owns(resource)] == [
            vendors.owner_of(resource)
        ]
        assert getattr(vendors.owner_of(resource), "name", None) == name


@pytest.mark.parametrize(
    "resource",
    [
        "",
        "cpu",
        "nvidia.com/hostdev",
        "amd.com/nic",
        "nvidia.com/gpumem",
        "huawei.com/roce",
        "huawei.com/AscendReal",
        "huawei.com/Ascend910B-memory",
        "gpu.intel.com/millicores",
    ],
)
def test_other_resources_have_no_owner(resource: str) -> None:
    assert vendors.owner_of(resource) is None


def test_device_files_are_listed_by_number(tmp_path: Path) -> None:
    for name in ("nvidia10", "nvidia2", "nvidiactl", "davinci0", "davinci_manager", "7"):
        (tmp_path / name).touch()
    found = {vendor.name: ids for vendor in vendors.ALL if (ids := vendor.device_ids(tmp_path))}
    assert found == {"ascend": ["0"], "nvidia": ["2", "10"]}
