"""Stand-ins for the training clients in a rehearsed job. They carry out every order."""

import itertools
from collections.abc import Collection
from typing import Protocol

from msgspec.structs import replace

from clusterd.core.model import effects, events
from clusterd.core.model.faults import FaultType
from clusterd.core.model.pods import Pod
from clusterd.core.model.policy import Strategy
from clusterd.drivers.launcher import protocol
from clusterd.drivers.launcher.protocol import (
    Launcher,
    LauncherStatus,
    OrderKind,
    Orders,
    Rank,
    RankState,
)
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.signals import Result, Signal, SignalKind
from clusterd.workloads.model import Workload

JOB = "rehearsal"

_OFFERS = frozenset(
    {Strategy.RETRY, Strategy.RECOVER, Strategy.SCALE_IN, Strategy.DUMP, Strategy.EXIT}
)
_STEPS_TRAINED = 100


class Stage(Protocol):
    """The part of a `Rehearsal` that a client uses. Pods are identified by name."""

    pods: dict[str, Pod]
    replaced: set[str]

    def post(self, event: events.Event) -> None: ...
    def is_alive(self, name: str) -> bool: ...
    def exit(self, name: str) -> None: ...


class Client:
    """A job with no client: a process that crashes takes its container with it."""

    assumption = ""

    def __init__(self, stage: Stage, workload: Workload) -> None:
        self._stage = stage
        self._names = {one.rank: one.name for one in workload.replicas if one.rank is not None}
        self._ranks = workload.ranks

    def connect(self) -> None:
        """Called once the job's first pods run, and the server knows them."""

    def started(self, name: str) -> None:
        """Called when a pod's successor runs."""

    def crashed(self, name: str) -> None:
        self._stage.exit(name)

    def vanished(self, name: str) -> None:
        """Called when the pod's node is lost."""

    def deleted(self, name: str) -> None:
        pass

    def hear(self, effect: effects.Effect) -> None:
        pass

    def go_on(self) -> bool:
        """Sends a report that was waiting for the cluster to settle. Returns whether it did."""
        return False


class TaskD(Client):
    """TaskD runs in the pod of rank 0, reports for the whole job, and offers every strategy."""

    assumption = "its training client registers and can carry out every strategy"

    _report: events.Event | None = None  # made once the faulty pods have been replaced
    _awaited: Collection[str] = ()

    @property
    def _lives(self) -> bool:
        return self._stage.is_alive(self._names[0])

    def connect(self) -> None:
        self._stage.post(messages.Init(JOB))
        self._stage.post(messages.Register(JOB, "stand-in"))
        self._stage.post(messages.Subscribed(JOB, 1, drops_repeats=True))

    def crashed(self, name: str) -> None:
        if self._lives:
            self.vanished(name)
        else:
            self._stage.exit(name)

    def vanished(self, name: str) -> None:
        if self._lives:
            rank = self._ranks.of_pod(self._stage.pods[name].rank or 0).start
            self._stage.post(messages.FaultReport(JOB, ((rank, FaultType.OTHER),)))

    def hear(self, effect: effects.Effect) -> None:
        if isinstance(effect, messages.Send) and self._lives:
            self._obey(effect.signal)

    def go_on(self) -> bool:
        if self._report is None or not self._stage.replaced.issuperset(self._awaited):
            return False
        self._stage.post(self._report)
        self._report = None
        return True

    def _obey(self, signal: Signal) -> None:
        stage, names = self._stage, [self._names[rank] for rank in signal.pods]
        strategy = Strategy.DUMP if signal.kind is SignalKind.SAVE else signal.strategy
        if signal.kind is SignalKind.STOP:
            stage.post(messages.StopReport(JOB, Result.OK))
        elif signal.kind is SignalKind.GLOBAL:
            stage.post(messages.StrategyReport(JOB, _OFFERS))
        elif strategy is Strategy.RECOVER:
            self._report, self._awaited = messages.StatusReport(JOB, Result.OK, strategy), names
        elif strategy is Strategy.EXIT or signal.kind is SignalKind.KILL:
            for name in stage.pods:
                stage.exit(name)
        elif strategy:
            stage.post(messages.StatusReport(JOB, Result.OK))
        for name in names if signal.ends_pods else ():
            stage.exit(name)


class Launchers(Client):
    """`clusterd launch` in every pod, around a script that marks its steps and can save."""

    assumption = "its script uses clusterd.client.training"

    def __init__(self, stage: Stage, workload: Workload) -> None:
        super().__init__(stage, workload)
        self._streams = itertools.count(1)
        self._per_pod = workload.chips_per_pod or 1  # launchers need pods of one size
        self._connected: dict[int, tuple[int, LauncherStatus]] = {}  # stream and last status
        self._orders = Orders(OrderKind.WAIT)

    def connect(self) -> None:
        for name in self._names.values():
            self.started(name)

    def started(self, name: str) -> None:
        pod = self._stage.pods[name]
        if (pod_rank := pod.rank) is not None:
            stream, status = self._connected[pod_rank] = next(self._streams), LauncherStatus(port=1)
            launcher = Launcher(str(stream), pod_rank, len(self._names), self._per_pod, pod.node)
            self._stage.post(protocol.LauncherJoined(JOB, launcher, status, stream))
            self._obey(pod_rank)

    def crashed(self, name: str) -> None:
        if (pod_rank := self._stage.pods[name].rank) in self._connected:
            first, *others = self._connected[pod_rank][1].ranks
            dead = replace(first, state=RankState.DEAD, holds_state=False, exit_code=1)
            self._report(pod_rank, [dead, *others])

    def vanished(self, name: str) -> None:
        if (pod_rank := self._stage.pods[name].rank) in self._connected:
            self._stage.post(protocol.LauncherLeft(JOB, self._connected.pop(pod_rank)[0]))

    def deleted(self, name: str) -> None:
        self.vanished(name)

    def hear(self, effect: effects.Effect) -> None:
        if isinstance(effect, protocol.Ordered):
            self._orders = effect.orders
            for pod_rank in list(self._connected):
                self._obey(pod_rank)

    def _obey(self, pod_rank: int) -> None:
        orders, (stream, status) = self._orders, self._connected[pod_rank]
        if orders.kind is OrderKind.END:
            self.vanished(self._names[pod_rank])
            self._stage.exit(self._names[pod_rank])
        elif orders.kind is OrderKind.RUN:
            if str(stream) in orders.members and orders.generation > status.generation:
                steps = _STEPS_TRAINED * orders.generation
                ranks = [Rank(RankState.TRAINING, steps, steps, holds_state=True)] * self._per_pod
                self._report(pod_rank, ranks, orders.generation)
        elif orders.kind is not OrderKind.WAIT:
            numbered = enumerate(status.ranks, pod_rank * self._per_pod)
            self._report(pod_rank, [_halted(rank, number, orders) for number, rank in numbered])

    def _report(self, pod_rank: int, ranks: list[Rank], generation: int = 0) -> None:
        stream, before = self._connected[pod_rank]
        status = replace(
            before,
            generation=generation or before.generation,
            halted=all(rank.state is not RankState.TRAINING for rank in ranks),
            marks_steps=bool(ranks),
            can_save=bool(ranks),
            ranks=tuple(ranks),
        )
        if status != before:
            self._connected[pod_rank] = stream, status
            self._stage.post(protocol.LauncherStated(JOB, status, stream))


def _halted(rank: Rank, number: int, orders: Orders) -> Rank:
    if rank.state not in (RankState.TRAINING, RankState.PARKED):
        return rank
    if number in orders.replace:
        return replace(rank, state=RankState.STOPPED, holds_state=False)
    saves = orders.kind is OrderKind.SAVE and number == orders.saver
    return replace(rank, state=RankState.PARKED, save_error="" if saves else rank.save_error)
