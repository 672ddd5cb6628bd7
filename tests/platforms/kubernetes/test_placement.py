import msgspec
import pytest

from clusterd.platforms.kubernetes.objects import Node
from clusterd.platforms.kubernetes.placement import Unplaced

TAINTS = [
    {"key": "ours", "effect": "NoSchedule"},
    {"key": "soft", "effect": "PreferNoSchedule"},
    {"key": "team", "value": "a", "effect": "NoSchedule"},
]
META = {"name": "node-0", "labels": {"model": "h100", "gpus": "8"}}
NODE = msgspec.convert({"metadata": META, "spec": {"taints": TAINTS}}, Node)


def objection(**spec):
    pod = {"metadata": {}, "spec": {"tolerations": [{"key": "team", "value": "a"}]} | spec}
    return msgspec.convert(pod, Unplaced).objection(NODE, "ours")


def requiring(*terms):
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
    return objection(affinity={"nodeAffinity": required})


def test_a_selector_must_match():
    assert objection(nodeSelector={"model": "h100"}) == ""
    assert "selector" in objection(nodeSelector={"model": "h100", "zone": "a"})


@pytest.mark.parametrize(
    ("key", "operator", "values", "fits"),
    [
        ("model", "In", ["a100", "h100"], True),
        ("zone", "In", ["a"], False),
        ("zone", "NotIn", ["a"], True),
        ("model", "NotIn", ["h100"], False),
        ("model", "Exists", [], True),
        ("model", "DoesNotExist", [], False),
        ("gpus", "Gt", ["4"], True),
        ("gpus", "Lt", ["8"], False),
        ("model", "Gt", ["4"], False),
    ],
)
def test_each_operator_of_an_affinity(key, operator, values, fits):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}
    assert (requiring(term) == "") is fits


def test_one_term_is_enough_and_an_empty_one_matches_nothing():
    named = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["node-0"]}]}
    assert requiring({}, named) == ""
    assert "affinity" in requiring({})


@pytest.mark.parametrize(
    ("toleration", "fits"),
    [
        ({"operator": "Exists"}, True),
        ({"key": "team", "operator": "Exists", "effect": "NoSchedule"}, True),
        ({"key": "team", "operator": "Exists", "effect": "NoExecute"}, False),
        ({"key": "team", "value": "b"}, False),
    ],
)
def test_other_taints_must_be_tolerated(toleration, fits):
    assert objection(tolerations=[toleration]) == ("" if fits else "it does not tolerate team")
