"""Records Kubernetes Events, so that `kubectl describe` says why we acted."""

import time
from http import HTTPStatus

from clusterd.kubeclient.api import ApiError
from clusterd.kubeclient.objects import Resource
from clusterd.kubeclient.queue import Priority
from clusterd.platforms.kubernetes.cluster import Cluster

_EVENTS = Resource("Event", "/api/v1", "events")
_LONGEST_MESSAGE, _LONGEST_PREFIX = 1024, 200
# An earlier try has succeeded, the namespace is gone, or the role allows no Events.
_HARMLESS = (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND, HTTPStatus.FORBIDDEN)


def record_event(
    cluster: Cluster, about: dict[str, str], reason: str, message: str, *, warning: bool = True
) -> None:
    """`about` is a reference to a pod or node."""
    namespace, now = about.get("namespace", "default"), time.time_ns()
    name = f"{about['name'][:_LONGEST_PREFIX].rstrip('.-')}.{now:x}"
    stamp = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(now / 1e9))
    event = {
        "metadata": {"name": name},
        "involvedObject": {"apiVersion": "v1", **about},
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "source": {"component": "clusterd"},
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }

    async def create() -> None:
        try:
            await cluster.api.request("POST", _EVENTS.path(namespace), event)
        except ApiError as error:
            if error.status not in _HARMLESS:
                raise

    cluster.writer.submit(_EVENTS.path(namespace, name), create, Priority.BULK)
