"""Finds the pods, and so the jobs and nodes, behind a caller's address."""

import asyncio
import re
from collections.abc import Iterable
from weakref import WeakValueDictionary

from clusterd.access.addresses import canonical
from clusterd.kubeclient.api import PODS
from clusterd.kubeclient.informer import Selection
from clusterd.platforms.kubernetes.cluster import MINDX_DL, Cluster
from clusterd.platforms.kubernetes.objects import Node, Pod

_UID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Through Calico's overlay, a pod on its host's network calls from one of these.
_TUNNELS = tuple(
    f"projectcalico.org/{kind}Addr"
    for kind in (
        *("IPv4IPIPTunnel", "IPv4VXLANTunnel", "IPv6VXLANTunnel"),
        *("IPv4WireguardInterface", "IPv6WireguardInterface"),
    )
)

_Index = dict[str, dict[str, Pod]]  # by address, then by the pod's UID


def job_of(cluster: Cluster, pod: Pod) -> str:
    """Returns the pod's job, or "" if the claimed id is malformed or in another namespace."""
    home = cluster.workloads.get(pod.job) or cluster.group_of(pod.job) or pod
    is_valid = home.metadata.namespace == pod.metadata.namespace and _UID.fullmatch(pod.job)
    return pod.job if is_valid else ""


class PodAddresses:
    """Must be created before the cluster runs."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._hosts: dict[str, str] = {}  # by the address of a tunnel
        self._awaited: WeakValueDictionary[str, asyncio.Event] = WeakValueDictionary()
        self._noded = cluster.watch(Selection(PODS, MINDX_DL, "app=noded"), Pod)
        self._of_noded = self._noded.index(_addresses)
        self._of_jobs = cluster.pods.index(_addresses)
        self._noded.listen(self._on_pod)
        cluster.pods.listen(self._on_pod)
        cluster.nodes.listen(self._on_node)

    @property
    def is_current(self) -> bool:
        return self._cluster.pods.current and self._cluster.nodes.current and self._noded.current

    def jobs_at(self, address: str) -> Iterable[str]:
        pods = self._pods_at(self._of_jobs, address)
        return [job for pod in pods if (job := job_of(self._cluster, pod))]

    def nodes_at(self, address: str) -> Iterable[str]:
        return [pod.spec.node_name for pod in self._pods_at(self._of_noded, address)]

    async def changed(self, address: str) -> None:
        await self._awaited.setdefault(self._hosts.get(address, address), asyncio.Event()).wait()

    def _pods_at(self, index: _Index, address: str) -> Iterable[Pod]:
        return (index.get(address) or index.get(self._hosts.get(address, ""), {})).values()

    def _wake(self, address: str) -> None:
        if awaited := self._awaited.pop(address, None):
            awaited.set()

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        for address in _addresses(new) if new else ():
            self._wake(address)

    def _on_node(self, old: Node | None, new: Node | None) -> None:
        for tunnel, host in _tunnels(old):
            if self._hosts.get(tunnel) == host:
                del self._hosts[tunnel]
        for tunnel, host in _tunnels(new):
            self._hosts[tunnel] = host
            self._wake(tunnel)


def _tunnels(node: Node | None) -> list[tuple[str, str]]:
    if node is None:
        return []
    found = filter(None, map(node.metadata.annotations.get, _TUNNELS))
    return [(canonical(tunnel), canonical(node.address)) for tunnel in found]


def _addresses(pod: Pod) -> set[str]:
    status = pod.status
    # A pod that has ended still shows its address, which another may have by now.
    if status.has_ended:
        return set()
    return {canonical(ip) for ip in (status.pod_ip, *(each.ip for each in status.pod_ips)) if ip}
