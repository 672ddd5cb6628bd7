"""What an executor is. `cli/wiring/repair.py` makes those that the settings ask for."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from clusterd.core.model.repairs import RepairOrder


class StepError(Exception):
    """The step has failed. The message is for a person, and holds no secret."""


@dataclass(frozen=True)
class Attempt:
    node: str
    order: RepairOrder
    # Whether the order is still out. It waits for as long as this server is not sure to lead.
    stands: Callable[[], Awaitable[bool]]
    serial: str = ""
    uuid: str = ""  # the machine's, from its firmware


class StepExecutor(ABC):
    @abstractmethod
    async def carry_out(self, attempt: Attempt) -> None:
        """Sets the step off once, if the attempt stands just before. Raises StepError.

        Returning proves nothing: the core waits for a new boot ID.
        """

    async def call_off(self, node: str, order: RepairOrder) -> None:
        """Takes back what may still act for an order that has ended, even an earlier server's."""
