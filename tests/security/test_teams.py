"""A token for one namespace, or one job, against every route and parameter that there is."""

import re
from urllib.parse import quote

import httpx
import pytest
from sqlalchemy import func, select

from clusterd.access.identity import Identity, Role, TokenError
from clusterd.access.tokens import Keyring
from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Report
from clusterd.core.model.policy import Eviction
from clusterd.store import sight, tables
from clusterd.store.database import open_database
from clusterd.store.reading import reading
from clusterd.web import teams
from tests.support import fleet
from tests.support.reach import all_routes
from tests.support.security import Keys
from tests.support.server import Server
from tests.support.status_view import RESCHEDULED, SETTINGS, lost_gpu, report
from tests.support.story import Story
from tests.support.waiting import until

OTHER = "zebra"  # in every name that is the other team's


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Two teams' jobs share a node, which breaks. The other team also loses a node of its own."""
    folder = tmp_path_factory.mktemp("teams")
    keys, server = Keys(folder), Server(folder, **SETTINGS)
    server.add_job("ours", RESCHEDULED, namespace="vision")
    server.add_job("zebra-train", RESCHEDULED, namespace="zebra-lab")
    for job in server.jobs:
        server.place_pod(job, 1, "common")
    with server:
        for node in ("common", "zebra-train-n0"):
            report(server, node, lost_gpu(message=f"seen on {node}"))
        for job in server.jobs:
            until(lambda job=job: server.get("/api/v1/incidents", job=job)["items"], job)
        until(lambda: len(server.get("/api/v1/pods")["items"]) == 4, "the pods")
        server.command_line("pause", "--reason", "for zebra's deadline").check_returncode()
        server.settings["token_secrets_file"] = keys.secrets_file
        server.restart()
        server.keys = keys
        yield server
        assert "Traceback" not in server.log


def client(server, role, name, *namespaces):
    token = server.keys.token(role, name, namespaces=namespaces)
    headers = {"Authorization": f"Bearer {token}"}
    return httpx.Client(base_url=server.url, headers=headers, trust_env=False, timeout=60)


def questions(viewer):
    """Each route that reads: bare, and with the other team's names in each place that takes one."""
    document = viewer.get("/api/v1/openapi.json").json()["paths"]
    number = viewer.get("/api/v1/incidents?namespace=zebra-lab").json()["items"][0]["id"]
    names = ["zebra-train", "zebra-lab/zebra-train", "zebra-lab", "zebra-train-n0", str(number)]
    routes = {path for method, path in all_routes() if method == "GET"}
    assert routes > {re.sub(r"\{.*?\}", "1", p) for p, does in document.items() if "get" in does}
    for route in sorted(routes):
        if re.search(r"/1\b", route):
            for name in names:
                yield route, re.sub(r"/1\b", f"/{quote(name)}", route), {}
            continue
        documented = document.get(route) or document.get(f"/api/v1{route}", {})
        parameters = documented.get("get", {}).get("parameters", [])
        fixed = {"follow": "false", "after": "0"} if route.endswith("/feed") else {}
        yield route, route, fixed
        free = [one["name"] for one in parameters if "maxLength" in str(one["schema"])]
        for parameter in {*free, *(["q"] * ("search" in route))} - {"cursor"}:
            yield from ((route, route, fixed | {parameter: name}) for name in names)
        if any(one["name"] == "incident" for one in parameters):
            yield route, route, {"incident": str(number)}


def tells_of_the_other(answer, path, query):
    """What was asked may be repeated, as in a form or an error."""
    text = answer.text + answer.headers.get("location", "")
    for asked in (*query.values(), path.partition(OTHER)[1] + path.partition(OTHER)[2]):
        if OTHER in asked:
            text = text.replace(asked, "").replace(quote(asked, safe=""), "")
    return OTHER in text.lower()


@pytest.mark.parametrize("who", [("team", "ann", "vision", "empty"), ("job", "vision/ours")])
def test_no_route_tells_of_another_namespace(server, who):
    """Both are limited by the same means, so only the team tries every parameter."""
    with client(server, "viewer", "vi") as viewer, client(server, *who) as limited:
        answered, could_tell = set(), set()
        for route, path, query in questions(viewer):
            if who[0] == "job" and route in could_tell and path == route:
                continue
            answer = limited.get(path, params=query)
            assert answer.status_code < 500, (path, query)
            assert not tells_of_the_other(answer, path, query), (path, query)
            if answer.status_code == 403:
                continue
            answered.add(route)
            if route not in could_tell:
                whole = viewer.get(path, params=query, follow_redirects=True)
                could_tell |= {route} if tells_of_the_other(whole, path, query) else set()
        for method, path in all_routes():
            if method not in ("GET", "HEAD") and path.startswith("/api/"):
                assert limited.request(method, path, json={}).status_code == 403, path
    # All else that they are let into would have shown a leak, had there been one.
    of_no_job = {"/docs", "/api/v1/openapi.json", "/healthz", "/livez", "/static/icon.svg"}
    assert answered - could_tell - {"/sign-in"} == of_no_job
    assert not answered & {"/metrics", "/api/v1/summary", "/api/v1/nodes", "/faults"}


@pytest.mark.parametrize("who", [("team", "ann", "vision"), ("job", "ours")])
def test_their_own_is_all_there_and_the_totals_hold_nothing_else(server, who):
    with client(server, "viewer", "vi") as viewer, client(server, *who) as limited:
        for name in ("incidents", "journal", "pods"):
            own, told = (
                [item.get("id") or item["uid"] for item in answer.json()["items"]]
                for answer in (
                    viewer.get(f"/api/v1/{name}?job=ours"),
                    limited.get(f"/api/v1/{name}"),
                )
            )
            assert own == told != []
        whole, own = (one.get("/api/v1/costs").json()["total"] for one in (viewer, limited))
        assert whole["incidents"] > own["incidents"] == 1
        theirs, nobodys = (
            limited.get(f"/api/v1/jobs/{name}").text for name in ("zebra-train", "x")
        )
        assert theirs.replace("zebra-train", "x") == nobodys
        assert f"there is no job 'x', as far as {who[0]} {who[1]} may read" in nobodys
        assert limited.get("/api/v1/why?subject=ours").status_code == 200
        home = limited.get("/", follow_redirects=True)
        assert "vision/ours" in home.text
        assert "Paused" in home.text
        pages = ("/jobs", "/jobs/ours", "/incidents", "/costs", "/report", "/journal")
        links = {
            link
            for page in pages
            for link in re.findall(r'href="(/[^"]*)"', limited.get(page).text.replace("&amp;", "&"))
        }
        assert [link for link in links if limited.get(link).status_code >= 400] == []


def test_a_shared_rendering_stays_with_those_who_may_see_it(server):
    refresh = {"X-Refresh": "1"}
    with client(server, "viewer", "vi") as viewer, client(server, "team", "a", "vision") as team:
        assert OTHER in viewer.get("/jobs", headers=refresh).text
        assert OTHER not in team.get("/jobs", headers=refresh).text


def test_a_route_is_closed_until_it_is_listed(server):
    with client(server, "team", "ann", "vision") as team:
        document = team.get("/api/v1/openapi.json").json()["paths"]
        for path, does in document.items():
            if path.startswith("/api/") and "get" in does:
                status = team.get(re.sub(r"\{.*?\}", "1", path), params={"no": "such"}).status_code
                assert (status == 403) == (does["get"]["operationId"] not in teams.ROUTES), path


def test_the_command_makes_a_token_that_the_commands_take(server):
    token = server.command_line("token", "team", "ann", "-n", "vision,b").stdout.strip()
    listed = server.command_line("incidents", CLUSTERD_TOKEN=token).stdout
    assert "vision/ours" in listed
    assert OTHER not in listed


def test_every_table_is_limited_on_both_databases(database_url):
    with open_database(database_url) as database:
        fleet.fill(database, 1e9, nodes=3, incidents=80)
        with reading(database) as connection:
            sight.limit(connection, sight.Sight(("team-0",), job="team-1/run-1"))
            counts = {
                name: connection.scalar(select(func.count()).select_from(table.alias()))
                for name, table in tables.metadata.tables.items()
            }
        assert {n: c for n, c in counts.items() if c} == {
            "jobs": 3,
            "incidents": 30,
            "journal": 600,
            "runs": 3,
        }
        with reading(database) as connection:  # the same one, from the pool
            assert connection.scalar(select(func.count()).select_from(tables.jobs)) == 8


def test_a_token_keeps_its_namespaces_and_is_revoked_by_its_name():
    team, secrets = Identity(Role.TEAM, "ann", ("a", "b")), (b"s" * 32,)
    token = Keyring(secrets).issue(team)
    assert Keyring(secrets).verify(token, 0) == team
    with pytest.raises(TokenError, match="team ann is revoked"):
        Keyring(secrets, frozenset({Identity(Role.TEAM, "ann")})).verify(token, 0)
    for wrong in (team._replace(namespaces=()), team._replace(role=Role.VIEWER)):
        with pytest.raises(ValueError, match="a team's token takes"):
            Keyring(secrets).issue(wrong)


def test_a_lost_node_does_not_name_the_other_teams_pod_that_gave_it_away():
    story = Story(rescheduling=Rescheduling.ON)
    ours, theirs = (story.job(name, 1, 1, eviction=Eviction.FORCE) for name in ("ours", OTHER))
    story.post(events.AgentReported("node-0", Report()))
    theirs.crash(0)
    story.wait(120)
    assert "its agent is silent, and" in ours.incident.cause
    assert OTHER not in str(ours.incidents)
