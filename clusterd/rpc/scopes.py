"""Tracks which jobs a caller may speak for, and whether there is room for a new node."""

from collections import Counter

from clusterd.access.identity import as_job_name
from clusterd.bounds import MAX_NAME
from clusterd.core.model.effects import Effect, JobChanged, JobForgotten, NodeChanged, NodeForgotten

MAX_NODES = 50_000
_WHOLE_CLUSTER = "", "-1"


def _listed_as(job_id: str) -> str:
    """Returns the `namespace/name` that a job gets when its launchers announce it."""
    return f"default/{as_job_name(job_id[:MAX_NAME])}"


class Scopes:
    def __init__(self, has_platform: bool = True) -> None:
        self._has_platform = has_platform
        self._jobs: dict[str, tuple[str, str]] = {}  # each id's `namespace/name`, and its service
        self._members: Counter[tuple[str, str]] = Counter()  # of the values of `_jobs`
        self._nodes: set[str] = set()

    def hear(self, effect: Effect) -> None:
        match effect:
            case JobChanged(job=job):
                spec = job.spec
                self._set_job(spec.id, (f"{spec.namespace}/{spec.name}", spec.service))
            case JobForgotten(job=job_id):
                self._set_job(job_id, None)
            case NodeChanged(node=node):
                self._nodes.add(node.name)
            case NodeForgotten(name=name):
                self._nodes.discard(name)

    def _set_job(self, job: str, known: tuple[str, str] | None) -> None:
        if before := self._jobs.pop(job, None):
            self._members[before] -= 1
            if not self._members[before]:
                del self._members[before]
        if known:
            self._jobs[job] = known
            self._members[known] += 1

    def covers(self, job: str, subject: str, or_service: bool) -> bool:
        """Returns whether `job`, an id or `namespace/name`, may speak for `subject`."""
        if job == subject:
            return True
        # With no platform, a job is unknown until its first launcher has been let in.
        if not self._has_platform and subject not in _WHOLE_CLUSTER and job == _listed_as(subject):
            return True
        # Anyone can label a job as part of a service, so that name never outranks a job's id.
        if known := self._jobs.get(subject):
            return known[0] == job
        if not or_service or subject in _WHOLE_CLUSTER:
            return False
        return (job, subject) in self._members or self._jobs.get(job, ("", ""))[1] == subject

    def introduce(self, node: str) -> bool:
        """Counts a node towards the limit. Returns False if it is new and there is no room."""
        if len(self._nodes) < MAX_NODES:
            self._nodes.add(node[:256])
        return node[:256] in self._nodes
