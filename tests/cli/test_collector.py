import asyncio
import gc
import platform
import weakref

import psutil
import pytest

from clusterd.cli import collector
from tests.support.waiting import eventually, running


class Loop:
    def __init__(self):
        self.itself = self


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(collector, "LONGEST_PERIOD", 0)
    monkeypatch.setattr(collector, "COUNT_PERIOD", 0.01)


@pytest.mark.parametrize(("pause_a_second", "settled"), [(0, 0.5), (0.02, 0.1), (1, 0.05)])
def test_young_objects_are_collected_as_often_as_keeps_the_pause_short(pause_a_second, settled):
    period = 0.3
    for _ in range(5):
        period = collector.next_period(period, period * pause_a_second)
    assert period == pytest.approx(settled)


async def test_an_old_cycle_is_freed_once_memory_has_grown(monkeypatch, hurried):
    blocks, usual = [10**6], gc.get_threshold()
    monkeypatch.setattr(collector.sys, "getallocatedblocks", lambda: blocks[0])
    calls = [0]
    async with running(collector.Collector(lambda: calls[0]).run()):
        await asyncio.sleep(0)
        cycle = Loop()
        gc.collect(1)
        old, young = weakref.ref(cycle), weakref.ref(Loop())
        del cycle
        await eventually(lambda: young() is None)
        assert old() is not None
        calls[0] = 5000
        blocks[0] *= 2
        await asyncio.sleep(0.05)
        assert old() is not None, "new callers explain the growth"
        calls[0] = 0
        await eventually(lambda: old() is None)
    assert gc.get_threshold() == usual


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators need no asking")
async def test_memory_that_is_freed_between_what_stays_goes_back_to_the_system(hurried):
    pieces = [b"x" * (1 << 16) for _ in range(1024)]
    pieces = pieces[15::16]
    before = psutil.Process().memory_info().rss
    async with running(collector.Collector().run()):
        await eventually(lambda: psutil.Process().memory_info().rss < before - (32 << 20))
