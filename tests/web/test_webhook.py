"""Where a message goes, and in which form."""

import asyncio
from types import SimpleNamespace

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from prometheus_client import CollectorRegistry, Counter

from clusterd.core.model.incidents import Incident
from clusterd.core.model.records import Changes
from clusterd.store.announcements import Due, News
from clusterd.store.database import open_database
from clusterd.store.sql import SqlStore
from clusterd.web import webhook
from clusterd.web.backend import Backend
from tests.support.waiting import running

INCIDENT = Incident(1, 5, "a \x1b[2J cause\n" + "x" * 30_000, node="n1")


@pytest.fixture
async def first_message(tmp_path, monkeypatch):
    """Given the variables, returns who got it, and its body. The proxy passes nothing on."""
    heard = asyncio.Queue()

    def listening(name):
        async def handle(request):
            heard.put_nowait((name, await request.json()))
            return web.Response()

        return RawTestServer(handle, host="127.0.0.1")

    async def send(**variables):
        for name in ("http_proxy", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.upper(), raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value.format(proxy=proxy.make_url("")))
        attempts = Counter("attempts", "", ["result"], registry=CollectorRegistry())
        backend = Backend(SimpleNamespace(), database)
        hook = webhook.Webhook(backend, str(receiver.make_url("/hook")), attempts, 0)
        async with running(hook.run()), asyncio.timeout(60):
            return await heard.get()

    with open_database(str(tmp_path / "clusterd.db")) as database:
        SqlStore(database).commit(Changes(incidents={1: INCIDENT}))
        async with listening("receiver") as receiver, listening("proxy") as proxy:
            yield send


@pytest.mark.parametrize(
    ("variables", "first"),
    [
        ({}, "receiver"),
        ({"HTTP_PROXY": "{proxy}"}, "proxy"),
        ({"HTTP_PROXY": "{proxy}", "NO_PROXY": "127.0.0.1"}, "receiver"),
    ],
)
async def test_the_usual_variables_choose_a_proxy(first_message, variables, first):
    name, body = await first_message(**variables)
    assert (name, body["id"], "attachments" in body) == (first, "1-opened", False)
    assert body["text"].isprintable() and len(body["text"]) <= 1024


async def test_teams_gets_a_card_beside_the_fields(first_message, monkeypatch):
    monkeypatch.setattr(webhook, "TEAMS_HOSTS", ("127.0.0.1",))
    _, body = await first_message()
    (attachment,) = body["attachments"]
    assert (body["type"], body["incident"]["id"]) == ("message", 1)
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["type"] == "AdaptiveCard"
    assert attachment["content"]["body"][0]["text"] == body["text"]


@pytest.mark.parametrize(
    ("host", "is_teams"),
    [
        ("prod-01.westus.LOGIC.azure.com:443", True),
        ("default1.2.environment.api.powerplatform.com", True),
        ("example.com/.logic.azure.com", False),
    ],
)
def test_the_host_tells_teams(host, is_teams):
    told = webhook.message(News.OPENED, Due(INCIDENT, [], False))
    assert ("attachments" in webhook.body(told, f"https://{host}/workflows/1")) == is_teams
