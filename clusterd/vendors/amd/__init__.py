from clusterd.vendors.vendor import Vendor

VENDOR = Vendor("amd", "amd.com/gpu", visible_devices_variable="HIP_VISIBLE_DEVICES")
