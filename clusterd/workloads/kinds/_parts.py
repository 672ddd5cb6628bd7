"""Fields that most kinds of job have."""

from typing import Any

from msgspec import field

from clusterd.kubeclient.objects import Condition, Slim
from clusterd.workloads.policy import whole_number


class _Marks(Slim):
    """A custom resource keeps a template's values as they were written, strings or not."""

    labels: dict[str, Any] | None = None
    annotations: dict[str, Any] | None = None


class _Resources(Slim):
    limits: dict[str, Any] | None = None


class _Container(Slim):
    resources: _Resources = field(default_factory=_Resources)


class _PodSpec(Slim):
    containers: tuple[_Container, ...] = ()


class Template(Slim):
    metadata: _Marks = field(default_factory=_Marks)
    spec: _PodSpec = field(default_factory=_PodSpec)

    @property
    def wants_ascend(self) -> bool:
        return any(
            "huawei.com/" in name and amount not in ("0", 0)
            for container in self.spec.containers
            for name, amount in (container.resources.limits or {}).items()
        )


class Replicas(Slim):
    replicas: int = 1
    template: Template = field(default_factory=Template)


class Status(Slim):
    conditions: tuple[Condition, ...] | None = None


def number_at_end(name: str) -> int | None:
    return whole_number(name.rpartition("-")[2])
