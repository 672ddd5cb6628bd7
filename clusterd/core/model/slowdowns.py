"""What is concluded from the times of a job's steps. The times themselves are never stored."""

from enum import StrEnum

from clusterd.core.model.values import Instant, Value

SLOW = "slow"  # a fault's code
TIMINGS = "timings"  # and its source


class SlowKind(StrEnum):
    NODE = "node"
    IMBALANCE = "imbalance"  # some ranks take longer, and nothing points to their nodes
    COMMUNICATION = "communication"


class Slowdown(Value, frozen=True):
    kind: SlowKind
    since: Instant
    text: str = ""  # which ranks, where, and by how much
    evidence: str = ""  # why it is of that kind
    ranks: tuple[int, ...] = ()  # the first few
    node: str = ""
    pod: str = ""  # its uid
    ratio: float = 0  # of the ranks' own time to their peers', or of the wait to the usual one
    share: float = 0  # of the job's throughput that it takes now
    lost_seconds: float = 0  # by which the job is behind for it
    devices: int = 0  # of the job
    updated: Instant = 0
    note: str = ""  # why the job is not moved, or how the slowdown ended
    ended: Instant | None = None
    incident: int | None = None

    def lost_by(self, now: float) -> float:
        """Goes on at its average rate, as its incident's cost does."""
        lasted = self.updated - self.since
        is_open = self.ended is None and lasted > 0
        return self.lost_seconds * ((now - self.since) / lasted if is_open else 1)

    @property
    def key(self) -> str:
        return self.pod or self.kind.value


class Move(Value, frozen=True):
    """A pod's move off a slow node, until it is known whether that has helped."""

    slowdown: Slowdown
    step_seconds: float  # before it
    has_left: bool = False


class Sighting(Value, frozen=True):
    """A node was slow. That is evidence if it is slow again, under another part of a job."""

    at: Instant
    text: str
    place: int | None = None  # its pod's rank, or -1 for the last. None if a check found it


class HeatColumn(Value, frozen=True):
    at: float
    step_seconds: float
    cells: bytes  # each row's slowest rank, in percent of its peers' own time, up to 255


class HeatMap(Value, frozen=True):
    ranks: int
    ranks_per_row: int
    columns: tuple[HeatColumn, ...] = ()
    alone: int = 0  # ranks with no peer in their stage, which cannot be judged
