from collections.abc import Iterator, Sequence

from msgspec import field

from clusterd.core.model.pods import Controller, Halt
from clusterd.kubeclient.objects import Meta, Resource, Slim
from clusterd.workloads.kinds._base import STOPPED, JobObject
from clusterd.workloads.roles import Gang, Replicas, Role, Status, number_at_end

_DEFAULT_MAX_RETRY = 3
_ENDING = ("AbortJob", "TerminateJob", "CompleteJob")
_RESTARTING = ("RestartJob", "RestartTask", "RestartPod", "RestartPartition")
_HALTS = {
    **dict.fromkeys(("Aborting", "Aborted"), Halt.SUSPENDED),
    **dict.fromkeys(("Completing", "Completed"), Halt.SUCCEEDED),
    **dict.fromkeys(("Terminating", "Terminated", "Failed"), Halt.FAILED),
}


class _Reaction(Slim):
    action: str = ""
    event: str = ""
    events: tuple[str, ...] | None = None
    exit_code: int | None = None
    timeout: str | None = None  # the action is called off if the pod is back by then

    def answers(self, event: str, exit_code: int | None = None) -> bool:
        if exit_code is not None and exit_code == self.exit_code:
            return True
        return not {event, "*"}.isdisjoint((self.event, *(self.events or ())))


class _Task(Replicas):
    name: str = ""
    policies: tuple[_Reaction, ...] | None = None


class _Spec(Gang):
    tasks: tuple[_Task, ...] = ()
    max_retry: int = 0
    policies: tuple[_Reaction, ...] | None = None


class _State(Slim):
    phase: str = ""


class _Status(Status):
    state: _State = field(default_factory=_State)
    retry_count: int = 0


class VolcanoJob(JobObject):
    resource = Resource("Job", "/apis/batch.volcano.sh/v1alpha1", "jobs")
    limit_name = "maxRetry"
    from_mindcluster = True

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def declared_roles(self) -> list[Role]:
        return [
            Role(task.name.lower() or f"default{index}", task.replicas, task.template, task)
            for index, task in enumerate(self.spec.tasks)
        ]

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        """A pod is named `<job>-<task>-<index>`."""
        task = pod.name.removeprefix(f"{self.metadata.name}-").rpartition("-")[0]
        return task, number_at_end(pod.name)

    def gang(self) -> Gang:
        return self.spec

    def restart_limit(self) -> int | None:
        return max(self.spec.max_retry, 0) or _DEFAULT_MAX_RETRY

    def phase(self) -> str:
        return self.status.state.phase

    def reactions(self, event: str, exit_code: int | None = None) -> Iterator[_Reaction]:
        """Yields each task's first policy for the event, or else the job's, or an empty one."""
        for task in self.spec.tasks:
            policies = (*(task.policies or ()), *(self.spec.policies or ()))
            yield next((one for one in policies if one.answers(event, exit_code)), _Reaction())

    def restarts_job_on(self, event: str) -> bool:
        return any(reaction.action == "RestartJob" for reaction in self.reactions(event))

    def controller_behaviour(
        self, children: Sequence[JobObject] = (), owner: JobObject | None = None
    ) -> Controller:
        on_failure = {one.action for one in self.reactions("PodFailed")}
        on_eviction = {one.action for one in self.reactions("PodEvicted")}
        return Controller(
            replaces_failed=bool(on_failure) and on_failure.issubset(_RESTARTING),
            restarts_peers=on_failure | on_eviction == {"RestartJob"},
            objections=self._objections(),
        )

    def _objections(self) -> dict[str, str]:
        """To Volcano a deleted pod is evicted. One that is given time to stop fails first."""
        events: list[tuple[str, int | None]] = [("PodEvicted", None)]
        if not self.is_deleted_by_force():
            events += [("PodFailed", code) for code in STOPPED]
        found: dict[str, str] = {}
        roles = self.declared_roles()
        for event, code in events:
            for role, reaction in zip(roles, self.reactions(event, code), strict=True):
                if why := self._objection(event, reaction):
                    found.setdefault(role.name, why)
        return found

    def _objection(self, event: str, reaction: _Reaction) -> str:
        if reaction.timeout:
            return ""
        trigger = event if reaction.answers(event) else f"exit code {reaction.exit_code}"
        answer = f"Volcano answers {trigger} with {reaction.action}"
        if reaction.action in _ENDING:
            return f"{answer}, so a deletion would end the job; use RestartJob, or drop that policy"
        limit, number = self.restart_limit() or 0, self.status.retry_count + 1
        if reaction.action in _RESTARTING and number >= limit:
            return (
                f"{answer}, and fails the job at restart {number}, as its maxRetry is {limit};"
                " raise maxRetry"
            )
        return ""

    def halt(self) -> tuple[Halt | None, str]:
        if (phase := self.phase()) in _HALTS:
            return _HALTS[phase], f"Volcano says that the job is {phase}"
        return super().halt()
