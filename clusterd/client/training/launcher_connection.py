"""A rank's connection to its launcher."""

import faulthandler
import os
import queue
import signal
import socket
import threading
from collections.abc import Callable
from typing import Any, Self

import msgspec

from clusterd import step_timer, watcher
from clusterd.client import rank_protocol
from clusterd.client.rank_protocol import (
    PREEMPTIONS,
    Connection,
    Halt,
    Order,
    Progress,
    RankConfig,
    Report,
    Run,
    Save,
    SaveTogether,
)

# Sockets that were being opened at the moment of a halt are cut by the next round.
_ABORT_PERIOD = 0.05


class LauncherConnection:
    def __init__(
        self, config: RankConfig, report: Report, set_halted: Callable[[bool], None]
    ) -> None:
        for descriptor in config.descriptors:
            os.set_inheritable(descriptor, False)
        connection, progress, stack, self.copies = config.descriptors
        self.config, self.progress = config, Progress.in_file(progress)
        step_timer.start(watcher.Sight.in_file(progress).times)  # also under --no-python
        self._connection, self._report = Connection(socket.socket(fileno=connection)), report
        self._set_halted = set_halted
        self.orders: queue.SimpleQueue[Run | Save] = queue.SimpleQueue()
        self.is_told_to_save = False
        self._parked, self._lock, self._pid = threading.Event(), threading.Lock(), os.getpid()
        faulthandler.register(rank_protocol.STACK_SIGNAL, stack, all_threads=True)
        self._connection.send(report)
        for number in PREEMPTIONS if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:
                signal.signal(number, self._signalled)
        threading.Thread(target=self._listen, name="clusterd-orders", daemon=True).start()

    @classmethod
    def from_environment(cls, report: Report, set_halted: Callable[[bool], None]) -> Self | None:
        """Returns None if no launcher started this process."""
        text = os.environ.pop(rank_protocol.VARIABLE, "")
        return cls(msgspec.json.decode(text, type=RankConfig), report, set_halted) if text else None

    def _signalled(self, number: int, _: object) -> None:
        if os.getpid() == self._pid and self._report.in_loop:
            # The main thread may have been in the middle of a report.
            threading.Thread(target=lambda: self.update(signalled=number), daemon=True).start()
        elif number == signal.SIGTERM:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)

    def _listen(self) -> None:
        decoder: msgspec.json.Decoder[Order] = msgspec.json.Decoder(Order)
        for order in self._connection.messages(decoder):
            self.is_told_to_save |= isinstance(order, SaveTogether)
            if isinstance(order, Run):
                self._parked.clear()
                self._set_halted(False)
                self.is_told_to_save = False
            if isinstance(order, Run | Save):
                self.orders.put(order)
            while isinstance(order, Halt) and self._report.in_loop:
                self._set_halted(True)
                if self._parked.wait(_ABORT_PERIOD):
                    break

    def update(self, **changes: Any) -> None:
        with self._lock:
            report = msgspec.structs.replace(self._report, **changes)
            if report != self._report:
                self._report = report
                self._connection.send(report)

    def park(self, **changes: Any) -> None:
        self._parked.set()
        self.update(parked=True, **changes)
