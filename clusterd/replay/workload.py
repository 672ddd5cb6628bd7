"""Simulates the jobs that a trace lacks: an endless queue, and a gang scheduler."""

from collections.abc import Iterator
from itertools import count

from msgspec.structs import replace

from clusterd.core.model import events
from clusterd.core.model.effects import DeletePod, Effect, JobChanged, NodeChanged
from clusterd.core.model.pods import JobSpec, Pod, PodPhase
from clusterd.core.model.policy import Eviction, Policy

_POLICY = Policy(eviction=Eviction.FORCE, pod_rescheduling=True, never_widen=True)


class Workload:
    def __init__(self, job_size: int, devices: tuple[str, ...]) -> None:
        self._size, self._devices = job_size, devices
        self._serials = count()
        self._usable: set[str] = set()
        self._busy: set[str] = set()
        self._free: dict[str, None] = {}  # the latest to become free is last
        self._jobs: dict[str, dict[str, Pod]] = {}
        self._pending: dict[str, Pod] = {}

    def hear(self, effect: Effect) -> Iterator[events.Event]:
        match effect:
            case NodeChanged(node=node):
                usable = node.takes_pods and not node.withheld_devices
                (self._usable.add if usable else self._usable.discard)(node.name)
                self._reconsider(node.name)
            case DeletePod() if pod := self._jobs.get(effect.job.id, {}).pop(effect.pod.uid, None):
                yield self._remove(pod)
                yield self._create(pod.job, pod.rank)
            case JobChanged(job=job) if job.finished is not None and job.spec.id in self._jobs:
                yield events.JobGone(job.spec.id)
                yield from map(self._remove, self._jobs.pop(job.spec.id).values())

    def schedule(self) -> Iterator[events.Event]:
        """Places replacement pods first, and then starts a new job wherever one fits."""
        while self._free and (self._pending or len(self._free) >= self._size):
            if not self._pending:
                job = f"job-{next(self._serials)}"
                self._jobs[job] = {}
                yield events.JobSeen(JobSpec(job, "replay", job, "Job", self._size, _POLICY))
                yield from (self._create(job, rank) for rank in range(self._size))
            pod, (node, _) = self._pending.pop(next(iter(self._pending))), self._free.popitem()
            self._busy.add(node)
            pod = replace(pod, node=node, phase=PodPhase.RUNNING, devices=self._devices)
            self._jobs[pod.job][pod.uid] = pod
            yield events.PodSeen(pod)

    def _reconsider(self, node: str) -> None:
        if node in self._usable and node not in self._busy:
            self._free.setdefault(node)
        else:
            self._free.pop(node, None)

    def _create(self, job: str, rank: int | None) -> events.Event:
        uid = f"pod-{next(self._serials)}"
        pod = Pod(uid, job, "replay", f"{job}-{rank}", rank, wants=len(self._devices))
        self._jobs[job][uid] = self._pending[uid] = pod
        return events.PodSeen(pod)

    def _remove(self, pod: Pod) -> events.Event:
        self._pending.pop(pod.uid, None)
        self._busy.discard(pod.node)
        self._reconsider(pod.node)
        return events.PodGone(pod.uid)
