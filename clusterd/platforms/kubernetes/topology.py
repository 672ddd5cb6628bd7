"""The well-known labels that say where a node is in the network."""

from collections.abc import Mapping

from clusterd.sharing import shared_name

# Narrowest first, as far as different vendors' levels compare.
_LABELS = (
    # NVLink domains
    "nvidia.com/gpu.clique",
    "network.topology.nvidia.com/accelerator",
    "accelerator.topograph.run/domain",
    "topology.k8s.aws/ultraserver-id",
    "ds.coreweave.com/nvlink.domain",
    # Racks
    "topology.kubernetes.io/rack",
    "cloud.provider.com/topology-rack",
    "cloud.google.com/gce-topology-subblock",
    "oci.oraclecloud.com/host.rack_id",
    "huawei.com/topotree.rackid",
    # Leaf switches
    "volcano.sh/tor",
    "network.topology.nvidia.com/leaf",
    "network.topology.nvidia.com/block",
    "fabric.topograph.run/tier-0",
    "topology.k8s.aws/network-node-layer-4",
    "topology.k8s.aws/network-node-layer-3",
    # Blocks and super pods
    "volcano.sh/hypernode",
    "cloud.provider.com/topology-block",
    "cloud.google.com/gce-topology-block",
    "huawei.com/topotree.domainid",
    "huawei.com/topotree.superpodid",
    "huawei.com/topotree.groupid",
    # Spine switches and above
    "network.topology.nvidia.com/spine",
    "fabric.topograph.run/tier-1",
    "topology.k8s.aws/network-node-layer-2",
    "volcano.sh/hypercluster",
    "topology.k8s.aws/network-node-layer-1",
    "topology.kubernetes.io/zone",
)


def topology_of(labels: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(shared_name(f"{key}={labels[key]}") for key in _LABELS if labels.get(key))
