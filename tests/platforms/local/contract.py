"""The real local cluster and its processes. Its link leads to the test, not to a child server."""

import socket
from contextlib import asynccontextmanager

from clusterd.core.model.faults import Health
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.pods import PodPhase
from clusterd.platforms.local.cluster import Options, local_cluster
from clusterd.platforms.local.link import Link
from clusterd.platforms.local.nodes import LocalNode
from tests.support.manifests import template, volcano_job, workload_of
from tests.support.waiting import running

# A pod fails once there is a file with its name.
SCRIPT = 'until [ -e "$0/$HOSTNAME" ]; do sleep 0.05; done; cat "$0/$HOSTNAME"; exit 1'


class Scheduler:
    def __init__(self, cluster, folder, descriptor):
        self.settings = {"platform_fd": descriptor}
        self._pods, self._folder = cluster.controller.pods, folder

    def pods(self):
        states = (pod.state for pod in self._pods.values())
        return {s.name: s.uid for s in states if s.phase is PodPhase.RUNNING and not s.terminating}

    def replace(self, name):
        pass

    def fail(self, name, text):
        (self._folder / "draft").write_text(text)
        (self._folder / "draft").rename(self._folder / name)


@asynccontextmanager
async def scheduler(folder):
    job = volcano_job()
    pods = template(chips=0, spec={"restartPolicy": "Never"})
    job["spec"]["tasks"] = [{"name": "main", "replicas": 3, "template": pods}]
    options = Options(command=["sh", "-c", SCRIPT, str(folder)])
    ours, theirs = socket.socketpair()
    async with local_cluster(workload_of(job), options, print, print) as cluster:
        cluster.nodes["node"] = LocalNode("node", "127.0.0.1", folder, virtual=False)
        cluster.controller.nodes_changed([NodeView("node", Health.HEALTHY)])
        cluster.controller.submit()
        async with running(cluster._talk_to_server(Link(ours))):
            yield Scheduler(cluster, folder, theirs.detach())
