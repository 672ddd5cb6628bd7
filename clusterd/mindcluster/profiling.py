"""A job's profiling switches, and where they are kept."""

import asyncio
from typing import Protocol

from clusterd.core.model.values import Value
from clusterd.mindcluster.gojson import Record

MOUNT = "/user/cluster-info/datatrace-config"


class Switches(Record):
    CommunicationOperator: str = ""
    Step: str = ""
    SaveCheckpoint: str = ""
    FP: str = ""
    DataLoader: str = ""


ALL = Switches("on", "on", "on", "on", "on")
LIGHT = Switches("off", "on", "on", "on", "on")
OFF = Switches("off", "off", "off", "off", "off")


class ProfiledJob(Value, frozen=True):
    id: str
    running: bool
    reads_file: bool  # all its pods mount the switches' ConfigMap


class SwitchStoreError(Exception):
    """The switches cannot be read or saved. The message is for the caller."""


class SwitchStore(Protocol):
    loaded: asyncio.Event  # `find` knows every job

    def find(self, namespace: str, name: str) -> ProfiledJob | None: ...

    async def save(self, job: str, switches: Switches) -> None: ...

    def save_soon(self, job: str, switches: Switches) -> None:
        """Queues the write, if the job's pods mount the ConfigMap."""

    async def load(self, namespace: str, name: str) -> Switches | None:
        """Returns None if the ConfigMap exists but holds no switches."""
