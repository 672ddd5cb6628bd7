"""Our own clients over mutual TLS, and files that change under a running server."""

import json
import shutil
import time

import grpc
import httpx
import pytest
from typer.testing import CliRunner

from clusterd.cli.app import app
from clusterd.cli.wiring import StartError
from clusterd.cli.wiring.security import Security
from clusterd.client import Client, ClientError
from clusterd.core.model.policy import Policy, Strategy
from clusterd.settings import SettingsError, load
from tests.support.agents import noded
from tests.support.ports import free_port
from tests.support.process import clean_environment
from tests.support.security import DIRECT, Authority, Keys, request_about, start, status, tls_target
from tests.support.server import Server
from tests.support.waiting import eventually, until

CHECK = "/grpc.health.v1.Health/Check"
SIGNALS = "/Recover/SubscribeProcessManageSignal"
WEBHOOK_SECRET = "T0PSECRETPATH"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    keys, port = Keys(folder), free_port()
    settings = keys.settings | {"cleartext": "off", "grpc_port": port, "log_level": "debug"}
    settings["webhook_url"] = f"http://127.0.0.1:{free_port()}/{WEBHOOK_SECRET}"
    with Server(folder, operator_token="fixed-s3cret", **settings) as running:
        running.keys, running.tls, running.closed_port = keys, tls_target(running.log), port
        running.add_job(
            "job", Policy(process_recovery=True, strategies=frozenset({Strategy.RECOVER}))
        )
        yield running


def get(server, path, token=None, context=None):
    keys = server.keys
    headers = {"Authorization": f"Bearer {token or keys.token('viewer', 'v')}"}
    context = context or keys.authority.context(keys.client)
    return httpx.get(
        server.url + path, headers=headers, verify=context, trust_env=False, timeout=60
    )


def clusterd(*arguments, **variables):
    return CliRunner().invoke(app, list(map(str, arguments)), env=variables)


async def is_served(server, credentials):
    async with grpc.aio.secure_channel(server.tls, credentials, DIRECT) as channel:
        return await status(channel, CHECK, b"") is grpc.StatusCode.OK


async def test_nothing_is_open_and_each_side_checks_the_other(server, tmp_path):
    keys, stranger = server.keys, Authority(tmp_path, "stranger")
    assert "open:" not in server.log
    assert await is_served(server, keys.authority.grpc(keys.client))
    assert not await is_served(server, keys.authority.grpc())
    assert not await is_served(server, keys.authority.grpc(stranger.issue("client")))
    assert not await is_served(server, stranger.grpc(keys.client))
    async with grpc.aio.insecure_channel(f"127.0.0.1:{server.closed_port}", DIRECT) as channel:
        assert await status(channel, CHECK, b"") is grpc.StatusCode.UNAVAILABLE

    assert get(server, "/metrics").status_code == 200
    assert get(server, "/metrics", context=keys.authority.context()).status_code == 403
    assert get(server, "/livez", "none", keys.authority.context()).status_code == 200
    with pytest.raises(httpx.TransportError):
        get(server, "/livez", context=keys.authority.context(stranger.issue("client")))


def test_a_training_client_recovers_only_its_own_job(server, monkeypatch, tmp_path):
    token_file = tmp_path / "token"
    token_file.write_text(server.keys.token("job", "default/job") + "\r\n", encoding="utf-8-sig")
    variables = {"MINDX_SERVER_IP": "127.0.0.1", "CLUSTERD_TOKEN_FILE": str(token_file)}
    variables["CLUSTERD_GRPC_TLS_PORT"] = server.tls.rpartition(":")[2]
    for name, value in (server.keys.variables | variables).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ClientError, match="job default/job may not speak for 'other'"):
        Client(job="other", server_timeout=0)
    with Client(job="job") as client:
        client.report_fault([8])
        assert client.receive(60).type == "stopTrain"
        token_file.write_text(server.keys.token("viewer", "rotated"))
        client._server_timeout = 0
        with pytest.raises(ClientError, match="viewer rotated may not call"):
            client.report_stopped()
    token_file.unlink()
    with pytest.raises(ClientError, match=f"cannot read {token_file}"):
        Client(job="job")


def test_an_agent_and_an_operator_use_the_tokens_that_the_command_prints(server, tmp_path):
    keys = server.keys

    def variables(*whose):
        made = clusterd("token", *whose, "--secrets-file", keys.secrets_file, "--for", "1h")
        return keys.variables | {"CLUSTERD_TOKEN": made.stdout, "CLUSTERD_URL": server.url}

    flags = "--server", server.tls, "--node", "n9", "--state-dir", tmp_path, "--virtual-devices", 1
    with noded(*flags, env=clean_environment(**variables("agent", "n9"))):
        until(lambda: get(server, "/api/v1/nodes/n9").is_success, "the agent's report")
    viewer, operator = variables("viewer", "vi"), variables("Operator", "night-shift")
    assert "n9" in clusterd("nodes", **viewer).stdout
    assert "viewer vi may not make changes" in clusterd("isolate", "n9", **viewer).stderr
    assert "mismatch" in clusterd("nodes", **viewer, CLUSTERD_SERVER_NAME="other.example").stderr
    assert clusterd("isolate", "n9", **operator).exit_code == 0
    [entry] = get(server, "/api/v1/journal?kind=operator").json()["items"]
    assert "night-shift (as " in entry["text"]


async def test_a_revoked_token_loses_its_streams_and_a_broken_file_changes_nothing(server):
    keys, subscribe = server.keys, request_about(SIGNALS, "job")
    token, viewer = keys.token("job", "job"), keys.token("viewer", "leaver")
    context = keys.authority.context(keys.client)
    headers = {"Authorization": f"Bearer {viewer}"}
    async with (
        keys.channel(server.tls) as channel,
        httpx.AsyncClient(verify=context, trust_env=False, headers=headers, timeout=60) as web,
        web.stream("GET", f"{server.url}/api/v1/feed") as feed,
    ):
        for method in ("/Recover/Init", "/Recover/Register"):
            assert await status(channel, method, subscribe, token=token) is grpc.StatusCode.OK
        stream = start(channel, SIGNALS, subscribe, token=token)
        await stream.initial_metadata()
        keys.secrets_file.write_text(f"{keys.secret} oops\n")
        await eventually(lambda: "secrets:1: a line is a secret" in server.log)
        assert not stream.done()
        assert get(server, "/metrics", viewer).is_success

        revoked = "revoke job job\r\nREVOKE Viewer leaver # has left\r\n"
        keys.secrets_file.write_text(f"{'n' * 32}\r\n{keys.secret}\r\n{revoked}")
        with pytest.raises(grpc.aio.AioRpcError, match="no longer valid"):
            async for _ in stream:
                pass
        server.add_node("wakes-the-feed")
        assert b"event: state" in await feed.aread()
    assert "revoked" in get(server, "/metrics", viewer).text
    assert "expired" in get(server, "/metrics", keys.token("viewer", "v", int(time.time()))).text


def test_no_secret_is_shown(server):
    keys, token = server.keys, server.keys.token("operator", "op")
    paths = "/", "/metrics", "/api/v1/summary", "/api/v1/journal", "/api/v1/openapi.json", "/docs"
    shown = [get(server, path, token).raise_for_status().text for path in paths]
    shown += [get(server, "/", wrong).text for wrong in (token + "0", keys.secret)]
    settings = server.settings | {"database": "postgresql://u:dbs3cret@db/x?sslpassword=dbs3cret"}
    flags = [f"--set={name}={value}" for name, value in settings.items()]
    shown += [clusterd("config", *flags).stdout, clusterd("config", "--json", *flags).stdout]
    assert json.loads(shown[-1])["operator_token"]["value"] == "***"
    key = keys.server[1].read_text().splitlines()[1]
    for secret in (keys.secret, token[-64:], "fixed-s3cret", "dbs3cret", WEBHOOK_SECRET, key):
        assert not any(secret in text for text in (server.log, *shown))


async def test_certificates_are_replaced_without_a_restart(server, tmp_path):
    keys, successor = server.keys, Authority(tmp_path, "successor")
    old, (cert, key) = keys.authority.grpc(keys.client), successor.issue("server")
    old_client, new_client = successor.context(keys.client), successor.issue("client")
    async with keys.channel(server.tls) as earlier:
        assert await status(earlier, CHECK, b"") is grpc.StatusCode.OK
        shutil.copy(cert, keys.server[0])
        await eventually(lambda: "the key is another certificate's" in server.log)
        assert await is_served(server, old)
        assert get(server, "/livez").is_success

        for made, served in ((key, keys.server[1]), (successor.cert, keys.authority.cert)):
            shutil.copy(made, served)
        await eventually(lambda: is_served(server, successor.grpc(new_client)))
        assert await status(earlier, CHECK, b"") is grpc.StatusCode.OK
    assert not await is_served(server, successor.grpc(keys.client))
    assert get(server, "/metrics", context=successor.context(new_client)).is_success
    with pytest.raises(httpx.TransportError):
        get(server, "/metrics", context=old_client)
    # The other tests may come after this one.
    keys.client = new_client
    keys.variables |= {"CLUSTERD_CERT_FILE": str(new_client[0])}
    keys.variables |= {"CLUSTERD_KEY_FILE": str(new_client[1])}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"tls_cert_file": "junk", "tls_key_file": "junk"}, "cannot use junk and junk"),
        ({"tls_cert_file": "junk"}, "go together"),
        ({"tls_client_ca_file": "junk"}, "needs tls_cert_file"),
        ({"token_secrets_file": "junk"}, "junk:1: a line is a secret"),
        ({"token_secrets_file": "missing"}, "cannot read missing"),
        ({"operator_token": " "}, "blank"),
        ({"cleartext": False}, "would have no port"),
        ({"managed_secret": "a/b"}, "needs --platform kubernetes"),
        ({"managed_secret": "b"}, "NAMESPACE/NAME"),
        ({"report_namespaces": "ops, *"}, "'\\*' is not the name of a namespace"),
        ({"address": "192.0.2.1", "database": "junk/x.db"}, "cannot make junk/clusterd.secrets"),
        ({"service_accounts": "job=*"}, "needs --platform kubernetes"),
        ({"service_accounts": "admin=a/b"}, "is not ROLE=NAMESPACE/NAME"),
        ({"trusted_callers": "10.0.0.0/8, everyone"}, "'everyone' does not appear"),
    ],
)
def test_a_defence_that_cannot_work_stops_the_start(tmp_path, monkeypatch, settings, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "junk").write_text("short")
    with pytest.raises((SettingsError, StartError), match=cause):
        Security(load(settings, environ={}))
