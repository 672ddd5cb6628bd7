"""Decides which rank keeps which copy, and from which step a new group can go on. It is pure."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

Key = tuple[str, int]  # a part's name, and the steps that were finished


class Part(NamedTuple):
    """A piece of a rank's state."""

    kind: str
    owner: int  # the lowest rank on which it is the same
    is_large: bool  # it changes only in an optimiser's update, and may be copied until then

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.owner}"


class Holdings(NamedTuple):
    """What a rank tells the others when a group forms."""

    node: str
    pod: int
    parts: tuple[Part, ...]
    copies: frozenset[Key] = frozenset()  # in the pod's memory
    unchanged: frozenset[Key] = frozenset()  # in the process, as they were at that step
    joined: int = 0
    trained: int = 0
    differs: bool = False
    saved: int = -1  # the newest checkpoint that it can see


class Duties(NamedTuple):
    written: tuple[Part, ...]
    sent: tuple[Part, ...] = ()
    received: tuple[Part, ...] = ()
    ring: tuple[int, ...] = ()  # each of these ranks sends to the next


def _ring(ranks: Sequence[Holdings], rank: int) -> tuple[int, ...]:
    """Pairs each rank with one half the job away. An odd one out joins the first pair."""
    order = sorted(range(len(ranks)), key=lambda each: (ranks[each].node, ranks[each].pod))
    half, place = len(order) // 2, order.index(rank)
    return tuple(order[place % half :: half])


def duties(ranks: Sequence[Holdings], rank: int) -> Duties:
    """Each pod copies its parts once. One that no other node has goes to a neighbour too."""
    has_nodes = len({each.node for each in ranks}) > 1
    writers: dict[tuple[Part, int], int] = {}
    homes: defaultdict[Part, set[str | int]] = defaultdict(set)
    for number, each in enumerate(ranks):
        for part in each.parts:
            writers.setdefault((part, each.pod), number)
            homes[part].add(each.node if has_nodes else each.pod)

    def written(number: int) -> tuple[Part, ...]:
        return tuple(p for p in ranks[number].parts if writers[p, ranks[number].pod] == number)

    def sent(number: int) -> tuple[Part, ...]:
        return tuple(part for part in written(number) if len(homes[part]) == 1)

    if len({each.pod for each in ranks}) == 1:
        return Duties(written(rank))
    ring = _ring(ranks, rank)
    return Duties(written(rank), sent(rank), sent(ring[ring.index(rank) - 1]), ring)


class Choice(NamedTuple):
    step: int
    names: dict[Part, str]  # of the copy that each part is loaded from
    holders: dict[str, list[int]]


def current(ranks: Sequence[Holdings]) -> list[Holdings]:
    """Disregards the copies of ranks that the job has gone on without."""
    trained, none = max(each.trained for each in ranks), frozenset[Key]()
    return [r if r.joined >= trained else r._replace(copies=none, unchanged=none) for r in ranks]


def choose(ranks: Sequence[Holdings]) -> Choice | None:
    """Returns the newest step for which every rank's parts can be had.

    A rank has its own parts of a step only if it got there without a halt. So an update that
    came of an aborted collective is never chosen.
    """
    steps: defaultdict[int, dict[str, list[int]]] = defaultdict(dict)
    for number, each in enumerate(ranks):
        for name, step in each.copies | each.unchanged:
            steps[step].setdefault(name, []).append(number)
    parts = {part for each in ranks for part in each.parts}
    may_borrow, found = not any(each.differs for each in ranks), []
    for step, holders in steps.items():
        names = {part: part.name for part in parts if part.name in holders}
        whole = len(names)
        lenders = {name.partition("/")[0]: name for name in sorted(holders, reverse=True)}
        for part in parts - names.keys():
            if may_borrow and not part.is_large and part.kind in lenders:
                names[part] = lenders[part.kind]
        if len(names) == len(parts):
            found.append((whole, step, names))
    if not found:
        return None
    _, step, names = max(found, key=lambda each: each[:2])
    return Choice(step, names, steps[step])


def missing(ranks: Sequence[Holdings], choice: Choice) -> dict[str, set[int]]:
    """Returns the ranks that need each copy from another rank."""
    in_pods = {(each.pod, key) for each in ranks for key in each.copies}
    found: dict[str, set[int]] = {}
    for number, each in enumerate(ranks):
        for part in each.parts:
            key = choice.names[part], choice.step
            if key not in each.unchanged and (each.pod, key) not in in_pods:
                found.setdefault(key[0], set()).add(number)
    return found
