"""kubernetes-sigs/lws: a StatefulSet of leaders, each of which owns a StatefulSet of workers."""

import base64
import hashlib
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support.control_loops import (
    POD,
    STATEFUL_SET,
    Loop,
    is_deleted,
    is_owned,
    labels_of,
    name_of,
    restarts_of,
    space_of,
)
from tests.support.operators.children import child, marked, prefixed

PREFIX = "leaderworkerset.sigs.k8s.io/"
REVISION = {PREFIX + "template-revision-hash": "5d8f9c7b6"}


def _numbering(pod):
    """The labels that a StatefulSet's one template cannot give."""
    ordinal = name_of(pod).rpartition("-")[2]
    if labels_of(pod).get(PREFIX + "worker-index") != "0":
        return {PREFIX + "worker-index": ordinal}
    key = hashlib.sha1(f"{space_of(pod)}/{name_of(pod)}".encode()).hexdigest()
    return prefixed(PREFIX, {"group-index": ordinal, "group-key": key})


class _Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        review = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = review.pop("request")
        labels = labels_of(request["object"]) | _numbering(request["object"])
        patch = json.dumps([{"op": "replace", "path": "/metadata/labels", "value": labels}])
        review["response"] = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        review["response"]["patch"] = base64.b64encode(patch.encode()).decode()
        body = json.dumps(review).encode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class LeaderWorkerSets(Loop):
    kind, also_watches = ("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"), (POD, STATEFUL_SET)

    def __init__(self, cluster):
        super().__init__(cluster)
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.load_cert_chain(cluster.ca, cluster.ca.with_suffix(".key"))
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Webhook)
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
        hook = {
            "name": "mpod.kb.io",
            "clientConfig": {
                "url": f"https://127.0.0.1:{self._server.server_port}",
                "caBundle": base64.b64encode(cluster.ca.read_bytes()).decode(),
            },
            "rules": [rule | {"operations": ["CREATE"]}],
            "objectSelector": {
                "matchExpressions": [{"key": PREFIX + "name", "operator": "Exists"}]
            },
            "sideEffects": "None",
            "admissionReviewVersions": ["v1"],
        }
        kind = {
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "MutatingWebhookConfiguration",
        }
        cluster.submit(kind | {"metadata": {"name": "lws"}, "webhooks": [hook]})

    def stop(self):
        super().stop()
        self._server.shutdown()
        self._server.server_close()

    def reconcile(self, lws):
        name, group = name_of(lws), lws["spec"]["leaderWorkerTemplate"]
        own, size = {PREFIX + "name": name}, {PREFIX + "size": str(group["size"])}
        leaders = self.cache.owned(STATEFUL_SET, lws).get(name)
        if not leaders:
            selector = own | {PREFIX + "worker-index": "0"}
            template = group.get("leaderTemplate", group["workerTemplate"])
            spec = _spec(lws["spec"]["replicas"], selector, template, size)
            self.cache.create(child(lws, STATEFUL_SET, name, spec, labels_of(lws) | own | REVISION))
            return
        for leader in self.cache.owned(POD, leaders).values():
            workers = self.cache.owned(STATEFUL_SET, leader).get(name_of(leader))
            pods = [leader, *(self._noticed(workers) if workers else ())]
            if is_deleted(leader):
                continue
            if group.get("restartPolicy") != "None" and any(map(_was_interrupted, pods)):
                self.cache.delete(leader, propagationPolicy="Foreground")
            elif not workers:
                keys = (PREFIX + "group-index", PREFIX + "group-key")
                selector = own | {key: labels_of(leader)[key] for key in keys}
                notes = size | {PREFIX + "leader-name": name_of(leader)}
                spec = _spec(group["size"] - 1, selector, group["workerTemplate"], notes)
                spec["ordinals"] = {"start": 1}
                labels = labels_of(lws) | selector | REVISION
                self.cache.create(child(leader, STATEFUL_SET, name_of(leader), spec, labels))

    def _noticed(self, workers):
        """A pod that had to be stopped stayed long enough. One that was forced may be missed."""
        pods = self.cache.last_seen[POD, space_of(workers)].copy().values()
        ended = [p for p in pods if is_owned(p, workers) and p["status"]["phase"] == "Failed"]
        return [*self.cache.owned(POD, workers).values(), *ended]


def _was_interrupted(pod):
    return is_deleted(pod) or (pod["status"]["phase"] == "Running" and restarts_of(pod) > 0)


def _spec(replicas, selector, template, notes):
    return {
        "replicas": replicas,
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": selector},
        "template": marked(template, selector | REVISION, notes),
    }
