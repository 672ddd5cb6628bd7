import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True, eq=False)
class Vendor:
    name: str  # the same as its folder's
    resource: str  # what a pod usually requests to get one device
    other_resources: str = ""  # a regular expression; shares and slices of a device count
    visible_devices_variable: str = ""  # limits a process to some devices; empty if unknown
    environment: Mapping[str, str] = field(default_factory=dict)  # to set with that variable
    device_file: str = ""  # the name of a device in /dev, less its number; empty if unknown
    device_noun: str = "GPU"
    plugin_id: str = "(.*)"  # matches a device plugin's id; the group is a device's id or alias
    tool_folders: tuple[str, ...] = ()  # where its tools are, if not on the PATH

    def owns(self, resource: str) -> bool:
        others = self.other_resources
        return resource == self.resource or bool(others and re.fullmatch(others, resource))

    def device_ids(self, dev: Path = Path("/dev")) -> list[str]:
        """Returns the numbers of this machine's device files, in order."""
        found = (re.fullmatch(rf"{self.device_file}(\d+)", path.name) for path in dev.iterdir())
        return sorted((match[1] for match in found if match and self.device_file), key=int)
