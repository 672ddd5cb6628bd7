"""Which pod holds which devices, from the kubelet's pod-resources socket."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

import grpc

from clusterd import vendors
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe, ProbeState
from clusterd.probing.readings import AbsentError, Allocation, ProbeError, Reading
from clusterd.vendors.dra import resource_of
from clusterd.wire import podresources_pb2, podresources_pb2_grpc

SOCKET = "/var/lib/kubelet/pod-resources/kubelet.sock"


def _names(vendor: vendors.Vendor, plugin_ids: Iterable[str]) -> tuple[str, ...]:
    return tuple(m[1] if (m := re.fullmatch(vendor.plugin_id, id_)) else id_ for id_ in plugin_ids)


def _held(container: podresources_pb2.ContainerResources) -> Iterator[tuple[str, tuple[str, ...]]]:
    for held in container.devices:
        if vendor := vendors.owner_of(held.resource_name):
            yield held.resource_name, _names(vendor, held.device_ids)
    for claim in container.dynamic_resources:
        for device in claim.claim_resources:
            if resource := resource_of(device.driver_name):
                yield resource, (device.device_name,)


def parse(response: podresources_pb2.ListPodResourcesResponse) -> list[Allocation]:
    return [
        Allocation(pod.namespace, pod.name, resource, names)
        for pod in response.pod_resources
        if pod.namespace and pod.name
        for container in pod.containers
        for resource, names in _held(container)
    ]


class Kubelet(Probe):
    """Polls, since the API has no watch."""

    def __init__(self, machine: Machine, socket: Path) -> None:
        super().__init__(machine)
        self._socket = socket
        self._channel: grpc.Channel | None = None

    def read(self, state: ProbeState) -> Reading:
        self._channel = self._channel or grpc.insecure_channel(
            f"unix:{self._socket}", [("grpc.default_authority", "localhost")]
        )
        stub = podresources_pb2_grpc.PodResourcesListerStub(self._channel)
        try:
            response = stub.List(podresources_pb2.ListPodResourcesRequest(), timeout=self.timeout)
        except grpc.RpcError as error:
            self.close()  # a new channel does not wait out gRPC's back-off
            raise ProbeError(f"{self._socket}: {error.code().name}: {error.details()}") from None
        return Reading(allocations=parse(response))

    def close(self) -> None:
        if self._channel:
            self._channel.close()
        self._channel = None


def find(machine: Machine) -> list[Probe]:
    socket = machine.kubelet_socket or machine.path(SOCKET)
    if not socket.exists():
        raise AbsentError(f"no socket at {socket}")
    return [Kubelet(machine, socket.absolute())]
