import asyncio

import pytest

from clusterd.kubeclient import queue as module
from clusterd.kubeclient.api import UNREACHABLE, ApiError
from clusterd.kubeclient.queue import Priority, WriteQueue
from tests.support.waiting import eventually, running


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(module, "_LONGEST_PAUSE", 0.001)


def noting(log, name, *statuses):
    """An action that fails with each status in turn, and then succeeds."""
    left = list(statuses)

    async def action():
        log.append(name)
        if left:
            raise ApiError(left.pop(0), "refused")

    return action


async def test_recoveries_go_first_and_a_newer_write_replaces_one_that_waits():
    queue, log, answers = WriteQueue(rate=1000), [], []
    queue.submit("bulk", noting(log, "bulk"), Priority.BULK)
    queue.submit("raised", noting(log, "old"), Priority.BULK, lambda _: answers.append("old"))
    queue.submit("eviction", noting(log, "eviction"), Priority.EVICTION)
    queue.submit("health", noting(log, "health"), Priority.HEALTH)
    queue.submit("raised", noting(log, "new"), Priority.RECOVERY, lambda _: answers.append("new"))
    async with running(queue.run()):
        await eventually(lambda: len(log) == 4)
    assert log == ["new", "eviction", "health", "bulk"]
    assert answers == ["old", "new"]


async def test_health_does_not_wait_for_the_end_of_a_storm():
    queue, log = WriteQueue(rate=1000), []
    for number in range(10):
        queue.submit(f"pod-{number}", noting(log, "e"), Priority.EVICTION)
    for number in range(3):
        queue.submit(f"shard-{number}", noting(log, "H"), Priority.HEALTH)
    async with running(queue.run()):
        await eventually(lambda: len(log) == 13)
    assert "".join(log) == "eeeeHeeeeHeeH"


async def test_stuck_writes_hold_up_neither_recoveries_nor_overtake_their_own_key():
    queue, log, gate = WriteQueue(rate=1000), [], asyncio.Event()
    async with running(queue.run()):
        for number in range(50):
            queue.submit(str(number), gate.wait, Priority.BULK)
        await asyncio.sleep(0.01)
        queue.submit("0", noting(log, "second of its key"), Priority.RECOVERY)
        queue.submit("other", noting(log, "recovery"), Priority.RECOVERY)
        await eventually(lambda: log == ["recovery"])
        gate.set()
        await eventually(lambda: log == ["recovery", "second of its key"])


async def test_the_rate_is_limited():
    queue, log = WriteQueue(rate=0.001), []
    for number in range(5):
        queue.submit(str(number), noting(log, number), Priority.RECOVERY)
    async with running(queue.run()):
        await eventually(lambda: log)
        await asyncio.sleep(0.05)
    assert log == [0]


@pytest.mark.parametrize(
    ("statuses", "tries", "answer"),
    [
        ([UNREACHABLE, 429, 409, 500, 503] * 6, 31, ""),
        ([403, 401], 3, ""),
        ([403] * 50, 11, "refused"),
        ([422], 1, "refused"),
    ],
)
async def test_only_what_may_pass_is_tried_again(statuses, tries, answer):
    queue, log, answers = WriteQueue(rate=1000), [], []
    queue.submit("key", noting(log, "try", *statuses), Priority.BULK, answers.append)
    async with running(queue.run()):
        await eventually(lambda: answers)
    assert (len(log), answers) == (tries, [answer])
    assert not queue.holds("key")


async def test_in_a_flood_only_recoveries_are_written_unthrottled(monkeypatch):
    monkeypatch.setattr("clusterd.kubeclient.queue._REST_IN_A_FLOOD", 3600)
    queue, log = WriteQueue(rate=1000, is_flooded=lambda: True), []
    for name in ("first", "second"):
        queue.submit(name, noting(log, name), Priority.EVICTION)
    async with running(queue.run()):
        await eventually(lambda: log)
        queue.submit("urgent", noting(log, "urgent"), Priority.RECOVERY)
        await eventually(lambda: "urgent" in log)
    assert log == ["first", "urgent"]
