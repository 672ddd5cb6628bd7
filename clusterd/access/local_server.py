"""How a command on a server's machine finds that server's secret.

An address proves nothing: loopback is also every other user, every pod on the host's network and
every port-forward. So the server leaves a file for each of its HTTP sockets, and keeps it locked.
Only its own user can read that, and no token goes to a port that someone else has taken since.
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
        """Raises ValueError."""
        try:
            return read_keyring(Path(self.secrets_file))
        except ValueError as error:
            advice = "restore that file, or write a new secret to it, which voids earlier tokens"
            raise ValueError(f"{error}; {advice}") from None


def _name(host: str, port: int) -> str:
    """Machines may share a home folder."""
    address = "127.0.0.1" if host == "localhost" else canonical(host)
    return f"{socket.gethostname()}-{address}-{port}.json"


@contextmanager
def announced(server: LocalServer, host: str, port: int) -> Iterator[None]:
    """Raises OSError or ValueError."""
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
