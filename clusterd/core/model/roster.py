"""A job's present pods, with indexes and counts so that no query scans them."""

from dataclasses import dataclass, field

from clusterd.core.model.pods import Pod, PodPhase, RoleSize
from clusterd.core.model.ranks import RankMap
from clusterd.core.model.values import Instant


@dataclass(slots=True)
class Predecessor:
    """A replaced pod. A client's late report about its rank means this pod."""

    pod: Pod
    succeeded_at: Instant | None = None


@dataclass(slots=True, eq=False)
class Roster:
    pods: dict[str, Pod] = field(default_factory=dict)
    predecessors: dict[int, Predecessor] = field(default_factory=dict)
    backups: dict[str, Pod] = field(default_factory=dict)
    crashed: dict[str, Pod] = field(default_factory=dict)  # failed, or about to restart a container
    waiting: set[str] = field(default_factory=set)  # they ran beside a lost pod, and still run
    up_when_well: int = 0  # `up`, when last nothing was wrong

    # Counts, which leave backup pods out:
    devices: int = 0
    up: int = 0
    placed: int = 0
    succeeded: int = 0
    live: int = 0  # and not terminating
    live_with_devices: int = 0

    _by_rank: dict[int, tuple[Pod, ...]] = field(default_factory=dict)
    _changed: set[int] | None = None  # not tracked until someone asks
    _has_devices: bool = False
    _rank_map: RankMap | None = None  # made on demand, for `_roles`
    _roles: tuple[RoleSize, ...] = ()

    @property
    def members(self) -> int:
        return len(self.pods) - len(self.backups)

    def at(self, rank: int) -> Pod | None:
        """Returns the pod that counts for a rank, not one that is ending, a backup or a helper."""
        found = self._by_rank.get(rank, ())
        if len(found) == 1 and found[0].size:  # the usual case, asked for each pod of a large job
            return found[0]
        pods = [p for p in found if p.size or not self._has_devices]
        return min(pods, key=lambda p: (p.backup, p.terminating, not p.is_live), default=None)

    def original(self, rank: int) -> Pod | None:
        earlier = self.predecessors.get(rank)
        return earlier.pod if earlier else self.at(rank)

    def forget_predecessor(self, rank: int) -> None:
        """Makes later reports about the rank mean its present pod, if it has one."""
        if self.at(rank):
            self.predecessors.pop(rank, None)

    def has_rank(self, rank: int) -> bool:
        return rank in self._by_rank or rank in self.predecessors

    def _size_at(self, rank: int) -> int:
        pod = self.at(rank) or self.original(rank)
        return pod.size if pod else 0

    def rank_map(self, roles: tuple[RoleSize, ...]) -> RankMap:
        if self._rank_map is None or roles != self._roles:
            ranks = self._by_rank.keys() | self.predecessors.keys()
            sizes = {rank: size for rank in ranks if (size := self._size_at(rank))}
            self._rank_map, self._roles = RankMap(roles, sizes), roles
        return self._rank_map

    def take_changed_ranks(self) -> set[int]:
        """Returns the pod ranks whose pods have changed since the last call."""
        changed, self._changed = self._changed or set(), set()
        return changed

    def update(self, old: Pod | None, new: Pod | None, now: float) -> None:
        ranks = {pod.rank for pod in (old, new) if pod and pod.rank is not None}
        if self._changed is not None:
            self._changed |= ranks
        before = {rank: self.at(rank) for rank in ranks}
        sizes = {rank: self._size_at(rank) for rank in ranks} if self._rank_map else {}
        if old:
            self._count(old, -1)
            for index in (self.pods, self.backups, self.crashed):
                index.pop(old.uid, None)
            if old.rank is not None:
                others = tuple(p for p in self._by_rank.pop(old.rank) if p.uid != old.uid)
                if others:
                    self._by_rank[old.rank] = others
        if new:
            self._add(new)
        for rank, current in before.items():
            self._note_succession(rank, current, now)
            if self._rank_map and self._size_at(rank) != sizes[rank]:
                self._rank_map = None

    def _add(self, pod: Pod) -> None:
        self._count(pod, 1)
        self.pods[pod.uid] = pod
        self._has_devices |= pod.size > 0
        if pod.rank is not None:
            self._by_rank[pod.rank] = (*self._by_rank.get(pod.rank, ()), pod)
        if pod.backup:
            self.backups[pod.uid] = pod
        elif not pod.terminating and (
            pod.phase is PodPhase.FAILED or (pod.backing_off and pod.exit_code)
        ):
            self.crashed[pod.uid] = pod

    def _count(self, pod: Pod, change: int) -> None:
        if not pod.backup:
            self.devices += change * pod.size
            is_live = pod.is_live and not pod.terminating
            self.live += change * is_live
            self.live_with_devices += change * (is_live and pod.size > 0)
            self.up += change * pod.is_up
            self.placed += change * (bool(pod.node) and not pod.terminating)
            self.succeeded += change * (pod.phase is PodPhase.SUCCEEDED)

    def _note_succession(self, rank: int, current: Pod | None, now: float) -> None:
        present = self.at(rank)
        if present and current and present.uid == current.uid:
            return
        if current and (current.size or not self._has_devices):
            self.predecessors.setdefault(rank, Predecessor(current))
        if earlier := self.predecessors.get(rank):
            earlier.succeeded_at = now if present else None
