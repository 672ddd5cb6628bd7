"""The state folder: the agent's saved state, and a lock that admits only one agent."""

import fcntl
import os
from pathlib import Path

import msgspec

from clusterd.noded.state import SavedState


class FolderError(Exception):
    pass


class InUseError(FolderError):
    pass


def default_folder() -> Path:
    if os.geteuid() == 0:
        return Path("/var/lib/clusterd-noded")
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "clusterd-noded"


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._file = path / "state.json"
        self._descriptor = -1

    def lock(self) -> None:
        """Locks the folder until the process ends."""
        try:
            self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._descriptor = os.open(self._path, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InUseError(f"another agent keeps its state in {self._path}") from None
        except OSError as error:
            raise FolderError(f"cannot keep state in {self._path}: {error.strerror}") from None

    @property
    def socket(self) -> str:
        """The path goes through the descriptor, since a socket's path is limited to 107 bytes."""
        return f"/proc/self/fd/{self._descriptor}/release.sock"

    def load(self) -> SavedState:
        try:
            return msgspec.json.decode(self._file.read_bytes(), type=SavedState)
        except FileNotFoundError:
            return SavedState()
        except (OSError, ValueError) as error:
            raise FolderError(f"cannot read {self._file}: {error}") from None

    def set_aside(self) -> Path:
        return self._file.replace(self._file.with_suffix(".unreadable"))

    def save(self, state: bytes) -> None:
        draft = self._file.with_suffix(".new")
        with draft.open("wb") as file:
            file.write(state)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self._file)
        if self._descriptor >= 0:
            os.fsync(self._descriptor)
