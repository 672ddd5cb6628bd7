"""A job as its manifest describes it, whatever its kind."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING

from clusterd.core.model.pods import Pod
from clusterd.core.model.policy import Policy

if TYPE_CHECKING:
    from clusterd.workloads.kinds import ManifestJob

LEADERS = {"pytorch": "Master", "mindspore": "Scheduler", "tensorflow": "Chief"}
MAIN_CONTAINER = "ascend"


class Restart(StrEnum):
    NEVER = "Never"
    ON_FAILURE = "OnFailure"
    ALWAYS = "Always"
    EXIT_CODE = "ExitCode"


def runs_launcher(words: Iterable[str]) -> bool:
    """Whether a command line starts `clusterd launch`, which needs none of MindIO's plumbing."""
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
    chips: int
    resource: str


@dataclass(frozen=True)
class Role:
    name: str
    replicas: int
    restart: Restart
    grace_period: int
    host_network: bool
    labels: dict[str, str]
    annotations: dict[str, str]
    containers: tuple[Container, ...]
    init_containers: tuple[str, ...]

    @property
    def chips(self) -> int:
        return sum(container.chips for container in self.containers)

    @property
    def resource(self) -> str:
        return next((one.resource for one in self.containers if one.chips), "")

    @property
    def is_launched(self) -> bool:
        return any(runs_launcher(one.command + one.args) for one in self.containers)


@dataclass(frozen=True)
class Replica:
    """One pod of the job, and all its successors."""

    name: str
    role: Role
    rank: int | None  # None for a pod without chips beside pods with chips


@dataclass(frozen=True)
class Workload:
    kind: "type[ManifestJob]"
    namespace: str
    name: str
    labels: dict[str, str]  # the job's own and its pods', merged
    annotations: dict[str, str]
    policy: Policy
    roles: tuple[Role, ...]  # an AscendJob's leader comes first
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
    def has_leader(self) -> bool:
        return self.roles[0].name in LEADERS.values()

    def new_pod(self, replica: Replica, uid: str, job: str) -> Pod:
        """As its controller makes it, before it has a node."""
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
            plain_worker=self.has_leader and role.name == "Worker",
        )

    @cached_property
    def replicas(self) -> list[Replica]:
        replicas = []
        rank = 0
        for role in self.roles:
            ranked = role.chips > 0 or (not self.chips_per_pod and role.name != "Scheduler")
            stem = self.name if self.kind.is_service else f"{self.name}-{role.name.lower()}"
            for index in range(role.replicas):
                replicas.append(Replica(f"{stem}-{index}", role, rank if ranked else None))
                rank += ranked
        return replicas
