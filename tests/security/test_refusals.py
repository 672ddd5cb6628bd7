"""What a refused caller can make the server show, and for how long."""

import asyncio

import pytest

from clusterd.access import refusals
from clusterd.access.refusals import Refusals, Remedy
from tests.support.waiting import eventually

CALLS, TOKENS = Remedy("calls", "List them."), Remedy("tokens", "Make new ones.")


class Watched(Refusals):
    def __init__(self):
        super().__init__(lambda: self.now)
        self.now, self.told = 0, []
        self.listeners.append(lambda *problem: self.told.append(problem))

    async def shows(self, **causes):
        wanted = {f"Refused {name}": cause for name, cause in causes.items()}
        await eventually(lambda: {k: v for k, v in dict(self.told).items() if v} == wanted)


@pytest.fixture
def shown(monkeypatch):
    monkeypatch.setattr(refusals, "UPDATE_PERIOD", 0.01)
    return Watched()


async def test_a_flood_is_one_problem_and_hides_no_other(shown):
    shown.note(TOKENS, "agent", "expired")
    for number in range(10_000):
        shown.note(CALLS, f"c{number}")
    assert len(shown.told) == 1
    await shown.shows(
        calls="c9995, c9996, c9997, c9998, c9999 and others. List them.",
        tokens="agent (expired). Make new ones.",
    )
    assert len(shown.told) == 2


async def test_a_caller_that_goes_on_causes_no_more_writes(shown):
    for number in range(10):
        shown.note(CALLS, "c", "method" * 1000, about=str(number))
        await asyncio.sleep(refusals.UPDATE_PERIOD)
    ((_, cause),) = shown.told
    assert len(cause) < 200


async def test_an_address_has_its_latest_reasons_and_pushes_no_other_out(shown):
    shown.note(CALLS, "a")
    for number in range(100):
        shown.note(CALLS, "b", str(number))
    await shown.shows(calls="a, b (96), b (97), b (98), b (99) and others. List them.")


async def test_a_refusal_is_hidden_when_the_caller_gets_in_or_gives_up(shown):
    shown.note(CALLS, "a", about="job-1")
    shown.note(CALLS, "b", about="job-1")
    shown.withdraw("a", "job-1")
    shown.withdraw("b", "job-2")
    await shown.shows(calls="b. List them.")
    shown.now = refusals.SHOWN_FOR
    await shown.shows()
    shown.note(CALLS, "a")
    await shown.shows(calls="a. List them.")
