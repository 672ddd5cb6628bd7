"""Rules 1 to 9: whether the job is accepted at all."""

import yaml

from clusterd.lint.findings import Complaints, Rules, error, shown, use_one_of, warning
from clusterd.lint.subject import Job
from clusterd.workloads.documents import Field
from clusterd.workloads.kinds.ascend_job import LEADERS, MAIN_CONTAINER, AscendJob
from clusterd.workloads.templates import MAX_REPLICAS
from clusterd.workloads.variables import LEADER_PORTS


def _is_text(value: Field) -> bool:
    # Kubernetes' YAML library also takes a bare `y` or `n` for a boolean.
    bare = isinstance(value.node, yaml.ScalarNode) and not value.node.style
    return value.is_string and not (bare and value.text() in ("y", "Y", "n", "N"))


def _values_are_text(job: Job) -> Complaints:
    """Label and annotation values are strings."""
    for metadata in (*job.metadatas, *(one["metadata"] for one in job.bystanders)):
        for section in ("labels", "annotations"):
            for key, value in metadata[section].entries.items():
                cause = f"The value of {section[:-1]} {shown(key)} is not a string to YAML"
                if not isinstance(value.node, yaml.ScalarNode):
                    value.reject_template()
                    yield error(value, cause, "Quote it")
                elif not _is_text(value):
                    yield error(value, cause, f'Quote it: "{value.node.value[:60]}"')
                elif section == "labels":
                    value.rendered()  # raises for a placeholder


def _framework(job: Job) -> Complaints:
    """An AscendJob's `framework` is `pytorch`, `mindspore` or `tensorflow`."""
    label = job.metadata["labels"]["framework"]
    if job.kind is AscendJob and (name := label.rendered()) not in LEADERS:
        state = shown(name) if name else "missing"
        cause = f"Label framework is {state}, so the operator fails the job"
        yield error(label, cause, use_one_of(name, LEADERS))


def _roles(job: Job) -> Complaints:
    """An AscendJob has its framework's roles and one leader, and an MPIJob one launcher."""
    manifest = job.manifest
    for struct, key, cause, fix in () if manifest.errors else manifest.job.validation_errors():
        yield error(manifest.field_of(struct).at(key), cause, fix)


def _replicas(job: Job) -> Complaints:
    """`replicas` is not negative, nor over 20,000 in an AscendJob."""
    for role in job.roles:
        cause = f"{role.name} has {role.replicas:,} replicas"
        if role.replicas < 0:
            yield error(role.field["replicas"], cause, "Use 0 or more")
        elif role.replicas > MAX_REPLICAS and job.kind is AscendJob:
            yield error(role.field["replicas"], cause, f"Use at most {MAX_REPLICAS:,}")


def _containers(job: Job) -> Complaints:
    """Each container has an image, and each AscendJob role a container `ascend`."""
    if not job.roles and not job.spec["clusterSelector"].present:  # a RayJob's, for another's pods
        yield error(job.spec, "The job describes no pods", "Add a role with a pod template")
    for role in job.roles:
        for container in (*role.containers, *role.pod["initContainers"].items):
            if not container["image"].rendered():
                cause = f"Container {shown(container['name'].rendered())} has no image"
                yield error(container, cause, "Name one under `image`")
        names = [container["name"].rendered() for container in role.containers]
        if job.kind is AscendJob and MAIN_CONTAINER not in names:
            cause = f"{role.name} has no container named {MAIN_CONTAINER}, as the operator demands"
            yield error(role.pod["containers"], cause, "Give the training container that name")
        elif not names:
            yield error(role.pod["containers"], f"{role.name} has no container", "Add one")


def _policies(job: Job) -> Complaints:
    """`successPolicy` and `restartPolicy` are ones that the kind has."""
    success = job.spec["successPolicy"]
    if job.kind is AscendJob and success.rendered() not in ("", "AllWorkers"):
        cause = f"There is no successPolicy {shown(success.rendered())}"
        yield error(success, cause, "Use AllWorkers, or leave it out")
    allowed = job.kind.restart_policies
    for role in job.roles:
        for field in (job.manifest.restart_policy(role.parsed), role.pod["restartPolicy"]):
            if (written := field.rendered()) and written not in allowed:
                cause = f"This kind of job cannot have restartPolicy {shown(written)}"
                yield error(field, cause, use_one_of(written, allowed))


def _gang(job: Job) -> tuple[Field, int, int]:
    """Returns the field `minAvailable`, its value, and the number of pods."""
    total = sum(max(role.replicas, 0) for role in job.roles)
    field = job.manifest.field_of(job.manifest.job.gang())["minAvailable"]
    return field, field.integer() or total, total


def _gang_too_large(job: Job) -> Complaints:
    """`minAvailable` is no more than the number of pods."""
    field, least, total = _gang(job)
    if least > total:
        cause = f"minAvailable is {least} and the replicas add up to {total}, so no pod ever starts"
        yield error(field, cause, f"Set it to {total}")


def _gang_too_small(job: Job) -> Complaints:
    """`minAvailable` is no less than the number of pods."""
    field, least, total = _gang(job)
    if least < total:
        cause = (
            f"minAvailable is {least} of {total} pods, so the job may start without the rest,"
            " whose ranks are left out of the server's table"
        )
        yield warning(field, cause, f"Set it to {total}")


def _leader_port(job: Job) -> Complaints:
    """`ascendjob-port` is 1 to 65520, or for MindSpore 1024 to 65535."""
    allowed = LEADER_PORTS.get(job.manifest.framework, LEADER_PORTS["pytorch"])
    least, most = max(allowed[0], 1), allowed[-1]
    for role in job.roles if job.kind is AscendJob else ():
        for port in role.ports():
            number = port["containerPort"]
            if port["name"].text() == "ascendjob-port" and not (
                least <= (number.integer() or 0) <= most
            ):
                cause = f"The framework cannot use {number.rendered('0')} as its ascendjob-port"
                yield error(number, cause, f"Use a port from {least} to {most}")


RULES: Rules = {
    1: _values_are_text,
    2: _framework,
    3: _roles,
    4: _replicas,
    5: _containers,
    6: _policies,
    7: _gang_too_large,
    8: _gang_too_small,
    9: _leader_port,
}
