from clusterd.vendors.vendor import Vendor

VENDOR = Vendor(
    "amd",
    "amd.com/gpu",
    # The device plugin's `mixed` strategy names a resource after its partition modes.
    other_resources=r"amd\.com/[a-z]px_nps\d+",
    visible_devices_variable="HIP_VISIBLE_DEVICES",
)
