import pytest

from tests.support.server import Server
from tests.support.status_view import api, items


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Host": "rebound.example", "Sec-Fetch-Site": "same-origin"},
        {"X-Forwarded-For": "192.0.2.7"},
        {"Content-Type": "text/plain"},
    ],
    ids=str,
)
def test_other_sites_and_proxied_callers_cannot_write(server, headers):
    with api(server) as client:
        answer = client.post("/pause", json={}, headers=headers)
    assert answer.status_code == (422 if "Content-Type" in headers else 403)
    assert items(server, "journal", kind="operator") == []


def test_once_there_is_a_token_everyone_needs_it(tmp_path):
    with Server(tmp_path, operator_token="s3cret") as server, api(server) as client:
        for order in ("isolate", "release", "pause", "resume", "acknowledge"):
            for offered in (b"", b"Bearer wrong", b"Bearer \xe9", b"Basic s3cret"):
                answer = client.post(order, json={}, headers={"Authorization": offered})
                assert (answer.status_code, answer.headers["www-authenticate"]) == (401, "Bearer")
        assert client.post("pause", json={}, headers={"Authorization": "Bearer s3cret"}).is_success
        assert server.get("/api/v1/summary")["pause"]
        assert "s3cret" not in server.log
