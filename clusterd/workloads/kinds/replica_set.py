from clusterd.kubeclient.objects import Resource
from clusterd.workloads.kinds._apps import Replicated


class ReplicaSet(Replicated):
    resource = Resource("ReplicaSet", "/apis/apps/v1", "replicasets")
    keeps_failed_pods = True
