"""Lets a command find the secret of a server on the same machine.

Loopback proves nothing: other users, host-network pods and port-forwards use it too. So the server
writes a private file for each of its HTTP sockets, and keeps it locked. Only its own user can read
the file, and the lock shows that no other program has taken the port since.
"""

import fcntl
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from clusterd.access import private
from clusterd.access.addresses import canonical
from clusterd.access.tokens import Keyring, read_keyring


class LocalServer(msgspec.Struct):
    secrets_file: str
    has_tls: bool

    def keyring(self) -> Keyring:
        """Reads the server's secrets. Raises ValueError."""
        try:
            return read_keyring(Path(self.secrets_file))
        except ValueError as error:
            advice = "restore that file, or write a new secret to it, which voids earlier tokens"
            raise ValueError(f"{error}; {advice}") from None


def _name(host: str, port: int) -> str:
    """Names a socket's file. It includes the host name, since machines may share a home folder."""
    address = "127.0.0.1" if host == "localhost" else canonical(host)
    return f"{socket.gethostname()}-{address}-{port}.json"


@contextmanager
def announced(server: LocalServer, host: str, port: int) -> Iterator[None]:
    """Keeps a socket's file written and locked. Raises OSError or ValueError."""
    path = private.make_folder() / _name(host, port)
    private.write(path, msgspec.json.encode(server))
    with path.open("r+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            path.unlink(missing_ok=True)


def find(host: str, port: int) -> LocalServer | None:
    for folder in private.folders():
        with suppress(OSError, ValueError, msgspec.DecodeError):
            if private.is_ours(folder) and _is_locked(path := folder / _name(host, port)):
                return msgspec.json.decode(path.read_bytes(), type=LocalServer)
    return None


def _is_locked(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
