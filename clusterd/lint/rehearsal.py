"""Plays a job's pods and its controller against the real core."""

import itertools
from collections import deque

from msgspec.structs import replace

from clusterd import drivers
from clusterd.core.model import effects, events
from clusterd.core.model.config import Capabilities, Config, Rescheduling, Waits
from clusterd.core.model.faults import Fault, Level, Report
from clusterd.core.model.incidents import Entry, EntryKind, Incident, Outcome
from clusterd.core.model.nodes import NodeFacts
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.records import Snapshot
from clusterd.core.step import Core
from clusterd.lint.clients import JOB, Client
from clusterd.workloads.model import Restart, Workload

_START = 1_000_000.0
_WARM_UP = 120  # past the time that the core allows clients after its own start
_TIME_LIMIT = 3600
_MAX_STEPS = 500


class Rehearsal:
    """One fault in a running job. Each pod has a node to itself, and spare nodes never run out."""

    def __init__(self, workload: Workload, client: type[Client], waits: Waits) -> None:
        self.incidents: dict[int, Incident] = {}
        self.decisions: list[Entry] = []
        self.replaced: set[str] = set()
        self.has_ended = False
        self._client = client(self, workload)
        self._replicas = {replica.name: replica for replica in workload.replicas}
        self.pods: dict[str, Pod] = {}
        self._serials = itertools.count()
        self._queue: deque[events.Event] = deque()
        self._successors: list[str] = []
        self._lost: set[str] = set()
        self._now = _START
        config = Config(
            waits, rescheduling=Rescheduling.ON, platform=Capabilities(has_controllers=False)
        )
        self._core = Core(config, drivers.find(), Snapshot(), self._now)
        self._workload = workload
        self._behaviour = workload.job.controller_behaviour()
        spec = workload.spec(JOB, min(workload.pods_needed, workload.size))
        self.post(events.JobSeen(replace(spec, controller=self._behaviour)))
        for name in self._replicas:
            self._create(name)
        self.post(events.Synced())
        self._client.connect()
        while self._queue:
            self._step()
        self._now += _WARM_UP

    def crash_process(self, name: str) -> None:
        self._client.crashed(name)
        self._play()

    def break_device(self, name: str) -> None:
        pod = self.pods[name]
        fault = Fault("", Level.SEPARATE, unit="0", since=self._now, message="device 0 is broken")
        report = Report((fault,), broken=frozenset({"0"}))
        self.post(events.FaultsReported(pod.node, "device-plugin", report))
        self._step()
        self.crash_process(name)

    def lose_node(self, name: str) -> None:
        pod = self.pods[name]
        self._lost.add(pod.uid)
        self._client.vanished(name)
        self.post(events.NodeSeen(pod.node, NodeFacts(ready=False)))
        self._play()

    def _play(self) -> None:
        limit = self._now + _TIME_LIMIT
        for _ in range(_MAX_STEPS):
            self._step()
            if self.has_ended:
                return
            if self._queue:
                continue
            if self._successors:
                for name in self._successors:
                    self._create(name)
                    self._client.started(name)
                self._successors = []
            elif self._client.go_on():
                continue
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
                case effects.DeletePod():
                    self._delete(effect)
                case effects.EndJob():
                    self.has_ended = True
            self._client.hear(effect)
            if isinstance(effect, effects.Write):
                self.post(events.Written(effect))

    def post(self, event: events.Event) -> None:
        self._queue.append(event)

    def is_alive(self, name: str) -> bool:
        return self.pods[name].is_up and self.pods[name].uid not in self._lost

    def _create(self, name: str) -> None:
        replica, serial = self._replicas[name], next(self._serials)
        node = f"node-{serial}"
        self.post(events.NodeSeen(node, NodeFacts()))
        if name in self.pods:
            self.replaced.add(name)
        pod = self._workload.new_pod(replica, str(serial), JOB)
        devices = tuple(map(str, range(pod.wants)))
        self._update(replace(pod, node=node, phase=PodPhase.RUNNING, devices=devices))

    def _update(self, pod: Pod) -> None:
        self.pods[pod.name] = pod
        self.post(events.PodSeen(pod))

    def _delete(self, order: effects.DeletePod) -> None:
        pod = self.pods[order.pod.name]
        if pod.uid != order.pod.uid or pod.phase is PodPhase.GONE:
            return
        if pod.uid in self._lost and not order.force:  # no kubelet is there to confirm it
            self._update(replace(pod, terminating=True))
            return
        self._remove(pod)

    def _remove(self, pod: Pod) -> None:
        self.pods[pod.name] = replace(pod, phase=PodPhase.GONE)
        self.post(events.PodGone(pod.uid))
        self._client.deleted(pod.name)
        self._successors.append(pod.name)

    def exit(self, name: str) -> None:
        pod = self.pods[name]
        if not self.is_alive(name) or name in self.replaced:
            return
        if self._replicas[name].role.restart in (Restart.NEVER, Restart.EXIT_CODE):
            self._update(replace(pod, phase=PodPhase.FAILED, exit_code=1))
            if self._behaviour.judges_failures:
                self._judge_failure(name)
            return
        self._update(replace(pod, exit_code=1, backing_off=True))
        self._step()
        if self.pods[name].backing_off and self.pods[name].is_live:
            self._update(replace(pod, exit_code=1, restarts=pod.restarts + 1))

    def _judge_failure(self, name: str) -> None:
        """Plays a controller that replaces a failed pod by itself, or else fails the job."""
        if not self._workload.job.keeps_failed_pods or self._behaviour.deletions_left == 0:
            self.has_ended = True
            return
        self._step()
        if self.pods[name].phase is PodPhase.FAILED:
            self._remove(self.pods[name])
