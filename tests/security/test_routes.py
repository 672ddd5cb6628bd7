"""Each kind of caller against each HTTP route."""

import base64

import httpx
import pytest

from tests.support.reach import OPEN, PROBES, all_routes, routes_reached
from tests.support.secured_cluster import account_token


@pytest.fixture(scope="module")
def routes():
    return all_routes()


def reached(cluster, routes, authorization, has_certificate=True):
    keys = cluster.keys
    with httpx.Client(
        base_url=cluster.server.url.replace("http", "https"),
        verify=keys.authority.context(keys.client if has_certificate else None),
        headers={"Authorization": authorization} if authorization else {},
        trust_env=False,
        timeout=60,
    ) as client:
        return routes_reached(client, routes)


def basic(token):
    return f"Basic {base64.b64encode(f'anyone:{token}'.encode()).decode()}"


def reads(routes):
    return {(method, path) for method, path in routes if method in ("GET", "HEAD")} | OPEN


def test_agents_reach_only_the_probes_and_the_sign_in(cluster, routes):
    assert reached(cluster, routes, f"Bearer {cluster.keys.token('agent', 'node-a')}") == OPEN


@pytest.mark.parametrize("offered", ["", "Bearer wrong", b"Bearer \xe9", "Basic !", basic("a.b.c")])
def test_strangers_reach_only_the_probes_and_the_sign_in(cluster, routes, offered):
    assert reached(cluster, routes, offered) == OPEN


def test_a_viewer_reads_all_and_changes_nothing(cluster, routes):
    for token in (cluster.keys.token("viewer", "vi"), account_token(cluster, "a", "monitor")):
        assert reached(cluster, routes, f"Bearer {token}") == reads(routes)


def test_an_operator_needs_a_certificate_and_a_browsers_password_only_reads(cluster, routes):
    token = cluster.keys.token("operator", "op")
    assert reached(cluster, routes, f"Bearer {token}") == routes
    assert reached(cluster, routes, f"Bearer {token}", has_certificate=False) == PROBES
    assert reached(cluster, routes, basic(token)) == reads(routes)
