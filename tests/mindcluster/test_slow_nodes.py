"""The verdicts on NodeD's results, and the formats around them."""

import json

import pytest

from clusterd.mindcluster.slow import node_messages as messages
from clusterd.mindcluster.slow.node_detector import NodeDetector

NODES = {rank: "abc"[rank // 2] for rank in range(6)}


def after(*results):
    detector = NodeDetector(NODES, 30, 0, profiled=True)
    for node, ranks in results:
        detector.take(node, ranks is not None, ranks or (), 1)
    return detector


@pytest.mark.parametrize(
    ("results", "blamed", "operators"),
    [
        ([("b", [3])] * 4, set(), True),
        ([("b", [])] + [("b", [3])] * 4, {3}, False),
        ([("b", [])] * 7 + [("b", [3])], {3}, False),
        ([("b", [3])] * 5 + [("b", [])] * 5, {3}, False),
        ([("b", [3])] * 5 + [("b", None)], set(), False),
        ([("b", [3])] * 4 + [("b", None)] + [("b", [3])] * 4, set(), True),
        ([("a", []), ("b", [3]), ("c", [])] * 2, set(), True),  # six results, but two periods
        ([("a", []), ("b", [3]), ("c", [])] * 5, {3}, False),
        ([("b", [2]), ("b", [3])] * 9, set(), False),
        ([("a", [0, 1]), ("b", [2, 3]), ("c", [4])] * 9, set(), False),
        ([("b", [0, -1, 2**40])] * 5, set(), False),
        ([("stranger", [3])] * 5, set(), False),
    ],
)
def test_only_a_steady_laggard_among_few_is_blamed(results, blamed, operators):
    detector = after(*results)
    assert (set().union(*detector.slow.values()), detector.needs_operators) == (blamed, operators)


def test_profiling_waits_two_hours_for_the_first_node_and_a_minute_for_the_rest():
    unheard, heard = NodeDetector(NODES, 30, 0), NodeDetector(NODES, 30, 0)
    assert (unheard.advance(7199), unheard.gave_up) == (7200, False)
    unheard.advance(7200)
    assert unheard.gave_up
    heard.hear("a", 100)
    heard.hear("b", 150)
    assert (heard.advance(159), heard.needs_operators) == (160, True)
    heard.advance(160)
    assert not (heard.needs_operators or heard.gave_up)


def test_silence_ends_the_costly_profiling_and_clears_nothing():
    detector = after(*[("b", [3])] * 5, ("a", []))
    assert (detector.advance(600), detector.needs_operators) == (601, True)
    detector.advance(601)
    assert (detector.needs_operators, detector.slow) == (False, {"b": {3}})
    assert detector.silent(601) == ["a", "b", "c"]


def test_a_request_may_be_untidy_and_two_pods_of_a_node_share_their_entry():
    request = messages.read_request({"FeatConf": '\ufeff{"JOBNAME":"j",\r\n"SlowNode":"1"}'})
    ranks = {rank: messages.Place("10.0.0.1", "n", "sn", str(rank)) for rank in (0, 5)}
    order = json.loads(messages.write_order(request, "id", ranks))
    assert order["servers"] == [{"Sn": "sn", "Ip": "10.0.0.1", "RankIds": ["0", "5"]}]
    assert (order["slowNode"], order["jobNamespace"], order["nSigma"]) == (1, "default", 3)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("jobName", ""),
        ("slowNode", 2),
        ("nSigma", 0),
        ("degradationPercentage", "NaN"),
        ("clusterMeanDistance", 1),
        ("nSecondsDoOneDetection", 10**12),
    ],
)
def test_a_request_that_noded_would_drop_is_refused_by_name(key, value):
    with pytest.raises(ValueError, match=key):
        messages.read_request({"FeatConf": json.dumps({"jobName": "j", key: value})})
