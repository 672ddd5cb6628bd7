"""Resolves the names under which pods hold devices."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from clusterd.core.tenancy import UNKNOWN_INSTANCE
from clusterd.probing.readings import Allocation, ProbedDevice

Holders = tuple[tuple[str, str, tuple[str, ...]], ...]
_Share = tuple[str, str]  # a device's id, and an instance or nothing for the whole device


def _vendor(resource: str) -> str:
    return resource.partition("/")[0]


def _names(entry: ProbedDevice) -> Iterator[tuple[str, _Share]]:
    device = entry.device
    own = device.id, device.bus, device.bus and f"{device.bus}.0", device.uuid, entry.alias
    for name, instance in (dict.fromkeys(filter(None, own), "") | entry.names).items():
        yield name.lower(), (device.id, instance)


def _shares(name: str, known: dict[str, _Share]) -> set[_Share]:
    if name in known:
        return {known[name]}
    # The name of a part often starts with that of its device: `gpu-0-mig-…`, `nvidia0/gi1`, `0:1`.
    for separator in reversed(list(re.finditer("[-/:]", name))):
        if parent := known.get(name[: separator.start()]):
            return {(parent[0], parent[1] or UNKNOWN_INSTANCE)}
    return {(device, UNKNOWN_INSTANCE) for device, _ in known.values()}


def resolve(
    allocations: Sequence[Allocation], seen: Sequence[ProbedDevice]
) -> tuple[Holders, Holders]:
    """Returns a report's `holders` and `instances`.

    A name that no device has may mean a part of any device of that vendor.
    """
    known: dict[str, dict[str, _Share]] = defaultdict(dict)
    for entry in seen if allocations else ():
        known[_vendor(entry.device.resource)].update(_names(entry))
    pods: dict[tuple[str, str], set[_Share]] = defaultdict(set)
    for held in allocations:
        for name in held.names:
            pods[held.namespace, held.pod] |= _shares(name.lower(), known[_vendor(held.resource)])
    holders, instances = [], []
    for pod, shares in sorted(pods.items()):
        if devices := sorted({device for device, _ in shares}, key=lambda id_: (len(id_), id_)):
            holders.append((*pod, tuple(devices)))
        if parts := sorted(f"{id_}/{part}" for id_, part in shares if (id_, "") not in shares):
            instances.append((*pod, tuple(parts)))
    return tuple(holders), tuple(instances)
