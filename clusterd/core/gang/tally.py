"""A job's seats in groups, so that a look at the job need not visit each. It is not stored."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field

from clusterd.core.gang.model import Rank, RankState, Standing
from clusterd.core.values import Instant

Seats = set[int]


@dataclass(slots=True)
class Generation:
    """The present launchers, by what they state of one generation."""

    number: int
    started: Seats = field(default_factory=set)
    halted: Seats = field(default_factory=set)
    stalled: Seats = field(default_factory=set)
    # Those with some rank that has marked no step yet, runs, has stopped, or has failed.
    starting: Seats = field(default_factory=set)
    busy: Seats = field(default_factory=set)
    stopped: Seats = field(default_factory=set)
    failed: dict[int, None] = field(default_factory=dict)  # the earliest first
    begun_steps: int = 0  # the most that was ever stated


@dataclass(slots=True)
class Tally:
    ranks_per_pod: int
    current: Generation
    awake_since: Instant
    stale: Seats  # to be sorted again

    present: dict[int, Standing] = field(default_factory=dict)
    unfit: dict[int, str] = field(default_factory=dict)  # the pod must go or has gone, and why
    vacant: Seats = field(default_factory=set)  # not present, or unfit
    newcomers: Seats = field(default_factory=set)  # in place of members
    missing: Seats = field(default_factory=set)  # since the server's start or stall
    gone: Seats = field(default_factory=set)  # the stream has ended
    leaving: Seats = field(default_factory=set)
    last_left: Instant = 0
    retired: set[str] = field(default_factory=set)

    # Of those that are present:
    done: Seats = field(default_factory=set)
    marking_steps: Seats = field(default_factory=set)
    sharded: Seats = field(default_factory=set)
    able_to_save: Seats = field(default_factory=set)
    saving_unasked: Seats = field(default_factory=set)
    holding: dict[int, list[int]] = field(default_factory=dict)  # ranks, parked with the state
    staying: Seats = field(default_factory=set)  # holding, and not vacant

    # What the seats were sorted by.
    faults: dict[str, range] = field(default_factory=dict)  # of hardware, and the ranks they hit
    broken: dict[str, str] = field(default_factory=dict)  # by pod uid
    doomed: set[str] = field(default_factory=set)
    cut_off: Seats = field(default_factory=set)

    # See `waiting.py`.
    awaits_missing: bool = True
    quiet_since: Instant = 0
    look_due: Instant = 0
    returned: Seats = field(default_factory=set)  # dialled again in this stop, without halting

    @property
    def unheard(self) -> Set[int]:
        """These may yet return."""
        return self.missing if self.awaits_missing else frozenset()

    def ranks(self, seat: int) -> Iterator[tuple[int, Rank]]:
        return enumerate(self.present[seat].ranks, seat * self.ranks_per_pod)

    def rank(self, number: int) -> Rank:
        seat, local = divmod(number, self.ranks_per_pod)
        return self.present[seat].ranks[local]

    def in_state(self, *states: RankState) -> dict[int, Rank]:
        """It visits every rank, as `finished_steps` does, so it is for once in a stop."""
        ranks = (each for seat in sorted(self.current.started) for each in self.ranks(seat))
        return {number: rank for number, rank in ranks if rank.state in states}

    @property
    def raised(self) -> dict[int, Rank]:
        ranks = (each for seat in sorted(self.current.failed) for each in self.ranks(seat))
        return {number: rank for number, rank in ranks if rank.error}

    @property
    def finished_steps(self) -> int:
        standings = (each for each in self.present.values() if not each.leaving)
        return max((rank.finished_steps for each in standings for rank in each.ranks), default=0)
