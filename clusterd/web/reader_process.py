"""The child process of `readers`. Its arguments are the descriptors on which it is asked."""

import gc
import os
import sys
from contextlib import ExitStack, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from threading import Thread
from typing import Any

from sqlalchemy import URL, Engine, event

from clusterd import __version__, reaper
from clusterd.engine.port import StoreError
from clusterd.store.database import connect
from clusterd.store.queries import with_retention
from clusterd.store.reading import reading
from clusterd.web.readers import answer

NICENESS = 10


def _read_only(_: object, __: object, arguments: list[str], options: dict[str, Any]) -> None:
    """Only the server may create or checkpoint a SQLite database."""
    arguments[0], options["uri"] = f"{Path(arguments[0]).as_uri()}?mode=ro", True


def _open(url: URL, connections: int) -> Engine:
    database = connect(url)
    if url.get_backend_name() == "sqlite":
        event.listen(database, "do_connect", _read_only)
    with ExitStack() as stack:
        for _ in range(connections):
            stack.enter_context(reading(database))
    return database


def _serve(database: Engine, line: Connection) -> None:
    try:
        while True:
            line.send_bytes(answer(database, line.recv_bytes()))
    finally:
        os._exit(1)  # the server has gone, or must do without


def main() -> None:
    reaper.die_with_parent()
    with suppress(OSError):  # if memory runs out, the kernel should take this process first
        Path("/proc/self/oom_score_adj").write_text("1000")
    lines = [Connection(int(number)) for number in sys.argv[1:]]
    url, retention = lines[0].recv()
    database = with_retention(_open(url, len(lines)), retention)
    import_module("clusterd.web.dashboard.routes")  # so that no page waits for it
    gc.freeze()
    os.nice(NICENESS)
    lines[0].send_bytes(__version__.encode())
    for line in lines:
        Thread(target=_serve, args=(database, line)).start()


if __name__ == "__main__":
    with suppress(OSError, EOFError, StoreError):  # the server says that it did not start
        main()
