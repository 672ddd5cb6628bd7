"""Where the ranks' output goes: the console, files, or both. The layout is torchrun's."""

import contextlib
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from clusterd import slurm_words
from clusterd.client.launch.plan import Plan, UsageError

# A stream's descriptor is also its bit in --redirects and --tee.
_FILES = {1: "stdout.log", 2: "stderr.log"}
_FILTERED = {1: "filtered_stdout.log", 2: "filtered_stderr.log"}
_LONGEST_LINE = 1 << 16
# A process that a rank has detached may hold its pipe open for good.
_DRAIN_WAIT = 2


def _write(descriptor: int, data: bytes) -> None:
    """A full disk or a closed console must not stop the training."""
    with contextlib.suppress(OSError):
        while data:
            data = data[os.write(descriptor, data) :]


def say(text: str) -> None:
    if slurm_words.is_in_a_job():
        sentence, *stack = text.split("\n")
        text = "\n".join([slurm_words.reword(sentence), *stack])
    _write(2, f"clusterd: {text}\n".encode(errors="replace"))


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


def _filters(text: str) -> list[bytes]:
    """Splits at each comma. Two stand for one that is meant."""
    words = text.replace(",,", "\0").split(",") if text else ()
    return [os.fsencode(word.replace("\0", ",")) for word in words]


class Output:
    def __init__(self, plan: Plan, stdout: int) -> None:
        self.folder, self.stdout = _make_folder(plan), stdout
        self._routes, self._role = plan.routes, plan.flags.role
        texts = plan.flags.duplicate_stdout_filters, plan.flags.duplicate_stderr_filters
        self._filters = dict(zip(_FILES, map(_filters, texts), strict=True))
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
                        given[stream] = self._tee(given[stream], stream, local_rank, attempt)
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

    def _tee(self, file: int, stream: int, local_rank: int, attempt: int) -> int:
        source, sink = os.pipe()
        name = f"attempt_{attempt}/{_FILTERED[stream]}"
        filtered = self._open(name) if self._filters[stream] else None
        prefix = os.fsencode(f"[{self._role}{local_rank}]:")
        copier = threading.Thread(
            target=self._copy, args=(source, file, filtered, stream, prefix), daemon=True
        )
        copier.start()
        self._copiers = [*filter(threading.Thread.is_alive, self._copiers), copier]
        return sink

    def _copy(
        self, source: int, file: int, filtered: int | None, stream: int, prefix: bytes
    ) -> None:
        console, filters = self.stdout if stream == 1 else stream, self._filters[stream]

        def show(lines: list[bytes]) -> None:
            ended = [line if line.endswith((b"\n", b"\r")) else line + b"\n" for line in lines]
            with self._console:
                _write(console, b"".join(prefix + line for line in ended))
            if filtered is not None:
                chosen = (line for line in ended if any(text in line for text in filters))
                _write(filtered, b"".join(prefix + line for line in chosen))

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
        if filtered is not None:
            os.close(filtered)

    def close(self) -> None:
        """Waits for the ranks' last output, which usually explains a failure."""
        deadline = time.monotonic() + _DRAIN_WAIT
        for copier in self._copiers:
            copier.join(max(deadline - time.monotonic(), 0))
