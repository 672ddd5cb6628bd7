"""Watches a script that marks no steps, from inside its rank, and tells the launcher what it sees.

The fork server uses it, so it imports little. It never imports torch, and waits for the script to.
"""

import contextlib
import ctypes
import faulthandler
import gc
import json
import mmap
import os
import re
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType, TracebackType
from typing import Any, Self

from clusterd import step_timer

VARIABLE = "CLUSTERD_RANK_WATCH"

_OFFSET = mmap.ALLOCATIONGRANULARITY  # in the file of the rank's progress
_STACK_LINES = 60
# Start-up has collectives too, so they count as training only after this many looks saw new ones.
_BUSY_LOOKS = 10
_FLIGHT_RECORDERS = ("_dump_fr_trace_json", "_dump_nccl_trace_json")
_LOST_PEERS = re.compile(
    r"Connection (closed|reset) by peer|gloo[/\\]transport|ncclRemoteError|remote process exited"
)


class Sight(ctypes.Structure):
    """What the watcher has seen. It lives in shared memory, and outlasts the rank."""

    _fields_ = [
        ("pid", ctypes.c_int64),
        ("updates", ctypes.c_int64),  # with those before the restart, if the optimiser counts them
        ("moves", ctypes.c_int64),  # looks that found it somewhere else, or further on
        ("trains", ctypes.c_bool),
        ("lost_peers", ctypes.c_bool),  # and has raised because of that
        ("waits_in", ctypes.c_char * 64),
        ("error", ctypes.c_char * 300),
        ("stack", ctypes.c_char * 16_000),
        ("failed_check", ctypes.c_char * 300),
        ("times", step_timer.StepTimes),
    ]

    @classmethod
    def in_file(cls, descriptor: int) -> Self:
        os.ftruncate(descriptor, _OFFSET + ctypes.sizeof(cls))
        return cls.from_buffer(mmap.mmap(descriptor, ctypes.sizeof(cls), offset=_OFFSET))

    def write(self, name: str, text: str) -> None:
        setattr(self, name, text.encode(errors="replace")[: getattr(Sight, name).size - 1])

    def read(self, name: str) -> str:
        return bytes(getattr(self, name)).decode(errors="replace")


def _lines(frames: list[traceback.FrameSummary]) -> str:
    ours = ("<frozen runpy>", "fork_server_main.py")
    theirs = [each for each in frames if not each.filename.endswith(ours)][-_STACK_LINES:]
    return "\n".join(f'File "{f.filename}", line {f.lineno} in {f.name}' for f in theirs)


def _main_frame() -> FrameType:
    # Before Python 3.11.9, a collection inside this call can deadlock.
    if pauses := sys.version_info < (3, 11, 9) and gc.isenabled():
        gc.disable()
    frames = sys._current_frames()
    if pauses:
        gc.enable()
    return frames[threading.main_thread().ident or 0]


def _records(*, in_full: bool) -> Iterator[Any]:
    c10d = sys.modules.get("torch._C._distributed_c10d")
    for name in _FLIGHT_RECORDERS:
        if dump := getattr(c10d, name, None):
            yield json.loads(dump(in_full, False))


def _unfinished_collective() -> str:
    """Reads the entries, since Gloo's counters go wrong when collectives end out of order."""
    entries = (each for record in _records(in_full=True) for each in record.get("entries", ()))
    names = (each["profiling_name"] for each in entries if not each.get("retired", True))
    return str(next(names, "")).partition(":")[2]


class Watcher:
    """Runs the script in its block. It does nothing in a process that is no rank."""

    def __init__(self) -> None:
        self._sight: Sight | None = None
        self._optimiser: int | None = None
        self._is_hooked = False
        self._ended = threading.Event()

    def __enter__(self) -> None:
        if not (settings := os.environ.pop(VARIABLE, "")):
            return
        progress, stack, stack_signal, *rest = json.loads(settings)
        faulthandler.register(stack_signal, stack, all_threads=True)
        sight = self._sight = Sight.in_file(progress)
        sight.pid = os.getpid()
        self._hook_optimisers()
        self._thread = threading.Thread(
            target=self._watch, args=[sight, *rest], name="clusterd-watcher", daemon=True
        )
        self._thread.start()

    def __exit__(self, _: object, error: BaseException | None, trace: TracebackType | None) -> None:
        sight = self._sight
        if sight is None or sight.pid != os.getpid():
            return
        self._ended.set()
        self._thread.join(1)  # a thread that is inside torch aborts an interpreter that ends
        if isinstance(error, Exception):
            text = traceback.format_exception_only(error)
            last = next((line for line in text if not line.startswith(" ")), "").strip()
            sight.lost_peers = isinstance(error, RuntimeError) and bool(_LOST_PEERS.search(last))
            sight.write("stack", _lines(traceback.extract_tb(trace)))
            sight.write("error", last.partition("\n")[0])

    def _hook_optimisers(self) -> None:
        module = sys.modules.get("torch.optim.optimizer")
        register = getattr(module, "register_optimizer_step_post_hook", None)
        if register and self._sight and not self._is_hooked:
            self._is_hooked = True
            register(self._updated)
            step_timer.start(self._sight.times)

    def _updated(self, optimiser: Any, *_: object) -> None:
        if sys.modules["torch"].compiler.is_compiling() or (sight := self._sight) is None:
            return
        if self._optimiser is None:
            self._optimiser, sight.updates, sight.trains = id(optimiser), 1, True
            with contextlib.suppress(Exception):  # Adam counts its steps, and SGD does not
                sight.updates = int(next(iter(optimiser.state.values()))["step"])
        elif self._optimiser == id(optimiser):
            sight.updates += 1

    def _watch(self, sight: Sight, hang_timeout: float, line_variable: str) -> None:
        period = min(max(hang_timeout / 10, 0.05), 1)
        counters: list[object] = []
        place: object = None
        updates = still = busy_looks = 0
        # A script that marks its steps takes that variable, and needs no watching.
        while not self._ended.wait(period) and line_variable in os.environ:
            # These are private parts of torch, and the script must not suffer if they change.
            with contextlib.suppress(Exception):
                self._hook_optimisers()
                before, last_place = (counters, updates), place
                counters = [each["pg_status"] for each in _records(in_full=False)]
                updates, place, still = sight.updates, None, still + 1
                busy_looks += any(counters) and counters != before[0]
                if busy_looks >= _BUSY_LOOKS:
                    sight.trains = True
                if (counters, updates) == before:
                    place = [(each.f_code, at) for each, at in traceback.walk_stack(_main_frame())]
                if place is None or place != last_place:
                    sight.moves, sight.waits_in, still = sight.moves + 1, b"", 0
                elif still == max(int(hang_timeout / 3 / period), 1):  # once, since it takes 50 ms
                    sight.write("stack", _lines(traceback.extract_stack(_main_frame())))
                    sight.write("waits_in", _unfinished_collective())
