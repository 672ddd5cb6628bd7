from clusterd.vendors.vendor import Vendor

VENDOR = Vendor("intel", "gpu.intel.com/i915", other_resources=r"gpu\.intel\.com/xe")
