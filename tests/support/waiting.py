"""Waits for a condition, with a limit that suits a loaded machine."""

import asyncio
import inspect
import time
from contextlib import asynccontextmanager, suppress


def until(condition, what="a condition", within=90):
    """Returns the condition's first true value."""
    began = time.monotonic()
    while not (value := condition()):
        waited = time.monotonic() - began
        assert waited < within, f"waited {within} s for {what}: still {value!r}"
        time.sleep(_pause(waited))
    return value


def _pause(waited):
    """Asking less often as time passes leaves the processor to what is waited for."""
    return min(0.01 + waited / 10, 0.15)


async def eventually(look, seconds=60):
    """Returns what `look` gives, once that is true and it raises no AssertionError."""
    began = time.monotonic()
    while True:
        try:
            seen = look()
            seen = await seen if inspect.isawaitable(seen) else seen
            assert seen, f"still {seen!r} after {seconds} s"
            return seen
        except AssertionError:
            if time.monotonic() - began > seconds:
                raise
        await asyncio.sleep(_pause(time.monotonic() - began))


@asynccontextmanager
async def running(*coroutines):
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        for task in tasks:
            with suppress(asyncio.CancelledError):
                await task
