"""The server that a launcher starts for itself when it is given none."""

import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import grpc

from clusterd.access import tokens
from clusterd.access.credentials import Credentials
from clusterd.access.identity import Identity, Role
from clusterd.client.channel import with_token
from clusterd.client.launch.fork_server import ForkServer, Post

# A server that exits sooner by itself is not restarted, since it would fail again.
_MIN_UPTIME = 30
_STOPPED_FROM_OUTSIDE = (0, -signal.SIGKILL, -signal.SIGTERM, -signal.SIGUSR1)
_OPTIONS = [
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 200),
    ("grpc.enable_http_proxy", 0),
]


def _free_ports() -> tuple[int, int]:
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as b:
        return one.getsockname()[1], b.getsockname()[1]


class OwnServer:
    """Listens on loopback. A secret of its own keeps the machine's other users out.

    It is restarted if it dies. `failed` is called if it cannot stay up.
    """

    def __init__(self, job: str, post: Post, failed: Callable[[str], None]) -> None:
        self._failed = failed
        self._folder = tempfile.TemporaryDirectory(prefix="clusterd-launch-")
        self._log = Path(self._folder.name, "server.log")
        grpc_port, http_port = _free_ports()
        secrets_file = Path(self._folder.name, "secrets")
        tokens.make_secrets_file(secrets_file)
        keyring = tokens.read_keyring(secrets_file)
        try:
            self._credentials = Credentials(keyring.issue(Identity(Role.JOB, job)))
        except ValueError as error:
            raise ValueError(f"{job[:80]!r} is no job id: {error}") from None
        viewer = keyring.issue(Identity(Role.VIEWER, "launcher"))
        self.address = f"127.0.0.1:{grpc_port}"
        self.url = tokens.sign_in_link(f"http://127.0.0.1:{http_port}", viewer)
        self._argv = [sys.executable, "-P", "-m", "clusterd", "serve", "--platform=none"]
        self._argv += [f"--grpc-port={grpc_port}", f"--http-port={http_port}"]
        self._argv += ["--set=cleartext=pods", f"--set=token_secrets_file={secrets_file}"]
        variables = {
            name: value
            for name, value in os.environ.items()
            if name == "CLUSTERD_DATABASE" or not name.startswith(("CLUSTERD_", "POD_IP"))
        }
        variables.setdefault("CLUSTERD_DATABASE", f"sqlite:///{self._folder.name}/clusterd.db")
        self._parent = ForkServer(post, variables)
        self._stopping = False
        self._start()

    def open_channel(self) -> grpc.Channel:
        return with_token(grpc.insecure_channel(self.address, _OPTIONS), self._credentials)

    def _start(self) -> None:
        self.is_running, self._started = True, time.monotonic()
        with self._log.open("wb") as log:
            output = dict.fromkeys((1, 2), log.fileno())
            self._key = self._parent.spawn("program", self._argv, {}, output, self._ended)

    def _ended(self, code: int) -> None:
        self.is_running = False
        if self._stopping:
            return
        if code in _STOPPED_FROM_OUTSIDE or time.monotonic() > self._started + _MIN_UPTIME:
            self._start()
        else:
            words = self._log.read_text(errors="replace").strip().rpartition("\n")[2]
            self._failed(words.removeprefix("clusterd: ") or f"it ended with code {code}")

    def stop(self) -> None:
        self._stopping = True
        self._parent.signal(self._key, signal.SIGTERM)

    def close(self) -> None:
        self._parent.close()
        self._folder.cleanup()
