"""Stands in for the API server: paged lists, watches and writes, over TLS, from memory.

It also rewrites each node's status and device report every five minutes, as a cluster at rest does.
"""

import asyncio
import gc
import itertools
import ssl
import time
import uuid
from collections import defaultdict, deque
from typing import NamedTuple

import msgspec
from aiohttp import web

from benchmarks.scale.layout import Layout
from benchmarks.scale.specimens import merged
from tests.support import kubernetes_objects as make
from tests.support.kubernetes_admin import KINDS

REWRITE_PERIOD = 300
_SERVED = {f"{prefix}/{plural}" for prefix, plural in KINDS.values()}
_SERVED |= {"/api/v1/events", "/apis/batch/v1/jobs"}
_HISTORY = 20_000
AGENTS_ACCOUNT = "clusterd/agent"


def token_of(node):
    """An agent's token, about as long as a real one."""
    return f"{node}.{'x' * 800}.{'y' * 342}"


def _review(spec):
    name = f"system:serviceaccount:{AGENTS_ACCOUNT.replace('/', ':')}"
    extra = {"authentication.kubernetes.io/node-name": [spec["token"].partition(".")[0]]}
    user = {"username": name, "extra": extra}
    return {"status": {"authenticated": True, "audiences": spec["audiences"], "user": user}}


class _Stored(NamedTuple):
    namespace: str
    name: str
    labels: dict
    body: bytes


class _Selection(NamedTuple):
    namespace: str
    name: str
    labels: tuple

    def holds(self, found):
        named = self.namespace in ("", found.namespace) and self.name in ("", found.name)
        return named and all(found.labels.get(key) == value for key, value in self.labels)


def _address(url):
    """The collection, the namespace and the name."""
    parts = url.split("/")
    depth = 3 if parts[1] == "api" else 4
    prefix, rest, namespace = parts[:depth], parts[depth:], ""
    if rest[0] == "namespaces" and len(rest) > 2:
        _, namespace, *rest = rest
    return "/".join([*prefix, rest[0]]), namespace, rest[1] if len(rest) > 1 else ""


def _collection(body):
    is_batch = body.get("apiVersion") == "batch/v1"
    return "/apis/batch/v1/jobs" if is_batch else "/".join(KINDS[body["kind"]])


def _spelled_out(body, change):
    """Turns a strategic patch of finalizers or conditions into whole lists."""
    if dropped := change.get("metadata", {}).pop("$deleteFromPrimitiveList/finalizers", None):
        kept = [one for one in body["metadata"].get("finalizers", ()) if one not in dropped]
        change["metadata"]["finalizers"] = kept
    if changed := change.get("status", {}).get("conditions"):
        by_type = {one["type"]: one for one in (*body["status"].pop("conditions", ()), *changed)}
        change["status"]["conditions"] = [one for one in by_type.values() if "$patch" not in one]
    return change


def _reply(body, status=200):
    return web.Response(body=body, status=status, content_type="application/json")


class StandIn:
    def __init__(self, specimens, size):
        self._specimens, self._layout = specimens, Layout(size)
        self._objects, self._watches = defaultdict(dict), defaultdict(dict)
        self._history, self._version = deque(maxlen=_HISTORY), 0
        self._pages, self._tokens = {}, itertools.count()
        self._writes, self._summaries = deque(maxlen=100_000), 0
        self._broken = set()
        self.put([make.namespace("default")])
        for node in self._layout.nodes:
            self.put(specimens.of_node(node))
        for job in self._layout.jobs:
            self.put(specimens.of_job(job))
        gc.freeze()

    async def start(self, certificate, key):
        """Returns the port."""
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(certificate, key)
        app = web.Application(client_max_size=4 << 20)
        app.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        self._rewriting = asyncio.create_task(self._rewrite())
        return runner.addresses[0][1]

    def stock(self):
        bodies = [found.body for kind in self._objects.values() for found in kind.values()]
        return {"objects": len(bodies), "listed_mib": sum(map(len, bodies)) >> 20}

    def put(self, bodies):
        for body in bodies:
            self._store(_collection(body), body)

    def remove(self, bodies):
        for body in bodies:
            meta = body["metadata"]
            self._remove(_collection(body), meta.get("namespace", ""), meta["name"])

    def report(self, nodes, faults):
        """The device plugin's word on those nodes. Returns when the first was written."""
        bodies = [self._specimens.devices(node, faults) for node in nodes]
        (self._broken.update if faults else self._broken.difference_update)(nodes)
        began = time.time()
        self.put(bodies)
        return began

    def writes(self):
        """(time, method, path) of those since the last call."""
        taken = list(self._writes)
        self._writes.clear()
        return taken

    def summaries(self):
        return self._summaries

    async def _rewrite(self):
        nodes, due = self._layout.nodes, time.monotonic()
        for node in itertools.cycle(nodes):
            due += REWRITE_PERIOD / len(nodes)
            await asyncio.sleep(due - time.monotonic())
            if found := self._objects["/api/v1/nodes"].get(("", node.name)):
                self.put([msgspec.json.decode(found.body)])
                if node not in self._broken:
                    self.put(self._specimens.reports(node))

    def _store(self, collection, body):
        meta = body["metadata"] = dict(body["metadata"])
        key = meta.get("namespace", ""), meta["name"]
        old = self._objects[collection].get(key)
        if "uid" not in meta:
            known = old and msgspec.json.decode(old.body)["metadata"]["uid"]
            meta["uid"] = known or str(uuid.uuid4())
        meta["resourceVersion"] = str(self._version + 1)
        found = _Stored(*key, meta.get("labels") or {}, msgspec.json.encode(body))
        self._objects[collection][key] = found
        self._announce(collection, b"MODIFIED" if old else b"ADDED", found)
        return found.body

    def _remove(self, collection, namespace, name):
        if found := self._objects[collection].pop((namespace, name), None):
            body = msgspec.json.decode(found.body)
            body["metadata"]["resourceVersion"] = str(self._version + 1)
            self._announce(collection, b"DELETED", found._replace(body=msgspec.json.encode(body)))

    def _announce(self, collection, kind, found):
        self._version += 1
        self._history.append((self._version, collection, kind, found))
        for waiting, selection in self._watches[collection].items():
            if selection.holds(found):
                waiting.put_nowait((kind, found))

    async def _answer(self, request):
        collection, namespace, name = _address(request.path)
        if collection.endswith("/tokenreviews"):
            return _reply(msgspec.json.encode(_review((await request.json())["spec"])), 201)
        if collection not in _SERVED:
            return _reply(b"{}", 404)
        if request.method == "GET" and not name:
            terms = filter(None, request.query.get("labelSelector", "").split(","))
            named = request.query.get("fieldSelector", "").partition("=")[2]
            selection = _Selection(namespace, named, tuple(term.split("=") for term in terms))
            handle = self._watch if request.query.get("watch") else self._list
            return await handle(request, collection, selection)
        if request.method != "GET":
            self._writes.append((time.time(), request.method, request.path))
        change = msgspec.json.decode(await request.read() or b"{}")
        if request.method == "POST":
            if collection.endswith("events"):
                return _reply(b"{}", 201)
            change["metadata"]["namespace"] = namespace
            self._summaries += change["metadata"]["name"].startswith("job-summary-")
            return _reply(self._store(collection, change), 201)
        found = self._objects[collection].get((namespace, name))
        if found is None:
            return _reply(b"{}", 404)
        if request.method == "DELETE":
            self._remove(collection, namespace, name)
        elif request.method == "PATCH":
            return self._patch(collection, msgspec.json.decode(found.body), change)
        return _reply(found.body)

    def _patch(self, collection, body, change):
        meta, wanted = body["metadata"], change.get("metadata", {})
        if any(wanted.get(key, meta[key]) != meta[key] for key in ("uid", "resourceVersion")):
            return _reply(b'{"message": "UID in precondition, or the version, differs"}', 409)
        change = _spelled_out(body, change)
        return _reply(self._store(collection, merged(body, change)))

    async def _list(self, request, collection, selection):
        version, left = self._pages.pop(request.query.get("continue"), None) or (
            self._version,
            deque(found for found in self._objects[collection].values() if selection.holds(found)),
        )
        page = [left.popleft().body for _ in range(min(len(left), int(request.query["limit"])))]
        token = str(next(self._tokens)) if left else ""
        if left:
            self._pages[token] = version, left
        meta = msgspec.json.encode({"resourceVersion": str(version), "continue": token})
        return _reply(b'{"metadata":%b,"items":[%b]}' % (meta, b",".join(page)))

    async def _watch(self, request, collection, selection):
        since, waiting = int(request.query["resourceVersion"]), asyncio.Queue()
        if since + 1 < self._history[0][0] and self._objects[collection]:
            return _reply(b"{}", 410)
        for version, where, kind, found in self._history:
            if version > since and where == collection and selection.holds(found):
                waiting.put_nowait((kind, found))
        self._watches[collection][waiting] = selection
        seconds = int(request.query["timeoutSeconds"])
        ending = asyncio.get_running_loop().call_later(seconds, self._end, collection, waiting)
        response = web.StreamResponse()
        try:
            await response.prepare(request)
            while change := await waiting.get():
                await response.write(b'{"type":"%b","object":%b}\n' % (change[0], change[1].body))
        except ConnectionError:
            pass
        finally:
            ending.cancel()
            self._watches[collection].pop(waiting, None)
        return response

    def _end(self, collection, waiting):
        del self._watches[collection][waiting]
        bookmark = b'{"metadata":{"resourceVersion":"%d"}}' % self._version
        waiting.put_nowait((b"BOOKMARK", _Stored("", "", {}, bookmark)))
        waiting.put_nowait(None)
