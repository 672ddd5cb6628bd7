import json

import pytest
from typer.testing import CliRunner

from clusterd.cli.app import app
from clusterd.core.model import events
from clusterd.store.database import open_database
from tests.support.short_jobs import DAY, ShortJobs


def event(node, hour, kind, desc="ECC"):
    return {
        "node_id": node,
        "event_time": hour / 24,
        "event_type": f"fault_{kind}",
        "fault_type": {"Level": "Hardware Failure", "Class": "GPU", "Desc": desc},
    }


def trace_of(*faults):
    """Each fault is (node, first hour, last hour), and perhaps a description."""
    listed = []
    for node, start, end, *desc in faults:
        listed += [event(node, start, "start", *desc), event(node, end, "end", *desc)]
    return sorted(listed, key=lambda each: each["event_time"])


def invoke(*arguments, data=None):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)], input=data)


def replay(trace, *arguments):
    data = trace if isinstance(trace, bytes) else json.dumps(trace)
    result = invoke("-", "--json", "--set=isolation_cap=100%", *arguments, data=data)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


RELAPSE = trace_of(("a", 0, 3), ("a", 6, 9), ("b", 48, 48))


def test_a_longer_probation_catches_a_relapse_and_costs_hours():
    report = replay(RELAPSE, "--job-size=1", "--set=probation=1h", "--against=probation=4h")
    assert [run.pop("settings")["probation"] for run in report["runs"]] == [3600, 14400]
    common = {"isolations_refused": 0, "operator_releases": 0}
    assert report["runs"] == [
        common
        | {
            "isolations": 3,
            "relapses_caught": 0,
            "node_hours_withheld": 6 + 1 + 2,
            "healthy_node_hours_withheld": 1 + 2,
            "jobs_interrupted": 3,
        },
        common
        | {
            "isolations": 2,
            "relapses_caught": 1,
            "node_hours_withheld": 6 + 3 + 8,
            "healthy_node_hours_withheld": 3 + 8,
            "jobs_interrupted": 2,
        },
    ]


def test_a_node_stays_out_until_its_last_fault_ends():
    trace = trace_of(("a", 0, 6), ("a", 3, 12), ("a", 4, 9, "fan"), ("b", 12, 15))
    report = replay(trace, "--set=probation=0")
    totals = [report[name] for name in ("faults", "nodes_with_faults", "peak_nodes_faulty")]
    assert totals == [4, 2, 1]
    assert report["node_hours_faulty"] == report["runs"][0]["node_hours_withheld"] == 15


def test_the_cap_is_a_share_of_the_fleet_that_is_given():
    trace = trace_of(*((name, 0, 3) for name in "abc"))
    for fleet, refused in ((10, 2), (30, 0)):
        report = replay(trace, "--set=isolation_cap=10%", f"--nodes={fleet}")
        assert report["runs"][0]["isolations_refused"] == refused
    assert "only the 3 nodes" in " ".join(replay(trace)["assumptions"])
    assert "below the 3 nodes" in invoke("-", "--nodes=2", data=json.dumps(trace)).stderr


def test_an_operator_releases_a_flapping_node():
    settings = ("--set=flap_limit=1", "--set=probation=1h", "--release-after=10h")
    run = replay(RELAPSE, *settings)["runs"][0]
    assert (run["operator_releases"], run["healthy_node_hours_withheld"]) == (1, 1 + 10)


@pytest.mark.parametrize(
    "data",
    [
        json.dumps(RELAPSE, indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(RELAPSE).encode("utf-16"),
        json.dumps(RELAPSE[::-1]).encode(),
        "\n".join(map(json.dumps, RELAPSE)).encode(),
        json.dumps([e | {"event_time": str(e["event_time"])} for e in RELAPSE]).encode(),
        json.dumps(RELAPSE).replace("fault_", "FAULT_").encode(),
    ],
    ids=["windows", "utf-16", "reversed", "lines", "quoted", "capitals"],
)
def test_a_trace_as_people_save_it(data):
    assert replay(data) == replay(RELAPSE)


def test_a_trace_that_is_cut_at_both_ends_says_so():
    said = " ".join(replay(RELAPSE[1:-1])["assumptions"])
    assert "1 ends of faults have no start" in said
    assert "1 faults have no end" in said


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "it holds no fault"),
        ('[\n{"node_id": ', "line 2: not valid JSON"),
        ("[" * 100_000, "nests too deep"),
        ('[{"node_id": "a"}]', "event 1: Object missing required field `event_time`"),
        (json.dumps([event("a", 0, "start"), event("a", 1, "gone")]), "event 2: event_type"),
        (json.dumps([event("a", float("nan"), "start")]), "event 1: Expected `float` >= 0"),
        ('{"items": [], "more": true}', "raise history's --limit"),
    ],
    ids=range(7),
)
def test_a_bad_trace_is_named(text, complaint):
    result = invoke("-", data=text)
    assert (result.exit_code, complaint in result.stderr) == (2, True)


def test_our_own_history_replays_from_the_database_and_its_archives(tmp_path):
    url = str(tmp_path / "clusterd.db")
    with open_database(url) as database:
        jobs = ShortJobs(database, url, None)
        for pause in (600, 100 * DAY, 0):
            jobs.fault("E1")
            jobs.now += 3600
            jobs.fault()
            jobs.sweep(after=pause)
        jobs.post(events.Isolate("ana", "a hold is no fault", "node"))
        jobs.commit()
    assert (tmp_path / "info/journal.1.jsonl.gz").exists()
    report = json.loads(invoke(url, "--json").stdout)
    assert (report["faults"], report["node_hours_faulty"]) == (3, 3)
    assert report["runs"][0]["relapses_caught"] == 1
    history = CliRunner().invoke(app, ["history", "--database", url, "--json"]).stdout
    assert json.loads(invoke("-", "--json", data=history).stdout) == report
    assert "3 faults on 1 nodes" in invoke(url).stdout


def test_repair_saves_at_most_what_its_time_and_its_budget_allow():
    faults = [("a", 0, 10), ("a", 5, 12, "other"), ("a", 20, 30), ("a", 40, 200), ("b", 50, 50.5)]
    saved = replay(trace_of(*faults), "--repair-time=1h")["savings"]
    assert saved["repair"] == [
        {
            "cause": "Hardware Failure / GPU",
            "outages": 4,
            "node_hours_faulty": 12 + 10 + 160 + 0.5,
            "shortened_at_most": 3,
            "node_hours_saved_at_most": 11 + 9 + (200 - 7 * 24 - 1),
        }
    ]


def test_a_pool_covers_the_outages_that_find_a_spare_and_idles_otherwise():
    trace = trace_of(("a", 0, 10), ("b", 4, 6), ("c", 20, 20))
    pools = replay(trace, "--job-size=2", "--node-wait=5h")["savings"]["spares"]
    assert [tuple(pool.values()) for pool in pools] == [(1, 2, 10, 15), (2, 3, 14, 33)]
    text = invoke("-", data=json.dumps(trace)).stdout
    assert "What spares could have saved, of 3 outages" in text
    assert "repair may have saved nothing" in text


@pytest.mark.shared
def test_the_real_trace_agrees_with_its_published_totals(shared):
    trace = shared / "data/traces/infinitehbd_fault_trace.json"
    report = json.loads(invoke(trace, "--nodes=400", "--json").stdout)
    names = ("faults", "nodes_with_faults", "peak_nodes_faulty", "faults_after_repair")
    assert [report[name] for name in names] == [584, 231, 35, 351]
    assert report["relapses_within"] == {"1h": 51, "1d": 130, "7d": 181}
    assert round(report["node_hours_faulty"] / 24 / 348, 1) == 9.3
    run = report["runs"][0]
    faulty = run["node_hours_withheld"] - run["healthy_node_hours_withheld"]
    assert faulty == pytest.approx(report["node_hours_faulty"], abs=0.2)
