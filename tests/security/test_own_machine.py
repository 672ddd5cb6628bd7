"""A server's own secret, and the commands of its user on its machine."""

import json
import shutil
import sqlite3
import stat
import threading
from contextlib import ExitStack, closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import grpc
import httpx
import pytest

from clusterd.access.identity import Identity, Role
from clusterd.access.refusals import PREFIX
from clusterd.cli.wiring.security import Security
from clusterd.rpc.callers import origin_of
from clusterd.rpc.server import make_server
from clusterd.settings import load
from clusterd.web.summary import LISTED
from tests.support.security import DIRECT, Keys, bearer
from tests.support.server import Server
from tests.support.waiting import until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    with Server(folder, token_secrets_file=Keys(folder).secrets_file) as running:
        yield running


def security(folder, address):
    return Security(load({"address": address, "database": f"{folder}/x.db"}, environ={}))


@pytest.mark.parametrize("address", ["127.0.0.1", "127.8.0.9", "::1", "::ffff:127.0.0.1"])
def test_on_loopback_nothing_is_asked_for(tmp_path, address):
    assert not security(tmp_path, address).http_auth.wants_token_to_read
    assert load({"address": address}, environ={}).cleartext == "open"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("address", ["192.0.2.1", "2001:db8::1"])
def test_beyond_loopback_a_secret_is_made_once(tmp_path, address):
    first, again = (security(tmp_path, address) for _ in range(2))
    assert first.http_auth.wants_token_to_read
    assert load({"address": address}, environ={}).cleartext == "pods"
    token = first.authenticator.keyring.value.issue(Identity(Role.VIEWER, "vi"))
    assert again.authenticator.recall(token) == Identity(Role.VIEWER, "vi")
    (made,) = tmp_path.iterdir()
    assert (made.name, stat.S_IMODE(made.stat().st_mode)) == ("clusterd.secrets", 0o600)


def test_its_own_secret_is_written_anew_and_a_new_one_is_announced(tmp_path, caplog):
    def start():
        caplog.clear()
        folder.mkdir(exist_ok=True)
        return security(folder, "192.0.2.1"), "earlier token is void" in caplog.text

    folder = tmp_path / "data"
    (running, is_announced), file = start(), folder / "clusterd.secrets"
    assert is_announced
    file.write_text(text := f"{file.read_text()}revoke viewer vi\n")
    running.authenticator.keyring.refresh()

    shutil.rmtree(folder)
    folder.touch()  # in the way, for a while
    running.authenticator.keyring.refresh()
    folder.unlink()
    running.authenticator.keyring.refresh()
    assert (file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (text, 0o600)

    with ExitStack() as until_the_end:
        running.keep_secret(until_the_end)
        file.unlink()
    assert (file.read_text(), start()[1]) == (text, False)


def test_a_given_secret_is_not_rewritten_and_commands_say_what_to_do(tmp_path):
    file = Keys(tmp_path).secrets_file
    with Server(tmp_path, token_secrets_file=file) as server:
        file.unlink()
        until(lambda: "stays in use" in server.log)
        for command in (["status"], ["token", "viewer", "vi"]):
            assert "restore that file" in server.command_line(*command).stderr
    assert not file.exists()


async def test_an_origin_names_the_owner_of_the_token(tmp_path):
    async def tell(request, context):
        return origin_of(context).encode()

    closed = security(tmp_path, "192.0.2.1")
    serving, methods = make_server([closed.guard]), {}
    methods["HealthCheck"] = grpc.unary_unary_rpc_method_handler(tell, bytes)
    serving.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Recover", methods)])
    target = f"127.0.0.1:{serving.add_insecure_port('127.0.0.1:0')}"
    token = closed.authenticator.keyring.value.issue(Identity(Role.AGENT, "n1"))
    await serving.start()
    async with grpc.aio.insecure_channel(target, DIRECT) as channel:
        call = channel.unary_unary("/Recover/HealthCheck")
        origins = await call(b""), await call(b"", metadata=bearer(token))
    await serving.stop(None)
    assert origins == (b"127.0.0.1", b"agent n1 (127.0.0.1)")


def test_commands_work_for_the_servers_user_and_for_no_other(server, tmp_path):
    assert server.command_line("pause", "--for=1s", LOGNAME="alice").returncode == 0
    token = server.command_line("token", "viewer", "vi").stdout.strip()
    headers = {"Authorization": f"Bearer {token}"}
    journal = httpx.get(f"{server.url}/api/v1/journal", headers=headers, trust_env=False)
    assert "alice (127.0.0.1)" in journal.text
    night = server.command_line("token", "operator", "night").stdout.strip()
    server.command_line("pause", "--for=1s", LOGNAME="alice", CLUSTERD_TOKEN=night)
    journal = httpx.get(f"{server.url}/api/v1/journal", headers=headers, trust_env=False)
    assert "night (as alice, 127.0.0.1)" in journal.text
    assert stat.S_IMODE((server.folder / "state/clusterd").stat().st_mode) == 0o700

    for command in (["status"], ["pause"], ["dashboard"], ["token", "viewer", "vi"]):
        other = server.command_line(*command, XDG_STATE_HOME=str(tmp_path))
        assert (other.stdout, bool(other.returncode)) == ("", True)
        assert "machine" in other.stderr
    assert "If it is stopped, give --secrets-file" in other.stderr


def test_local_commands_work_over_https_too(tmp_path):
    settings = Keys(tmp_path).settings
    del settings["tls_client_ca_file"]
    with Server(tmp_path, **settings) as server:
        assert server.command_line("nodes").returncode == 0
        assert server.command_line("dashboard").stdout.startswith("https://")


def test_no_token_goes_to_whoever_takes_a_dead_servers_port(tmp_path):
    class Squatter(BaseHTTPRequestHandler):
        def do_GET(self):
            heard.append(self.headers["Authorization"])
            self.send_error(404)

    heard = []
    with Server(tmp_path, token_secrets_file=Keys(tmp_path).secrets_file) as server:
        server.kill()
        with HTTPServer(("127.0.0.1", server.settings["http_port"]), Squatter) as squatter:
            threading.Thread(target=squatter.handle_request, daemon=True).start()
            server.command_line("status")
    assert heard == [None]


def test_the_link_signs_in_with_a_cookie_that_only_reads(server):
    link = json.loads(server.command_line("dashboard", "--json").stdout)["url"]
    operator = link.partition("#token=")[2]
    with httpx.Client(base_url=server.url, trust_env=False, timeout=60) as browser:
        assert browser.get(f"/sign-in?token={operator}").status_code == 422
        assert browser.get("/sign-in?token=%ff%0d%0a").status_code == 401
        assert browser.get("/").status_code == 401
        signed_in = browser.get(link, follow_redirects=True)
        assert (signed_in.status_code, signed_in.url.query) == (200, b"")
        assert "HttpOnly" in signed_in.history[0].headers["set-cookie"]
        (name,) = browser.cookies
        as_cookie = {"Cookie": f"{name}={operator}"}
        assert browser.post("/api/v1/resume", json={}, headers=as_cookie).status_code == 401
        as_header = {"Authorization": f"Bearer {operator}"}
        assert browser.post("/api/v1/pause", json={"seconds": 1}, headers=as_header).is_success


def test_an_open_server_needs_no_link(tmp_path):
    with Server(tmp_path) as server:
        assert server.command_line("dashboard").stdout == f"{server.url}/\n"


def test_a_refused_reader_is_shown_but_pushes_no_other_problem_out(server):
    def summary():
        return json.loads(server.command_line("status", "--json").stdout)

    elsewhere = httpx.HTTPTransport(local_address="127.0.0.41")
    with httpx.Client(transport=elsewhere, trust_env=False) as stranger:
        assert stranger.get(f"{server.url}/metrics").status_code == 401
    (shown,) = until(lambda: [p for p in summary()["problems"] if "127.0.0.41" in p["cause"]])
    assert "anonymous_view" in shown["cause"]
    with closing(sqlite3.connect(server.folder / "clusterd.db")) as database, database:
        insert = "INSERT INTO problems (subject, cause, since) VALUES (?, 'it failed', 1)"
        database.executemany(insert, [(f"Watch {number}",) for number in range(LISTED)])
    assert summary()["problem_count"] == LISTED + 1
    assert not any(one["subject"].startswith(PREFIX) for one in summary()["problems"])
