"""A model of a cluster: hardware, kubelets, a job controller and a scheduler."""

from collections import defaultdict

from msgspec.structs import replace

from clusterd.core.model import effects, events
from clusterd.core.model.faults import Level, Report
from clusterd.core.model.nodes import NodeFacts
from clusterd.core.model.pods import Pod, PodPhase, Steering
from clusterd.core.model.policy import Strategy, SubHealth
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.messages import SwitchStep
from tests.support.simulation_client import PER_POD, Client, ranks_of

DEVICES = tuple(str(device) for device in range(PER_POD))


class Machine:
    def __init__(self, sim, name, has_agent):
        self.sim, self.name, self.has_agent = sim, name, has_agent
        self.faults = {}
        self.alive = True
        self.skew = sim.rng.choice((0, 0, -70, 70, -86400, 86400))  # of its clock
        self.view = None  # what the server last told the scheduler

    def observations(self):
        yield events.NodeSeen(self.name, NodeFacts(self.alive, shared_memory_ids=(self.name,)))
        report = Report(tuple(self.faults.values()))
        if not self.has_agent:
            yield events.FaultsReported(self.name, "device-plugin", report)
        elif self.alive:
            yield events.AgentReported(self.name, report)

    def change(self):
        self.sim.send(*self.observations())

    def takes_pods(self):
        view = self.view
        return self.alive and not (view and (view.withheld_devices or not view.takes_pods))

    def evicts(self, policy):
        findings = self.view.visible if self.view else ()
        leaves = policy.sub_health in (SubHealth.GRACE_EXIT, SubHealth.FORCE_EXIT)
        ails = leaves and any(f.fault.level is Level.SUB_HEALTH for f in findings)
        return ails or not self.alive or any(f.stops_jobs for f in findings)


class Workload:
    """One job, as its controller and its pods' kubelets see it."""

    def __init__(self, sim, spec, role, super_pod, evicted_by_scheduler):
        self.sim, self.spec, self.id, self.rng = sim, spec, spec.id, sim.rng
        self.role, self.super_pod, self.evicted_by_scheduler = role, super_pod, evicted_by_scheduler
        self.pods = {}  # by rank, and the stand-in of a hot switch under None
        self.hurt = set()  # pods that something has really happened to
        self.marked = set()  # for eviction
        self.has_lost_a_pod = False  # to someone else, since the last round
        self.peers_wait = False  # that loss came before the present round
        self.left_at = {}
        self.rounds = 0  # of rescheduling by the server
        self.was_ordered, self.round_began_with = False, set()
        self.file = effects.RestartFile(effects.JobRef(spec.id, "default", spec.id))
        self.paused = self.ended = self._due = False
        self.client = self.view = None

    def observations(self):
        yield events.JobSeen(self.spec)
        yield from map(events.PodSeen, self.pods.values())

    def is_up(self):
        return all(r in self.pods and self.pods[r].is_up for r in range(self.spec.size))

    def is_alive(self):
        nodes = (self.pods[rank].node for rank in range(self.spec.size))
        return self.is_up() and all(self.sim.machines[node].alive for node in nodes)

    def _slot(self, uid):
        return next((slot for slot, pod in self.pods.items() if pod.uid == uid), -1)

    def _set(self, uid, **fields):
        if (slot := self._slot(uid)) != -1:
            self.pods[slot] = replace(self.pods[slot], **fields)
            self.sim.send(events.PodSeen(self.pods[slot]))
            self.changed()

    def _create(self, rank, backup=False):
        uid = f"{self.id}-{rank}#{self.sim.serial()}"
        pod = Pod(uid, self.id, "default", f"{self.id}-{rank}", rank, wants=PER_POD, backup=backup)
        self.pods[None if backup else rank] = pod
        self._set(uid)

    def _start(self, uid):
        slot = self._slot(uid)
        pod = self.pods.get(slot)
        if pod and pod.phase is PodPhase.PENDING and not pod.terminating:
            if not self.sim.machines[pod.node].alive:
                self.sim.after(30, self._start, uid)
                return
            self._set(uid, phase=PodPhase.RUNNING)
            if self.client and slot:
                self.client.pod_started(slot)
            if slot == 0 and self.role:
                self.client = Client(self.sim, self)
                self.client.connect()
                self.changed()

    def processes_end(self, slot):
        if self.client and slot == 0:
            client, self.client = self.client, None
            client.close()
        elif (
            self.client
            and slot is not None
            and self.client.members.get(slot) == self.pods[slot].uid
        ):
            self.client.lose(ranks_of(slot))

    def fail(self, rank, uid=None):
        pod = self.pods.get(rank)
        if pod and pod.phase is PodPhase.RUNNING and uid in (None, pod.uid):
            self.hurt.add(pod.uid)
            self.processes_end(rank)
            self._set(pod.uid, phase=PodPhase.FAILED, exit_code=1)

    def delete(self, uid, force):
        slot = self._slot(uid)
        if slot == -1:
            return
        pod = self.pods[slot]
        self.processes_end(slot)
        if not force and pod.node:
            self._set(uid, terminating=True)
            self.sim.after(self.rng.uniform(0.5, 30), self._terminate, uid)
            return
        del self.pods[slot]
        self.left_at[slot] = self.sim.now
        if succeeds := (backup := self.pods.get(None)) and backup.rank == slot:
            self.pods[slot] = self.pods.pop(None)
            if self.client:
                self.client.pod_started(slot)
        self.sim.send(events.PodGone(uid))
        if succeeds:
            self._set(backup.uid, backup=False)
        self.changed()

    def _terminate(self, uid):
        if pod := self.pods.get(self._slot(uid)):
            if self.sim.machines[pod.node].alive:
                self.delete(uid, force=True)
            else:
                self.sim.after(60, self._terminate, uid)

    def end(self):
        self.ended = True
        for pod in list(self.pods.values()):
            self.delete(pod.uid, force=True)

    def changed(self):
        if not self._due:
            self._due = True
            self.sim.after(self.rng.uniform(0.05, 1.5), self._reconcile)

    def _reconcile(self):
        self._due = False
        if self.ended or self.sim.api.is_frozen:
            return
        if self.evicted_by_scheduler:
            self._evict()
        for rank in range(self.spec.size):
            if rank not in self.pods:
                self._create(rank)
        for pod in [pod for pod in self.pods.values() if not pod.node]:
            if machine := self.sim.free_machine():
                if machine.faults:
                    self.hurt.add(pod.uid)
                self._set(pod.uid, node=machine.name, devices=DEVICES, super_pod=self.super_pod)
                self.sim.after(self.rng.uniform(0.1, 8), self._start, pod.uid)
        self._respecify(scheduled=all(pod.node for pod in self.pods.values() if not pod.backup))
        if self.client:
            self.client.poke()

    def _respecify(self, **fields):
        if (spec := replace(self.spec, **fields)) != self.spec:
            self.spec = spec
            self.sim.send(events.JobSeen(spec))

    def _evict(self):
        policy = self.spec.policy
        faulty = [
            pod
            for pod in self.pods.values()
            if pod.node
            and (
                not pod.is_live
                or pod.uid in self.marked
                or self.sim.machines[pod.node].evicts(policy)
            )
        ]
        if any(pod.rank == 0 for pod in faulty) or (faulty and self.paused):
            faulty = list(self.pods.values())
        for pod in faulty:
            self.delete(pod.uid, force=True)

    def obey(self, write):
        match write:
            case effects.RestartFile():
                before, self.file = self.file, write
                assert write.restarts >= before.restarts, "the restart counter fell"
                if self.client:
                    self.client.file_changed(before, write)
            case messages.RecoverySwitch(paused=paused):
                self.paused = paused
            case effects.DeletePod(pod=pod, force=force):
                self.delete(pod.uid, force)
            case effects.BlamePod(pod=pod, blame=effects.Blame.SEPARATE):
                self.marked.add(pod.uid)
            case messages.SwitchPod(pod=pod, step=step) if not self.ended:
                self._switch(pod.uid, step)
            case messages.ConfirmFaults(ranks=ranks) if not self.sim.unlucky(0.1):
                named = self.rng.choice([Strategy.RETRY, Strategy.RECOVER, Strategy.DUMP])
                self._respecify(steering=Steering(named, False, ranks, not self.sim.unlucky(0.2)))
        self.changed()

    def _switch(self, uid, step):
        slot = self._slot(uid)
        if step is SwitchStep.CREATE_BACKUP and slot != -1 and None not in self.pods:
            self._create(slot, backup=True)
        elif step is SwitchStep.EVICT:
            self.marked.add(uid)
        elif step is SwitchStep.DISCARD:
            self.delete(uid, force=True)


_WATCHED = (
    events.NodeSeen | events.JobSeen | events.PodSeen | events.PodGone | events.FaultsReported
)


def _subject(event):
    match event:
        case events.PodSeen(pod=Pod(job=job)):
            return "pods", job
        case events.PodGone(uid=uid):
            return "pods", uid.partition("-")[0]
        case events.JobSeen(spec=spec):
            return "job", spec.id
        case events.NodeSeen(name=name):
            return "node", name
    return "report", event.node


def reordered(observations, rng):
    """Those of one object keep their order, as do those of one job's pods."""
    queues = defaultdict(list)
    for event in observations:
        queues[_subject(event)].append(event)
    turns = [subject for subject, queue in queues.items() for _ in queue]
    rng.shuffle(turns)
    return [queues[subject].pop(0) for subject in turns]


class ApiServer:
    """While it is frozen, no write lands and no watch moves."""

    def __init__(self, sim):
        self.sim, self.is_frozen = sim, False
        self._unseen, self._waiting = [], []

    def passed(self, batch):
        """The events that reach the server now."""
        if not self.is_frozen:
            return batch
        self._unseen += [event for event in batch if isinstance(event, _WATCHED)]
        return [event for event in batch if not isinstance(event, _WATCHED)]

    def when_awake(self, action, *arguments):
        if self.is_frozen:
            self._waiting.append((action, arguments))
        else:
            action(*arguments)

    def freeze(self, seconds):
        if not self.is_frozen:
            self.is_frozen = True
            self.sim.seen["freeze"] += 1
            if seconds > 30:
                self.sim.after(30, self.sim.send, events.PlatformLost())
            self.sim.after(seconds, self._thaw)

    def _thaw(self):
        sim, self.is_frozen = self.sim, False
        unseen, waiting, self._unseen, self._waiting = self._unseen, self._waiting, [], []
        if sim.core and sim.core.world.synced:
            sim.send(*reordered(unseen, sim.rng), events.Synced())
        for action, arguments in waiting:
            self.when_awake(action, *arguments)
        for job in sim.jobs.values():
            job.changed()
