from clusterd.vendors.vendor import Vendor

OPERATOR_ROOT = "/run/nvidia/driver"  # where the GPU Operator installs the driver
VENDOR = Vendor(
    "nvidia",
    "nvidia.com/gpu",
    other_resources=r"nvidia\.com/(gpu\.shared|mig-.+)",
    visible_devices_variable="CUDA_VISIBLE_DEVICES",
    environment={"CUDA_DEVICE_ORDER": "PCI_BUS_ID"},  # so that CUDA numbers GPUs as NVML does
    device_file="nvidia",
    plugin_id=r"(.*?)::.*",  # a shared GPU has `::<replica>` after its UUID or index
)
