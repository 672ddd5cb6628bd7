"""Splits each step of a rank into its own time and its waits for other ranks, from inside it.

A step runs from one update of the first optimiser to the next. The fork server loads this module,
so it imports little, and never torch.
"""

import contextlib
import ctypes
import functools
import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any

STAGE = "CLUSTERD_PIPELINE_STAGE"
SWITCH = "CLUSTERD_TIME_STEPS"
SLOTS = 4096
_OPTIMISERS = 4
_MARKS = 4000  # in a step; one with more is not timed
_UNREAD = 8  # steps that a device may be behind


class StepTimes(ctypes.Structure):
    """The latest steps, in shared memory. Step `n` is in slot `n % SLOTS`, and NaN if unknown."""

    _fields_ = [
        ("ended", ctypes.c_int64),
        ("written", ctypes.c_int64),  # fewer, while a device is behind its host
        ("stage", ctypes.c_int32),
        ("own", ctypes.c_float * SLOTS),
        ("waits", ctypes.c_float * SLOTS),
    ]


class HostClock:
    def mark(self) -> Any:
        return time.perf_counter()

    def has_passed(self, mark: Any) -> bool:
        return True

    def seconds(self, start: Any, end: Any) -> float:
        return float(end - start)


class DeviceClock(HostClock):
    """The host runs ahead of a device, so the marks go in its stream, and are read later."""

    def __init__(self, module: Any, device: Any) -> None:
        self._module, self._stream = module, module.current_stream(device)

    def mark(self) -> Any:
        if self._module.is_current_stream_capturing():
            return None
        event = self._module.Event(enable_timing=True)
        event.record(self._stream)
        return event

    def has_passed(self, mark: Any) -> bool:
        return mark is None or bool(mark.query())

    def seconds(self, start: Any, end: Any) -> float:
        return math.nan if start is None or end is None else start.elapsed_time(end) / 1000


class StepTimer:
    """Each step is a list of marks: its start, the start and end of each wait, and its end."""

    def __init__(self, times: StepTimes, clock: HostClock) -> None:
        self._times, self._clock = times, clock
        self._marks: list[Any] = []
        self._unread: deque[list[Any]] = deque()
        self._depth = 0

    def skip_step(self) -> None:
        self._marks = []

    def begin_wait(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._mark()

    def end_wait(self) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._mark()

    def _mark(self) -> None:
        if len(self._marks) > _MARKS:
            self._marks = []
        elif self._marks:
            self._marks.append(self._clock.mark())

    def end_step(self) -> None:
        times, unread, clock, now = self._times, self._unread, self._clock, self._clock.mark()
        unread.append([*self._marks, now] if len(self._marks) % 2 else [])
        self._marks, self._depth = [now], 0
        times.ended += 1
        while now is not None and unread:
            marks, own, waits = unread[0], math.nan, math.nan
            if marks and clock.has_passed(marks[-1]):
                waits = sum(map(clock.seconds, marks[1:-1:2], marks[2:-1:2]))
                own = max(clock.seconds(marks[0], marks[-1]) - waits, 0)
            elif marks and len(unread) <= _UNREAD:
                break
            unread.popleft()
            times.own[times.written % SLOTS], times.waits[times.written % SLOTS] = own, waits
            times.written += 1


class _Hooks:
    """Tells the timer of updates and waits. An error here must never reach the script."""

    def __init__(self, times: StepTimes) -> None:
        self._times, self._torch, self._pid = times, sys.modules["torch"], os.getpid()
        self.timer: StepTimer | None = None
        self._optimisers: list[int] = []
        self._thread, self._backward, self._stage = 0, -1, ""

    def updated(self, optimiser: Any, *_: object) -> None:
        if self._torch.compiler.is_compiling() or self._pid != os.getpid():
            return
        with contextlib.suppress(Exception):
            if id(optimiser) not in self._optimisers and len(self._optimisers) < _OPTIMISERS:
                self._optimisers.append(id(optimiser))
                self._attach(optimiser)
            if self.timer and id(optimiser) == self._optimisers[0]:
                self.timer.end_step()
                if (stage := os.environ.get(STAGE, "")) != self._stage:
                    self._stage, self._times.stage = stage, int(stage)

    def _attach(self, optimiser: Any) -> None:
        torch, groups = self._torch, optimiser.param_groups
        trained = [each for group in groups for each in group["params"] if each.requires_grad]
        # Any gradient shows that a backward pass is on, but some parameters may never get one.
        for parameter in {trained[0], trained[len(trained) // 2], trained[-1]}:
            parameter.register_post_accumulate_grad_hook(self._in_backward)
        if self.timer:
            return
        device, clock, dist = trained[0].device, HostClock(), torch.distributed
        if device.type != "cpu":
            module = torch.get_device_module(device)
            clock = DeviceClock(module, device)
            self._time(module.Stream, "wait_event", only=module.current_stream(device))  # FSDP2
        self._time(dist.Work, "wait")
        self._time(dist, "_broadcast_coalesced")  # DDP's buffers
        self.timer, self._thread = StepTimer(self._times, clock), threading.get_ident()

    def _time(self, owner: Any, name: str, only: object = None) -> None:
        wait, task = getattr(owner, name), self._torch._C._current_graph_task_id

        @functools.wraps(wait)
        def timed(*arguments: Any, **options: Any) -> Any:
            is_training = threading.get_ident() == self._thread or task() >= 0
            if not (is_training and (only is None or arguments[0] == only)):
                return wait(*arguments, **options)
            self._tell(StepTimer.begin_wait)
            try:
                return wait(*arguments, **options)
            finally:
                self._tell(StepTimer.end_wait)

        setattr(owner, name, self._torch.compiler.disable(timed))

    def _tell(self, news: Callable[[StepTimer], None]) -> None:
        if self.timer:
            with contextlib.suppress(Exception):
                news(self.timer)

    def _in_backward(self, _: object) -> None:
        if self._torch.compiler.is_compiling():
            return
        if 0 <= (task := self._torch._C._current_graph_task_id()) != self._backward:
            self._backward = task
            self._after_backward(self._last_gradient)

    def _last_gradient(self) -> None:
        """DDP queues its wait for the sums after this callback, and before the next one."""
        self._tell(StepTimer.begin_wait)
        self._after_backward(functools.partial(self._tell, StepTimer.end_wait))

    def _after_backward(self, callback: Callable[[], None]) -> None:
        with contextlib.suppress(Exception):
            self._torch.autograd.Variable._execution_engine.queue_callback(callback)


_installed: list[_Hooks] = []


def start(times: StepTimes) -> None:
    """Call it once torch is imported. Only the first call in a process counts."""
    is_off = os.environ.get(SWITCH, "").strip().lower() in ("0", "false", "off", "no")
    if not (_installed or is_off or os.environ.get("WORLD_SIZE") == "1"):
        _installed.append(hooks := _Hooks(times))
        sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook(hooks.updated)


def skip_step() -> None:
    for hooks in _installed:
        if hooks.timer:
            hooks.timer.skip_step()
