"""What Deployments, ReplicaSets and StatefulSets share."""

from collections.abc import Iterable

from msgspec import field

from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.kinds._parts import Replicas, Template


class Replicated(JobObject):
    is_service = True

    spec: Replicas = field(default_factory=Replicas)

    def templates(self) -> Iterable[Template]:
        return (self.spec.template,)

    def size(self) -> int:
        return self.spec.replicas
