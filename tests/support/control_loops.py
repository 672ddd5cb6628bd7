"""What a played controller stands on: a watched copy of the cluster, and a loop that follows it."""

import json
import math
import threading
import time
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, datetime

import httpx

from tests.support.chart import collection
from tests.support.kubernetes_admin import Admin

POD, JOB, STATEFUL_SET = ("v1", "Pod"), ("batch/v1", "Job"), ("apps/v1", "StatefulSet")


def name_of(body):
    return body["metadata"]["name"]


def uid_of(body):
    return body["metadata"]["uid"]


def space_of(body):
    return body["metadata"].get("namespace", "")


def node_of(pod):
    return pod["spec"].get("nodeName")


def labels_of(body):
    return body["metadata"].get("labels", {})


def is_deleted(body):
    return "deletionTimestamp" in body["metadata"]


def is_owned(body, owner):
    return any(one["uid"] == uid_of(owner) for one in body["metadata"].get("ownerReferences", ()))


def holds(body, condition):
    conditions = body.get("status", {}).get("conditions", ())
    return any((one["type"], one["status"]) == (condition, "True") for one in conditions)


def restarts_of(pod):
    return sum(one["restartCount"] for one in pod["status"].get("containerStatuses", ()))


def now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def condition(kind, status="True", **more):
    return {"type": kind, "status": status, "lastTransitionTime": now(), **more}


class StaleError(Exception):
    """The object has changed or gone since it was read."""


class Cache:
    """It also has what was written through it. Its watches end with the API server."""

    def __init__(self, kubeconfig):
        self.http = Admin(kubeconfig).http
        self.last_seen = defaultdict(dict)  # by kind and namespace, then by UID; also if gone
        self._gone, self._listeners, self._threads = set(), {}, []
        self._lock = threading.Lock()

    def watch(self, kind, listener):
        if kind not in self._listeners:
            self._listeners[kind] = []
            self._threads.append(threading.Thread(target=self._follow, args=[kind], daemon=True))
            self._threads[-1].start()
        self._listeners[kind].append(listener)

    def join(self):
        for thread in self._threads:
            thread.join()
        self.http.close()

    def _follow(self, kind):
        url, version = collection({"apiVersion": kind[0], "kind": kind[1], "metadata": {}}), 0
        with suppress(httpx.TransportError):
            while True:
                query = {"watch": "true", "resourceVersion": version}
                with self.http.stream("GET", url, params=query, timeout=None) as watch:
                    for change in map(json.loads, watch.iter_lines() if watch.is_success else ()):
                        if change["type"] != "ERROR":
                            version = max(version, self._take(change["object"], change["type"]))
                time.sleep(0.2)

    def _take(self, body, change="MODIFIED"):
        kind, version = (body["apiVersion"], body["kind"]), int(body["metadata"]["resourceVersion"])
        with self._lock:
            known = self.last_seen[kind, space_of(body)]
            if int(known.get(uid_of(body), body)["metadata"]["resourceVersion"]) <= version:
                known[uid_of(body)] = body
            if change == "DELETED":
                self._gone.add(uid_of(body))
        for listener in self._listeners.get(kind, ()):
            listener(space_of(body))
        return version

    def items(self, kind, space):
        known = self.last_seen[kind, space].copy()
        return [body for uid, body in known.items() if uid not in self._gone]

    def owned(self, kind, owner):
        """By name."""
        return {
            name_of(body): body
            for body in self.items(kind, space_of(owner))
            if is_owned(body, owner)
        }

    def _send(self, method, url, body, content_type="application/json"):
        response = self.http.request(method, url, json=body, headers={"Content-Type": content_type})
        if response.status_code in (404, 409) or "Precondition failed" in response.text:
            raise StaleError(response.text)
        assert response.is_success, response.text
        if method != "DELETE":
            self._take(response.json())
        return response.json()

    def create(self, body):
        return self._send("POST", collection(body), body)

    def patch(self, body, change, part="", how="merge"):
        """It fails if the object has changed."""
        seen = {"resourceVersion": body["metadata"]["resourceVersion"]}
        change = change | {"metadata": change.get("metadata", {}) | seen}
        url = f"{collection(body)}/{name_of(body)}{part}"
        return self._send("PATCH", url, change, f"application/{how}-patch+json")

    def set_status(self, body, **status):
        if not status.items() <= body.get("status", {}).items():
            self.patch(body, {"status": status}, "/status")

    def delete(self, body, **options):
        options |= {"preconditions": {"uid": uid_of(body)}}
        self._send("DELETE", f"{collection(body)}/{name_of(body)}", options)


class Loop:
    """Reconciles the objects of one kind, soon after a change in their namespace.

    It sees how things are by then, so like a real controller it can miss what is soon over.
    """

    kind, also_watches, lag, workers = None, (), 0.05, 4

    def __init__(self, cluster):
        self.cluster, self.cache, self.error = cluster, cluster.cache, None
        self._due, self._asked, self._changed = {}, {}, threading.Condition()
        self._busy, self._is_stopped = set(), False
        self._threads = [
            threading.Thread(target=self._work, daemon=True) for _ in range(self.workers)
        ]
        for kind in (self.kind, *self.also_watches):
            self.cache.watch(kind, self.wake)

    def reconcile(self, body):
        raise NotImplementedError

    def wake(self, space, delay=None):
        if not self.cache.last_seen.get((self.kind, space)):
            return
        due = time.monotonic() + (self.lag if delay is None else delay)
        with self._changed:
            if due < self._due.get(space, math.inf):
                self._due[space] = due
                self._changed.notify()

    def has_waited(self, body, what, seconds):
        """Since this was first asked. If not, the object is reconciled again then."""
        left = self._asked.setdefault((uid_of(body), what), time.monotonic()) + seconds
        left -= time.monotonic()
        if left > 0:
            self.wake(space_of(body), left)
        return left <= 0

    def start(self):
        for thread in self._threads:
            thread.start()

    def stop(self):
        with self._changed:
            self._is_stopped = True
            self._changed.notify_all()
        for thread in self._threads:
            thread.join()

    def _next(self, finished):
        """Returns a namespace that no other worker has, or None once the loop is stopped."""
        with self._changed:
            self._busy.discard(finished)
            while not self._is_stopped:
                space = min(self._due.keys() - self._busy, key=self._due.get, default=None)
                left = None if space is None else self._due[space] - time.monotonic()
                if left is not None and left <= 0:
                    del self._due[space]
                    self._busy.add(space)
                    self._changed.notify()
                    return space
                self._changed.wait(left)
        return None

    def _work(self):
        space = None
        while (space := self._next(space)) is not None:
            for body in self.cache.items(self.kind, space):
                try:
                    self.reconcile(body)
                except (StaleError, httpx.TransportError):
                    self.wake(space, 0.2)
                except Exception as error:
                    self.error = self.error or error
