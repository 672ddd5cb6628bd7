from clusterd.vendors.vendor import Vendor

VENDOR = Vendor("habana", "habana.ai/gaudi")
