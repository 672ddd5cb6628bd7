"""The running agent: it saves the tracker's state and sends its reports to the server."""

import asyncio
import logging
import signal
import socket
import time
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from clusterd.core.model.faults import Device, ReleasedFault, Report
from clusterd.noded.folder import Folder, FolderError, InUseError
from clusterd.noded.link import Link
from clusterd.noded.repair.orders import Orders
from clusterd.noded.repair.steps import Steps
from clusterd.noded.rules import Rules
from clusterd.noded.runner import ProbeRunner, in_thread
from clusterd.noded.state import SavedState
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.commands import RepairError
from clusterd.probing.machine import Machine
from clusterd.probing.readings import ProbedDevice
from clusterd.wire.agent_pb2 import AgentOrders

FIRST_ROUND_WAIT = 5
SAVE_SPACING = 1
SAVE_WAIT = 10  # an order is not run long after it came
QUIET_SAVE_SPACING = 30  # for counters and the log's position, which are safe to read again
STATE = "state"  # the name under which the folder's errors are reported
FIRST_VIRTUAL_BUS = 0x10

log = logging.getLogger(__name__)


def virtual_devices(count: int, resource: str) -> tuple[ProbedDevice, ...]:
    buses = [f"0000:{FIRST_VIRTUAL_BUS + index:02x}:00" for index in range(count)]
    return tuple(
        ProbedDevice(Device(str(index), "virtual", bus, resource, virtual=True), bus)
        for index, bus in enumerate(buses)
    )


class Agent:
    def __init__(
        self,
        machine: Machine,
        folder: Folder,
        link: Link,
        kinds: Iterable[str],
        virtual: tuple[ProbedDevice, ...] = (),
    ) -> None:
        folder.lock()
        self._folder = folder
        self._link = link
        self._lost_state = ""
        state = self._restore().on_boot(machine.boot)
        self._tracker = FaultTracker(Rules(machine.config), state, virtual)
        self._tracker.set_error(STATE, self._lost_state)
        self._runner = ProbeRunner(machine, self._tracker, kinds, self._changed)
        self._steps = Steps(machine, self._tracker, self._runner, self._save_for_repair)
        self._orders = Orders(self._steps, self._tracker, self._save_for_repair, self._repaired)
        self._serial = machine.serial
        self._report = Report()
        self._expiry: asyncio.TimerHandle | None = None
        self._unsaved = asyncio.Event()
        self._saved = b""
        self._saving: asyncio.Future[None] | None = None

    def _restore(self) -> SavedState:
        try:
            return self._folder.load()
        except FolderError as error:
            self._lost_state = f"faults held before this start are lost: {error}"
            with suppress(OSError):
                self._lost_state += f"; it is kept as {self._folder.set_aside()}"
            return SavedState()

    async def run(self) -> None:
        """Runs until SIGTERM or SIGINT."""
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        try:
            releases = await asyncio.start_unix_server(self._serve_release, self._folder.socket)
        except OSError as error:
            raise FolderError(f"cannot write to the state folder: {error.strerror}") from None
        async with releases, asyncio.TaskGroup() as group:
            jobs = (self._runner.run, self._keep_saving, self._keep_reporting, self._orders.run)
            tasks = [group.create_task(job()) for job in jobs]
            await stop.wait()
            for task in tasks:
                task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(5):
                await self._save()

    async def _keep_reporting(self) -> None:
        # A report made before the probes' first readings would be a false all-clear.
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_ROUND_WAIT):
                await self._runner.first_round.wait()
        for name in self._runner.unanswered:
            self._tracker.set_error(name, "no answer yet")
        self._changed()
        self._unsaved.set()
        await self._link.run(self)

    def repair(self, order: AgentOrders.Repair) -> None:
        self._orders.take(order)

    def withdraw(self, order: str) -> None:
        self._orders.withdraw(order)

    def _repaired(self, order: str, error: str) -> None:
        self._changed()
        self._link.answer_repair(order, error)

    def release_and_read(self, releases: list[ReleasedFault]) -> None:
        if releases:
            self._tracker.take_releases(releases, time.time())
            self._unsaved.set()
        if not self._report.probe_errors:  # or a reading could clear the error of a hung wait
            self._runner.read_now()
        self._changed()

    def _changed(self) -> None:
        now = time.time()
        self._tracker.expire(now)
        if self._expiry:
            self._expiry.cancel()
        if (expiry := self._tracker.next_expiry) is not None:
            self._expiry = asyncio.get_running_loop().call_later(expiry - now, self._changed)
        report = self._tracker.report()
        report = replace(report, steps=self._steps.permitted(report.devices), serial=self._serial)
        if report != self._report:
            self._link.offer(report)
            _log_changes(self._report, report)
            self._report = report
            self._unsaved.set()
        if report.probe_errors:
            self._link.decline()
        elif self._runner.is_fresh:
            self._link.answer()

    async def _keep_saving(self) -> None:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(QUIET_SAVE_SPACING):
                    await self._unsaved.wait()
            self._unsaved.clear()
            await self._save()
            await asyncio.sleep(SAVE_SPACING)

    async def _save_for_repair(self) -> None:
        try:
            async with asyncio.timeout(SAVE_WAIT):
                problem = await self._save()
        except TimeoutError:
            problem = f"no answer within {SAVE_WAIT} s"
        if problem:
            raise RepairError(f"the agent cannot store the order: {problem}")

    async def _save(self) -> str:
        """Returns the error, if any.

        The log's position is saved with the faults read up to it, so a crash loses neither.
        """
        while self._saving and not self._saving.done():
            await asyncio.wait([self._saving])
        state = msgspec.json.encode(self._tracker.state)
        if state == self._saved:
            return ""
        self._saved, problem = b"", ""  # the file may change even if this call is cancelled
        self._saving = in_thread(lambda: self._folder.save(state))
        try:
            await asyncio.shield(self._saving)
        except OSError as error:
            problem = str(error)
            self._tracker.set_error(STATE, f"cannot save, so a restart may forget faults: {error}")
        else:
            self._saved = state
            self._tracker.set_error(STATE, self._lost_state)
        self._changed()
        return problem

    async def _serve_release(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with suppress(OSError, ValueError, TimeoutError):
            async with asyncio.timeout(5):
                what = await reader.readline()
            released = self._tracker.release(what.decode().strip())
            self._changed()
            writer.write(msgspec.json.encode(released))
            await writer.drain()
        writer.close()


def release(machine: Machine, folder: Folder, what: str) -> list[str]:
    """Has the running agent release faults, or edits the saved state if none runs."""
    try:
        try:
            folder.lock()
        except InUseError:
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(10)
                connection.connect(folder.socket)
                connection.sendall(f"{what}\n".encode())
                return msgspec.json.decode(connection.makefile("rb").read(), type=list[str])
        tracker = FaultTracker(Rules(machine.config), folder.load())
        released = tracker.release(what)
        folder.save(msgspec.json.encode(tracker.state))
    except (OSError, ValueError) as error:
        raise FolderError(f"cannot release: {error}") from None
    return released


def _log_changes(old: Report, new: Report) -> None:
    before = {fault.key: fault for fault in old.faults}
    for fault in new.faults:
        if before.pop(fault.key, None) != fault:
            log.warning(
                "%s: %s, %s: %s", fault.subject, fault.code, fault.level.meaning, fault.message
            )
    for fault in before.values():
        log.info("%s: %s has ended", fault.subject, fault.code)
    for probe, cause in sorted(set(new.probe_errors) - set(old.probe_errors)):
        log.warning("probe %s: %s", probe, cause)
