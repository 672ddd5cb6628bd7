"""Where the ranks' output goes: the console, files, or both. The layout is torchrun's."""

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from clusterd.client.launch.plan import Plan, UsageError

# A stream's descriptor is also its bit in --redirects and --tee.
_FILES = {1: "stdout.log", 2: "stderr.log"}
_LONGEST_LINE = 1 << 16
# A process that a rank has detached may hold its pipe open for good.
_DRAIN_WAIT = 2


def _write(descriptor: int, data: bytes) -> None:
    """A full disk or a closed console must not stop the training."""
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]


def _make_folder(plan: Plan) -> Path | None:
    base = plan.flags.log_dir or None
    if base == os.devnull or not any(route.to_file for route in plan.routes):
        return None
    try:
        if base:
            Path(base).mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix=f"{plan.identity.job_name}_", dir=base))
    except OSError as error:
        where = base or "the temporary folder"
        raise UsageError(f"cannot keep logs in {where}: {error.strerror}") from None


class Output:
    def __init__(self, plan: Plan, stdout: int) -> None:
        self.folder, self.stdout = _make_folder(plan), stdout
        self._routes, self._role = plan.routes, plan.flags.role
        self._copiers: list[threading.Thread] = []
        self._console = threading.Lock()

    @contextlib.contextmanager
    def of(self, local_rank: int, attempt: int) -> Iterator[dict[int, int]]:
        """Yields the descriptors that replace a new process's stdout and stderr."""
        route, given = self._routes[local_rank], {}
        try:
            for stream, name in _FILES.items():
                if stream & route.to_file:
                    given[stream] = self._open(f"attempt_{attempt}/{local_rank}/{name}")
                    if stream & route.to_console:
                        given[stream] = self._tee(given[stream], stream, local_rank)
                elif not stream & route.to_console:
                    given[stream] = os.open(os.devnull, os.O_WRONLY)
            yield given
        finally:
            for descriptor in given.values():
                os.close(descriptor)

    def _open(self, name: str) -> int:
        if self.folder is None:
            return os.open(os.devnull, os.O_WRONLY)
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)

    def _tee(self, file: int, stream: int, local_rank: int) -> int:
        source, sink = os.pipe()
        console = self.stdout if stream == 1 else stream
        prefix = os.fsencode(f"[{self._role}{local_rank}]:")
        copier = threading.Thread(
            target=self._copy, args=(source, file, console, prefix), daemon=True
        )
        copier.start()
        self._copiers = [*filter(threading.Thread.is_alive, self._copiers), copier]
        return sink

    def _copy(self, source: int, file: int, console: int, prefix: bytes) -> None:
        def show(lines: list[bytes]) -> None:
            ended = (line if line.endswith((b"\n", b"\r")) else line + b"\n" for line in lines)
            with self._console:
                _write(console, b"".join(prefix + line for line in ended))

        rest = b""
        while data := os.read(source, _LONGEST_LINE):
            _write(file, data)
            lines = (rest + data).splitlines(keepends=True)
            unfinished = not lines[-1].endswith(b"\n") and len(lines[-1]) < _LONGEST_LINE
            rest = lines.pop() if unfinished else b""
            show(lines)
        show([rest] if rest else [])
        os.close(source)
        os.close(file)

    def close(self) -> None:
        """Waits for the ranks' last output, which usually explains a failure."""
        deadline = time.monotonic() + _DRAIN_WAIT
        for copier in self._copiers:
            copier.join(max(deadline - time.monotonic(), 0))
