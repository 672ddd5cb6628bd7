"""The sign-in form and an authenticating proxy, without a browser."""

import time

import httpx
import pytest

from clusterd.access.proxy import read_grants
from clusterd.access.tokens import expiry_of
from tests.support.security import Keys
from tests.support.server import Server
from tests.support.status_view import RESCHEDULED

PROXY = "127.0.0.7"
ROLES = "operator=sre, Viewer = All Staff, team/vision=org:cv, team/speech=user:zoë"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    keys = Keys(folder := tmp_path_factory.mktemp("sign-in"))
    settings = {"token_secrets_file": keys.secrets_file, "operator_token": "s3cret"}
    server = Server(folder, proxy_addresses=PROXY, proxy_roles=ROLES, **settings)
    for space in ("vision", "speech", "other"):
        server.add_job(space, RESCHEDULED, namespace=space)
    with server:
        server.keys = keys
        yield server
        assert "Traceback" not in server.log


def browser(server, source="127.0.0.1", headers=()):
    transport = httpx.HTTPTransport(local_address=source)
    headers = [("Accept", "text/html"), *headers]
    return httpx.Client(base_url=server.url, transport=transport, headers=headers, timeout=60)


def as_user(server, user, groups="", source=PROXY, more=()):
    headers = [("X-Forwarded-User", user.encode()), ("X-Forwarded-Groups", groups), *more]
    return browser(server, source, headers)


@pytest.mark.parametrize("is_fixed", [False, True])
def test_an_operators_cookie_only_reads_and_lapses(server, is_fixed):
    soon = int(time.time()) + 600
    token = "s3cret" if is_fixed else server.keys.token("operator", "op", soon)
    with browser(server) as client:
        assert client.post("/sign-in", data={"token": token}).status_code == 303
        assert "Signed in as" in client.get("/").text
        (cookie,) = client.cookies.values()
        stolen = {"Authorization": f"Bearer {cookie}"}
        assert client.post("/api/v1/pause", json={}, headers=stolen).status_code == 403
    assert soon < expiry_of(cookie) < soon + 43_200 if is_fixed else expiry_of(cookie) == soon


def test_the_form_leads_only_to_this_server_and_takes_only_its_own_posts(server):
    token = server.keys.token("team", "ann", namespaces=("vision",))
    with browser(server) as client:
        refused = client.get("/jobs/a%20b?x=1")
        assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
        assert 'value="/jobs/a%20b?x=1"' in refused.text
        foreign = {"Origin": "http://other.example"}
        for path in ("/sign-in", "/sign-out"):
            assert client.post(path, data={"token": token}, headers=foreign).status_code == 403
        for role in ("agent", "job"):
            form = {"token": server.keys.token(role, "vision")}
            assert "is not for a browser" in client.post("/sign-in", data=form).text
        assert client.post("/sign-in", content=b"token=\xff").status_code == 401
        assert not client.cookies
        for then in ("//other.example", "/\\other.example", "/\t/other.example", "http://x", "/a"):
            answer = client.post("/sign-in", data={"token": token, "then": then})
            assert answer.headers["location"] == ("/a" if then == "/a" else "/")
        assert "(team), for vision only" in client.get("/jobs").text


@pytest.mark.parametrize(
    ("user", "groups", "seen"),
    [
        ("al", "x, All Staff", {"vision", "speech", "other"}),
        ("al", "org:cv", {"vision"}),
        ("zoë", "org:cv", {"vision", "speech"}),
        ("al", "", None),
        ("sre", "", None),
    ],
)
def test_a_proxys_user_sees_what_their_groups_may(server, user, groups, seen):
    with as_user(server, user, groups, more=[("Authorization", "Bearer its.own.token")]) as client:
        answer = client.get("/api/v1/jobs")
        if seen is None:
            assert answer.json()["error"]["message"] == f"proxy_roles gives {user} no role"
        else:
            assert {job["namespace"] for job in answer.json()["items"]} == seen
        assert client.post("/api/v1/pause", json={}).status_code == 403


def test_a_proxys_operator_needs_no_token_and_is_named_in_the_journal(server):
    with as_user(server, "olga", "sre") as client:
        page = client.get("/").text
        assert "<strong>olga</strong> (operator)" in page
        assert 'name="token"' not in page
        assert "Sign out" not in page
        foreign = {"Sec-Fetch-Site": "cross-site"}
        assert client.post("/api/v1/pause", json={}, headers=foreign).status_code == 403
        assert client.post("/api/v1/pause", json={}).is_success
        assert client.get("/api/v1/summary").json()["pause"]["who"] == f"olga ({PROXY})"


def test_only_the_proxy_is_believed_and_only_about_one_user(server):
    with as_user(server, "olga", "sre", source="127.0.0.1") as stranger:
        assert stranger.get("/api/v1/jobs").status_code == 401
    with as_user(server, "olga", "sre", more=[("X-Forwarded-User", "al")]) as twice:
        assert twice.get("/api/v1/jobs").status_code == 403
    with as_user(server, "al", "user:zoë".encode()) as posing:
        assert posing.get("/api/v1/jobs").status_code == 403


@pytest.mark.parametrize("text", ["", "admin=sre", "viewer", "viewer/a=b", "team/a="])
def test_wrong_roles_are_named(text):
    with pytest.raises(ValueError, match=r"is not viewer=GROUP|names no group"):
        read_grants(text)
