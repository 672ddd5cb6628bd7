"""Reports what others have written of a node's health: conditions, and a plugin's shortfall."""

from collections.abc import Iterator

from clusterd.bounds import clean_text
from clusterd.core.model.events import FaultsReported
from clusterd.core.model.faults import NODE_STATUS, Fault, Level, Part, Report
from clusterd.core.tenancy import SHORTFALL
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.node_condition import ISOLATED
from clusterd.platforms.kubernetes.objects import Node, NodeCondition
from clusterd.settings.node_conditions import ConditionLevels


class NodeFaultWatch:
    """A node with no such fault has no report, since these signals cannot show it to be healthy."""

    def __init__(self, cluster: Cluster, levels: ConditionLevels) -> None:
        self._post, self._levels = cluster.post, levels
        self._faults: dict[str, dict[tuple[str, str], Fault]] = {}  # by node

    def on_node(self, old: Node | None, node: Node | None) -> None:
        if old and node and old.status == node.status:
            return
        found = node or old
        assert found
        name = found.metadata.name
        before = self._faults.pop(name, {})
        faults = dict(self._of(node, before)) if node else {}
        if faults:
            self._faults[name] = faults
        if faults != before:
            report = Report(tuple(faults.values())) if faults else None
            self._post(FaultsReported(name, NODE_STATUS, report))

    def _of(
        self, node: Node, before: dict[tuple[str, str], Fault]
    ) -> Iterator[tuple[tuple[str, str], Fault]]:
        for condition in node.status.conditions:
            key = condition.type, condition.status
            # A monitor overwrites the reason with its latest, which mends nothing.
            if fault := self._fault(condition) or before.get(key):
                yield key, fault
        for resource, offered, total in node.status.shortfalls if node.ready else ():
            message = f"only {offered} of {total} can be allocated"
            fault = Fault(SHORTFALL, Level.SUB_HEALTH, Part.HOST, resource, "Resource", 0, message)
            yield (resource, ""), fault

    def _fault(self, condition: NodeCondition) -> Fault | None:
        kind, status = condition.type.lower(), condition.status.lower()
        for_any_reason = self._levels.get((kind, status, ""))
        level = self._levels.get((kind, status, condition.reason.lower()), for_any_reason)
        if level is None or condition.type == ISOLATED:
            return None
        message = clean_text(": ".join(filter(None, (condition.reason, condition.message))))
        return Fault(condition.type, level, Part.HOST, component="NodeCondition", message=message)
