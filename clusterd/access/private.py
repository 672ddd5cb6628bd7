"""Files that only the server's own user can read."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def folders() -> Iterator[Path]:
    """Yields the folders to try. In a pod with a read-only root, only the second is writable."""
    with suppress(RuntimeError):  # the user has no home
        yield Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "clusterd")
    yield Path(f"/dev/shm/clusterd-{os.geteuid()}")


def is_ours(path: Path) -> bool:
    """Returns whether this user owns the path. Raises OSError."""
    return path.lstat().st_uid == os.geteuid()


def make_folder() -> Path:
    """Returns the first of `folders` that this user can own. Raises ValueError."""
    for folder in folders():
        with suppress(OSError):
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if is_ours(folder):
                folder.chmod(0o700)
                return folder
    raise ValueError(f"cannot write to {' or '.join(map(str, folders()))}; set XDG_STATE_HOME")


def write(path: Path, data: bytes, replace: bool = True) -> None:
    """Writes a private file atomically. Raises OSError."""
    descriptor, name = tempfile.mkstemp(dir=path.parent)
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file)
        if replace:
            draft.replace(path)
        else:
            with suppress(FileExistsError):
                path.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)
