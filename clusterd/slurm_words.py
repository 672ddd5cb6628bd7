"""Puts the server's sentences in Slurm's words. There a pod is a job's share of one node."""

import os
import re

# Where "node" alone would be wrong. The longer of two that begin alike comes first.
_PHRASES = {
    "new pods": "new jobs",
    "takes pods": "takes jobs",
    "take pods": "take jobs",
    "keep pods off": "keep jobs off",
    "keep no pod off": "keep no job off",
    "keeps no pod away": "keeps no job away",
    "pods that are there": "jobs that are there",
    "every node and pod": "every node and job",
    "node's, job's or pod's": "node's or job's",
    "process or pod failure": "process failure",
    "a pod was taken from it": "Slurm stopped it",
    "the pod failed": "the job failed",
    "no pod is replaced": "the job is not requeued",
    "deletes no pod": "requeues no job",
    "replaces no pod": "requeues no job",
    "its pods are not deleted": "it is not requeued",
    "replace the pod while the rest wait": "move to a spare while the rest wait",
    "replace the whole job": "requeue the job",
    "replaces the whole job": "requeues the job",
    "reschedule the job": "requeue the job",
    "the job restarts whenever a pod is evicted": "Slurm gives a running job no new node",
    "the label clusterd/protect, on it or its namespace, is off": "nothing asks for it",
    "the label clusterd/protect=on": "clusterd launch, or sbatch --comment=clusterd/protect=on",
    "the job was deleted": "the job has ended",
    "is being deleted": "is being taken from the job",
    "pods exist": "nodes are allocated",
    "as a gang: after a fault, all its workers start again": (
        "from faults: it is requeued, unless launchers recover it where it runs"
    ),
    "namespace/name": "user/name",
    "namespaces": "users",
    "namespace": "user",
    "cordoned": "closed in Slurm",
    "pods": "nodes",
    "pod": "node",
}
# A word within a name, a path or an option stays.
_FOUND = re.compile(
    rf"(?<![\w/.=-])(?:{'|'.join(map(re.escape, _PHRASES))})(?![\w/=-]|\.\w)", re.IGNORECASE
)
_FAILED = re.compile(r"\b[Pp]od (\S+) failed\b")


def _replacement(found: re.Match[str]) -> str:
    new = _PHRASES.get(found[0].lower(), found[0])
    return new[0].upper() + new[1:] if found[0][0].isupper() else new


def reword(text: str) -> str:
    return _FOUND.sub(_replacement, _FAILED.sub(r"the job's script on \1 failed", text))


def is_in_a_job() -> bool:
    return "SLURMD_NODENAME" in os.environ and "MINDX_TASK_ID" not in os.environ
