"""The file of secrets that a server makes for itself."""

import logging
import os
from contextlib import suppress
from pathlib import Path

from clusterd.access import private
from clusterd.access.tokens import NEW_SECRET, Keyring, make_secrets_file, parse_keyring
from clusterd.access.watched import Watched, read_text

log = logging.getLogger(__name__)


class OwnSecrets(Watched[Keyring]):
    """Rewrites the file if it is deleted, since a new secret would invalidate every token."""

    def __init__(self, path: Path) -> None:
        self._path, self._text = path, ""
        if make_secrets_file(path):
            log.warning(NEW_SECRET, path.absolute())
        super().__init__([path], self._read)

    def _read(self) -> Keyring:
        text = read_text(self._path)
        keyring, self._text = parse_keyring(text, str(self._path)), text
        return keyring

    def refresh(self) -> None:
        with suppress(OSError):  # it is then shown as unreadable, and tried again
            if not os.path.lexists(self._path):
                self._path.parent.mkdir(parents=True, exist_ok=True)
                private.write(self._path, self._text.encode(), replace=False)
                log.error("%s was deleted while in use, so the server wrote it anew", self._path)
        super().refresh()
