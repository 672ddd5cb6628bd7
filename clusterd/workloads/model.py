"""A job read from a manifest, with all that `env`, `run` and lint's rehearsal need to play it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from msgspec.structs import replace

from clusterd.core.model.pods import Controller, JobSpec, Pod
from clusterd.core.model.policy import Policy
from clusterd.core.model.ranks import RankMap
from clusterd.workloads.kinds import JobObject
from clusterd.workloads.policy import Layer
from clusterd.workloads.roles import Role, pod_rank, role_sizes


class Restart(StrEnum):
    NEVER = "Never"
    ON_FAILURE = "OnFailure"
    ALWAYS = "Always"
    EXIT_CODE = "ExitCode"


def runs_launcher(words: Iterable[str]) -> bool:
    """Returns whether a command line starts `clusterd launch`."""
    return re.search(r"\bclusterd\s+launch\b", " ".join(words)) is not None


@dataclass(frozen=True)
class Variable:
    name: str
    value: str = ""
    field_path: str = ""  # the field of its pod that gives the value
    expands: bool = True  # `$(NAME)` in the value stands for an earlier variable


@dataclass(frozen=True)
class Container:
    name: str
    line: int
    command: tuple[str, ...]  # empty if it relies on its image's entry point
    args: tuple[str, ...]
    variables: tuple[Variable, ...]  # without those whose source is outside the file
    working_dir: str
    ports: dict[str, int]
    has_chips: bool


class RunnableRole(Role, kw_only=True):
    """A role, with the parts of its template that the server does not read."""

    restart: Restart
    grace_period: int
    host_network: bool
    labels: dict[str, str]
    annotations: dict[str, str]
    containers: tuple[Container, ...]
    init_containers: tuple[str, ...]

    @property
    def is_launched(self) -> bool:
        return any(runs_launcher(one.command + one.args) for one in self.containers)


@dataclass(frozen=True)
class Replica:
    """One pod of the job, and all its successors."""

    name: str
    role: RunnableRole
    rank: int | None
    index: int  # in its role


@dataclass(frozen=True)
class Workload:
    job: JobObject
    namespace: str
    name: str
    settings: Layer
    policy: Policy
    framework: str  # `pytorch`, `mindspore`, `tensorflow` or empty
    roles: tuple[RunnableRole, ...]  # in the order of their ranks
    pods_needed: int  # its size on a cluster, where a PodGroup may ask for fewer than all
    leader_port: int

    @property
    def size(self) -> int:
        return sum(role.replicas for role in self.roles)

    @property
    def chips_per_pod(self) -> int:
        return max(role.chips for role in self.roles)

    @property
    def resource(self) -> str:
        return next((role.resource for role in self.roles if role.chips), "")

    @property
    def ranks(self) -> RankMap:
        return RankMap(role_sizes(self.roles), {})

    @cached_property
    def controller(self) -> Controller:
        return self.job.controller_behaviour()

    def only_hosts(self, role: Role) -> bool:
        return role.name.lower() in self.controller.host_roles

    def spec(self, uid: str, size: int) -> JobSpec:
        spec = JobSpec(uid, self.namespace, self.name, self.job.resource.kind, size, self.policy)
        return replace(spec, shares_memory=False, roles=role_sizes(self.roles))

    def new_pod(self, replica: Replica, uid: str, job: str) -> Pod:
        """Returns a pod as the controller creates it, before it has a node."""
        role = replica.role
        return Pod(
            uid=uid,
            job=job,
            namespace=self.namespace,
            name=replica.name,
            rank=replica.rank,
            wants=role.chips,
            resource=role.resource,
            replaced_if_killed=role.restart is Restart.EXIT_CODE,
            never_leads=self.job.never_leads(role.name),
            role=role.name.lower(),
        )

    @cached_property
    def replicas(self) -> list[Replica]:
        replicas = []
        for role in self.roles:
            first = pod_rank(self.roles, role.name, 0)
            for index in range(role.replicas):
                rank = None if first is None else first + index
                name = self.job.pod_name(self.name, role, index)
                replicas.append(Replica(name, role, rank, index))
        return replicas
