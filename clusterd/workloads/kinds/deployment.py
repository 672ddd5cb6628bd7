from clusterd.kubeclient.objects import Resource
from clusterd.workloads.kinds.replica_set import ReplicaSet


class Deployment(ReplicaSet):
    resource = Resource("Deployment", "/apis/apps/v1", "deployments")
    is_only_an_owner = True
    keeps_failed_pods = False
