"""The objects that an operator makes."""

from tests.support.control_loops import POD, labels_of, space_of
from tests.support.kubernetes_cluster import owned_by


def child(owner, kind, name, spec, labels=None, annotations=None):
    """A name that ends in a dash is completed by the API server."""
    metadata = {
        "namespace": space_of(owner),
        "generateName" if name.endswith("-") else "name": name,
        "labels": labels or {},
        "annotations": annotations or {},
        "ownerReferences": owned_by(owner),
    }
    return {"apiVersion": kind[0], "kind": kind[1], "metadata": metadata, "spec": spec}


def marked(template, labels, annotations=None, **spec):
    notes = template["metadata"].get("annotations", {}) | (annotations or {})
    metadata = {"labels": labels_of(template) | labels, "annotations": notes}
    return {"metadata": metadata, "spec": template["spec"] | spec}


def pod_from(owner, name, template):
    return child(owner, POD, name, template["spec"], **template["metadata"])


def prefixed(prefix, values):
    return {prefix + key: str(value) for key, value in values.items()}
