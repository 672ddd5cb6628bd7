from collections.abc import Iterable

from msgspec import field
from msgspec.structs import replace

from clusterd.core.model.pods import Controller, Halt
from clusterd.core.model.policy import Policy
from clusterd.kubeclient.objects import Object, Resource, Slim
from clusterd.workloads.documents import Field
from clusterd.workloads.kinds._base import ManifestJob
from clusterd.workloads.kinds._parts import Replicas, Status, Template, number_at_end
from clusterd.workloads.model import Role
from clusterd.workloads.templates import ConfigMaps, read_name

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


class _Spec(Slim):
    tasks: tuple[_Task, ...] = ()
    max_retry: int = 0
    policies: tuple[_Reaction, ...] | None = None

    def action(self, task: _Task, event: str) -> str:
        """Volcano takes the first policy that names the event: the task's, then the job's."""
        policies = (*(task.policies or ()), *(self.policies or ()))
        return next((policy.action for policy in policies if policy.answers(event)), "")


class _State(Slim):
    phase: str = ""


class _Status(Status):
    state: _State = field(default_factory=_State)


def action_in(spec: Field, task: Field, event: str) -> Field:
    """`_Spec.action`, for a manifest."""
    for policy in task["policies"].items + spec["policies"].items:
        if {one.rendered() for one in (policy["event"], *policy["events"].items)} & {event, "*"}:
            return policy["action"]
    return Field(None, spec["policies"].line)


class VolcanoJob(ManifestJob):
    resource = Resource("Job", "/apis/batch.volcano.sh/v1alpha1", "jobs")
    limit_name = "maxRetry"
    is_mindclusters = True

    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)

    def templates(self) -> Iterable[Template]:
        return (task.template for task in self.spec.tasks)

    def size(self) -> int:
        return sum(task.replicas for task in self.spec.tasks)

    def rank(self, pod: Object) -> int | None:
        """A pod is named `<job>-<task>-<index>`."""
        name, before = pod.metadata.name, 0
        index = number_at_end(name)
        for task in self.spec.tasks:
            if index is not None and name == f"{self.metadata.name}-{task.name}-{index}":
                return before + index
            before += task.replicas
        return None

    def restart_limit(self) -> int | None:
        return self.spec.max_retry or _DEFAULT_MAX_RETRY

    def phase(self) -> str:
        return self.status.state.phase

    def restarts_on_eviction(self) -> bool:
        return any(self.spec.action(task, "PodEvicted") == "RestartJob" for task in self.spec.tasks)

    def habits(self) -> Controller:
        return Controller()

    def halt(self) -> tuple[Halt | None, str]:
        if (phase := self.phase()) in _HALTS:
            return _HALTS[phase], f"Volcano says that the job is {phase}"
        return super().halt()

    @classmethod
    def title(cls) -> str:
        return "Volcano Job"

    @classmethod
    def describes(cls, document: Field) -> bool:
        return super().describes(document) and "volcano.sh" in document["apiVersion"].rendered()

    @classmethod
    def roles_in(cls, spec: Field) -> list[tuple[str, Field]]:
        tasks = enumerate(spec["tasks"].items)
        return [(task["name"].rendered() or f"default{index}", task) for index, task in tasks]

    @classmethod
    def restart_limit_in(cls, spec: Field) -> int | None:
        return max(spec["maxRetry"].integer() or 0, 0) or _DEFAULT_MAX_RETRY

    @classmethod
    def gang_in(cls, spec: Field) -> Field:
        return spec["minAvailable"]

    @classmethod
    def read_roles(cls, job: Field, config_maps: ConfigMaps) -> list[Role]:
        roles: dict[str, Role] = {}
        for written, task in cls.roles_in(job["spec"]):
            name = read_name(task["name"], written).lower()
            if name in roles:
                raise task["name"].error(f"repeats {name!r}")
            roles[name] = cls.read_role(name, task, config_maps)
        return list(roles.values())

    @classmethod
    def with_controller(cls, policy: Policy, spec: Field) -> Policy:
        def restarts_job(event: str) -> bool:
            actions = (action_in(spec, task, event) for task in spec["tasks"].items)
            return any(action.rendered() == "RestartJob" for action in actions)

        return replace(
            policy,
            restarts_job_on_failure=restarts_job("PodFailed"),
            restarts_job_on_eviction=restarts_job("PodEvicted"),
        )
