"""On a server with no platform, each refused caller is shown with advice that admits it."""

import json

import grpc
import httpx
import pytest

from clusterd.access.identity import as_job_name
from clusterd.rpc.scopes import Scopes
from clusterd.wire.agent_pb2 import AgentMessage
from clusterd.wire.agent_pb2_grpc import NodeAgentsStub
from tests.support.process import ServerProcess
from tests.support.reach import AGENT
from tests.support.security import DIRECT, REFUSALS, Keys, bearer, request_about, status
from tests.support.waiting import eventually, until

(REPORT,), ATTEND = AGENT, "/clusterd.v1.Launchers/Attend"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    return Keys(tmp_path_factory.mktemp("keys"))


@pytest.fixture(scope="module")
def server(tmp_path_factory, keys):
    settings = {"token_secrets_file": keys.secrets_file, "anonymous_view": True}
    folder = tmp_path_factory.mktemp("advice")
    with ServerProcess(folder, ["serve"], settings | {"cleartext": "pods"}) as running:
        until(lambda: "gRPC on" in running.log, "the server")
        yield running


def shown(server):
    problems = json.loads(server.command_line("status", "--json").stdout)["problems"]
    return "\n".join(one["cause"] for one in problems)


async def is_refused(server, method, subject, token=""):
    async with grpc.aio.insecure_channel(server.grpc, DIRECT) as channel:
        return (
            await status(channel, method, request_about(method, subject), token=token) in REFUSALS
        )


async def test_each_caller_at_an_address_is_shown_with_its_reason(server, keys):
    assert await is_refused(server, REPORT, "n1")
    assert await is_refused(server, ATTEND, "other")
    assert await is_refused(server, ATTEND, "other", keys.token("job", "llm"))
    reasons = "the role agent", "the role job", "job llm may not speak for 'other'"
    await eventually(lambda: all(map(shown(server).__contains__, reasons)))
    assert "service_accounts" not in shown(server)

    assert not await is_refused(server, ATTEND, "other", keys.token("job", "other"))
    await eventually(lambda: list(map(shown(server).__contains__, reasons)) == [True, False, False])


def test_a_refused_order_is_not_told_to_open_reading(server):
    assert httpx.post(f"{server.url}/api/v1/pause", json={}, trust_env=False).status_code == 401
    until(lambda: "`clusterd token operator" in shown(server))
    assert "anonymous_view" not in shown(server)


async def test_the_journal_names_an_agent_once(server, keys):
    fault = {"code": "79", "level": "SeparateNPU", "part": "device", "unit": "0", "since": 5}
    async with grpc.aio.insecure_channel(server.grpc, DIRECT) as channel:
        call = NodeAgentsStub(channel).Attend(metadata=bearer(keys.token("agent", "n2")))
        await call.write(AgentMessage(node="n2", report={"faults": [fault]}))
        await eventually(lambda: "(from the node's agent at 127.0.0.1)" in server.log)


async def test_a_server_without_a_secret_asks_for_one_first(tmp_path):
    with ServerProcess(tmp_path, ["serve"], {"cleartext": "pods"}) as server:
        until(lambda: "gRPC on" in server.log, "the server")
        assert await is_refused(server, ATTEND, "llm")
        until(lambda: "token_secrets_file" in shown(server))


@pytest.mark.parametrize(
    ("name", "refused"), [("default/new", False), ("default/old", True), ("other/new", True)]
)
async def test_a_token_may_name_a_job_as_it_will_be_listed(server, keys, name, refused):
    assert await is_refused(server, ATTEND, "new", keys.token("job", name)) is refused


@pytest.mark.parametrize("job", ["llm", "_My run_7.", "x" * 100, "_"])
def test_the_listed_name_is_the_one_that_a_launcher_gives(job):
    assert Scopes(has_platform=False).covers(f"default/{as_job_name(job)}", job, or_service=False)
