"""Applies a TrainJob to its runtime, as Kubeflow Trainer does to make the job's JobSet."""

from collections.abc import Sequence
from typing import Any

from clusterd.workloads.documents import Field

_NODE = "node"  # the name of the container that trains, and by convention of its Job
_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"


def runtime_of(job: Field, neighbours: Sequence[Field]) -> Field | None:
    reference = job["spec"]["runtimeRef"]
    wanted = reference["kind"].text("ClusterTrainingRuntime"), reference["name"].text()
    named = ((one, (one["kind"].text(), one["metadata"]["name"].text())) for one in neighbours)
    return next((one for one, name in named if name == wanted), None)


def with_runtime(job: Field, neighbours: Sequence[Field]) -> Field:
    """Returns the TrainJob with its JobSet's fields added. Every field keeps its line."""
    runtime = (runtime_of(job, neighbours) or _plain_runtime(job))["spec"]
    template, policy = runtime["template"], runtime["mlPolicy"]
    every = template["spec"]["replicatedJobs"].items
    spec = {
        "replicatedJobs": [_replicated_job(one, job["spec"]["trainer"], policy) for one in every],
        "failurePolicy": template["spec"]["failurePolicy"],
        "mlPolicy": policy,
    }
    metadata = {key: template["metadata"][key].entries for key in ("labels", "annotations")}
    return job.merged({"metadata": {k: v for k, v in metadata.items() if v}, "spec": spec})


def _plain_runtime(job: Field) -> Field:
    """Stands in for a runtime that is not in the file. It is shaped like `torch-distributed`."""
    reference = job["spec"]["runtimeRef"]
    if not (name := reference["name"].rendered()):
        raise reference["name"].error("is missing")
    pod = {"spec": {"containers": [{"name": _NODE, "image": f"(that of {name})"}]}}
    jobs = {"metadata": {"labels": {_STEP: "trainer"}}, "spec": {"template": pod}}
    template = {"spec": {"replicatedJobs": [{"name": _NODE, "template": jobs}]}}
    policy: dict[str, Any] = {"torch": {}} if "torch" in name else {}
    return Field(None, reference.line).merged({"spec": {"mlPolicy": policy, "template": template}})


def _replicated_job(jobs: Field, trainer: Field, policy: Field) -> Field:
    is_trainer = jobs["template"]["metadata"]["labels"][_STEP].text() == "trainer"
    is_host = policy["mpi"].present and jobs["name"].text() == _NODE
    if not (is_trainer or is_host):
        return jobs
    launcher_trains = policy["mpi"]["runLauncherAsNode"].flag()
    pods = policy["numNodes"].integer() if is_trainer else None
    if (nodes := trainer["numNodes"].integer()) is not None:
        if nodes < 0:
            raise trainer["numNodes"].error(f"must be 0 or more, not {nodes}")
        if is_host:
            pods = max(nodes - 1, 1) if launcher_trains else nodes
        elif not policy["mpi"].present:
            pods = nodes
    containers = [
        _container(one, trainer, is_trainer)
        if one["name"].text() == _NODE and (is_trainer or launcher_trains)
        else one
        for one in jobs["template"]["spec"]["template"]["spec"]["containers"].items
    ]
    spec: dict[str, Any] = {"template": {"spec": {"containers": containers}}}
    if pods is not None:
        spec |= {"parallelism": pods, "completions": pods}
    return jobs.merged({"replicas": 1, "template": {"spec": spec}})


def _container(container: Field, trainer: Field, is_trainer: bool) -> Field:
    own = ("image", "command", "args") if is_trainer else ()
    changes: dict[str, Any] = {key: trainer[key] for key in own if trainer[key].present}
    changes["env"] = [*container["env"].items, *trainer["env"].items]
    asked = trainer["resourcesPerNode"]
    changes["resources"] = {key: asked[key].entries for key in ("limits", "requests")}
    return container.merged(changes)
