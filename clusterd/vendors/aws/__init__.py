from clusterd.vendors.vendor import Vendor

VENDOR = Vendor("aws", "aws.amazon.com/neuron")
