"""Tells the core of Slurm's jobs that have GPUs, from their first start."""

import re
from dataclasses import dataclass, field
from functools import partial

from msgspec.structs import replace

from clusterd import slurm_text
from clusterd.access.identity import as_job_name
from clusterd.bounds import clean_name
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.events import JobGone, JobSeen, PodGone, PodSeen
from clusterd.core.model.pods import BATCH, Controller, Halt, JobSpec, Pod, PodPhase
from clusterd.core.model.policy import Eviction, Policy
from clusterd.diagnosis.live import FailedPod
from clusterd.kubeclient.problems import Problems
from clusterd.platforms.base import Context
from clusterd.platforms.slurm import output
from clusterd.platforms.slurm.objects import Job, in_slices

_ALLOCATED = frozenset(("RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "RESIZING", "SIGNALING"))
_QUEUED = frozenset(("PENDING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "SPECIAL_EXIT"))
_FAILED = {
    "FAILED": "its script failed",
    "OUT_OF_MEMORY": "it ran out of memory",
    "NODE_FAIL": "Slurm ended it for a node's failure",
    "BOOT_FAIL": "a node failed to boot for it",
}
# These are no faults.
_STOPPED = {
    "TIMEOUT": "the job reached its time limit",
    "DEADLINE": "the job reached its deadline",
    "PREEMPTED": "the job was preempted",
    "CANCELLED": "the job was cancelled",
}
_PROTECT = re.compile(r"clusterd/protect=(on|off)\b", re.I)


@dataclass
class Told:
    job: Job
    spec: JobSpec
    pods: dict[str, Pod] = field(default_factory=dict)
    is_gone: bool = False


def _gpus(detail: str) -> int:
    """Counts those in `gpu:a100:2(IDX:0-1),gpu:v100:1(IDX:3),nic:1`."""
    entries = re.sub(r"\(.*?\)", "", detail).split(",")
    counts = (re.fullmatch(r"gpu(?::.*)?:(\d{1,4})", entry) for entry in entries)
    return sum(int(count[1]) for count in counts if count)


def _objection(job: Job, word: str) -> str:
    if word == "off":
        return "its comment says clusterd/protect=off"
    if job.is_heterogeneous:
        return "it is part of a heterogeneous job"
    if not job.batch_flag:
        return "Slurm can requeue only a job from sbatch"
    return "" if job.requeue else "Slurm may not requeue it; that takes sbatch --requeue"


def _spec(job: Job, size: int, mode: Rescheduling) -> JobSpec:
    asked = _PROTECT.search(job.comment or "")
    word = asked[1].lower() if asked else ""
    protected, why = word == "on" or (mode is Rescheduling.ALL and not word), _objection(job, word)
    return JobSpec(
        str(job.job_id),
        clean_name(job.user_name or str(job.user_id)),
        f"{job.label}-{as_job_name(job.name or '')}",
        clean_name(f"Slurm job in partition {job.partition}"),
        size,
        Policy(
            protected=protected,
            eviction=Eviction.GRACE if protected else Eviction.OFF,
            restarts_job_on_eviction=True,
        ),
        group=clean_name(job.partition or ""),
        shares_memory=False,
        controller=Controller(
            judges_failures=True,
            replaces_failed=True,
            restarts_peers=True,
            objections={"": why} if why else {},
        ),
        attempt=job.restart_cnt,
    )


def _pods(job: Job, spec: JobSpec) -> list[Pod]:
    """Slurm's index of a GPU need not be the agent's, so the devices stay unnamed."""
    names, host = slurm_text.expand(job.nodes or ""), job.batch_host if job.batch_flag else None
    gpus = dict(zip(names, map(_gpus, job.gres_detail), strict=False))
    phase = PodPhase.PENDING if "CONFIGURING" in job.states else PodPhase.RUNNING
    # With --no-kill, Slurm lets a job hold its other nodes even when its script has died.
    lost = [host] if host and host not in names else []
    return [
        Pod(
            f"{spec.id}/{spec.attempt}/{name}",
            spec.id,
            spec.namespace,
            name,
            rank,
            name,
            PodPhase.FAILED if name in lost else phase,
            wants=gpus.get(name, 0),
            devices_unnamed=True,
            role=BATCH if name == host else "",
        )
        for rank, name in enumerate(lost + names)
    ]


def _halted(spec: JobSpec, halt: Halt | None, reason: str) -> JobSpec:
    return replace(spec, controller=replace(spec.controller, halt=halt, reason=reason))


class Jobs:
    def __init__(self, context: Context, problems: Problems) -> None:
        self._context, self._problems, self._post = context, problems, context.engine.post
        self.told: dict[str, Told] = {}
        self.listed: dict[str, Job] = {}
        self.wanted: set[str] = set()  # a launcher runs in them, with or without GPUs
        self._is_first = True

    async def update(self, jobs: list[Job]) -> None:
        self.listed, unreadable = {str(job.job_id): job for job in jobs}, ""
        self.wanted &= self.listed.keys()
        async for job in in_slices(jobs):
            key = str(job.job_id)
            is_waiting = job.states & _QUEUED and not job.restart_cnt
            if key in self.told or (not is_waiting and (key in self.wanted or job.has_gpus)):
                try:
                    self._follow(job, self.told.get(key))
                except ValueError as error:
                    unreadable = f"job {key} stays as it was last seen: {error}"
                await self._context.engine.room()
        for key in self.told.keys() - self.listed.keys():
            self._forget(self.told.pop(key), "Slurm no longer lists the job")
        self._problems.set("Slurm's jobs", unreadable)
        self._is_first = False

    def _follow(self, job: Job, before: Told | None) -> None:
        if before and before.job == job and not self._is_failing(before):
            return
        states, pods = job.states, [*before.pods.values()] if before else []
        spec = _spec(job, before.spec.size if before else 0, self._context.settings.reschedule)
        if "COMPLETING" in states:  # 22.05 does not say yet whether it ends or is requeued
            why = "preempted" if job.is_preempted else ""
            pods = pods or _pods(job, spec)
            leaving = [replace(pod, terminating=True, disruption=why) for pod in pods]
            self._tell(job, before.spec if before else replace(spec, size=len(pods)), leaving)
        elif states & _QUEUED:
            self._tell(job, replace(spec, scheduled=False), [])
        elif states & _ALLOCATED:
            pods = _pods(job, spec)
            if states & {"SUSPENDED", "STOPPED"}:
                spec = _halted(spec, Halt.SUSPENDED, "Slurm has suspended it")
            self._tell(job, replace(spec, size=len(pods)), pods)
        elif reason := next((_STOPPED[state] for state in states & _STOPPED.keys()), ""):
            if before:
                self._forget(before, reason)
        elif "COMPLETED" in states:
            self._end(job, _halted(spec, Halt.SUCCEEDED, "Slurm says that it is complete"), pods)
        elif reason := next((_FAILED[state] for state in states & _FAILED.keys()), ""):
            self._fail(job, spec, before, reason)
        else:
            raise ValueError(f"its state is {'+'.join(sorted(states))}")

    def _is_failing(self, told: Told) -> bool:
        return bool(told.job.states & _FAILED.keys()) and told.spec.controller.halt is None

    def _end(self, job: Job, spec: JobSpec, pods: list[Pod]) -> None:
        pods = pods or _pods(job, spec)
        phase = PodPhase.FAILED if spec.controller.halt is Halt.FAILED else PodPhase.SUCCEEDED
        ended = [replace(pod, node=pod.name, phase=phase, terminating=False) for pod in pods]
        self._tell(job, replace(spec, size=len(ended)), ended)

    def _fail(self, job: Job, spec: JobSpec, before: Told | None, reason: str) -> None:
        """Tells of the end one poll after the failure, which opens an incident only until then."""
        pods = [*before.pods.values()] if before and before.pods else _pods(job, spec)
        if self._is_first or not pods or (before and before.job.states & _FAILED.keys()):
            code = f", with exit code {job.exit_status}" if job.exit_status else ""
            self._end(job, _halted(spec, Halt.FAILED, reason + code), pods)
            return
        first, *others = sorted(pods, key=lambda pod: pod.role != BATCH)
        failed = replace(
            first, phase=PodPhase.FAILED, terminating=False, exit_code=job.exit_status or None
        )
        if others:  # any node may have made the script fail, so its own must not be blamed
            failed = replace(failed, node="")
        self._tell(job, replace(spec, size=len(pods)), [failed, *others])
        read = partial(output.read, job.label, job.user_id)
        self._context.diagnoser.submit(FailedPod(spec.id, first.name, first.node, read))

    def _tell(self, job: Job, spec: JobSpec, pods: list[Pod]) -> None:
        before = self.told.get(spec.id)
        old = before.pods if before and not before.is_gone else {}
        told = self.told[spec.id] = Told(job, spec, {pod.uid: pod for pod in pods})
        if before is None or before.is_gone or before.spec != spec:
            self._post(JobSeen(spec))
        for uid in old.keys() - told.pods.keys():
            self._post(PodGone(uid))
        for pod in pods:
            if pod != old.get(pod.uid):
                self._post(PodSeen(pod))

    def _forget(self, told: Told, reason: str) -> None:
        if not told.is_gone:
            if told.spec.controller.halt in (None, Halt.SUSPENDED):
                self._post(JobSeen(_halted(told.spec, None, reason)))
            self._post(JobGone(told.spec.id))
            for uid in told.pods:
                self._post(PodGone(uid))
        told.is_gone, told.pods = True, {}
