"""The files of related faults, read again when they change."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from clusterd.core.model.events import CodeRulesSet, Event
from clusterd.kubeclient.problems import Problems
from clusterd.mindcluster import relations
from clusterd.mindcluster.code_rules import BUILT_IN
from clusterd.mindcluster.gojson import FormatError

_PERIOD = 2
_MAX_BYTES = 1 << 20
# The field of the rules that each file replaces.
_FILES: dict[str, tuple[str, Callable[[str], Any]]] = {
    relations.RELATIONS_FILE: ("relations", relations.read_relations),
    relations.WINDOWS_FILE: ("windows", relations.read_windows),
}


class CodeFiles:
    """A missing file gives the built-in rules. A broken one leaves the last good ones in force."""

    def __init__(self, folder: Path, problems: Problems, post: Callable[[Event], None]) -> None:
        self._folder, self._problems, self._post = folder, problems, post
        self._rules = BUILT_IN

    def load(self) -> None:
        rules = self._rules
        for name, (field, read) in _FILES.items():
            with self._problems.reading(f"File {self._folder / name}"):
                text = _read_text(self._folder / name)
                value = getattr(BUILT_IN, field) if text is None else read(text)
                rules = replace(rules, **{field: value})
        if rules != self._rules:
            self._rules = rules
            self._post(CodeRulesSet(rules))

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_PERIOD)
            self.load()


def _read_text(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
        if len(content) > _MAX_BYTES:
            raise FormatError("it is larger than 1 MiB")
        return content.decode("utf-8-sig")
    except FileNotFoundError:
        return None
    except (OSError, UnicodeError) as error:
        raise FormatError(str(error)) from None
