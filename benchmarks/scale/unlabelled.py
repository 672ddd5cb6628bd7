"""An NVIDIA cluster's objects: plain Indexed Jobs, with no PodGroup and no label of ours."""

import json

from benchmarks.scale import specimens
from benchmarks.scale.specimens import STAMP, Specimens, merged
from tests.support import kubernetes_objects as make
from tests.support.kubernetes_cluster import GPU, indexed_job, owned_by

INDEX = "batch.kubernetes.io/job-completion-index"


def _own_labels(job):
    labels = {"controller-uid": job.uid, "job-name": job.name}
    return labels | {f"batch.kubernetes.io/{key}": value for key, value in labels.items()}


def _manifest(job):
    manifest = indexed_job(job.namespace, len(job.nodes), {}, job.name, gpus=8)
    specimens.filled(manifest["spec"]["template"]["spec"])
    applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(manifest)}
    return merged(manifest, {"metadata": {"annotations": applied}})


def _pod_marks(job, rank):
    owner = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": job.name, "uid": job.uid},
    }
    metadata = {
        "namespace": job.namespace,
        "name": job.pod_name(rank),
        "labels": _own_labels(job) | {INDEX: str(rank)},
        "annotations": {INDEX: str(rank)},
        "ownerReferences": owned_by(owner),
        "finalizers": ["batch.kubernetes.io/job-tracking"],
    }
    return {"metadata": metadata, "spec": {"nodeName": job.nodes[rank].name}}


class Unlabelled(Specimens):
    def _samples(self, node, job):
        ascend, manifest = super()._samples(node, job), _manifest(job)
        pod = {"apiVersion": "v1", "kind": "Pod", "spec": manifest["spec"]["template"]["spec"]}
        return {
            "node": ascend["node"],
            "daemon": ascend["daemon"],
            "job": manifest,
            "pod": specimens.running(merged(pod, _pod_marks(job, 0)), node),
        }

    def node(self, node):
        room = {make.RESOURCE: None, GPU: "8"}
        return merged(super().node(node), {"status": {"capacity": room, "allocatable": room}})

    def pod(self, job, rank):
        addresses = dict.fromkeys(("hostIP", "podIP"), job.nodes[rank].ip)
        return merged(self._patterns["pod"], _pod_marks(job, rank) | {"status": addresses})

    def reports(self, node):
        return []

    def of_job(self, job):
        labels, size = _own_labels(job), len(job.nodes)
        own = {
            "metadata": {"uid": job.uid, "labels": labels},
            "spec": {"template": {"metadata": {"labels": labels}}},
            "status": {"startTime": STAMP, "active": size, "ready": size},
        }
        body = merged(merged(self._patterns["job"], _manifest(job)), own)
        return [body, *(self.pod(job, rank) for rank in range(size))]
