from collections.abc import Iterator

from msgspec import field

from clusterd.core.model.pods import Controller, Halt
from clusterd.kubeclient.objects import Meta, Resource, Slim
from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.roles import Gang, Replicas, Role, Status, number_at_end

_DEFAULT_MAX_RETRY = 3
_HALTS = {
    **dict.fromkeys(("Aborting", "Aborted"), Halt.SUSPENDED),
    **dict.fromkeys(("Completing", "Completed"), Halt.SUCCEEDED),
    **dict.fromkeys(("Terminating", "Terminated", "Failed"), Halt.FAILED),
}


class _Reaction(Slim):
    action: str = ""
    event: str = ""
    events: tuple[str, ...] | None = None

    def answers(self, event: str) -> bool:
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

    def reactions(self, event: str) -> Iterator[_Reaction]:
        """Yields each task's first policy for the event, or else the job's, or an empty one."""
        for task in self.spec.tasks:
            policies = (*(task.policies or ()), *(self.spec.policies or ()))
            yield next((policy for policy in policies if policy.answers(event)), _Reaction())

    def restarts_job_on(self, event: str) -> bool:
        return any(reaction.action == "RestartJob" for reaction in self.reactions(event))

    def controller_behaviour(self) -> Controller:
        return Controller()

    def halt(self) -> tuple[Halt | None, str]:
        if (phase := self.phase()) in _HALTS:
            return _HALTS[phase], f"Volcano says that the job is {phase}"
        return super().halt()
