"""Opens NVML in a process of its own.

A process that ends holds nothing of the driver, and the next one loads the library that is
installed by then. A call that hangs there can be killed.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from pathlib import Path

import msgspec
from msgspec import Struct, field

from clusterd.probing.machine import child_environment, decode, wait_readable
from clusterd.probing.readings import ProbeError
from clusterd.vendors.nvidia import OPERATOR_ROOT
from clusterd.vendors.nvidia.probes._health import Health

_PROGRAM = Path(__file__).with_name("_nvml_process.py")
_EXIT_WAIT = 0.5
_LIBRARY_FOLDERS = ("usr/lib64", "usr/lib/x86_64-linux-gnu", "usr/lib/aarch64-linux-gnu")


class Opened(Struct, tag=True):
    count: int


class Refused(Struct, tag=True):
    reason: str


class Gpu(Struct, tag=True):
    index: int
    bus: str = ""
    model: str = ""
    uuid: str = ""
    serial: str = ""
    names: dict[str, str] | None = None
    health: Health = field(default_factory=Health)
    failures: dict[int, str] = {}  # NVML's error codes, with their texts


class Xid(Struct, tag=True):
    bus: str
    number: int
    instance: str


_DECODER = msgspec.json.Decoder(Opened | Refused | Gpu | Xid)


def _environment(host: Path) -> dict[str, str]:
    """Prefers the host's library. A container keeps the one that it started with, or has none."""
    roots = (OPERATOR_ROOT,) if host == Path("/") else (OPERATOR_ROOT, "")
    for root, folder in product(roots, _LIBRARY_FOLDERS):
        if os.access(library := host / root.lstrip("/") / folder / "libnvidia-ml.so.1", os.R_OK):
            return child_environment() | {"LD_PRELOAD": str(library)}
    return child_environment()


class Session:
    def __init__(self, host: Path, mode: str, skipped: Iterable[int] = ()) -> None:
        self.count: int | None = None  # of GPUs, once NVML has started
        self.gpus: dict[int, Gpu] = {}  # the latest word of each, by index
        self.xids: list[Xid] = []
        self.has_ended = False
        self._trouble = ""
        self._rest = b""
        self._process = subprocess.Popen(
            [sys.executable, "-P", _PROGRAM, mode, *map(str, skipped)],
            stdin=subprocess.PIPE,  # it ends when this closes
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=_environment(host),
            start_new_session=True,
        )
        assert self._process.stdout is not None
        self._output = self._process.stdout.fileno()

    @property
    def is_alive(self) -> bool:
        """A process that is stuck in the driver outlives `close`."""
        return self._process.poll() is None

    @property
    def why_silent(self) -> str:
        return (self._trouble or "its process ended") if self.has_ended else "no answer"

    def wait(self, limit: float) -> bool:
        return wait_readable(self._output, max(limit, 0))

    def collect(self, limit: float) -> None:
        """Takes what the process prints, until it ends or the time is up."""
        deadline = time.monotonic() + limit
        while not self.has_ended and self.wait(deadline - time.monotonic()):
            chunk = os.read(self._output, 1 << 16)
            *lines, self._rest = (self._rest + chunk).split(b"\n")
            self.has_ended = not chunk
            for line in lines:
                self._take(line)
            if time.monotonic() > deadline:
                return

    def _take(self, line: bytes) -> None:
        try:
            message = _DECODER.decode(line)
        except ValueError:
            self._trouble = decode(line)
            return
        match message:
            case Opened(count):
                self.count = count
            case Refused(reason):
                self._trouble = reason
            case Gpu(index):
                self.gpus[index] = message
            case Xid():
                self.xids.append(message)

    def require_open(self) -> int:
        """Returns the number of GPUs."""
        if self.count is None:
            raise ProbeError(f"NVML cannot start: {self.why_silent}")
        return self.count

    def close(self) -> None:
        self._process.kill()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_WAIT)
        for pipe in filter(None, (self._process.stdin, self._process.stdout)):
            pipe.close()


def run(host: Path, mode: str, limit: float, skipped: Iterable[int] = ()) -> Session:
    session = Session(host, mode, skipped)
    try:
        session.collect(limit)
    finally:
        session.close()
    return session
