"""Asks the API server in which namespaces a user may read logs, since diagnoses quote them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence

import msgspec

from clusterd.access.identity import UndecidedError
from clusterd.kubeclient.api import ApiError
from clusterd.platforms.kubernetes.accounts import TRUSTED_FOR
from clusterd.platforms.kubernetes.cluster import Cluster

MAX_REVIEWING = 8
_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
_SUBJECT = "Teams' namespaces"

_Key = tuple[str, tuple[str, ...]]


class _Status(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Status


class Rbac:
    def __init__(self, cluster: Cluster, clock: Callable[[], float] = time.monotonic) -> None:
        self._cluster, self._clock = cluster, clock
        self._answers: dict[_Key, tuple[float, asyncio.Task[tuple[str, ...] | None]]] = {}
        self._turns = asyncio.Semaphore(MAX_REVIEWING)

    async def namespaces(
        self, user: str, groups: Sequence[str], among: Callable[[], Awaitable[list[str]]]
    ) -> tuple[str, ...]:
        key, now = (user, tuple(groups)), self._clock()
        if key not in self._answers or now - self._answers[key][0] >= TRUSTED_FOR:
            known = await among()
            self._answers = {k: a for k, a in self._answers.items() if now - a[0] < TRUSTED_FOR}
            if key not in self._answers:  # another request may have asked meanwhile
                self._answers[key] = now, asyncio.create_task(self._ask(key, known))
        if (allowed := await asyncio.shield(self._answers[key][1])) is None:
            self._answers.pop(key, None)
            raise UndecidedError("the API server has not said what you may read; try again")
        return allowed

    async def _ask(self, key: _Key, known: list[str]) -> tuple[str, ...] | None:
        try:
            if not await self._may(key, ""):  # in all of them
                async with asyncio.TaskGroup() as group:
                    reviews = {name: group.create_task(self._may(key, name)) for name in known}
                known = [name for name in known if reviews[name].result()]
        except* (ApiError, msgspec.DecodeError) as errors:
            cause = f"they cannot be checked: {errors.exceptions[0]}"
        else:
            cause = ""
        self._cluster.problems.set(_SUBJECT, cause)
        return None if cause else tuple(known)

    async def _may(self, key: _Key, namespace: str) -> bool:
        asked = {"namespace": namespace, "verb": "get", "resource": "pods", "subresource": "log"}
        spec = {"user": key[0], "groups": key[1], "resourceAttributes": asked}
        async with self._turns:
            answer = await self._cluster.api.request("POST", _REVIEWS, {"spec": spec})
        return msgspec.json.decode(answer, type=_Review).status.allowed
