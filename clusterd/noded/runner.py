"""Runs each probe on its own thread, and gives its readings to the tracker on the event loop."""

import asyncio
import copy
import logging
import time
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TypeVar

from clusterd.noded import probes
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.commands import RepairError
from clusterd.probing.machine import Machine
from clusterd.probing.probe import Probe
from clusterd.probing.queries import start_thread
from clusterd.probing.readings import AbsentError, ProbeError

REDISCOVERY_PERIOD = 60  # a driver may load after the agent has started
GRACE = 2  # lets a probe report its own timeout before we do

log = logging.getLogger(__name__)
T = TypeVar("T")


def in_thread(work: Callable[[], T]) -> "asyncio.Future[T]":
    return asyncio.wrap_future(start_thread(work))


class ProbeRunner:
    def __init__(
        self,
        machine: Machine,
        tracker: FaultTracker,
        kinds: Iterable[str],
        changed: Callable[[], None] = lambda: None,
    ) -> None:
        self.absent: dict[str, str] = {}  # kinds of probe that cannot run here, and why
        self.working: set[str] = set()
        self.unanswered = set(kinds)  # kinds, and then their probes, until they first answer
        self.first_round = asyncio.Event()
        self._kinds = tuple(self.unanswered)
        self._machine = machine
        self._tracker = tracker
        self._changed = changed
        self._awaiting_devices: set[str] = set()
        self._devices_listed = asyncio.Event()
        self._due: dict[str, asyncio.Event] = {}  # of each running probe
        self._pending: set[str] = set()
        self._running: dict[str, Probe] = {}
        self._next_reading: dict[str, asyncio.Future[None]] = {}  # done once that has ended
        self._may_open_devices = asyncio.Event()
        self._may_open_devices.set()
        self._at_devices: dict[str, asyncio.Future[None]] = {}  # the calls under way

    @property
    def is_fresh(self) -> bool:
        """Whether every probe has finished a reading that began after `read_now`."""
        return not (self._pending or self.unanswered)

    def read_now(self) -> None:
        self._pending = set(self._due)
        for due in self._due.values():
            due.set()

    async def read_afresh(self, kind: str = "") -> list[str]:
        """Has every probe, or those of a kind, read now. Returns the ones that do not answer."""
        with suppress(TimeoutError):
            async with asyncio.timeout(Probe.timeout + GRACE):
                await self.first_round.wait()
        wanted = [name for name in self._running if kind in ("", _kind(name))]
        readings = {name: asyncio.Future[None]() for name in wanted}
        self._next_reading |= readings
        for name in wanted:
            self._due[name].set()
        if readings:  # one that is under way must end first
            await asyncio.wait(readings.values(), timeout=2 * self._longest_call(wanted))
        return sorted({name for name in wanted if not readings[name].done()} | self.unanswered)

    @asynccontextmanager
    async def devices_closed(self) -> AsyncIterator[None]:
        """Keeps the probes away from the devices. Those of the host go on."""
        self._may_open_devices.clear()
        try:
            if calls := self._at_devices:
                await asyncio.wait(calls.values(), timeout=self._longest_call(calls))
            if calls:
                raise RepairError(f"probe {min(calls)} is stuck, and may hold the device")
            for name, probe in list(self._running.items()):
                if probes.may_open_devices(_kind(name)):
                    await in_thread(probe.close)
            yield
        finally:
            self._may_open_devices.set()

    def _longest_call(self, names: Iterable[str]) -> float:
        return max(self._running.get(name, Probe).timeout for name in names) + GRACE

    @asynccontextmanager
    async def _turn(self, name: str) -> AsyncIterator[None]:
        if not probes.may_open_devices(_kind(name)):
            yield
            return
        while not self._may_open_devices.is_set():
            await self._may_open_devices.wait()
        self._at_devices[name] = asyncio.Future()
        try:
            yield
        finally:
            self._at_devices.pop(name).set_result(None)

    async def run(self, once: bool = False) -> None:
        self._forget_other_than(lambda name: _kind(name) in self._kinds)
        self._note_progress()
        try:
            async with asyncio.TaskGroup() as group:
                for kind in self._kinds:
                    group.create_task(self._run_kind(kind, once))
        finally:
            self._machine.stop_tools()

    async def _run_kind(self, kind: str, once: bool) -> None:
        find = partial(probes.find, kind, self._machine)
        while True:
            try:
                async with self._turn(kind):
                    found = await self._call(kind, find, Probe.timeout, once)
            except Exception as error:
                self._failed(kind, error)
            else:
                names = {probe.name for probe in found}
                self._forget_other_than(lambda n: _kind(n) != kind or n in names)  # noqa: B023
                self._tracker.set_error(kind, "")
                self.absent.pop(kind, None)
                if not found:
                    self.absent[kind] = "not needed, or none is configured"
                self.unanswered = self.unanswered - {kind} | names
                await asyncio.gather(*(self._run_probe(probe, once) for probe in found))
            self.unanswered.discard(kind)
            self._note_progress()
            if once:
                return
            await asyncio.sleep(REDISCOVERY_PERIOD)

    async def _run_probe(self, probe: Probe, once: bool) -> None:
        if probe.needs_devices:
            self._awaiting_devices.add(probe.name)
            self._note_progress()
            with suppress(TimeoutError):
                async with asyncio.timeout(probe.timeout):
                    await self._devices_listed.wait()
        due = self._due[probe.name] = asyncio.Event()
        self._running[probe.name] = probe
        waiting: asyncio.Task[None] | None = None
        try:
            while await self._read(probe, once) and not once:
                # A wait cannot be interrupted, so it goes on beside a reading that was asked for.
                if not due.is_set() and (waiting is None or waiting.done()):
                    waiting = asyncio.create_task(self._wait(probe))
                await due.wait()
                due.clear()
        finally:
            if waiting:
                waiting.cancel()
            del self._due[probe.name], self._running[probe.name]
            if awaited := self._next_reading.pop(probe.name, None):
                awaited.set_result(None)
            self._pending.discard(probe.name)
        self._changed()

    async def _wait(self, probe: Probe) -> None:
        try:
            await self._call(probe.name, probe.wait, probe.period + probe.timeout)
        except Exception as error:
            self._failed(probe.name, error)
            await asyncio.sleep(probe.period)
        self._due[probe.name].set()

    async def _read(self, probe: Probe, once: bool) -> bool:
        """Takes one reading. Returns False if the probe's source turns out to be absent."""
        async with self._turn(probe.name):
            return await self._read_in_turn(probe, once)

    async def _read_in_turn(self, probe: Probe, once: bool) -> bool:
        awaited, is_whole = self._next_reading.get(probe.name), True
        probe_states = self._tracker.state.probe_states
        before = dict(probe_states.setdefault(probe.name, {}))
        state = copy.deepcopy(before)
        try:
            reading = await self._call(probe.name, lambda: probe.read(state), probe.timeout, once)
        except Exception as error:
            self._failed(probe.name, error)
            return not isinstance(error, AbsentError)
        else:
            released = before.keys() - probe_states[probe.name].keys()  # while it was reading
            probe_states[probe.name] = {k: v for k, v in state.items() if k not in released}
            self._tracker.take(probe.name, reading, time.time())
            self.working.add(probe.name)
            is_whole = not reading.partial
            if not (reading.partial or self._due[probe.name].is_set()):
                self._pending.discard(probe.name)
            return True
        finally:
            if awaited and is_whole and self._next_reading[probe.name] is awaited:
                self._next_reading.pop(probe.name).set_result(None)
            self.unanswered.discard(probe.name)
            self._note_progress()

    async def _call(
        self, name: str, work: Callable[[], T], limit: float, give_up: bool = False
    ) -> T:
        """Runs `work` on a thread. A hung call cannot be stopped: it is reported and awaited."""
        result = in_thread(work)
        try:
            await asyncio.wait([result], timeout=limit + GRACE)
            if not result.done():
                hung = ProbeError(f"no answer within {limit:g} s")
                if give_up:
                    raise hung
                self._failed(name, hung)
                self.unanswered.discard(name)
                self._note_progress()
            return await result
        finally:
            result.cancel()

    def _failed(self, name: str, error: Exception) -> None:
        self.working.discard(name)
        if isinstance(error, AbsentError) and not self._tracker.has_data_from(name):
            self.absent[name] = str(error)
            self._tracker.set_error(name, "")
        elif isinstance(error, AbsentError | ProbeError | OSError):
            self._tracker.set_error(name, str(error))
        else:
            log.debug("probe %s failed", name, exc_info=error)
            self._tracker.set_error(name, f"{type(error).__name__}: {error}")
        self._changed()

    def _forget_other_than(self, configured: Callable[[str], bool]) -> None:
        """Drops the faults and state of probes that are no longer configured."""
        state = self._tracker.state
        for name in {*state.conditions, *state.devices, *state.probe_states}:
            if not configured(name):
                self._tracker.forget(name)

    def _note_progress(self) -> None:
        self._machine.devices = self._tracker.seen
        if self._machine.devices or self.unanswered <= self._awaiting_devices:
            self._devices_listed.set()
        if not self.unanswered:
            self.first_round.set()
        self._changed()


def _kind(name: str) -> str:
    return name.partition(":")[0]
