"""Keeps replicas from conflicting: only the leader writes, and only it gets clients."""

from collections.abc import Mapping
from typing import Any

import msgspec

from clusterd.engine.leadership import Leadership
from clusterd.kubeclient.api import PODS, UNREACHABLE, Api, ApiError
from clusterd.kubeclient.credentials import Credentials
from clusterd.kubeclient.objects import Object
from clusterd.kubeclient.queue import Priority
from clusterd.platforms.kubernetes.cluster import Cluster

LEADER_LABEL = "clusterd/leader"
_CONDITIONS_IN = {"PATCH": "metadata", "DELETE": "preconditions"}


class FencedApi(Api):
    """Writes only for the leader, and never without a precondition.

    So a write from a frozen old leader fails if the new leader has changed the object since.
    """

    def __init__(self, credentials: Credentials, leadership: Leadership) -> None:
        super().__init__(credentials)
        self._leadership = leadership

    def _check_lease(self, path: str) -> None:
        health = "/configmaps/cluster-info-" in path
        if not (self._leadership.may_publish() if health else self._leadership.holds()):
            raise ApiError(UNREACHABLE, "this server does not hold the leader's lease")

    async def _with_precondition(self, path: str, body: object, part: str) -> dict[str, Any]:
        fields: dict[str, Any] = msgspec.to_builtins(body) or {}
        conditions = fields.get(part) or {}
        if not (conditions.get("uid") or conditions.get("resourceVersion")):
            present = await self.get(path, Object)
            fields[part] = conditions | {"resourceVersion": present.metadata.resource_version}
        return fields

    async def request(
        self, method: str, path: str, body: object = None, query: Mapping[str, str] | None = None
    ) -> bytes:
        # A review only asks a question, and standbys ask it too.
        if method != "GET" and not path.endswith("reviews"):
            self._check_lease(path)
            if part := _CONDITIONS_IN.get(method):
                body = await self._with_precondition(path, body, part)
                self._check_lease(path)
        return await super().request(method, path, body, query)


def take_leader_label(cluster: Cluster, namespace: str, pod: str) -> None:
    """Moves the leader's label to this pod. The Service selects by it."""

    async def label(name: str, value: str | None) -> None:
        patch = {"metadata": {"labels": {LEADER_LABEL: value}}}
        await cluster.api.request("PATCH", PODS.path(namespace, name), patch)

    async def take() -> None:
        await label(pod, "true")
        leaders = await cluster.api.select(PODS.path(namespace), Object, labelSelector=LEADER_LABEL)
        for other in leaders:
            if other.metadata.name != pod:
                await label(other.metadata.name, None)

    cluster.writer.submit(LEADER_LABEL, take, Priority.RECOVERY)
