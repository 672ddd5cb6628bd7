"""Each kind of caller against each HTTP route."""

import base64
import re
import types

import httpx
import pytest
from starlette.routing import Mount

from clusterd.access.addresses import Addresses
from clusterd.access.authenticator import Authenticator
from clusterd.access.door import Door
from clusterd.web.view import StatusView
from tests.support.secured_cluster import account_token

PROBES = {(method, path) for method in ("GET", "HEAD") for path in ("/healthz", "/livez")}


def leaves(routes, prefix=""):
    for route in routes:
        if isinstance(route, Mount):
            yield "GET", f"{route.path}/icon.svg"
        elif inner := getattr(route, "original_router", None):
            yield from leaves(inner.routes, prefix + route.include_context.prefix)
        else:
            path = re.sub(r"\{.*?\}", "1", prefix + route.path)
            yield from ((method, path) for method in route.methods)


@pytest.fixture(scope="module")
def routes():
    door = Door(Authenticator(), Addresses(), None, False)
    app = StatusView(types.SimpleNamespace(standing_by=False), None, door)._app
    found = set(leaves(app.routes))
    assert found > {("POST", "/api/v1/pause"), ("GET", "/metrics"), ("GET", "/nodes/1"), *PROBES}
    return found


def reached(cluster, routes, authorization, has_certificate=True):
    keys = cluster.keys
    with httpx.Client(
        base_url=cluster.server.url.replace("http", "https"),
        verify=keys.authority.context(keys.client if has_certificate else None),
        headers={"Authorization": authorization} if authorization else {},
        trust_env=False,
        timeout=60,
    ) as client:
        # No route knows this field, so an order that is let in changes nothing.
        wrong = {"no": "such"}
        return {
            (method, path)
            for method, path in routes
            if client.request(method, path, params=wrong, json=wrong).status_code not in (401, 403)
        }


def basic(token):
    return f"Basic {base64.b64encode(f'anyone:{token}'.encode()).decode()}"


def reads(routes):
    return {(method, path) for method, path in routes if method in ("GET", "HEAD")}


@pytest.mark.parametrize("role", ["agent", "job"])
def test_agents_and_jobs_reach_only_the_probes(cluster, routes, role):
    assert reached(cluster, routes, f"Bearer {cluster.keys.token(role, 'node-a')}") == PROBES


@pytest.mark.parametrize("offered", ["", "Bearer wrong", b"Bearer \xe9", "Basic !", basic("a.b.c")])
def test_so_do_strangers(cluster, routes, offered):
    assert reached(cluster, routes, offered) == PROBES


def test_a_viewer_reads_all_and_changes_nothing(cluster, routes):
    for token in (cluster.keys.token("viewer", "vi"), account_token(cluster, "a", "monitor")):
        assert reached(cluster, routes, f"Bearer {token}") == reads(routes)


def test_an_operator_needs_a_certificate_and_a_browsers_password_only_reads(cluster, routes):
    token = cluster.keys.token("operator", "op")
    assert reached(cluster, routes, f"Bearer {token}") == routes
    assert reached(cluster, routes, f"Bearer {token}", has_certificate=False) == PROBES
    assert reached(cluster, routes, basic(token)) == reads(routes)
