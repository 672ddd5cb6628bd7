import json
import signal

from tests.support.runs import Run, is_gone
from tests.support.waiting import until

STORY = [("recover-in-place", "recovered"), ("recover", "recovered"), ("none", "cancelled")]


def outcomes(incidents):
    return [(one["action"], one["outcome"]) for one in incidents]


def test_the_demo_recovers_twice_and_keeps_serving(tmp_path):
    with Run(tmp_path, "demo", "--json") as run:
        run.said("Still serving at http://")
        result = json.loads(run.stdout)
        served = run.get("api/v1/incidents")["items"]
        summary = run.get("api/v1/summary")
        nodes = {node["name"]: node for node in run.get("api/v1/nodes")["items"]}
        advice = run.get("api/v1/jobs/too-big")["findings"]
        until(lambda: "ran out of memory" in str(run.get("api/v1/why?subject=too-big")))
        started = run.descendants()
        run.process.send_signal(signal.SIGINT)
        assert run.finish()[0] == 0
    assert result["status"] == "succeeded"
    assert outcomes(result["incidents"]) == outcomes(reversed(served))[:3] == STORY
    assert "=> rank 3 on virtual-spare takes " in run.stderr
    assert (summary["headline"], summary["jobs"]["failed"]) == ("2 incidents need a person", 1)
    added = [nodes[f"virtual-{number}"] for number in range(2, 6)]
    assert [node["health"] for node in added] == ["healthy", "degraded", "healthy", "faulty"]
    assert [node["takes_pods"] for node in added] == [True, True, False, False]
    assert "no reset or reboot mends it" in served[0]["needs_person"]
    assert (nodes["virtual-1"]["health"], nodes["virtual-1"]["takes_pods"]) == ("healthy", True)
    assert run.stderr.count("virtual-1 reboots") == 1
    assert "reboot of virtual-1: verified" in run.stderr
    assert advice
    assert all(one["reason"] for one in result["incidents"])
    assert [pod["runs"] for pod in result["pods"]] == [1, 2]
    assert "example-worker-0 starts on virtual-spare" in run.stderr
    assert all(map(is_gone, started))


def test_a_recovery_finishes_though_the_server_is_killed_in_it(tmp_path):
    with Run(tmp_path, "demo", "--once", "--json") as run:
        run.said("sending SIGKILL to rank")
        run.child("serve").kill()
        status, result = run.finish()
    assert "the server was killed" in run.stderr
    assert (status, outcomes(result["incidents"])) == (0, STORY)
