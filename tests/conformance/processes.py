"""Starts and stops the server under test, on loopback."""

import contextlib
import os
import random
import signal
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.conformance import wire
from tests.conformance.pace import ticks


class StartError(Exception):
    """A program that the suite needs did not come up."""


@contextlib.contextmanager
def _running(command: Any, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """The command gets a process group of its own, so that its children end with it."""
    child = subprocess.Popen(command, start_new_session=True, **options)
    try:
        yield child
    finally:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGTERM)
            child.wait(3)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()


def free_address(wanted: str | None) -> str:
    candidates = [wanted] if wanted else [f"127.0.0.{n}" for n in random.sample(range(50, 100), 50)]
    for ip in candidates:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            probe.bind((ip, wire.PORT))
            return ip
    raise StartError(f"port {wire.PORT} is taken on {wanted or '127.0.0.50-99'}")


@contextlib.contextmanager
def server(command: str, ip: str, kubeconfig: Path, scratch: Path, log: Path) -> Iterator[None]:
    """Runs a shell command, and waits until it listens."""
    scratch.mkdir()
    env = {**os.environ, "KUBECONFIG": str(kubeconfig), "POD_IP": ip, "SCRATCH": str(scratch)}
    with (
        log.open("wb") as output,
        _running(command, shell=True, env=env, stdout=output, stderr=output) as child,
    ):
        for _ in ticks(60):
            if child.poll() is not None:
                raise StartError(f"the server exited with status {child.returncode}: see {log}")
            with contextlib.suppress(OSError):
                socket.create_connection((ip, wire.PORT), timeout=1).close()
                break
        else:
            raise StartError(f"nothing listens on {ip}:{wire.PORT} after 60 s: see {log}")
        yield
