import json
import time

import pytest

from clusterd.mindcluster import gojson
from clusterd.mindcluster.device_info import DeviceEntry
from clusterd.mindcluster.node_info import NodeEntry
from clusterd.platforms.kubernetes.mindcluster import shards as module
from clusterd.platforms.kubernetes.mindcluster.cluster_info import render_hosts
from clusterd.platforms.kubernetes.mindcluster.shards import Shards

FUTURE = 4_000_000_000


@pytest.fixture
def shards(monkeypatch):
    monkeypatch.setattr(module, "NODES_PER_SHARD", 2)
    return Shards(DeviceEntry)


def entry(state="", at=0):
    return DeviceEntry({"state": state}, at)


def flush(shards):
    written = {}
    while shards.changed:
        number = shards.changed.pop()
        entries = json.loads(shards.render(number) or "{}")
        written[number] = {key: one["UpdateTime"] for key, one in entries.items()}
    return written


def test_a_change_rewrites_one_shard_and_always_raises_the_time(shards):
    for key in "abcde":
        shards.put(key, entry())
    first = flush(shards)
    assert {n: list(keys) for n, keys in first.items()} == {0: ["a", "b"], 1: ["c", "d"], 2: ["e"]}
    assert first[0]["a"] == pytest.approx(time.time(), abs=600)

    shards.put("c", entry())
    assert flush(shards) == {}
    shards.put("c", entry("broken"), FUTURE)
    assert flush(shards) == {1: {"c": FUTURE, "d": first[1]["d"]}}
    shards.put("c", entry())
    assert flush(shards)[1]["c"] == FUTURE + 1
    assert shards.renew("c", 0) == 1
    assert json.loads(shards.render(1))["c"]["UpdateTime"] == FUTURE + 2


def test_a_predecessors_shards_are_split_deduplicated_and_blanked(shards):
    shards.take_over(0, gojson.encode({key: entry(at=5) for key in "abc"}))
    shards.take_over(1, gojson.encode({"a": entry(at=FUTURE)}))
    shards.take_over(2, gojson.encode({"gone": entry()}))
    shards.take_over(3, "not JSON")
    for key in "abc":
        shards.put(key, entry("broken" if key == "a" else ""))
    shards.keep_only(set("abc"))
    assert flush(shards) == {0: {"a": FUTURE + 1, "b": 5}, 1: {"c": 5}, 2: {}, 3: {}}
    assert shards.render(2) == ""


def test_a_shard_that_outgrows_a_config_map_spills(shards):
    for key in "ab":
        shards.put(key, entry("x" * 500_000))
    assert {n: list(keys) for n, keys in flush(shards).items()} == {0: ["a"], 1: ["b"]}


def test_too_many_faulty_hosts_keep_the_verdicts_that_fit():
    hosts = {f"n{i}": NodeEntry([], "UnHealthy" if i % 2 else "Healthy") for i in range(100)}
    text, left_out = render_hosts(hosts, 5000)
    assert (len(json.loads(text)), left_out) == (50, 0)
    text, left_out = render_hosts(hosts, 1000)
    assert 900 < len(text) <= 1000
    assert len(json.loads(text)) + left_out == 50
