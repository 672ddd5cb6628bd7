"""The file that says who may send public faults, as it is now."""

import logging
from collections.abc import Sequence
from pathlib import Path

from clusterd.access.watched import read_file, stamp_of
from clusterd.core.model.events import ProblemSeen
from clusterd.engine.port import Port
from clusterd.mindcluster.public_fault_config import PublicFaultConfig, built_in, read_config

log = logging.getLogger(__name__)


class ConfigFile:
    """The first of some files that has ever been valid since it appeared, else the built-in tables.

    Each message checks the files' dates, so a change applies at once and costs nothing while idle.
    """

    def __init__(self, paths: Sequence[Path], engine: Port) -> None:
        self._paths, self._engine = paths, engine
        self._stamps: dict[Path, object] = {}
        self._valid: dict[Path, PublicFaultConfig] = {}
        self._broken: set[Path] = set()
        self._built_in = built_in()

    def current(self) -> PublicFaultConfig:
        for path in self._paths:
            self._refresh(path)
        return next((self._valid[p] for p in self._paths if p in self._valid), self._built_in)

    def _refresh(self, path: Path) -> None:
        if (stamp := stamp_of(path)) == self._stamps.get(path):
            return
        self._stamps[path], cause = stamp, ""
        try:
            if stamp is None:
                self._valid.pop(path, None)
            else:
                self._valid[path] = read_config(read_file(path))
                log.info("read the public fault configuration %s", path)
        except ValueError as error:
            cause = str(error)[:500]
            log.warning("ignoring %s: %r", path, cause)
        if cause or path in self._broken:
            (self._broken.add if cause else self._broken.discard)(path)
            self._engine.post(ProblemSeen(f"File {path}", cause))
