"""What a kind of job has to say for itself, and what holds if it says nothing."""

from collections.abc import Iterable
from typing import ClassVar

from msgspec import field

from clusterd.core.model.pods import Controller, Halt
from clusterd.core.model.policy import Policy
from clusterd.kubeclient.objects import Object, Resource
from clusterd.workloads.documents import Field
from clusterd.workloads.kinds._parts import Status, Template
from clusterd.workloads.model import Restart, Role
from clusterd.workloads.templates import ConfigMaps, read_choice, read_role

_ENDS = {
    "Failed": Halt.FAILED,
    "FailureTarget": Halt.FAILED,
    **dict.fromkeys(("Succeeded", "Complete", "Completed", "SuccessCriteriaMet"), Halt.SUCCEEDED),
}


class JobObject(Object):
    """The object that a job's pods belong to, as the server watches it.

    Declare only the fields that are read: the server keeps one of these for every job.
    """

    resource: ClassVar[Resource]
    limit_name: ClassVar[str] = "backoffLimit"
    # The label that holds its UID, if its pods belong to it through objects of another kind.
    uid_label: ClassVar[str] = ""
    is_mindclusters: ClassVar[bool] = False  # the stock role may read it, and it makes its PodGroup
    is_service: ClassVar[bool] = False  # it never succeeds
    is_only_an_owner: ClassVar[bool] = False  # it gives its name and policy to the jobs it owns
    keeps_failed_pods: ClassVar[bool] = False  # beside their successors
    strategy_turns_on: ClassVar[bool] = False  # `recover-strategy` alone enables process recovery

    status: Status = field(default_factory=Status)

    def templates(self) -> Iterable[Template]:
        raise NotImplementedError

    def size(self) -> int:
        """How many pods run at once."""
        raise NotImplementedError

    def wants_ascend(self) -> bool:
        return any(template.wants_ascend for template in self.templates())

    def rank(self, pod: Object) -> int | None:
        return None

    def restart_limit(self) -> int | None:
        return None

    def phase(self) -> str:
        """For a controller that reports one in place of conditions."""
        return ""

    def is_suspended(self) -> bool:
        return False

    def runs_in_waves(self) -> bool:
        """New pods follow those that succeed."""
        return False

    def restarts_on_eviction(self) -> bool:
        return False

    def excuses_disruptions(self) -> bool:
        """A pod with the condition DisruptionTarget does not count as a failure."""
        return False

    def habits(self) -> Controller:
        return Controller(judges_failures=True)

    def halt(self) -> tuple[Halt | None, str]:
        kind = self.resource.kind
        for condition in self.status.conditions or ():
            if condition.status == "True" and condition.type in _ENDS:
                why = condition.message or condition.reason or condition.type
                return _ENDS[condition.type], f"the {kind}'s controller says: {why}"
        if self.metadata.deletion_timestamp:
            return Halt.SUSPENDED, f"the {kind} is being deleted"
        return (Halt.SUSPENDED, f"the {kind} is suspended") if self.is_suspended() else (None, "")


class ManifestJob(JobObject):
    """A kind that `lint`, `env` and `run` also read, from a file that may be wrong anywhere."""

    restarts: ClassVar[tuple[Restart, ...]] = (Restart.NEVER, Restart.ON_FAILURE, Restart.ALWAYS)
    default_restart: ClassVar[Restart] = Restart.ALWAYS

    @classmethod
    def title(cls) -> str:
        return cls.resource.kind

    @classmethod
    def describes(cls, document: Field) -> bool:
        return document["kind"].rendered().lower() == cls.resource.kind.lower()

    @classmethod
    def roles_in(cls, spec: Field) -> list[tuple[str, Field]]:
        """Each role's name, and the field that holds its `replicas` and `template`."""
        raise NotImplementedError

    @classmethod
    def restart_in(cls, role: Field) -> Field:
        return role["template"]["spec"]["restartPolicy"]

    @classmethod
    def restart_limit_in(cls, spec: Field) -> int | None:
        return None

    @classmethod
    def gang_in(cls, spec: Field) -> Field:
        """The least number of pods with which it starts."""
        return Field(None, spec.line)

    @classmethod
    def read_roles(cls, job: Field, config_maps: ConfigMaps) -> list[Role]:
        """In the order of their ranks. Raises `ManifestError`."""
        return [cls.read_role(*role, config_maps) for role in cls.roles_in(job["spec"])]

    @classmethod
    def read_role(cls, name: str, role: Field, config_maps: ConfigMaps) -> Role:
        restart = read_choice(cls.restart_in(role), list(cls.restarts), cls.default_restart)
        return read_role(name, role, Restart(restart), config_maps)

    @classmethod
    def with_controller(cls, policy: Policy, spec: Field) -> Policy:
        """Adds what the job's own controller would do."""
        return policy
