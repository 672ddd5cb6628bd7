"""What the server asks of a platform. Each folder here has a `platform.py` that sets `PLATFORM`."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import ClassVar, Self

from clusterd import slurm_words
from clusterd.access.authenticator import Accounts
from clusterd.core.model.config import NO_PLATFORM, Capabilities
from clusterd.core.model.effects import Effect, Write
from clusterd.core.model.events import Synced, Written
from clusterd.diagnosis.live import Diagnoser
from clusterd.engine.leadership import Leadership
from clusterd.engine.port import Port
from clusterd.settings import Settings


class PlatformError(Exception):
    """The scheduler cannot be used. The message is for the user."""


@dataclass(frozen=True)
class Context:
    """What the server gives a platform."""

    engine: Port
    settings: Settings
    diagnoser: Diagnoser  # takes each pod that fails, with a way to read its log
    leadership: Leadership


class Platform(ABC):
    """Reports a scheduler's nodes, jobs and pods, and carries out writes. It decides nothing."""

    capabilities: ClassVar[Capabilities]
    accounts: Accounts | None = None  # checks credentials that the scheduler has a part in
    reword: Callable[[str], str] | None = None  # puts a sentence in the scheduler's words

    def __init__(self, context: Context) -> None:
        self.context = context
        context.engine.listen(self.on_effect)

    @classmethod
    async def create(cls, context: Context) -> Self:
        """Raises PlatformError for unusable settings. It must not wait for the scheduler."""
        return cls(context)

    async def watch(self) -> None:
        """Keeps caches current, on a standby too, so that it can take over at once."""
        await asyncio.Future()

    async def cluster_ids(self) -> Mapping[str, str]:
        """Returns ids that tell this cluster from others. After a PlatformError it is retried."""
        return {}

    async def select_nodes(self, selector: str) -> list[str]:
        """Returns the names of the nodes that match a label selector. May raise LookupError."""
        raise LookupError("this server's nodes have no labels; name them instead")

    @abstractmethod
    async def run(self) -> None:
        """Posts all that exists, then `Synced`, then each change. Only the leader runs it."""

    def apply(self, write: Write) -> None:
        """Starts a write without blocking, and later answers it. A repeat must do no harm."""
        self.answer(write)

    def answer(self, write: Write, error: str = "") -> None:
        self.context.engine.post(Written(write, error))

    def on_effect(self, effect: Effect) -> None:
        if isinstance(effect, Write):
            self.apply(effect)


class NoPlatform(Platform):
    capabilities = NO_PLATFORM

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.reword = slurm_words.reword if slurm_words.is_in_a_job() else None  # a launcher's own

    async def run(self) -> None:
        self.context.engine.post(Synced())
        await asyncio.Future()


def load_platform(name: str) -> type[Platform]:
    """Imports only this platform, since the others may be slow to load."""
    if name == "none":
        return NoPlatform
    platform: type[Platform] = import_module(f"clusterd.platforms.{name}.platform").PLATFORM
    return platform
