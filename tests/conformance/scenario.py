"""A scenario file: reading it, and writing it back with recorded expectations."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tests.support.kubernetes_objects import Json


class _Dumper(yaml.SafeDumper):
    """Each key of a step starts a line; a value that fits on that line stays on it."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_data(self, data: Any) -> yaml.Node:
        node: yaml.Node = super().represent_data(data)
        if isinstance(node, yaml.CollectionNode):
            node.flow_style = len(json.dumps(data).replace('"', "")) < 88
        return node

    def serialize(self, node: yaml.Node) -> None:
        for _, steps in node.value:
            if isinstance(steps, yaml.SequenceNode):
                for block in (steps, *steps.value):
                    block.flow_style = False
        super().serialize(node)


@dataclass
class Scenario:
    path: Path
    body: Json

    @classmethod
    def load(cls, path: Path) -> "Scenario":
        return cls(path, yaml.safe_load(path.read_text()))

    @property
    def name(self) -> str:
        return self.path.stem

    def save(self) -> None:
        self.path.write_text(yaml.dump(self.body, Dumper=_Dumper, sort_keys=False, width=100))
