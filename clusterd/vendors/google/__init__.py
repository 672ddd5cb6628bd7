from clusterd.vendors.vendor import Vendor

VENDOR = Vendor("google", "google.com/tpu")
