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
        self.overtaken_at: float | None = None  # when a lingering pod got its successor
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
        self._behaviour = workload.controller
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
        if pod.uid != order.pod.uid and order.force:  # it lingered beside its successor
            self.post(events.PodGone(order.pod.uid))
        if pod.uid != order.pod.uid or pod.phase is PodPhase.GONE:
            return
        self._stop(pod, order.force)
        if not (self._behaviour.backs_off and (order.uncounted or order.force)):
            self._restart_peers(pod.name)

    def _stop(self, pod: Pod, force: bool = False) -> None:
        if force or pod.uid not in self._lost:
            self._remove(pod)
        elif not pod.terminating:  # no kubelet is there to confirm it
            self._update(replace(pod, terminating=True))
            if self._workload.job.replaces_terminating():
                self.overtaken_at = self._now
                self._client.deleted(pod.name)
                self._successors.append(pod.name)

    def _remove(self, pod: Pod) -> None:
        self.pods[pod.name] = replace(pod, phase=PodPhase.GONE)
        self.post(events.PodGone(pod.uid))
        self._client.deleted(pod.name)
        if pod.name not in self._successors:
            self._successors.append(pod.name)

    def _restart_peers(self, name: str) -> None:
        """Plays a controller that does so. The core itself plays Volcano's policies."""
        if not (self._behaviour.restarts_peers and self._behaviour.judges_failures):
            return
        job = self._workload.job
        groups = {key: job.group_of(one.role, one.index) for key, one in self._replicas.items()}
        for peer in (key for key, group in groups.items() if group == groups[name]):
            if self.pods[peer].phase is not PodPhase.GONE and peer not in self.replaced:
                self._stop(self.pods[peer])

    def exit(self, name: str) -> None:
        if self._workload.only_hosts(self._replicas[name].role):  # its process was the launcher's
            replicas = self._replicas.values()
            name = next((o.name for o in replicas if not self._workload.only_hosts(o.role)), name)
        pod, role = self.pods[name], self._replicas[name].role
        if not self.is_alive(name) or name in self.replaced:
            return
        stays_down = role.restart in (Restart.NEVER, Restart.EXIT_CODE)
        if stays_down:
            self._update(replace(pod, phase=PodPhase.FAILED, exit_code=1))
        else:
            self._update(replace(pod, exit_code=1, backing_off=True))
        if self._workload.job.fails_on_crash(role):
            self.has_ended = True
        elif not stays_down or self._behaviour.judges_failures:
            self._step()
            self._mend(pod)

    def _mend(self, crashed: Pod) -> None:
        """Plays the kubelet that restarts a container, or the controller that replaces a pod."""
        pod = self.pods[crashed.name]
        if pod.phase is PodPhase.GONE:
            return
        if pod.is_live:
            self._update(replace(crashed, exit_code=1, restarts=crashed.restarts + 1))
        else:
            self._remove(pod)
        self._restart_peers(pod.name)
