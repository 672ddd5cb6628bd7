"""Plays a job's pods, its controller and its training client against the real core."""

import itertools
from collections import deque

from msgspec.structs import replace

from clusterd.core import effects, events
from clusterd.core.config import Config, Rescheduling, Waits
from clusterd.core.faults import Fault, Level, Report
from clusterd.core.incidents import Entry, EntryKind, Incident, Outcome
from clusterd.core.machine import Core
from clusterd.core.nodes import NodeFacts
from clusterd.core.pods import JobSpec, Pod, PodPhase
from clusterd.core.policy import Strategy
from clusterd.core.records import Snapshot
from clusterd.core.signals import FaultType, Result, Signal, SignalKind
from clusterd.manifest.model import Restart, Workload

_JOB = "rehearsal"
_START = 1_000_000.0
_WARM_UP = 120  # past the time that the core allows clients after its own start
_PATIENCE = 3600
_MAX_STEPS = 500
_OFFERS = frozenset(
    {Strategy.RETRY, Strategy.RECOVER, Strategy.SCALE_IN, Strategy.DUMP, Strategy.EXIT}
)


class Rehearsal:
    """One fault in a running job. Each pod has a node to itself, and spare nodes never run out.

    The client offers every strategy, and whatever it is told to do works.
    """

    def __init__(self, workload: Workload, has_client: bool, waits: Waits) -> None:
        self.incidents: dict[int, Incident] = {}
        self.decisions: list[Entry] = []
        self.replaced: set[str] = set()
        self.ending: effects.EndJob | None = None
        self._has_client = has_client
        self._replicas = {replica.name: replica for replica in workload.replicas}
        self._per_pod = workload.chips_per_pod or 1
        self._pods: dict[str, Pod] = {}
        self._names_by_rank = {replica.rank: replica.name for replica in workload.replicas}
        self._serials = itertools.count()
        self._queue: deque[events.Event] = deque()
        self._successors: list[str] = []
        self._report: events.Event | None = None  # made once the faulty pods have been replaced
        self._awaited: set[str] = set()
        self._lost: set[str] = set()
        self._now = _START
        config = Config(waits, rescheduling=Rescheduling.ON, controls_jobs=True)
        self._core = Core(config, Snapshot(), self._now)
        namespace, name, kind = workload.namespace, workload.name, workload.kind.resource.kind
        spec = JobSpec(_JOB, namespace, name, kind, workload.size, workload.policy)
        self._plain_workers = workload.has_leader
        self._queue.append(events.JobSeen(replace(spec, shares_memory=False)))
        for name in self._replicas:
            self._create(name)
        self._queue.append(events.Synced())
        if has_client:
            self._queue += [events.Init(_JOB), events.Register(_JOB, "stand-in")]
            self._queue.append(events.Subscribed(_JOB, 1, drops_repeats=True))
        self._step()
        self._now += _WARM_UP

    def crash_process(self, name: str) -> None:
        if self._client_lives:
            self._report_fault(name)
        else:
            self._exit(name)
        self._play()

    def break_device(self, name: str) -> None:
        pod = self._pods[name]
        fault = Fault("", Level.SEPARATE, unit="0", since=self._now, message="device 0 is broken")
        report = Report((fault,), broken=frozenset({"0"}))
        self._queue.append(events.FaultsReported(pod.node, "device-plugin", report))
        self._step()
        self.crash_process(name)

    def lose_node(self, name: str) -> None:
        pod = self._pods[name]
        self._lost.add(pod.uid)
        if self._client_lives:
            self._report_fault(name)
        self._queue.append(events.NodeSeen(pod.node, NodeFacts(ready=False)))
        self._play()

    def _play(self) -> None:
        limit = self._now + _PATIENCE
        for _ in range(_MAX_STEPS):
            self._step()
            if self.ending:
                return
            if self._queue:
                continue
            if self._successors:
                for name in self._successors:
                    self._create(name)
                self._successors = []
            elif self._report and self._awaited <= self.replaced:
                self._queue.append(self._report)
                self._report = None
            elif self._is_over() or self._core.next_deadline > limit:
                return
            else:
                self._now = max(self._now, self._core.next_deadline)

    def _is_over(self) -> bool:
        return {one.outcome is Outcome.OPEN for one in self.incidents.values()} == {False}

    def _step(self) -> None:
        batch, self._queue = self._queue, deque()
        output = self._core.step(batch, self._now)
        if output.errors:
            raise output.errors[0]
        for effect in output.effects:
            match effect:
                case effects.IncidentChanged(incident=incident) if incident.job:
                    self.incidents[incident.id] = incident
                case effects.Journaled(entry=entry) if entry.job and entry.incident:
                    if entry.kind in (EntryKind.DECISION, EntryKind.REFUSAL):
                        self.decisions.append(entry)
                case effects.Send():
                    self._obey(effect.signal)
                case effects.DeletePod():
                    self._delete(effect)
                case effects.EndJob():
                    self.ending = effect
            if isinstance(effect, effects.Write):
                self._queue.append(events.Written(effect))

    # The cluster.

    def _create(self, name: str) -> None:
        replica, serial = self._replicas[name], next(self._serials)
        role, node = replica.role, f"node-{serial}"
        self._queue.append(events.NodeSeen(node, NodeFacts()))
        if name in self._pods:
            self.replaced.add(name)
        pod = Pod(
            str(serial),
            _JOB,
            "",
            name,
            replica.rank,
            node,
            PodPhase.RUNNING,
            devices=tuple(map(str, range(role.chips))),
            wants=role.chips,
            resource=role.resource,
            replaced_if_killed=role.restart is Restart.EXIT_CODE,
            plain_worker=self._plain_workers and role.name == "Worker",
        )
        self._update(pod)

    def _update(self, pod: Pod) -> None:
        self._pods[pod.name] = pod
        self._queue.append(events.PodSeen(pod))

    def _delete(self, order: effects.DeletePod) -> None:
        pod = self._pods[order.pod.name]
        if pod.uid != order.pod.uid or pod.phase is PodPhase.GONE:
            return
        if pod.uid in self._lost and not order.force:  # no kubelet is there to confirm it
            self._update(replace(pod, terminating=True))
            return
        self._pods[pod.name] = replace(pod, phase=PodPhase.GONE)
        self._queue.append(events.PodGone(pod.uid))
        self._successors.append(pod.name)

    def _exit(self, name: str) -> None:
        pod = self._pods[name]
        if not pod.is_up or pod.uid in self._lost or name in self.replaced:
            return
        if self._replicas[name].role.restart in (Restart.NEVER, Restart.EXIT_CODE):
            self._update(replace(pod, phase=PodPhase.FAILED, exit_code=1))
            return
        self._update(replace(pod, exit_code=1, backing_off=True))
        self._step()
        if self._pods[name].backing_off and self._pods[name].is_live:
            self._update(replace(pod, exit_code=1, restarts=pod.restarts + 1))

    # The training client.

    @property
    def _client_lives(self) -> bool:
        leader = self._pods[self._names_by_rank[0]]
        return self._has_client and leader.is_up and leader.uid not in self._lost

    def _report_fault(self, name: str) -> None:
        rank = (self._pods[name].rank or 0) * self._per_pod
        self._queue.append(events.FaultReport(_JOB, ((rank, FaultType.OTHER),)))

    def _obey(self, signal: Signal) -> None:
        if not self._client_lives:
            return
        names = [self._names_by_rank[rank] for rank in signal.pods]
        strategy = Strategy.DUMP if signal.kind is SignalKind.SAVE else signal.strategy
        if signal.kind is SignalKind.STOP:
            self._queue.append(events.StopReport(_JOB, Result.OK))
        elif signal.kind is SignalKind.GLOBAL:
            self._queue.append(events.StrategyReport(_JOB, _OFFERS))
        elif strategy is Strategy.RECOVER:
            self._report, self._awaited = events.StatusReport(_JOB, Result.OK, strategy), {*names}
        elif strategy is Strategy.EXIT or signal.kind is SignalKind.KILL:
            for name in self._pods:
                self._exit(name)
        elif strategy:
            self._queue.append(events.StatusReport(_JOB, Result.OK))
        for name in names if signal.ends_pods else ():
            self._exit(name)
