from msgspec import field

from clusterd.kubeclient.objects import Object, Resource, Slim
from clusterd.workloads.kinds._apps import Replicated
from clusterd.workloads.kinds._parts import Replicas, number_at_end


class _Ordinals(Slim):
    start: int = 0


class _Spec(Replicas):
    ordinals: _Ordinals = field(default_factory=_Ordinals)


class StatefulSet(Replicated):
    resource = Resource("StatefulSet", "/apis/apps/v1", "statefulsets")

    spec: _Spec = field(default_factory=_Spec)

    def rank(self, pod: Object) -> int | None:
        ordinal = number_at_end(pod.metadata.name)
        return None if ordinal is None else ordinal - self.spec.ordinals.start
