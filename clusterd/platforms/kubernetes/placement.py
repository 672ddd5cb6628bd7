"""Tells whether a node's labels and taints admit a pod. The rest is left to the scheduler."""

from collections.abc import Mapping
from typing import Any

from msgspec import field

from clusterd.kubeclient.objects import Object, Slim
from clusterd.platforms.kubernetes.objects import Node
from clusterd.workloads.policy import whole_number


class _Requirement(Slim):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def is_met(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("Gt", "Lt"):
            found, bound = whole_number(value), whole_number(next(iter(self.values), None))
            if found is None or bound is None:
                return False
            return found > bound if self.operator == "Gt" else found < bound
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        return (value is not None) == (self.operator == "Exists")


class _Term(Slim):
    match_expressions: tuple[_Requirement, ...] = ()
    match_fields: tuple[_Requirement, ...] = ()

    def is_met(self, node: Node) -> bool:
        fields = {"metadata.name": node.metadata.name}
        met = [one.is_met(node.metadata.labels) for one in self.match_expressions]
        met += [one.is_met(fields) for one in self.match_fields]
        return bool(met) and all(met)


class _Selector(Slim):
    node_selector_terms: tuple[_Term, ...] = ()


class _NodeAffinity(Slim):
    required_during_scheduling_ignored_during_execution: _Selector | None = None


class _Affinity(Slim):
    node_affinity: _NodeAffinity = field(default_factory=_NodeAffinity)


class _Spec(Slim):
    node_selector: dict[str, str] = {}
    affinity: _Affinity = field(default_factory=_Affinity)
    tolerations: tuple[dict[str, Any], ...] = ()  # whole, as they are written back


class Unplaced(Object):
    """A pod, with the fields that say where it may go."""

    spec: _Spec = field(default_factory=_Spec)

    def tolerates(self, taint: Mapping[str, str | None]) -> bool:
        return any(
            one.get("key", "") in ("", taint["key"])
            and one.get("effect", "") in ("", taint["effect"])
            and (one.get("operator") == "Exists" or one.get("value") == taint.get("value"))
            for one in self.spec.tolerations
        )

    def objection(self, node: Node, ignored_taint: str) -> str:
        if not self.spec.node_selector.items() <= node.metadata.labels.items():
            return "its node selector does not match"
        affinity = self.spec.affinity.node_affinity
        required = affinity.required_during_scheduling_ignored_during_execution
        if required and not any(term.is_met(node) for term in required.node_selector_terms):
            return "its node affinity does not match"
        for taint in node.spec.taints:
            is_binding = taint["effect"] != "PreferNoSchedule" and taint["key"] != ignored_taint
            if is_binding and not self.tolerates(taint):
                return f"it does not tolerate {taint['key']}"
        return ""
