"""Small job manifests, as dictionaries."""

import yaml

from clusterd.workloads.documents import parse_documents
from clusterd.workloads.kinds.ascend_job import LEADERS
from clusterd.workloads.manifests import workload_in


def template(chips=2, resource="huawei.com/Ascend910", spec=None, **container):
    limits = {"resources": {"limits": {resource: chips}}} if chips else {}
    return {"spec": {"containers": [{"name": "ascend", **limits, **container}], **(spec or {})}}


def ascend_job(
    framework="pytorch", workers=1, restart="Never", labels=None, annotations=None, **options
):
    return {
        "apiVersion": "mindxdl.gitee.com/v1",
        "kind": "AscendJob",
        "metadata": {
            "name": "llm",
            "labels": {"framework": framework, **(labels or {})},
            "annotations": annotations or {},
        },
        "spec": {
            "successPolicy": "AllWorkers",
            "replicaSpecs": {
                role: {"replicas": count, "restartPolicy": restart, "template": template(**options)}
                for role, count in (("Worker", workers), (LEADERS[framework], 1))
            },
        },
    }


def volcano_job(replicas=2, restart="Never", **spec):
    pods = template(spec={"restartPolicy": restart})
    return {
        "apiVersion": "batch.volcano.sh/v1alpha1",
        "kind": "Job",
        "metadata": {"name": "llm"},
        "spec": {"tasks": [{"name": "main", "replicas": replicas, "template": pods}], **spec},
    }


def deployment(replicas=1):
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "llm"},
        "spec": {"replicas": replicas, "template": template()},
    }


def workload_of(job, *neighbours):
    documents = parse_documents(yaml.safe_dump_all([job, *neighbours]).encode())
    return workload_in(documents)
