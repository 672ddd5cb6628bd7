from clusterd.vendors.vendor import Vendor

NPU = "huawei.com/npu"  # the resource of the 950 series

VENDOR = Vendor(
    "ascend",
    "huawei.com/Ascend910",
    # A slice of a chip is named like `Ascend310P-4c.3cpu`.
    other_resources=r"huawei\.com/(Ascend\d\w*(-\d[\w.]*)?|ascend-\d+|npu|npu-core)",
    visible_devices_variable="ASCEND_RT_VISIBLE_DEVICES",
    device_file="davinci",
    device_noun="chip",
    plugin_id=r"(?:Ascend\w+|npu)-(?:.*-)?(\d+)",  # `Ascend910-3`, or a slice `Ascend910-2c-100-3`
    tool_folders=("/usr/local/Ascend/driver/tools",),
)
