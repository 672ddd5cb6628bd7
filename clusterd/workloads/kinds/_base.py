"""The base class of the workload kinds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from msgspec import field
from msgspec.structs import replace

from clusterd.bounds import clamp_count
from clusterd.core.model.pods import Controller, Halt
from clusterd.core.model.policy import Policy, Success
from clusterd.kubeclient.objects import Meta, Object, Resource, Slim
from clusterd.workloads.policy import (
    NOTHING,
    STRATEGY,
    Layer,
    implied_by_strategy,
    layer_of,
    opts_in,
    parse_policy,
    resolve_policy,
    value_in,
)
from clusterd.workloads.roles import MAX_CHIPS, Gang, Role, Status, pod_rank, template_settings

STOPPED = (143, 137)  # the exit codes of a container that SIGTERM or SIGKILL has ended

_QUEUE = "kueue.x-k8s.io/queue-name"
_ENDS = {
    "Failed": Halt.FAILED,
    "FailureTarget": Halt.FAILED,
    **dict.fromkeys(("Succeeded", "Complete", "Completed", "SuccessCriteriaMet"), Halt.SUCCEEDED),
}


class Invalid(NamedTuple):
    """A reason why the controller would refuse a job. It is about the field `key` of `struct`."""

    struct: Slim
    key: str  # empty for the whole struct
    cause: str
    fix: str


@dataclass(frozen=True)
class Member:
    """A container of one of a job's pods, as its controller sees it when it sets variables."""

    job: str
    namespace: str
    name: str  # the pod's
    role: Role
    index: int  # in its role
    container: str
    is_first: bool  # among the pod's containers
    ports: Mapping[str, int]  # the named ones of the job's first role
    # `run` has no DNS and shares one machine's ports, so it puts its own in place of these.
    host: Callable[[str, int], str]  # takes the DNS name and the rank of a pod
    port: Callable[[int], int]


class JobObject(Object):
    """The Kubernetes object that owns a job's pods. Each subclass is one workload kind.

    To add a kind, put a subclass in a new file in this folder. `stateful_set.py` is a short one,
    and `_kubeflow.py` has a base class for Kubeflow's kinds.

    1. Set `resource`.
    2. Declare `spec` as a `Slim` struct. Give each field a default, and write its name in
       snake_case. A field is a str, int, bool or struct, or a tuple or dict of those, and may be
       None. Declare only what you read: the server keeps one object for every job.
    3. Write `declared_roles` and `locate`. `../roles.py` has `Role` and the common structs.
    4. Override the defaults that do not fit the kind's controller.
    5. Run `make manifests`, and add a manifest named after the file to `tests/workloads/samples/`.
       `tests/support/controllers.py` must know how the controller names and labels its pods.

    The struct is the kind's only parser. The server watches `resource` and decodes into it, and
    `lint`, `env` and `run` fill it from a file.
    """

    resource: ClassVar[Resource]

    def declared_roles(self) -> list[Role]:
        """Returns the job's roles in the order of their pods' ranks."""
        raise NotImplementedError

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        """Returns the name of a pod's role, and its index in that role, or None if it has none."""
        raise NotImplementedError

    # Defaults that a kind may override.

    limit_name: ClassVar[str] = "backoffLimit"  # what messages call `restart_limit`
    restart_policies: ClassVar[tuple[str, ...]] = ("Always", "Never", "OnFailure")  # default first
    restart_policy_is_on_role: ClassVar[bool] = False  # beside `template`, not in the pod's spec
    framework: ClassVar[str] = ""  # set it if the kind runs only one
    # The server sees the pods that the object owns itself. If child objects own them, name the
    # label on the pods that holds the job's UID, or else override `job_named_by`.
    uid_label: ClassVar[str] = ""
    # MindCluster schedules this kind. Its controller copies the job's metadata to a PodGroup.
    from_mindcluster: ClassVar[bool] = False
    is_service: ClassVar[bool] = False  # the job never succeeds
    is_only_an_owner: ClassVar[bool] = False  # it gives its name and policy to the jobs it owns
    keeps_failed_pods: ClassVar[bool] = False  # a failed pod stays beside its successor
    strategy_turns_on: ClassVar[bool] = False  # `recover-strategy` alone enables process recovery

    status: Status = field(default_factory=Status)

    def size(self) -> int:
        """Returns how many pods run at once. Count only those that the server sees."""
        return sum(max(role.replicas, 0) for role in self.declared_roles())

    @classmethod
    def job_named_by(cls, pod: Meta) -> str:
        """Returns the name of the job of this kind that a pod's labels say it is part of."""
        return ""

    def is_member(self, pod: Meta) -> bool:
        """Returns False for a pod that runs before or after the job's own, as an initializer."""
        return True

    def is_gang(self, has_group: bool, labelled: bool) -> bool:
        """Returns whether a pod's peers must restart with it. Replicas and elastic jobs need not.

        `has_group` says that a PodGroup places several of its pods together, and `labelled` that
        it carries MindCluster's labels, which ask for the whole job.
        """
        return True

    def gang(self) -> Gang | None:
        """Returns the struct that holds `minAvailable`, if the kind has that field."""
        return None

    def restart_limit(self) -> int | None:
        """Returns how often the controller restarts the job. It caps our reschedulings too."""
        return None

    def success(self) -> Success:
        return Success.NEVER if self.is_service or self.runs_in_waves() else Success.ALL_PODS

    def restarts_job_on(self, event: str) -> bool:
        """Returns whether the controller restarts every pod on `PodFailed` or `PodEvicted`."""
        return False

    def runs_in_waves(self) -> bool:
        """Returns whether new pods follow those that succeed."""
        return False

    def excuses_disruptions(self) -> bool:
        """Returns whether the controller ignores the failure of a pod with DisruptionTarget."""
        return False

    def controller_behaviour(
        self, children: Sequence["JobObject"] = (), owner: "JobObject | None" = None
    ) -> Controller:
        """Returns what the controller does about pods that fail or are deleted.

        `children` are the objects that it owns, and `owner` its own, as far as they are known.
        """
        return Controller(judges_failures=True, replaces_failed=True, serves=self.is_service)

    def starts_over(self) -> bool:
        """Returns whether an owner would make a new job if the present one failed."""
        return False

    def is_suspended(self) -> bool:
        return False

    def phase(self) -> str:
        """Returns the job's phase, if its controller reports one in place of conditions."""
        return ""

    def halt(self) -> tuple[Halt | None, str]:
        """Returns why the controller makes no more pods, if it does not."""
        kind = self.resource.kind
        for condition in self.status.conditions or ():
            if condition.status == "True" and condition.type in _ENDS:
                why = condition.message or condition.reason or condition.type
                return _ENDS[condition.type], f"the {kind}'s controller says: {why}"
        if self.metadata.deletion_timestamp:
            return Halt.SUSPENDED, f"the {kind} is being deleted"
        if not self.is_suspended():
            return None, ""
        if queue := self.metadata.labels.get(_QUEUE):
            return Halt.SUSPENDED, f"the {kind} waits for Kueue to admit it from queue {queue}"
        return Halt.SUSPENDED, f"the {kind} is suspended"

    def validation_errors(self) -> Iterator[Invalid]:
        """Yields what is wrong with the roles. `lint` reports it, and `env` and `run` refuse."""
        return iter(())

    def never_leads(self, role: str) -> bool:
        """Returns whether the job goes on without the role's pod, even one with rank 0."""
        return False

    def takes_rank(self, role: Role, job_has_chips: bool) -> bool:
        """Returns whether a role's pods get pod ranks. MindCluster ranks only pods with chips."""
        return bool(role.chips) or not (job_has_chips and self.from_mindcluster)

    # What only `lint`, `env` and `run` need.

    def default_restart_policy(self, role: Role) -> str:
        return self.restart_policies[0]

    def pod_name(self, job: str, role: Role, index: int) -> str:
        """Returns a name for the pod. The controller's own may end in random letters instead."""
        return f"{job}-{role.name.lower()}-{index}" if role.name else f"{job}-{index}"

    def fails_on_crash(self, role: Role) -> bool:
        """Returns whether the controller fails the job when a container first exits with 1."""
        return False

    def replaces_terminating(self) -> bool:
        """Returns whether a deleted pod gets its successor before it has stopped."""
        return False

    def group_of(self, role: Role, index: int) -> int:
        """Numbers the pods that restart together, if the controller `restarts_peers`."""
        return 0

    def variables(self, pod: Member) -> dict[str, object]:
        """Returns the variables that the controller sets in one of a pod's containers."""
        return {}

    # What follows from the above, in the same way for every kind.

    def roles(self) -> list[Role]:
        roles = self.declared_roles()
        has_chips = any(role.chips and role.replicas > 0 for role in roles)
        for role in roles:
            if role.replicas > 0 and self.takes_rank(role, has_chips):
                role.ranks_per_pod = role.chips if has_chips and role.chips <= MAX_CHIPS else 1
        return roles

    def rank(self, pod: Meta) -> int | None:
        role, index = self.locate(pod)
        return None if index is None else pod_rank(self.roles(), role, index)

    def wants_ascend(self) -> bool:
        return any(role.is_ascend for role in self.declared_roles())

    def is_deleted_by_force(self) -> bool:
        """Returns whether its pods vanish when we delete them, before any is seen to fail."""
        settings = self.settings(template_settings(self.declared_roles()))
        return value_in(settings, "fault-scheduling") == "force"

    def settings(self, pods: Layer, owner: Layer = NOTHING, group: Layer = NOTHING) -> Layer:
        """Resolves the job's settings. This is the one place that says which source wins."""
        own = layer_of(self.metadata)
        # MindCluster's kinds pass their own settings to the PodGroup, which outranks the pods.
        first, second = (pods, own) if self.from_mindcluster else (own, pods)
        written = resolve_policy(owner, first, second)
        # A PodGroup that has the strategy also has whatever the operator made of it.
        if self.strategy_turns_on and STRATEGY not in group:
            written = resolve_policy(written, implied_by_strategy(written))
        return resolve_policy(written, group)

    def policy(self, settings: Layer, chips_per_pod: int, has_group: bool = False) -> Policy:
        """Returns the policy that `settings` ask for, with what the controller adds to it."""
        return replace(
            parse_policy(settings, chips_per_pod, self.is_gang(has_group, opts_in(settings))),
            restart_limit=clamp_count(self.restart_limit() or 0) or None,
            restart_limit_name=self.limit_name,
            success=self.success(),
            restarts_job_on_failure=self.restarts_job_on("PodFailed"),
            restarts_job_on_eviction=self.restarts_job_on("PodEvicted"),
        )

    def pods_needed(self, least: int, has_group: bool) -> int:
        """Returns the job's size for the core. `least` is what its PodGroup or its pods ask for."""
        # Only Ascend jobs go by the PodGroup alone: Volcano makes one of size 1 for other kinds.
        return least if has_group and self.wants_ascend() else max(least, self.size())
