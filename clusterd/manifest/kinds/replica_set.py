from clusterd.manifest.kinds._apps import Replicated
from clusterd.manifest.objects import Resource


class ReplicaSet(Replicated):
    resource = Resource("ReplicaSet", "/apis/apps/v1", "replicasets")
    keeps_failed_pods = True
