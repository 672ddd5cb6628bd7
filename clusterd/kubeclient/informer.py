"""A cache of one kind of object, filled by a paged list and kept current by a watch."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Generic, TypeVar

import msgspec

from clusterd.kubeclient.api import UNREACHABLE, Api, ApiError, Status
from clusterd.kubeclient.objects import Object, Resource, Slim
from clusterd.kubeclient.problems import Problems

log = logging.getLogger(__name__)
T = TypeVar("T", bound=Object)
_Item = TypeVar("_Item")
Listener = Callable[[T | None, T | None], None]

PAGE = 500
_SLICE = 16  # objects handled before other tasks get a turn
_WATCH_SECONDS = (45, 90)  # short, since a dead connection shows only when a watch overruns
_BACKLOG_WAIT = 1  # for a resumed watch to replay what we missed, or to say that it cannot
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5
_LONGEST_PAUSE_IF_ABSENT = 30  # MindCluster's role may not watch for a CRD to appear
_NOT_FOUND_RETRIES = 10  # an API server that is starting may deny a kind that it has


@dataclass(frozen=True)
class Selection:
    resource: Resource
    namespace: str = ""
    labels: str = ""
    name: str = ""
    optional: bool = False  # if our role may not list them, they count as absent
    may_lag: float = 0  # seconds by which the cache may lag while changes trickle in

    def __str__(self) -> str:
        which = self.name or self.labels
        group = self.resource.group  # Kubernetes and Volcano each have a kind Job
        kinds = f"{self.resource.kind}s" + (f" of {group}" if group else "")
        return kinds + (f" ({which})" if which else "")

    @property
    def query(self) -> dict[str, str]:
        by_name = f"metadata.name={self.name}" if self.name else ""
        return {"labelSelector": self.labels, "fieldSelector": by_name}


class _Position(Slim):
    name: str = ""
    namespace: str = ""
    resource_version: str = ""
    next_page: str = msgspec.field(default="", name="continue")


class _Stub(Slim):
    metadata: _Position


class _Page(Slim, Generic[_Item]):
    metadata: _Position
    items: list[_Item] | None = None


class _Change(Slim):
    type: str
    object: msgspec.Raw


_decode_change = msgspec.json.Decoder(_Change).decode


class Informer(Generic[T]):
    def __init__(
        self,
        api: Api,
        selection: Selection,
        kind: type[T],
        problems: Problems,
        room: Callable[[], Awaitable[None]],
        keep: Callable[[T], bool] | None = None,
    ) -> None:
        self.objects: dict[str, T] = {}  # by `namespace/name`, or by name for a node
        self.listed = asyncio.Event()  # stays set; a kind that the cluster lacks counts as empty
        self.tried = asyncio.Event()  # it has listed, or has failed to
        self.current = False  # it has listed, and has not lost its watch since
        self._api, self._selection, self._problems = api, selection, problems
        self._room, self._keep = room, keep
        self._path = selection.resource.path(selection.namespace)
        self._decode = msgspec.json.Decoder(kind).decode
        self._decode_page = msgspec.json.Decoder(_Page[kind]).decode  # type: ignore[valid-type]
        self._version = ""
        self._settled = False  # the latest watch stayed open for a while
        self._in_doubt = False  # the latest watch was cut off, or brought not even a bookmark
        self._unreadable: set[str] = set()
        self._listeners: list[Listener[T]] = []
        self._status_listeners: list[Callable[[], None]] = []

    def listen(self, listener: Listener[T]) -> None:
        """`listener(old, new)` runs after the cache has changed. Both have the same UID."""
        self._listeners.append(listener)

    def index(self, keys_of: Callable[[T], Iterable[str]]) -> dict[str, dict[str, T]]:
        """Returns the objects by key, then by UID, and keeps that current. Skips empty keys."""
        index: dict[str, dict[str, T]] = {}

        def update(old: T | None, new: T | None) -> None:
            before, after = ({*keys_of(one)} - {""} if one else set() for one in (old, new))
            if old:
                for key in before - after:
                    del index[key][old.metadata.uid]
                    if not index[key]:
                        del index[key]
            if new:
                for key in after:
                    index.setdefault(key, {})[new.metadata.uid] = new

        self.listen(update)
        return index

    async def follow(self, listener: Listener[T]) -> None:
        """Calls `replay`, and returns once `listener` has had the whole first list."""
        await self.replay(listener)
        await self.listed.wait()

    async def replay(self, listener: Listener[T]) -> None:
        """Adds a listener and passes it each cached object as new. It may get an object twice."""
        self.listen(listener)
        for count, key in enumerate(list(self.objects), 1):
            if key in self.objects:
                self._notify(key, None, self.objects[key], [listener])
            await self.pace(count)

    def amend(self, new: T) -> None:
        """Replaces a cached object, after a change to a field that we derive."""
        self._store(new.metadata.key, new)

    def listen_to_status(self, listener: Callable[[], None]) -> None:
        """`listener` runs when `current` has changed."""
        self._status_listeners.append(listener)

    async def run(self) -> None:
        failures = denials = 0
        while True:
            error = await self._attempt()
            failures = 0 if self._settled else failures + 1
            not_found = error is not None and self._means_absence(error)
            denials = denials + 1 if not_found else 0
            longest = _LONGEST_PAUSE
            if not_found and (not self.objects or denials > _NOT_FOUND_RETRIES):
                await self._note_absence()
                longest = _LONGEST_PAUSE_IF_ABSENT
            # Load balancers cut healthy watches. That is no outage unless the next try fails too.
            elif error and not (self._settled and error.status == UNREACHABLE):
                self._note_failure(error)
            if failures or error:
                pause = min(_FIRST_PAUSE * 2 ** min(failures, 10), longest) * random.uniform(0.5, 1)
                await asyncio.sleep(max(pause, error.retry_after if error else 0))

    def _means_absence(self, error: ApiError) -> bool:
        forbidden = self._selection.optional and error.status == HTTPStatus.FORBIDDEN
        return forbidden or error.status == HTTPStatus.NOT_FOUND

    async def _attempt(self) -> ApiError | None:
        self._settled = False
        try:
            if not self._version or (self._in_doubt and await self._is_ahead()):
                await self._list()
                self._set_current(True)
            self._in_doubt, start = True, self._version
            await self._watch()
            self._in_doubt = self._version == start
        except ApiError as error:
            return error
        except msgspec.DecodeError as error:
            self._version = ""  # resuming would only bring the same line again
            return ApiError(HTTPStatus.BAD_GATEWAY, f"the answer is not an API server's: {error}")
        return None

    async def _is_ahead(self) -> bool:
        """After etcd is restored from a backup, a watch from our version would only stay silent."""
        # With our labels, the API server might have to read every object to find the one.
        query = self._selection.query | {"labelSelector": "", "limit": "1"}
        body = await self._api.request("GET", self._path, query=query)
        ours, theirs = (
            self._version,
            msgspec.json.decode(body, type=_Stub).metadata.resource_version,
        )
        if not (ours.isdecimal() and theirs.isdecimal()) or int(ours) <= int(theirs):
            return False
        log.warning("the cluster's %s have gone back in time; listing them again", self._selection)
        self._version = ""
        self._set_current(False)
        return True

    def _settle(self) -> None:
        self._settled = True
        self._set_current(True)

    def _note_failure(self, error: ApiError) -> None:
        self._set_current(False)
        # 504 answers a version from the future, as after etcd is restored from a backup.
        if error.status in (HTTPStatus.GONE, HTTPStatus.GATEWAY_TIMEOUT, HTTPStatus.NOT_FOUND):
            self._version = ""
        if error.status != HTTPStatus.GONE:
            self._problems.set(f"Watch of {self._selection}", str(error))

    async def _note_absence(self) -> None:
        if self._version or not self.listed.is_set():
            log.info("this cluster shows us no %s; going on without them", self._selection)
        self._version = ""
        await self._drop_all_but(set())
        self._set_current(True)

    def _set_current(self, current: bool) -> None:
        self.tried.set()
        if current:
            self.listed.set()
            self._problems.set(f"Watch of {self._selection}", "")
        if current != self.current:
            self.current = current
            for listener in self._status_listeners:
                listener()

    async def _list(self) -> None:
        seen: set[str] = set()
        coming = asyncio.create_task(self._page(""))
        try:
            while True:
                page = await coming
                if page.metadata.next_page:  # the API server works on it while we take this one
                    coming = asyncio.create_task(self._page(page.metadata.next_page))
                items: Sequence[T | msgspec.Raw] = page.items or ()
                for count, item in enumerate(items, 1):
                    seen.add(self._take(item)[0])
                    await self.pace(count)
                if not page.metadata.next_page:
                    break
        finally:
            coming.cancel()
            del coming  # its error holds this frame, and old cycles are seldom collected
        await self._drop_all_but(seen)
        self._version = page.metadata.resource_version

    async def _page(self, start: str) -> _Page[T] | _Page[msgspec.Raw]:
        query = {**self._selection.query, "limit": str(PAGE)}
        query |= {"continue": start} if start else {}
        body = await self._api.request("GET", self._path, query=query)
        try:
            return self._decode_page(body)
        except msgspec.ValidationError:  # each object is then read by itself
            return msgspec.json.decode(body, type=_Page[msgspec.Raw])

    async def _drop_all_but(self, kept: set[str]) -> None:
        for count, key in enumerate((self.objects.keys() | self._unreadable) - kept, 1):
            self._note_readable(key, "")
            self._store(key, None)
            await self.pace(count)

    async def _watch(self) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        query = self._selection.query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self._version,
            "timeoutSeconds": str(seconds),
        }
        lag = self._selection.may_lag
        async with self._api.stream(self._path, query, seconds + 10, lag) as batches:
            settling = asyncio.get_running_loop().call_later(_BACKLOG_WAIT, self._settle)
            count = 0
            try:
                async for lines in batches:
                    for line in filter(None, lines):
                        self._apply(_decode_change(line))
                        await self.pace(count := count + 1)
            finally:
                settling.cancel()

    def _apply(self, change: _Change) -> None:
        if change.type == "ERROR":
            status = msgspec.json.decode(change.object, type=Status)
            raise ApiError(status.code, status.message)
        if change.type == "BOOKMARK":
            self._version = msgspec.json.decode(change.object, type=_Stub).metadata.resource_version
        else:
            self._version = self._take(change.object, deleted=change.type == "DELETED")[1]

    async def pace(self, count: int) -> None:
        """Yields to other tasks every few objects, and waits for room in the engine's queue."""
        if count % _SLICE == 0:
            await asyncio.sleep(0)
            await self._room()

    def _take(self, item: T | msgspec.Raw, deleted: bool = False) -> tuple[str, str]:
        """Returns the object's key and version."""
        try:
            found = self._decode(item) if isinstance(item, msgspec.Raw) else item
        except msgspec.ValidationError as error:
            # The cache keeps the last readable version.
            assert isinstance(item, msgspec.Raw)
            stub = msgspec.json.decode(item, type=_Stub).metadata
            key = f"{stub.namespace}/{stub.name}".lstrip("/")
            self._note_readable(key, "" if deleted else str(error))
            if deleted:
                self._store(key, None)
            return key, stub.resource_version
        key = found.metadata.key
        self._note_readable(key, "")
        wanted = not deleted and (self._keep is None or self._keep(found))
        self._store(key, found if wanted else None)
        return key, found.metadata.resource_version

    def _note_readable(self, key: str, why_not: str) -> None:
        if why_not or key in self._unreadable:
            (self._unreadable.add if why_not else self._unreadable.discard)(key)
            self._problems.set(f"{self._selection.resource.kind} {key} (ignored)", why_not)

    def _store(self, key: str, new: T | None) -> None:
        old = self.objects.get(key)
        if old is not None and (new is None or new.metadata.uid != old.metadata.uid):
            del self.objects[key]
            self._notify(key, old, None, self._listeners)
            old = None
        if new is not None and new != old:
            self.objects[key] = new
            self._notify(key, old, new, self._listeners)

    def _notify(self, key: str, old: T | None, new: T | None, listeners: list[Listener[T]]) -> None:
        for listener in listeners:
            try:
                listener(old, new)
            except Exception:  # one odd object must not end the watch of all the others
                log.exception("cannot handle %s %s", self._selection.resource.kind, key)
