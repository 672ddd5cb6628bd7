"""A job's roles and their ranks, and the fields that most workload kinds share."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from msgspec import Struct, field

from clusterd.bounds import clamp_count
from clusterd.core.model.pods import RoleSize
from clusterd.kubeclient.objects import Condition, Slim
from clusterd.sharing import shared_name
from clusterd.vendors import ascend, owner_of
from clusterd.workloads.policy import Layer, consensus, layer_of, quantity, whole_number

MAX_CHIPS = 1024  # in one pod

_TORCHRUN = re.compile(r"\btorchrun\b|\btorch\.distributed\.(?:run|launch)\b")
_TRAINS = re.compile(r"MASTER_ADDR\b|\bclusterd\s+launch\b")

vendor_of = lru_cache(maxsize=256)(owner_of)  # asked of each resource of each pod


class TemplateMeta(Slim):
    """A custom resource keeps a template's values as they were written, strings or not."""

    labels: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None


class _Resources(Slim):
    limits: dict[str, Any] | None = None
    requests: dict[str, Any] | None = None


class _Variable(Slim):
    name: Any = ""


class _Container(Slim):
    command: tuple[Any, ...] | None = None
    args: tuple[Any, ...] | None = None
    env: tuple[_Variable, ...] | None = None
    resources: _Resources = field(default_factory=_Resources)


class _PodSpec(Slim):
    """The server keeps one for each role, so its containers are reduced to a few facts."""

    containers: tuple[_Container, ...] = ()
    chips: int = field(default=0, name="(derived chips)")
    resource: str = field(default="", name="(derived resource)")
    runs_torchrun: bool = field(default=False, name="(derived torchrun)")
    trains: bool = field(default=False, name="(derived training)")
    runs_sshd: bool = field(default=False, name="(derived sshd)")
    discovers_hosts: bool = field(default=False, name="(derived discovery)")  # elastic Horovod

    def __post_init__(self) -> None:
        for container in self.containers:
            asked = (container.resources.requests or {}) | (container.resources.limits or {})
            for name, amount in asked.items():
                if vendor_of(name) and (count := quantity(amount)):
                    self.chips += count
                    self.resource = self.resource or shared_name(name)
            self._note_program(container)
        self.containers = ()

    def _note_program(self, container: _Container) -> None:
        words = [str(word) for word in (*(container.command or ()), *(container.args or ()))]
        line = " ".join([*words, *(str(one.name) for one in container.env or ())])
        self.runs_torchrun |= "torch" in line and bool(_TORCHRUN.search(line))
        self.trains |= self.runs_torchrun or bool(_TRAINS.search(line))
        self.discovers_hosts |= "--host-discovery-script" in line
        if container is self.containers[0] and words:
            self.runs_sshd = words[0].rpartition("/")[2] == "sshd"


class Template(Slim):
    metadata: TemplateMeta = field(default_factory=TemplateMeta)
    spec: _PodSpec = field(default_factory=_PodSpec)


class Replicas(Slim):
    replicas: int = 1
    template: Template = field(default_factory=Template)


class Gang(Slim):
    min_available: int | None = None


class Status(Slim):
    conditions: tuple[Condition, ...] | None = None


class Role(Struct, gc=False):
    """The pods that are made from one template, such as a job's master or its workers."""

    name: str  # empty if the kind has only one role
    replicas: int
    template: Template
    spec: Slim  # the struct that declares the role; lint reports at its line
    ranks_per_pod: int | None = None  # set by `JobObject.roles`; None if its pods take no pod rank

    @property
    def chips(self) -> int:
        """The number of accelerators in each pod."""
        return self.template.spec.chips

    @property
    def resource(self) -> str:
        return self.template.spec.resource

    @property
    def is_ascend(self) -> bool:
        return vendor_of(self.resource) is ascend.VENDOR


def pod_rank(roles: Iterable[Role], name: str, index: int) -> int | None:
    """Returns the rank of a role's pod: its index, plus the pods of the ranked roles before it."""
    for role in roles:
        if role.ranks_per_pod is not None:
            if role.name.lower() == name.lower():
                return index
            index += role.replicas
    return None


def role_sizes(roles: Iterable[Role]) -> tuple[RoleSize, ...]:
    return tuple(
        RoleSize(clamp_count(role.replicas), role.ranks_per_pod)
        for role in roles
        if role.ranks_per_pod is not None
    )


def template_settings(roles: Iterable[Role]) -> Layer:
    return consensus(layer_of(role.template.metadata) for role in roles)


def number_at_end(name: str) -> int | None:
    return whole_number(name.rpartition("-")[2])
