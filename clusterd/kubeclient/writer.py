"""Writes labels, annotations and ConfigMaps. Merge patches leave other writers' fields alone."""

import hashlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any

import msgspec

from clusterd.kubeclient.api import CONFIG_MAPS, Api, ApiError, NotFoundError
from clusterd.kubeclient.objects import Owner, Resource
from clusterd.kubeclient.queue import Done, Priority, WriteQueue

Data = Mapping[str, str | None]  # None removes the key
Json = dict[str, Any]


class Writer(WriteQueue):
    """Queues each write under its object's path."""

    def __init__(self, api: Api, rate: float, is_flooded: Callable[[], bool]) -> None:
        super().__init__(rate, is_flooded)
        self._api = api
        self._marks: dict[str, Json] = {}
        self._written: dict[str, bytes] = {}

    def mark(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        *,
        uid: str = "",
        labels: Data | None = None,
        annotations: Data | None = None,
        done: Done | None = None,
    ) -> None:
        """Sets labels and annotations for a recovery, merged with those that still wait.

        It succeeds without writing if the object is gone, or its name has passed to another UID.
        """
        path = resource.path(namespace, name)
        key = f"{path}#{uid}"
        wanted = {"labels": labels or {}, "annotations": annotations or {}}
        self._marks[key] = _merged(self._marks.get(key, {}), wanted)

        async def patch() -> None:
            marks = self._marks.pop(key)
            try:
                identity = {"uid": uid} if uid else {}
                await self._api.request("PATCH", path, {"metadata": marks | identity})
            except ApiError as error:
                if not is_gone(error):
                    self._marks[key] = _merged(marks, self._marks.get(key, {}))
                    raise

        def finish(error: str) -> None:
            if not self.holds(key):
                self._marks.pop(key, None)
            if done:
                done(error)

        self.submit(key, patch, Priority.RECOVERY, finish)

    def put_config_map(
        self,
        namespace: str,
        name: str,
        data: Data | Callable[[], Data],
        *,
        labels: Data | None = None,
        owner: Owner | None = None,
        priority: Priority = Priority.BULK,
        force: bool = False,
        done: Done | None = None,
    ) -> None:
        """Sets these keys, and creates the ConfigMap if need be. It replaces a waiting write.

        A callable `data` is asked only when the write's turn comes. Nothing is sent if it equals
        our last write, unless `force` says that someone else has changed the object since.
        """
        path = CONFIG_MAPS.path(namespace, name)
        metadata: Json = {"labels": labels or {}} | ({"ownerReferences": [owner]} if owner else {})

        async def put() -> None:
            body = {"metadata": metadata, "data": data() if callable(data) else data}
            digest = hashlib.sha1(msgspec.json.encode(body), usedforsecurity=False).digest()
            if self._written.get(path) != digest:
                self._written[path] = b""  # unknown from here on, should the request fail
                await self.patch_or_create(namespace, name, body)
                if path in self._written:
                    self._written[path] = digest

        if force:
            self._written.pop(path, None)
        self.submit(path, put, priority, done)

    def delete_config_map(self, namespace: str, name: str, done: Done | None = None) -> None:
        path = CONFIG_MAPS.path(namespace, name)

        async def delete() -> None:
            self._written.pop(path, None)
            with suppress(NotFoundError):
                await self._api.request("DELETE", path)

        self.submit(path, delete, Priority.BULK, done)

    async def patch_or_create(self, namespace: str, name: str, patch: Json) -> None:
        """Writes a ConfigMap at once, without the queue. Queued actions call this."""
        try:
            await self._api.request("PATCH", CONFIG_MAPS.path(namespace, name), patch)
        except NotFoundError:
            body = _without_nulls(patch)
            body["metadata"] = {**body.get("metadata", {}), "name": name}
            await self._api.request("POST", CONFIG_MAPS.path(namespace), body)


def _merged(older: Json, newer: Json) -> Json:
    return {part: {**older.get(part, {}), **newer.get(part, {})} for part in older | newer}


@contextmanager
def ignore_gone() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if not is_gone(error):
            raise


def is_gone(error: ApiError) -> bool:
    if error.status == HTTPStatus.UNPROCESSABLE_ENTITY:
        return "metadata.uid" in str(error)
    if error.status == HTTPStatus.CONFLICT:
        return "UID in precondition" in str(error)
    return error.status == HTTPStatus.NOT_FOUND


def _without_nulls(patch: Mapping[str, Any]) -> Json:
    return {
        key: _without_nulls(value) if isinstance(value, Mapping) else value
        for key, value in patch.items()
        if value is not None
    }
