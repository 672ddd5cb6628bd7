"""Sends the core the site's rules for related faults, whenever their files change."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from clusterd.access.watched import OptionalFile
from clusterd.core.model.events import CodeRulesSet, Event
from clusterd.kubeclient.problems import Problems
from clusterd.mindcluster.code_rules import BUILT_IN
from clusterd.mindcluster.relations import FILES


def watch_code_rules(
    folder: Path, problems: Problems, post: Callable[[Event], None]
) -> list[OptionalFile[Any]]:
    """Reads the files now, and returns them to be run. A missing file gives the built-in rules."""
    files = {
        field: OptionalFile(folder / name, parse, problems.set)
        for field, (name, parse) in FILES.items()
    }

    def changed(cause: str) -> None:
        if not cause:
            found = {field: file.value for field, file in files.items() if file.value is not None}
            post(CodeRulesSet(replace(BUILT_IN, **found)))

    for file in files.values():
        file.listeners.append(changed)
        file.refresh()
    return list(files.values())
