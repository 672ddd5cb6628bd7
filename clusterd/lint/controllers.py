"""Rules 42 to 45: whether the job's own controller lets it outlive a fault."""

from clusterd.core.prose import duration
from clusterd.lint.findings import Complaints, Rules, warning
from clusterd.lint.subject import Job
from clusterd.workloads.kinds.pytorch_job import PyTorchJob


def _objections(job: Job) -> Complaints:
    """Deleting a pod would not end the job."""
    objections = job.manifest.job.controller_behaviour().objections if job.is_acted_on else {}
    places = {"": job.spec} | {role.parsed.name.lower(): role.field for role in job.roles}
    for role, clause in objections.items():
        why, _, fix = clause.rpartition("; ")
        cause = f"The server will not replace {f'a pod of {role}' if role else 'its pods'}"
        yield warning(
            places.get(role, job.spec), f"{cause}, because {why}", fix[:1].upper() + fix[1:]
        )


def _room_for_a_round(job: Job) -> Complaints:
    """A labelled Job's or JobSet's `backoffLimit` has room for a restart of all its pods."""
    parsed = job.manifest.job
    if not job.reschedules or job.manifest.errors:
        return
    left = parsed.controller_behaviour().deletions_left
    if left is not None and left < parsed.size():
        cause = (
            f"Its backoffLimit has room for {left} deleted pods of {parsed.size()},"
            " so the server will refuse to restart the whole job"
        )
        fix = "Add a podFailurePolicy that ignores DisruptionTarget"
        yield warning(job.spec["backoffLimit"], cause, fix)


def _grace_on_a_dead_node(job: Job) -> Complaints:
    """A labelled job outside rule 18 avoids `grace` if successors would wait for a dead node.

    MindCluster's own jobs need `grace` for their last checkpoint, so they are left alone.
    """
    waits = not (job.uses_mindcluster or job.manifest.job.replaces_terminating())
    if waits and job.value("fault-scheduling") == "grace":
        cause = (
            f"With grace, a pod on a dead node has no successor for {duration(job.grace_over_time)}"
        )
        fix = "Use force, or leave the job to reschedule=all by removing MindCluster's labels"
        yield warning(job.setting("fault-scheduling"), cause, fix)


def _exit_code(job: Job) -> Complaints:
    """A PyTorchJob does not use `restartPolicy: ExitCode`."""
    for role in job.roles if job.kind is PyTorchJob else ():
        if (field := job.manifest.restart_policy(role.parsed)).rendered() == "ExitCode":
            cause = "With ExitCode, a CUDA error or a lost peer exits below 128 and fails the job"
            yield warning(field, cause, "Set restartPolicy: OnFailure")


RULES: Rules = {42: _objections, 43: _room_for_a_round, 44: _grace_on_a_dead_node, 45: _exit_code}
