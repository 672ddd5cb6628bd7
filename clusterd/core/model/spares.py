"""Whole nodes that are kept idle for the replacements of protected jobs' pods."""

from enum import StrEnum

from clusterd.core.model.values import Instant, Value


class Placeholder(Value, frozen=True):
    """The pod that holds a spare's devices. It is no job, and the core knows no more of it."""

    resource: str
    devices: int


class SpareState(StrEnum):
    READY = "ready"
    UNFIT = "unfit"  # something is wrong with it, or not known, so it is not offered
    OFFERED = "offered"  # its placeholder goes, and only one job's pods may come
    LEAVING = "leaving"  # it is out of service, so its placeholder goes to hold another node


class Spare(Value, frozen=True):
    state: SpareState
    job: str = ""  # that it is offered to


class Offer(Value, frozen=True):
    job: str
    until: Instant
    room: Placeholder  # what its placeholder held
