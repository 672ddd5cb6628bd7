"""Answers that a real API server gives only under stress, from a scripted one."""

import asyncio
import gc
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from clusterd.core.model.events import ProblemSeen
from clusterd.kubeclient import informer
from clusterd.kubeclient.api import CONFIG_MAPS, ApiError
from clusterd.kubeclient.informer import Informer, Selection
from clusterd.platforms.kubernetes.objects import ConfigMap
from clusterd.workloads.kinds.batch_job import BatchJob
from clusterd.workloads.kinds.volcano_job import VolcanoJob
from tests.support.kubernetes import connect
from tests.support.recording_engine import RecordingEngine
from tests.support.waiting import eventually, running


def item(name, version):
    return {"metadata": {"name": name, "uid": name, "resourceVersion": str(version)}}


def page(version, *names, more=""):
    metadata = {"resourceVersion": str(version), "continue": more}
    return web.json_response({"metadata": metadata, "items": [item(name, 1) for name in names]})


def changes(*pairs):
    return web.Response(text="".join(json.dumps({"type": t, "object": o}) + "\n" for t, o in pairs))


def refusal(status, **headers):
    return web.json_response({"message": f"refused with {status}"}, status=status, headers=headers)


async def connected(folder, server, engine):
    config = {
        "current-context": "a",
        "clusters": [{"name": "a", "cluster": {"server": str(server.make_url(""))}}],
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
    }
    (folder / "config").write_text(json.dumps(config))
    return await connect(folder / "config", engine)


@pytest.fixture
def play(tmp_path, monkeypatch):
    """Gives an informer these answers. Returns its names (`-` if deleted), queries and problems."""
    monkeypatch.setattr(informer, "_FIRST_PAUSE", 0.0001)
    monkeypatch.setattr(informer, "_BACKLOG_WAIT", 0.01)

    async def played(*answers):
        queries, deleted, engine, finished = [], [], RecordingEngine(), asyncio.Event()

        async def answer(request):
            kind = "check" if request.query.get("limit") == "1" else "list"
            queries.append(
                request.query.get("resourceVersion") or request.query.get("continue", kind)
            )
            if len(queries) <= len(answers):
                return answers[len(queries) - 1]
            quiet = web.StreamResponse()
            await quiet.prepare(request)
            await finished.wait()
            return quiet

        app = web.Application()
        app.router.add_get(CONFIG_MAPS.path(), answer)
        async with TestServer(app, host="127.0.0.1") as server:
            cluster = await connected(tmp_path, server, engine)
            maps = Informer(
                cluster.api, Selection(CONFIG_MAPS), ConfigMap, cluster.problems, engine.room
            )
            maps.listen(lambda old, new: new or deleted.append(old.metadata.name))
            async with running(maps.run()):
                await eventually(lambda: len(queries) > len(answers) and maps.current)
            finished.set()
            await cluster.api.aclose()
        names = sorted(maps.objects) + [f"-{name}" for name in deleted]
        return names, queries, [event.cause for event in engine.seen(ProblemSeen)]

    return played


async def test_a_watch_resumes_from_its_last_bookmark_also_after_a_429(play):
    names, queries, problems = await play(
        page(5, "a"),
        changes(("ADDED", item("b", 6)), ("BOOKMARK", {"metadata": {"resourceVersion": "9"}})),
        refusal(429, **{"Retry-After": "1"}),
        page(9),
    )
    assert (names, queries) == (["a", "b"], ["list", "5", "9", "check", "9"])
    assert problems == ["refused with 429", ""]


@pytest.mark.parametrize("end", [changes, lambda: refusal(503)], ids=["silent", "cut off"])
async def test_it_lists_again_if_the_cluster_has_gone_back_in_time(play, end):
    names, queries, _ = await play(page(100, "a", "b"), end(), page(99, "a"), page(99, "a", "c"))
    assert (names, queries) == (["a", "c", "-b"], ["list", "100", "check", "list", "99"])


async def test_a_quiet_watch_is_resumed_without_a_list(play):
    names, queries, _ = await play(page(99, "a", "b"), changes(), page(100, "a"))
    assert (names, queries) == (["a", "b"], ["list", "99", "check", "99"])


async def test_after_a_410_it_lists_again_and_finds_what_was_deleted(play):
    names, queries, problems = await play(
        page(5, "a", "b"),
        changes(("ERROR", {"code": 410, "message": "too old"})),
        page(7, "b", more="next"),
        refusal(410),
        page(8, "b", more="again"),
        page(8, "c"),
    )
    assert (names, queries) == (
        ["b", "c", "-a"],
        ["list", "5", "list", "next", "list", "again", "8"],
    )
    assert problems == []


async def test_neither_a_passing_404_nor_a_proxys_page_empties_the_cache(play):
    names, _, problems = await play(
        page(5, "a"), refusal(404), web.Response(text="<html>"), page(6, "a")
    )
    assert names == ["a"]
    assert "not an API server's" in problems[1]


async def test_asking_for_a_kind_that_is_absent_leaves_no_cycles_behind(play):
    def errors():
        return sum(type(one) is ApiError for one in gc.get_objects())

    gc.disable()
    try:
        before = errors()
        await play(*(refusal(404) for _ in range(10)), page(5, "a"))
        assert errors() - before <= 1
    finally:
        gc.enable()


async def test_a_watch_that_may_lag_loses_no_line(tmp_path, monkeypatch):
    monkeypatch.setattr("clusterd.kubeclient.api._PROMPT_LINES", (1e-9, 1))
    batches, taken = [], asyncio.Event()

    async def answer(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for number in range(5):
            taken.clear()
            await response.write(b"%d\n" % number)
            await taken.wait()
        return response

    app = web.Application()
    app.router.add_get("/watch", answer)
    async with TestServer(app, host="127.0.0.1") as server:
        api = (await connected(tmp_path, server, RecordingEngine())).api
        async with api.stream("/watch", {}, silence=60, may_lag=0.01) as stream:
            async for lines in stream:
                batches += lines
                taken.set()
        await api.aclose()
    assert batches == [b"0", b"1", b"2", b"3", b"4"]


async def test_a_cluster_without_volcano_does_not_hide_a_failing_watch_of_jobs(tmp_path):
    async def fail(_):
        return refusal(503, **{"Retry-After": "60"})

    app, engine = web.Application(), RecordingEngine()
    app.router.add_get(BatchJob.resource.path(), fail)
    async with TestServer(app, host="127.0.0.1") as server:
        cluster = await connected(tmp_path, server, engine)
        batch, volcano = cluster.kinds[BatchJob], cluster.kinds[VolcanoJob]
        async with running(batch.run()):
            await batch.tried.wait()
            async with running(volcano.run()):
                await volcano.listed.wait()
        await cluster.api.aclose()
    assert [event.cause for event in engine.seen(ProblemSeen)] == ["refused with 503"]
