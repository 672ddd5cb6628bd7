"""Puts the server's sentences in Slurm's words. There a pod is a job's share of one node."""

import os
import re
from collections.abc import Iterable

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
    "the label clusterd/protect=on": (
        "clusterd launch with MINDX_SERVER_IP set, or sbatch --comment=clusterd/protect=on"
    ),
    "it is not protected, because this server only watches": (
        "this server only watches, so nothing but the job's own launchers would recover it"
    ),
    "the job was deleted": "the job has ended",
    "is deleted:": "has ended:",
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
# What follows one of these is an operator's reason, a script's error or a check's output.
_QUOTE_BEGINS = re.compile(
    r"\brank \d+ raised "
    r"|\b(?:isolated?|released) (?:the node|device )"
    r"|\b(?:paused the server|ended the pause|let repairs go on|acknowledged incident)"
    r"|\b(?:held|isolated|faults|ordered|paused) by (?!pods? |jobs )"
    r"|\): "
)


def _any_of(phrases: Iterable[str]) -> re.Pattern[str]:
    """A word within a name, a path, an option or quotation marks stays."""
    choice = "|".join(map(re.escape, phrases))
    return re.compile(
        rf"(?<![\w/.='\"“-])(?<!partition )(?:{choice})(?![\w/=-]|\.\w)", re.IGNORECASE
    )


_FOUND = _any_of(_PHRASES)
# Nothing marks where a quote ends, but a phrase this long is the server's.
_FOUND_LATER = _any_of(phrase for phrase in _PHRASES if len(phrase.split()) > 4)
_FAILED = re.compile(r"\b[Pp]od (\S+) failed\b")


def _replacement(found: re.Match[str]) -> str:
    new = _PHRASES.get(found[0].lower(), found[0])
    return new[0].upper() + new[1:] if found[0][0].isupper() else new


def reword(text: str) -> str:
    end = quote.end() if (quote := _QUOTE_BEGINS.search(text)) else len(text)
    ours = _FAILED.sub(r"the job's script on \1 failed", text[:end])
    return _FOUND.sub(_replacement, ours) + _FOUND_LATER.sub(_replacement, text[end:])


def is_in_a_job() -> bool:
    return "SLURMD_NODENAME" in os.environ and "MINDX_TASK_ID" not in os.environ
