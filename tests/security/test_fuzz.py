import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from clusterd.diagnosis.rules import RulesError, load_rules
from clusterd.mindcluster import isolations
from clusterd.mindcluster.gojson import FormatError
from clusterd.mindcluster.hccl.files import read_objects
from clusterd.mindcluster.hccl.table import TableError
from clusterd.replay import trace
from tests.support.fuzzing import calls


def test_no_parser_crashes_or_hangs_under_a_memory_cap():
    command = [sys.executable, "-m", "benchmarks.fuzz", "--only=parsers", "--json"]
    command += ["--rounds=40", "--bomb-size=20000"]
    ended = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert ended.stdout, ended.stderr
    found = json.loads(ended.stdout)
    assert found["crashes"] == []
    assert sum(each["accepted"] for each in found["results"].values()) > 200


def test_what_fuzzing_once_found_is_refused(tmp_path):
    with pytest.raises(FormatError, match="too large"):
        isolations.read_record(json.dumps({"Detail": {"a": [{"LastSeparateTime": 10**400}]}}), 0)
    with pytest.raises(FormatError, match=r"deep|depth"):
        isolations.read_policy("[" * 10_000)
    with pytest.raises(TableError):
        read_objects(b"!!set {a}")
    with pytest.raises(trace.TraceError):
        trace.parse(rb'[{"node_id": "a", "event_time": "\ud800", "event_type": "fault_end"}]')
    (tmp_path / "rules.toml").write_text("a=" + "[" * 10_000)
    with pytest.raises(RulesError):
        load_rules(tmp_path / "rules.toml")


def test_no_rpc_crashes_or_hangs(cluster):
    outcomes = asyncio.run(calls.fuzz(cluster, rounds=15, seed=1))
    assert {m: ends for m, ends in outcomes.items() if ends.keys() & calls.FAILURES} == {}
    assert all(outcomes[method]["OK"] for method in outcomes if "/Recover/Report" in method)
    assert "Traceback" not in cluster.server.log
