import json
import time
from types import SimpleNamespace

import pytest
from typer.testing import CliRunner

from clusterd.cli import orders
from clusterd.cli.app import app
from clusterd.core.model import events
from clusterd.core.model.faults import Fault, Level
from clusterd.core.model.policy import Policy
from tests.support.ports import free_port
from tests.support.server import Server
from tests.support.status_view import NASTY, SETTINGS, fail_job, items, report, reschedule
from tests.support.waiting import until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("server"), operator_token="s3cret", **SETTINGS) as running:
        yield running


@pytest.fixture
def clusterd(server):
    def run(*arguments, status=0, token="s3cret"):
        variables = {"CLUSTERD_URL": server.url, "CLUSTERD_OPERATOR_TOKEN": token}
        result = CliRunner().invoke(app, arguments, env=variables, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.output

    return run


def test_an_outage_is_listed_and_explained(server, clusterd):
    number = str(reschedule(server, "train")["id"])

    assert clusterd("nodes", "--health", "Faulty").splitlines()[1].split()[:2] == [
        "train-n1",
        "faulty",
    ]
    assert clusterd("jobs", "--search", "train").splitlines()[1].split()[:3] == [
        "default/train",
        "running",
        "2/2",
    ]
    assert "reschedule-pod  recovered" in clusterd("incidents", "--job", "train")
    assert "not the job's code" in clusterd("why", "train")
    assert "It ended as recovered" in clusterd("why", number)
    assert clusterd("why", "train-n1").startswith("Node train-n1 is faulty: GPU 3")
    assert clusterd("why", f"#{number}", "--json")["kind"] == "incident"


def test_a_time_from_a_table_can_be_given_back_in_any_zone(server, clusterd, monkeypatch):
    fail_job(server, "zoned")
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "JST-9")
        time.tzset()
        opened = clusterd("incidents", "--job", "zoned").splitlines()[1].split()[1]
    time.tzset()
    [incident] = clusterd("incidents", "--job", "zoned", "--since", opened, "--json")["items"]
    assert "No incidents" in clusterd("incidents", "--job", "zoned", "--until", opened)
    clusterd("acknowledge", str(incident["id"]))


def test_status_fails_while_something_needs_a_person(server, clusterd):
    number = fail_job(server, NASTY)["id"]
    shown = [
        clusterd("status", status=1),
        clusterd("incidents", "--needs-person"),
        clusterd("jobs"),
        clusterd("why", NASTY),
    ]
    assert f"incident {number} " in shown[0]
    for text in shown:
        assert "\\nforged\\x1b[2J[bold]" in text
        assert "\x1b" not in text
    clusterd("acknowledge", str(number))
    assert clusterd("status", "--json")["needs_person"] is False


def test_orders(server, clusterd):
    report(server, "idle")
    said = clusterd("isolate", "idle", "--for", "90m", "--reason", "new fan")
    assert said == "Node idle is isolated for 90 min.\n"
    until(lambda: "idle" in clusterd("nodes", "--withheld"))
    assert "new fan" in clusterd("why", "idle")
    clusterd("release", "idle")
    until(lambda: "idle" not in clusterd("nodes", "--withheld"))
    clusterd("pause", "--reason", "upgrade")
    assert "upgrade" in clusterd("status")
    clusterd("resume")
    assert "Paused" not in clusterd("status")


def test_several_nodes_are_previewed_isolated_and_waited_for(server, clusterd, monkeypatch):
    server.add_job("busy", Policy())
    until(lambda: items(server, "pods", node="busy-n1"))
    until(lambda: items(server, "nodes", search="busy-n1"))
    assert "there is no node 'typo'" in clusterd("isolate", "busy-n0", "typo", status=1)
    assert clusterd("isolate", "busy-n0", "busy-n1", "--dry-run").splitlines() == [
        "2 of 2 nodes would be isolated.",
        "  Node busy-n0 would be isolated. Jobs there: default/busy.",
        "  Node busy-n1 would be isolated. Jobs there: default/busy.",
    ]
    assert not items(server, "nodes", search="busy", withheld=True)

    ended = [events.PodGone(server.pods["busy", rank].pod.uid) for rank in range(2)]
    monkeypatch.setattr(orders, "time", SimpleNamespace(sleep=lambda _: server.tell(*ended)))
    assert "busy-n0: it runs default/busy" in clusterd("isolate", "busy-n0", "busy-n1", "--wait")
    assert len(items(server, "nodes", search="busy", withheld=True)) == 2
    assert "2 of 2 nodes are released" in clusterd("release", "busy-n0", "busy-n1", "--wait")
    assert "0 of 2 nodes" in clusterd("repair", "busy-n0", "busy-n1", status=1)


def test_a_long_list_takes_several_pages(server, clusterd):
    for number in range(520):
        server.add_node(f"many-{number:03}")
    until(lambda: items(server, "nodes", search="many-519"))
    until(lambda: len(clusterd("nodes", "--search", "many", "--json")["items"]) == 520)
    assert "raise --limit" in clusterd("nodes", "--limit", "510")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["why", "nobody"], 1, "there is no node, job or incident 'nobody'"),
        (["isolate", "nowhere"], 1, "there is no node 'nowhere'"),
        (["isolate"], 2, "give either"),
        (["release", "n1", "--incident", "1"], 2, "give either"),
        (["release", "--incident", "999"], 1, "there is no incident 999"),
        (["isolate", "--selector", " "], 2, "selector: "),
        (["isolate", "--selector", "rack=1"], 1, "have no labels"),
        (["repair", "n1", "--step", "drain"], 2, "step: "),
        (["incidents", "--job", "tarin"], 1, "there is no job 'tarin'"),
        (["incidents", "--node", "nowhere"], 1, "there is no node 'nowhere'"),
        (["nodes", "--health", "sick"], 2, "health: "),
        (["pause", "--for", "soon"], 2, "like 45s"),
        (["status", "--url", "ftp://host"], 2, "must be like http://"),
        (["status", "--url", "http://"], 2, "must be like http://"),
    ],
)
def test_errors_name_their_cause(clusterd, arguments, status, cause):
    assert cause in clusterd(*arguments, status=status)


def test_a_missing_token_or_server_is_explained(clusterd):
    assert "set CLUSTERD_TOKEN" in clusterd("pause", status=1, token="")
    assert "cannot reach" in clusterd("status", "--url", f"127.0.0.1:{free_port()}", status=1)


def test_an_address_that_is_nearly_right_is_explained(server, clusterd):
    assert "HTTP port" in clusterd("status", "--url", server.grpc, status=1)
    assert "without /api/v1" in clusterd("status", "--url", f"{server.url}/api/v1", status=1)


@pytest.mark.parametrize("command", ["config", "serve"])
@pytest.mark.parametrize(
    "setting",
    [
        "database=mysql://me:s3cret@host/db",
        "webhook_url=s3cret",
        "webhook_url=ftp://host/s3cret",
        "webhook_url=http://",
        "webhook_url=http://host:x/s3cret",
    ],
)
def test_a_bad_url_is_a_bad_setting_and_is_not_shown(clusterd, command, setting):
    said = clusterd(command, "--set", setting, status=2)
    assert f"{setting.partition('=')[0]} (from the command line): " in said
    assert "s3cret" not in said


def test_lemons_lists_a_node_with_a_fault(server, clusterd):
    report(server, "sour", Fault("79", Level.SEPARATE, unit="3"))
    until(lambda: "sour" in clusterd("lemons", "--since", "1h"))
    [lemon] = [one for one in clusterd("lemons", "--json")["items"] if one["node"] == "sour"]
    assert (lemon["faults"], lemon["repairs"], lemon["beyond_chance"]) == (1, 0, False)
    clusterd("release", "sour")
