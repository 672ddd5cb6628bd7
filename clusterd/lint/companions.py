"""Rules 35 to 40: the ConfigMaps that go with a job, and how a Deployment's pods are found."""

import json

from clusterd.lint.findings import Complaints, Rules, error, shown, warning
from clusterd.lint.subject import Job, namespace_of
from clusterd.workloads.documents import Field
from clusterd.workloads.kinds.ascend_job import AscendJob
from clusterd.workloads.kinds.deployment import Deployment
from clusterd.workloads.policy import LEAST_PODS

_ATLAS = "ring-controller.atlas"


def _mounted_tables(job: Job) -> list[Field]:
    names = (name for role in job.roles for name in role.config_map_volumes())
    return [name for name in names if name.rendered().startswith("rings-config-")]


def _same_namespace(job: Job, config_map: Field) -> Complaints:
    if (there := namespace_of(config_map)) != (home := namespace_of(job.manifest.document)):
        metadata = config_map["metadata"]
        cause = f"{metadata['name'].rendered()} is in namespace {shown(there)}, away from its job"
        yield error(metadata["namespace"], cause, f"Put it in {shown(home)}")


def _reset_config_exists(job: Job) -> Complaints:
    """`reset-config-<job>` is there if `recover-strategy`, `pod-rescheduling` or `graceExit` is."""
    needs = {
        "recover-strategy": bool(job.value("recover-strategy")),
        "pod-rescheduling": job.value("pod-rescheduling") == "on",
        "subHealthyStrategy": job.value("subHealthyStrategy") == "graceExit",
    }
    name = f"reset-config-{job.manifest.name}"
    key = next((key for key, needed in needs.items() if needed), None)
    if key and job.config_map(name) is None and job.uses_mindcluster and not job.is_launched:
        cause = f"{key} reaches the training agents through ConfigMap {name}, which is missing"
        fix = 'Create it with the job, with label reset: "true" and key reset.json'
        yield warning(job.setting(key), cause, fix)


def _reset_config_is_sound(job: Job) -> Complaints:
    """`reset-config-<job>` has the job's namespace, `reset: "true"` and the key `reset.json`."""
    name = f"reset-config-{job.manifest.name}"
    if (found := job.config_map(name)) is None:
        return
    yield from _same_namespace(job, found)
    if (label := found["metadata"]["labels"]["reset"]).rendered() != "true":
        cause = f"{name} lacks its label, so it is not passed on to the pods"
        yield error(label, cause, 'Add the label reset: "true"')
    if "reset.json" not in found["data"].entries:
        fix = 'Add it, holding {"status":"initializing"}'
        yield error(found["data"], f"{name} has no key reset.json", fix)


def _has_status(text: str) -> bool:
    try:
        table = json.loads(text)
    except (ValueError, RecursionError):
        return False
    return isinstance(table, dict) and table.get("status") in ("initializing", "completed")


def _rank_table_is_filled(job: Job) -> Complaints:
    """A mounted `rings-config-*` fits the job's name, namespace and `ring-controller.atlas`."""
    for mounted in _mounted_tables(job):
        name, due = mounted.rendered(), f"rings-config-{job.manifest.name}"
        if name != due:
            cause = f"{shown(name)} is not named after the job, so it is never filled"
            yield error(mounted, cause, f"Call it {due}")
        if (found := job.config_map(name)) is None:
            continue
        yield from _same_namespace(job, found)
        if not _has_status((table := found["data"]["hccl.json"]).text()):
            cause = f"{name} has no hccl.json with a valid status, so it is never filled"
            yield error(table, cause, 'Set that key to {"status":"initializing"}')
        label, wanted = found["metadata"]["labels"][_ATLAS], job.value(_ATLAS)
        implied = job.kind is AscendJob and not wanted and label.rendered() == "ascend-910"
        if label.rendered() != wanted and not implied:
            cause = (
                f"Label {_ATLAS} is {label.rendered('missing')[:60]} on {name}"
                f" and {wanted[:60] or 'missing'} on the job, so the table is never filled"
            )
            yield error(label, cause, "Give both the same")


def _rank_table_lags(job: Job) -> Complaints:
    """A job that is rescheduled does not take its rank table from a ConfigMap, which lags."""
    for mounted in _mounted_tables(job) if job.reschedules else ():
        cause = "A mounted ConfigMap is updated late, so a rescheduled pod may read the old table"
        fix = "Mount the operator's file instead, as a hostPath volume named ranktable"
        yield warning(mounted, cause, fix)


def _deploy_name(job: Job) -> Complaints:
    """A Deployment with a rank table labels its pods with its name, as `deploy-name`."""
    if job.kind is Deployment and _mounted_tables(job):
        label = job.roles[0].metadata["labels"]["deploy-name"]
        if label.rendered() != job.manifest.name:
            cause = "The rank table's writer finds these pods only by their label deploy-name"
            yield error(label, cause, f"Set it to {job.manifest.name}")


def _deployment_size(job: Job) -> Complaints:
    """A Deployment of rule 18 with several replicas sets `huawei.com/schedule_minAvailable`."""
    if job.kind is Deployment and job.uses_mindcluster and (role := job.roles[0]).replicas > 1:
        if role.metadata["annotations"][LEAST_PODS].present:
            return
        cause = f"The server takes this job of {role.replicas} replicas for a job of one pod"
        fix = f'Annotate the pod template with {LEAST_PODS}: "{role.replicas}"'
        yield warning(role.field["replicas"], cause, fix)


RULES: Rules = {
    35: _reset_config_exists,
    36: _reset_config_is_sound,
    37: _rank_table_is_filled,
    38: _rank_table_lags,
    39: _deploy_name,
    40: _deployment_size,
}
