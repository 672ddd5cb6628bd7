"""Resolves the names under which pods hold devices."""

from collections.abc import Sequence

from clusterd.probing.readings import Allocation, ProbedDevice

Holders = tuple[tuple[str, str, tuple[str, ...]], ...]


def resolve(
    allocations: Sequence[Allocation], seen: Sequence[ProbedDevice]
) -> tuple[Holders, Holders]:
    """Returns a report's `holders` and `instances`."""
    pods: dict[tuple[str, str], dict[str, None]] = {}
    for held in allocations:
        vendor = held.resource.partition("/")[0]
        for entry in seen:
            named = entry.alias in held.names or entry.device.id in held.names
            if named and entry.device.resource.partition("/")[0] == vendor:
                pods.setdefault((held.namespace, held.pod), {})[entry.device.id] = None
    return tuple((*pod, tuple(ids)) for pod, ids in sorted(pods.items())), ()
