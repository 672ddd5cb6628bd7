"""Sets of a job's pod ranks by state, so that a pass need not visit each. They are not stored."""

from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from typing import cast

from clusterd.core.model.state import Job
from clusterd.core.model.values import Instant

from .protocol import LauncherStatus, Orders, Rank, RankState
from .state import NAME, ConnectedLauncher

PodRanks = set[int]


@dataclass(slots=True)
class Generation:
    """The connected launchers, by what they report of one generation."""

    number: int
    started: PodRanks = field(default_factory=set)
    halted: PodRanks = field(default_factory=set)
    stalled: PodRanks = field(default_factory=set)
    # Those with some rank that has marked no step yet, trains, runs, has stopped, or has failed.
    starting: PodRanks = field(default_factory=set)
    training: PodRanks = field(default_factory=set)
    busy: PodRanks = field(default_factory=set)
    stopped: PodRanks = field(default_factory=set)
    failed: dict[int, None] = field(default_factory=dict)  # the earliest first
    begun_steps: int = 0  # the most that was ever stated
    # Of stalled pods whose script marks no steps, those with some rank that:
    waiting: PodRanks = field(default_factory=set)  # waits in a collective
    patient: PodRanks = field(default_factory=set)  # does so where a long wait is usual
    working: PodRanks = field(default_factory=set)  # may be doing what the others wait for

    @property
    def is_stuck_in_a_collective(self) -> bool:
        return bool(self.waiting) and not (self.patient and self.working)


@dataclass(slots=True)
class GroupIndex:
    ranks_per_pod: int
    current: Generation
    awake_since: Instant
    dirty: PodRanks  # to be classified again

    present: dict[int, LauncherStatus] = field(default_factory=dict)
    unfit: dict[int, str] = field(default_factory=dict)  # the pod must go or has gone, and why
    vacant: PodRanks = field(default_factory=set)  # not present, or unfit
    newcomers: PodRanks = field(default_factory=set)  # in place of members
    missing: PodRanks = field(default_factory=set)  # since the server's start or stall
    gone: PodRanks = field(default_factory=set)  # the stream has ended
    leaving: PodRanks = field(default_factory=set)
    saving_first: PodRanks = field(default_factory=set)  # able to, or left once it had
    preempted: PodRanks = field(default_factory=set)  # left on a signal
    preempted_and_saved: PodRanks = field(default_factory=set)
    last_left: Instant = 0
    retired: set[str] = field(default_factory=set)

    # Of those that are present:
    done: PodRanks = field(default_factory=set)
    marking_steps: PodRanks = field(default_factory=set)
    finished: dict[int, int] = field(default_factory=dict)  # the most steps, unless it is leaving
    sharded: PodRanks = field(default_factory=set)
    copying: dict[int, int] = field(default_factory=dict)  # and how often
    restarting: PodRanks = field(default_factory=set)  # their ranks cannot join a new group
    able_to_save: PodRanks = field(default_factory=set)
    saving_unasked: PodRanks = field(default_factory=set)
    holding: dict[int, list[int]] = field(default_factory=dict)  # ranks, parked with the state
    staying: PodRanks = field(default_factory=set)  # holding, and not vacant

    # What the pod ranks were classified by.
    faults: dict[str, range] = field(default_factory=dict)  # of hardware, and the ranks they hit
    broken: dict[str, str] = field(default_factory=dict)  # by pod uid
    to_delete: set[str] = field(default_factory=set)
    cut_off: PodRanks = field(default_factory=set)

    # See `waiting.py`.
    awaits_missing: bool = True
    quiet_since: Instant = 0
    check_due: Instant = 0
    returned: PodRanks = field(default_factory=set)  # dialled again in this stop, without halting

    @property
    def unheard(self) -> Set[int]:
        """The pod ranks whose launchers may still reconnect."""
        return self.missing if self.awaits_missing else frozenset()

    def ranks(self, pod_rank: int) -> Iterator[tuple[int, Rank]]:
        return enumerate(self.present[pod_rank].ranks, pod_rank * self.ranks_per_pod)

    def rank(self, number: int) -> Rank:
        pod_rank, local = divmod(number, self.ranks_per_pod)
        return self.present[pod_rank].ranks[local]

    def in_state(self, *states: RankState) -> dict[int, Rank]:
        """Returns the ranks in those states. It visits every rank, so call it once per stop."""
        ranks = (each for pod_rank in sorted(self.current.started) for each in self.ranks(pod_rank))
        return {number: rank for number, rank in ranks if rank.state in states}

    @property
    def raised(self) -> dict[int, Rank]:
        ranks = (each for pod_rank in sorted(self.current.failed) for each in self.ranks(pod_rank))
        return {number: rank for number, rank in ranks if rank.error}

    @property
    def finished_steps(self) -> int:
        return max(self.finished.values(), default=0)


@dataclass(slots=True)
class Connections:
    """What this server has heard from a job's launchers, and told them. It is not stored."""

    launchers: dict[int, ConnectedLauncher] = field(default_factory=dict)  # by pod rank
    streams: dict[int, ConnectedLauncher] = field(default_factory=dict)  # those that are open
    spares: dict[str, ConnectedLauncher] = field(default_factory=dict)  # by id; see `spares.py`
    pod_ranks: dict[str, int] | None = None  # by id, made on demand
    pod_uids: dict[str, str] = field(default_factory=dict)  # by node; see `allocation.py`
    absent_since: Instant | None = None  # see `absence.py`
    peer_is_absent: bool = False
    index: GroupIndex | None = None
    orders: Orders | None = None  # the last that they were given


def connections(job: Job) -> Connections:
    if NAME not in job.connections:
        job.connections[NAME] = Connections()
    return cast(Connections, job.connections[NAME])
