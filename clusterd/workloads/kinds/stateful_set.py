from collections.abc import Sequence

from msgspec import field

from clusterd.core.model.pods import Controller
from clusterd.kubeclient.objects import Meta, Resource, Slim
from clusterd.workloads.kinds._base import JobObject
from clusterd.workloads.roles import Replicas, Role, number_at_end


class _Ordinals(Slim):
    start: int = 0


class _Spec(Replicas):
    ordinals: _Ordinals = field(default_factory=_Ordinals)


class StatefulSet(JobObject):
    resource = Resource("StatefulSet", "/apis/apps/v1", "statefulsets")
    restart_policies = ("Always",)
    is_service = True

    spec: _Spec = field(default_factory=_Spec)

    def declared_roles(self) -> list[Role]:
        return [Role("", self.spec.replicas, self.spec.template, self.spec)]

    def locate(self, pod: Meta) -> tuple[str, int | None]:
        ordinal = number_at_end(pod.name)
        return "", None if ordinal is None else ordinal - self.spec.ordinals.start

    def is_gang(self, has_group: bool, labelled: bool) -> bool:
        return labelled or has_group or self.spec.template.spec.trains

    def controller_behaviour(
        self, children: Sequence[JobObject] = (), owner: JobObject | None = None
    ) -> Controller:
        serves = not self.spec.template.spec.trains
        return Controller(judges_failures=True, replaces_failed=True, serves=serves)
