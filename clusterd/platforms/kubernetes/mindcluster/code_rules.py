"""Sends the core the site's rules for related faults, whenever their files change."""

from pathlib import Path
from typing import Any

from msgspec.structs import replace

from clusterd.access.watched import OptionalFile
from clusterd.core.model.events import CodeRulesSet
from clusterd.mindcluster.code_rules import BUILT_IN
from clusterd.mindcluster.relations import FILES
from clusterd.platforms.kubernetes.cluster import Cluster


def watch_code_rules(folder: Path, cluster: Cluster) -> list[OptionalFile[Any]]:
    """Reads the files now, and returns them to be run. A missing file gives the built-in rules."""
    files = {
        field: OptionalFile(folder / name, parse, cluster.problems.set)
        for field, (name, parse) in FILES.items()
    }

    def changed(cause: str) -> None:
        if not cause:
            found = {field: file.value for field, file in files.items() if file.value is not None}
            cluster.post(CodeRulesSet(replace(BUILT_IN, **found)))

    for file in files.values():
        file.listeners.append(changed)
        file.refresh()
    return list(files.values())
