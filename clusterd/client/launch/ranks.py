"""One rank's process, from its launcher's side."""

import json
import math
import os
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Mapping
from functools import partial

import msgspec

from clusterd import watcher
from clusterd.client import rank_protocol
from clusterd.client.launch.fork_server import PASSED, ForkServer, Post
from clusterd.client.launch.output import say
from clusterd.client.launch.plan import Plan
from clusterd.client.launch.stillness import Stillness
from clusterd.client.rank_protocol import (
    PREEMPTIONS,
    Connection,
    Halt,
    Progress,
    RankConfig,
    Report,
    Run,
    Save,
    SaveTogether,
)
from clusterd.wire.launch_pb2 import LauncherStatus

# A rank that only waited in a collective comes out within milliseconds.
_PARK_WAIT = 3
_STACK_WAIT = 2
_STACK_SETTLE = 0.4  # a dump comes in many small writes, and a busy machine may pause it
# A process that is stuck in a driver may never end.
_KILL_WAIT = 10
_STACK_BYTES = 1 << 20
_STACK_LINES = 60
# A scheduler that signals every process of a job may come to the launcher last.
_SIGNAL_WAIT = 1


def anonymous_file() -> int:
    if hasattr(os, "memfd_create"):  # conda's builds of Python may lack it
        return os.memfd_create("clusterd")
    with tempfile.TemporaryFile(dir="/dev/shm") as file:
        return os.dup(file.fileno())


class RankProcess:
    def __init__(
        self,
        plan: Plan,
        fork_server: ForkServer,
        post: Post,
        variables: Mapping[str, str],
        streams: Mapping[int, int],
        copies: int,
    ) -> None:
        self.report: Report | None = None  # None unless the script names its state
        self.exit_code: int | None = None
        self._fork_server, self._flags = fork_server, plan.flags
        self._number = variables["RANK"]
        self._halted_at: float | None = None
        self._kill_at = self._abandon_at = self._signalled_at = math.inf
        self._signals: set[int] = set()
        self._told: set[Save | SaveTogether] = set()
        self._hung = self._excused = self._had_raised = False
        self._died_of = 0  # the signal that it caught, and was killed for
        self._stack: tuple[str, ...] = ()
        self._stack_grew_at = 0.0
        self._stack_file, progress_file = anonymous_file(), anonymous_file()
        self.sight = watcher.Sight.in_file(progress_file)
        self.stillness = Stillness(self.sight, plan.flags.hang_timeout, plan.flags.start_timeout)
        self.progress = Progress.in_file(progress_file)
        self.progress.allow(plan.flags.start_timeout)
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours)
        config = RankConfig(PASSED, plan.flags.hang_timeout, plan.flags.start_timeout)
        files = theirs.fileno(), progress_file, self._stack_file, copies
        passed = dict(zip(PASSED, files, strict=True))
        watch = PASSED[1], PASSED[2], rank_protocol.STACK_SIGNAL, plan.flags.hang_timeout
        private = {
            rank_protocol.VARIABLE: msgspec.json.encode(config).decode(),
            watcher.VARIABLE: json.dumps([*watch, rank_protocol.VARIABLE]),
        }
        with theirs:
            self._key = fork_server.spawn(
                plan.how,
                plan.flags.command,
                {**variables, **private},
                {**passed, **streams},
                self._ended,
            )
        os.close(progress_file)
        threading.Thread(target=self._listen, args=[post], daemon=True).start()

    def _listen(self, post: Post) -> None:
        for report in self._connection.messages(msgspec.json.Decoder(Report)):
            post(partial(setattr, self, "report", report))

    def _ended(self, code: int) -> None:
        self.exit_code = code
        if self._hung:
            self._stack = self._read_stack()
            say("\n  ".join([f"rank {self._number} hung, and was killed", *self._stack]))
        os.close(self._stack_file)
        self._connection.close()

    def _read_stack(self) -> tuple[str, ...]:
        """Returns the main thread's stack, innermost frame last. That thread is dumped last."""
        dump = os.pread(self._stack_file, _STACK_BYTES, 0).decode(errors="replace")
        frames = dump.strip().rpartition("\n\n")[2].splitlines()[1:]
        ours = ("<frozen runpy>", "launch/fork_server_main.py")
        frames = [frame.strip() for frame in frames if not any(name in frame for name in ours)]
        return tuple(reversed(frames[:_STACK_LINES]))

    @property
    def is_alive(self) -> bool:
        return self.exit_code is None

    @property
    def is_parked(self) -> bool:
        return self.is_alive and not self._signals and bool(self.report and self.report.parked)

    @property
    def has_halted(self) -> bool:
        return self.is_parked or self.is_gone

    @property
    def is_gone(self) -> bool:
        return not self.is_alive or time.monotonic() > self._abandon_at

    @property
    def holds_state(self) -> bool:
        report = self.report
        return self.is_parked and bool(report and report.holds_state and not report.why_restarts)

    @property
    def has_saved_together(self) -> bool:
        report = self.report
        return bool(report and report.saved_step is not None and not report.can_save)

    @property
    def can_save_together(self) -> bool:
        if not (report := self.report) or report.can_save or not report.can_save_together:
            return False
        is_out = report.parked or report.save_error or not report.in_loop
        return self.is_alive and not (is_out or self._signals or self.progress.is_overdue)

    @property
    def _has_raised(self) -> bool:
        """Whether the script has ended with an exception that is not the launcher's doing."""
        is_ours = self._signals or self._excused
        return self._had_raised if is_ours else bool(self.sight.error)

    def look(self) -> None:
        if self.is_alive and not (self.report or self._signals):
            self.stillness.look()

    def awaits_launchers_signal(self) -> bool:
        """Waits to see whether a signal was for the whole job. If not, the rank dies of it."""
        number = (self.report and self.report.signalled) or -(self.exit_code or 0)
        if number not in PREEMPTIONS or self._signals or self._excused:
            return False
        self._signalled_at = min(self._signalled_at, time.monotonic())
        if time.monotonic() < self._signalled_at + _SIGNAL_WAIT:
            return True
        if self.is_alive:
            self._died_of = number
            self.kill()
        return False

    def excuse(self) -> None:
        """Notes that the launcher was told to stop, so the rank's end is no fault."""
        if self.is_alive or -(self.exit_code or 0) in PREEMPTIONS:
            self._had_raised, self._excused = self._has_raised, True

    def _signal(self, number: int) -> None:
        if self.is_alive and number not in self._signals:
            self._had_raised = self._has_raised
            self._signals.add(number)
            self._fork_server.signal(self._key, number)

    def kill(self) -> None:
        self._abandon_at = min(self._abandon_at, time.monotonic() + _KILL_WAIT)
        self._signal(signal.SIGKILL)

    def terminate(self, grace: float, number: int) -> None:
        """Sends the signal, and SIGKILL after `grace`. The caller repeats this until it ends."""
        self._kill_at = min(self._kill_at, time.monotonic() + grace)
        self._signal(number)
        self._signal(signal.SIGCONT)
        if time.monotonic() >= self._kill_at or (self.report and self.report.signalled):
            self.kill()

    def halt(self, grace: float, number: int) -> None:
        """Parks the rank, or else terminates it. The caller repeats this until it has halted."""
        now = time.monotonic()
        if not self.is_alive:
            return
        if self._hung:
            if (stack := self._read_stack()) != self._stack:
                self._stack, self._stack_grew_at = stack, now
            if now >= self._kill_at or (stack and now >= self._stack_grew_at + _STACK_SETTLE):
                self.kill()
        elif self._signals or not self.report:
            self.terminate(grace, number)
        elif self.has_saved_together:
            self.kill()
        elif self.report.why_restarts:
            self._ask_for_stack() if self.progress.is_overdue else self.kill()
        elif not self.report.in_loop:
            self._ask_for_stack() if self.progress.is_overdue else self.terminate(grace, number)
        elif self._halted_at is None:
            self._halted_at = now
            self._connection.send(Halt())
        elif not self.is_parked and now > self._halted_at + _PARK_WAIT and self.progress.is_overdue:
            self._ask_for_stack()

    def blame_if_missing(self) -> None:
        """Takes a rank for hung if it stands still, but not in a collective."""
        if self.is_alive and not (self._signals or self.stillness.waits_in):
            self._ask_for_stack()

    def _ask_for_stack(self) -> None:
        self._hung, self._kill_at = True, time.monotonic() + _STACK_WAIT
        self._signal(rank_protocol.STACK_SIGNAL)
        self._signal(signal.SIGCONT)  # a frozen process must run to answer

    def tell_once(self, order: Save | SaveTogether) -> None:
        if order not in self._told:
            self._told.add(order)
            self._connection.send(order)

    def rejoin(self, order: Run) -> None:
        assert self.report is not None
        self._halted_at, self._told = None, set()
        self.report = msgspec.structs.replace(
            self.report,
            parked=False,
            stepped=False,
            error="",
            stack=(),
            save_error=None,
            saved_step=None,
        )
        self.progress.allow(self._flags.start_timeout)
        self._connection.send(order)

    def _state(self) -> str:
        if not self.is_gone:
            stepped = self.report.stepped if self.report else self.sight.trains
            return "parked" if self.is_parked else "training" if stepped else "started"
        if self._hung:
            return "hung"
        if self._died_of or (self._has_raised and not self.sight.lost_peers):
            return "dead"
        code = self.exit_code or 0
        if self._signals and (code >= 0 or -code in self._signals):
            return "stopped"
        if code and (self._excused or self._has_raised or self.has_saved_together):
            return "stopped"
        return "dead" if code else "done"

    def status(self) -> LauncherStatus.Rank:
        report, sight = self.report or Report(), self.sight
        status = LauncherStatus.Rank(
            state=self._state(),
            holds_state=self.holds_state,
            exit_code=-self._died_of or self.exit_code or 0,
            error=report.error,
            stack=report.stack,
            save_error=report.save_error,
        )
        if not self.report and self.stillness.is_overdue:
            status.waits_in = self.stillness.waits_in
            status.may_be_working = self.stillness.may_be_working
        if self._hung and self.is_gone:
            status.stack[:] = self._stack
        elif self._has_raised and self.is_gone and not report.error:
            status.stack[:] = [*sight.read("stack").splitlines(), sight.read("error")]
            status.error = "" if sight.lost_peers else sight.read("error")
        elif status.waits_in:
            status.stack[:] = sight.read("stack").splitlines()
        return status
