"""The chart's placeholders, on a test's pool of nodes."""

from clusterd.platforms.kubernetes.taints import SPARE
from tests.support.chart import NAMESPACE, apply, collection, render
from tests.support.control_loops import POD, name_of, node_of


class Pool:
    def __init__(self, cluster, selector):
        self._cluster = cluster
        values = {"count": 1, "devices": 2, "nodeSelector": selector}
        release = render({"reschedule": "on", "spares": values})
        self._deployment = release.find("Deployment", "clusterd-spare")
        apply(cluster, release.find("PriorityClass"))

    def resize(self, count):
        self._deployment["spec"]["replicas"] = count
        apply(self._cluster, self._deployment)

    def close(self):
        url = f"{collection(self._deployment)}/{name_of(self._deployment)}"
        self._cluster.admin.http.delete(url).raise_for_status()

    def held(self):
        """The nodes that have a placeholder."""
        return sorted(filter(None, map(node_of, self._cluster.cache.items(POD, NAMESPACE))))

    def tainted(self):
        nodes = self._cluster.admin.items("Node")
        return sorted(
            name_of(node)
            for node in nodes
            if any(taint["key"] == SPARE for taint in node["spec"].get("taints", ()))
        )
