"""Gives probes access to the machine's files and tools."""

import os
import re
import select
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from clusterd import reaper
from clusterd.probing.config import Config
from clusterd.probing.readings import ProbedDevice, ProbeError, tidy

MAX_OUTPUT = 8 << 20
_NO_SERIAL = re.compile(
    r"not (specified|applicable)|to be filled.*|default string|system serial number|none|0+", re.I
)
_NOISE = re.compile(r"\x1b\[[0-9;]*[A-Za-z]|\x00")


def child_environment() -> dict[str, str]:
    """Leaves out the agent's token, since what a tool prints is shown to every viewer."""
    return {name: value for name, value in os.environ.items() if name != "CLUSTERD_TOKEN"}


@dataclass
class Machine:
    config: Config
    root: Path = Path("/")  # where the host's /sys, /proc and /dev are
    kernel_log: Path | None = None
    kubelet_socket: Path | None = None
    tool_folders: Sequence[str] = ()  # on the host; searched after the PATH
    devices: Sequence[ProbedDevice] = ()  # as other probes have found them
    _running: set[subprocess.Popen[bytes]] = field(default_factory=set)
    _starting: set[threading.Event] = field(default_factory=set)
    _stopped: bool = False

    def path(self, on_host: str) -> Path:
        return self.root / on_host.lstrip("/")

    @property
    def boot(self) -> str:
        try:
            return read_text(self.path("/proc/sys/kernel/random/boot_id"))
        except OSError:
            return ""

    @property
    def serial(self) -> str:
        try:
            serial = tidy(read_text(self.path("/sys/class/dmi/id/product_serial")), 200)
        except OSError:  # only root may read it
            return ""
        return "" if _NO_SERIAL.fullmatch(serial) else serial

    def tool(self, name: str) -> str | None:
        folders = os.pathsep.join(str(self.path(folder)) for folder in self.tool_folders)
        return shutil.which(name) or shutil.which(name, path=folders)

    def run(self, command: Sequence[str], timeout: float) -> tuple[int, str]:
        """Runs a tool without a shell, and returns its exit status and output."""
        name = command[0]
        program = self.tool(name)
        if program is None:
            raise ProbeError(f"{name} is not installed, or not executable")
        process = self._start([program, *command[1:]])
        # The `with` waits for the process, so an unkillable tool is never started a second time.
        with process:
            try:
                deadline = time.monotonic() + timeout
                output = _collect(process, name, deadline)
                return process.wait(max(deadline - time.monotonic(), 0.1)), decode(output)
            except (TimeoutError, subprocess.TimeoutExpired):
                raise ProbeError(f"{name} did not finish within {timeout:g} s") from None
            finally:
                _kill(process)
                self._running.discard(process)

    def _start(self, command: list[str]) -> subprocess.Popen[bytes]:
        self._starting.add(started := threading.Event())
        try:
            if self._stopped:
                raise ProbeError("the agent is stopping")
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=child_environment() | {"LC_ALL": "C", "TZ": "UTC"},
                start_new_session=True,
            )
            self._running.add(process)
            return process
        finally:
            self._starting.discard(started)
            started.set()

    def stop_tools(self) -> None:
        self._stopped = True
        for started in list(self._starting):  # or its tool would outlive the agent
            started.wait(1)
        for process in list(self._running):
            _kill(process)


def _collect(process: subprocess.Popen[bytes], name: str, deadline: float) -> bytes:
    assert process.stdout is not None
    descriptor, output = process.stdout.fileno(), bytearray()
    while (left := deadline - time.monotonic()) > 0 and wait_readable(descriptor, left):
        chunk = os.read(descriptor, 1 << 16)
        if not chunk:
            return bytes(output)
        output += chunk
        if len(output) > MAX_OUTPUT:
            raise ProbeError(f"{name} printed over {MAX_OUTPUT >> 20} MiB")
    raise TimeoutError


def wait_readable(descriptor: int, limit: float) -> bool:
    poll = select.poll()
    poll.register(descriptor, select.POLLIN)
    return bool(poll.poll(limit * 1000))


def _kill(process: subprocess.Popen[bytes]) -> None:
    if process.returncode is None:  # not yet reaped, so the group id is still its own
        reaper.signal_group(process.pid, signal.SIGKILL)


def read_text(path: Path) -> str:
    with path.open("rb") as file:
        return decode(file.read(MAX_OUTPUT)).strip()


def decode(data: bytes) -> str:
    """Returns the text with plain newlines, and without a terminal's colours."""
    text = data.decode("utf-8-sig", "replace")
    return _NOISE.sub("", text).replace("\r\n", "\n").replace("\r", "\n").replace("\xa0", " ")
