"""Objects as large as a live cluster's.

One of each kind passes through a real kube-apiserver, written by the managers that would write it.
What comes back, with its defaults and managedFields, is the pattern for all the others.
"""

import hashlib
import json
import uuid

from tests.support import kubernetes_objects as make
from tests.support.chart import collection

STAMP = "2026-01-01T00:00:00Z"
DAEMONS = ("kube-proxy", "network-plugin", "device-plugin")
_PRESSURES = ("NetworkUnavailable", "MemoryPressure", "DiskPressure", "PIDPressure")
_POD_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady")


def merged(base, change):
    """A JSON merge patch, but that lists of equal length are merged item by item."""
    if isinstance(base, dict) and isinstance(change, dict):
        both = base | {key: merged(base.get(key), value) for key, value in change.items()}
        return {key: value for key, value in both.items() if change.get(key, True) is not None}
    if isinstance(base, list) and isinstance(change, list) and len(base) == len(change):
        return [merged(*pair) for pair in zip(base, change, strict=True)]
    return change


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


def _condition(kind, status, **more):
    return {"type": kind, "status": status, "lastTransitionTime": STAMP, **more}


def _node(node):
    labels = {f"feature.example.com/cpu-flag-{number}": "true" for number in range(30)}
    notes = {f"network.example.com/setting-{number}": "10.200.0.1/24" for number in range(6)}
    beat = {"lastHeartbeatTime": STAMP, "reason": "KubeletSaysSo", "message": "the kubelet is well"}
    room = {"cpu": "192", "memory": "2113415836Ki", "ephemeral-storage": "3750Gi", "pods": "110"}
    images = [f"images.example.com/team/image-{number}" for number in range(50)]
    found = merged(make.node_object(node), {"metadata": {"labels": labels, "annotations": notes}})
    found["status"] |= {
        "capacity": found["status"]["capacity"] | room,
        "allocatable": found["status"]["capacity"] | room,
        "conditions": [
            *(_condition(kind, "False", **beat) for kind in _PRESSURES),
            _condition("Ready", "True", **beat),
        ],
        "nodeInfo": {key: _digest(key)[:32] for key in ("machineID", "systemUUID", "bootID")},
        "images": [
            {"names": [f"{image}@sha256:{_digest(image)}", f"{image}:v1.0"], "sizeBytes": 10**9}
            for image in images
        ],
    }
    return found


def filled(spec):
    container = spec["containers"][0]
    folders = [f"folder-{number}" for number in range(8)]
    container["command"] = ["bash", "-c", "cd /job && exec ./start.sh " + "--option value " * 12]
    container["env"] = [{"name": f"VARIABLE_{n}", "value": f"value-{n}"} for n in range(20)]
    container["volumeMounts"] = [{"name": name, "mountPath": f"/mnt/{name}"} for name in folders]
    spec["volumes"] = [{"name": name, "hostPath": {"path": f"/srv/{name}"}} for name in folders]
    return spec


def running(pod, node):
    status = make.pod_status(node)["status"]
    status["conditions"] = [_condition(kind, "True") for kind in _POD_CONDITIONS]
    status["containerStatuses"][0] |= {
        "state": {"running": {"startedAt": STAMP}},
        "imageID": f"images.example.com/team/training@sha256:{_digest('training')}",
    }
    return pod | {"spec": filled(pod["spec"]), "status": status}


def ascend_job(job):
    spec = filled(make.pod(job, 0, bound=False)["spec"])
    role = {
        "restartPolicy": "Never",
        "template": {"metadata": {"labels": job.labels}, "spec": spec},
    }
    roles = {"Master": role | {"replicas": 1}, "Worker": role | {"replicas": len(job.nodes) - 1}}
    marks = {"labels": job.labels, "annotations": job.annotations}
    manifest = {
        "apiVersion": make.JOB_API_VERSIONS["AscendJob"],
        "kind": "AscendJob",
        "metadata": {"namespace": job.namespace, "name": job.name, **marks},
        "spec": {"schedulerName": "volcano", "replicaSpecs": roles},
    }
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
    status = {"conditions": [_condition(kind, "True") for kind in ("Created", "Running")]}
    return merged(
        manifest, {"metadata": {"uid": job.uid, "annotations": applied}, "status": status}
    )


def _daemon_marks(daemon, node):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": daemon, "controller": True}
    metadata = {
        "namespace": "kube-system",
        "name": f"{daemon}-{node.name}",
        "labels": {"app": daemon, "controller-revision-hash": "5d8f9c7b6"},
        "ownerReferences": [owner | {"uid": str(uuid.uuid5(uuid.NAMESPACE_DNS, daemon))}],
    }
    return {"metadata": metadata, "spec": {"nodeName": node.name}}


def _daemon_pod(node):
    container = {"name": "ascend", "image": "daemon"}
    bare = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container]}}
    return running(merged(bare, _daemon_marks(DAEMONS[0], node)), node)


def write(admin, body):
    """Creates the object and reports its status. Returns it as it is stored."""
    where = f"{collection(body)}/{body['metadata']['name']}"
    unmanaged = merged(body, {"metadata": {"managedFields": None, "uid": None}})
    made = admin.http.post(
        where.rpartition("/")[0], json=unmanaged, params={"fieldManager": "maker"}
    )
    if body["kind"] in ("Pod", "AscendJob"):
        made = admin.http.patch(
            f"{where}/status",
            json={"status": body["status"]},
            params={"fieldManager": "reporter"},
            headers={"Content-Type": "application/merge-patch+json"},
        )
    return made.raise_for_status().json()


def _recorded(admin, body):
    pattern, meta = write(admin, body), body["metadata"]
    admin.http.delete(f"{collection(body)}/{meta['name']}", params={"gracePeriodSeconds": 0})
    del pattern["metadata"]["uid"], pattern["metadata"]["resourceVersion"]
    return pattern


class Specimens:
    def __init__(self, admin):
        node = make.Node("specimen", "10.0.0.1")
        samples = self._samples(node, make.Job("default", "specimen", [node]))
        self._patterns = {name: _recorded(admin, body) for name, body in samples.items()}

    def _samples(self, node, job):
        return {
            "node": _node(node),
            "devices": make.device_info(node),
            "daemon": _daemon_pod(node),
            "job": ascend_job(job),
            "group": make.pod_group(job),
            "pod": running(make.pod(job, 0), node),
        }

    def sizes(self):
        return {name: len(make.compact(found)) for name, found in self._patterns.items()}

    def node(self, node):
        own = make.node_object(node)
        del own["status"]["conditions"]
        own["metadata"]["labels"] = {"kubernetes.io/hostname": node.name}
        return merged(self._patterns["node"], own)

    def devices(self, node, faults=()):
        return merged(self._patterns["devices"], make.device_info(node, faults))

    def reports(self, node):
        return [self.devices(node)]

    def pod(self, job, rank):
        own = make.pod(job, rank) | make.pod_status(job.nodes[rank])
        del own["spec"]["volumes"], own["spec"]["containers"]
        return merged(self._patterns["pod"], own)

    def of_node(self, node):
        daemons = [merged(self._patterns["daemon"], _daemon_marks(one, node)) for one in DAEMONS]
        return [self.node(node), *self.reports(node), *daemons]

    def of_job(self, job):
        return [
            make.reset_config(job),
            merged(self._patterns["job"], ascend_job(job)),
            merged(self._patterns["group"], make.pod_group(job)),
            *(self.pod(job, rank) for rank in range(len(job.nodes))),
        ]
