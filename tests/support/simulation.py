"""The real core among models of everything else, all driven by one seed.

A storm of faults and crashes is followed by calm, in which everything must settle. `run(seed)`
raises `BrokenInvariantError` with the trace, and does the same again for the same seed.

It fails on an internal error, a signal that a client would choke on or that comes too late, a
deletion that is repeated, has no cause or lands in a pause, a breach of a budget or the cap, and a
decision that changes with a restart or with the order of observations.
"""

import heapq
import itertools
import math
import random
from collections import Counter
from unittest import mock

import msgspec

from clusterd import drivers
from clusterd.core import step as stepping
from clusterd.core.model import effects, events
from clusterd.core.model.config import (
    Capabilities,
    Config,
    Limits,
    NodeCount,
    RepeatPolicy,
    Rescheduling,
)
from clusterd.core.model.faults import Fault, FaultType, Level, Part
from clusterd.core.model.incidents import EntryKind, Outcome
from clusterd.core.model.nodes import NodePhase
from clusterd.core.model.pods import JobSpec, Steering
from clusterd.core.model.policy import Eviction, Policy, Strategy, SubHealth
from clusterd.core.model.views import JobStatus
from clusterd.core.nodes import reconcile as node_pass
from clusterd.core.step import Core
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.state import HotSwitch
from clusterd.engine import backlog
from clusterd.mindcluster.code_rules import BUILT_IN
from tests.support.json_store import JsonStore
from tests.support.simulation_client import PER_POD
from tests.support.simulation_platform import DEVICES, ApiServer, Machine, Workload, reordered
from tests.support.simulation_truth import Incidents, check_node
from tests.support.simulation_twins import check_restart
from tests.support.story import START

CALM = 4 * 3600
MAX_STEPS = 20_000
POLICY = events.RepeatPolicySet(RepeatPolicy(2, 3600, 600))
LADDER = list(Strategy)[:5]
# Code, level, part, and what the training process makes of it.
FAULTS = (
    ("E1", Level.SEPARATE, Part.DEVICE, FaultType.OTHER),
    ("E1", Level.SEPARATE, Part.DEVICE, None),
    ("E2", Level.RESTART_BUSINESS, Part.DEVICE, FaultType.OTHER),
    ("E2", Level.RESTART_REQUEST, Part.DEVICE, None),
    ("E3", Level.SUB_HEALTH, Part.DEVICE, None),
    ("E3", Level.SUB_HEALTH, Part.DEVICE, None),
    ("E4", Level.PRE_SEPARATE, Part.DEVICE, None),
    ("E5", Level.SEPARATE_NODE, Part.HOST, FaultType.OTHER),
    ("80E01801", Level.RESTART_BUSINESS, Part.DEVICE, FaultType.MEMORY),
    ("80C98009", Level.RESTART_BUSINESS, Part.DEVICE, None),
    ("8C1F860B", Level.NOT_HANDLE, Part.DEVICE, FaultType.NETWORK),
    ("8C1F860B", Level.NOT_HANDLE, Part.DEVICE, None),
    ("81078603", Level.NOT_HANDLE, Part.NETWORK, None),
)
DISTURBANCES = (
    *["hardware"] * 7,
    *["process"] * 4,
    *["upkeep", "stream", "operator"] * 2,
    *["pod", "node", "deletion", "server", "database", "clock", "api", "bugs"],
)


class BrokenInvariantError(AssertionError):
    pass


class InjectedError(Exception):
    pass


def _flow(job):
    state = job.record.drivers.get("mindcluster")
    return state and state.flow


def _text(thing):
    """With sets in order, so that a trace reads the same in every process."""
    if isinstance(thing, str):
        return thing
    return msgspec.json.encode(thing, order="deterministic").decode()


class Simulation:
    def __init__(self, seed):
        rng = self.rng = random.Random(seed)
        self.now = self.started_at = self._beat_at = START
        self.trace, self.seen = [], Counter()
        self.stormy = False
        self.streams = {}  # the one that the server writes to, by job
        self.serial = itertools.count(1).__next__
        self._agenda = []
        self._crash_rate = rng.choice((0, 0, 0.005, 0.03))
        self.loss = rng.choice((0, 0, 0.01, 0.05))
        # Leaving some kinds out of each run lets the others pile up.
        self._disturbances = rng.sample(DISTURBANCES, rng.randint(3, len(DISTURBANCES)))
        self._faults = rng.sample(FAULTS, rng.randint(1, len(FAULTS)))
        self._phases, self._closed, self._deletions = {}, set(), {}
        self._writes_at = self._stored_at = 0
        self._left_to_people, self._stored_again = set(), set()
        self.config = self._configure()
        self._store, self._told = JsonStore(), Incidents(self)
        self.core, self.api = None, ApiServer(self)
        self.offset = self._bugs_until = 0  # of the server's clock; the end of a spell of errors
        self._held = None  # effects, while the database is away
        self.machines, self._agents = {}, rng.random() < 0.3
        self.jobs = {job.id: job for job in map(self._make_job, range(rng.choice((1, 1, 1, 2))))}
        for _ in range(sum(job.spec.size for job in self.jobs.values()) + rng.choice((0, 1, 3))):
            self._add_machine()

    def _configure(self):
        rng = self.rng
        ours = rng.random() < 0.6
        return Config(
            codes=BUILT_IN,
            rescheduling=Rescheduling.ON if ours else Rescheduling.OFF,
            platform=Capabilities(has_controllers=not (ours and rng.random() < 0.3)),
            limits=Limits(cap=NodeCount(rng.choice((1, 2, 100))), probation=rng.choice((5, 600))),
        )

    def _add_machine(self):
        name = f"node-{len(self.machines)}"
        self.machines[name] = Machine(self, name, self._agents)
        self.machines[name].change()

    def _make_job(self, number):
        rng, ours = self.rng, self.config.rescheduling is Rescheduling.ON
        role = rng.choice(("taskd", "taskd", "taskd", "master agent", "master agent", ""))
        strategies = frozenset(each for each in LADDER if role and rng.random() < 0.55)
        steered = bool(role) and not ours and rng.random() < 0.2
        policy = Policy(
            "pytorch",
            bool(role),
            strategies,
            replacement_timeout=rng.choice((30, 270)),
            sub_health=rng.choice(
                [*SubHealth, SubHealth.HOT_SWITCH][: 5 if role == "taskd" else 3]
            ),
            platform_driven=steered,
            eviction=rng.choice([Eviction.FORCE, Eviction.GRACE] * 5 + [Eviction.OFF] * ours),
            pod_rescheduling=rng.random() < 0.5,
            retries=rng.choice((0, 2, 100, 100, 100, 100)) if ours else 100,
        )
        if not role and ours and self.config.platform.has_controllers and rng.random() < 0.6:
            policy = Policy(protected=True, eviction=Eviction.GRACE, is_gang=rng.random() < 0.7)
        name, steering = f"job{number}", Steering(Strategy.RECOVER if steered else None)
        spec = JobSpec(
            name, "default", name, "AscendJob", rng.choice((2, 3, 4)), policy, steering=steering
        )
        return Workload(self, spec, role, rng.choice((None, 0)), evicted_by_scheduler=not ours)

    # For the models

    def note(self, *what):
        self.trace.append((self.now - START, *what))

    def after(self, delay, action, *arguments):
        heapq.heappush(self._agenda, (self.now + delay, self.serial(), action, arguments))

    def unlucky(self, chance):
        return self.stormy and self.rng.random() < chance

    def free_machine(self):
        taken = {pod.node for job in self.jobs.values() for pod in job.pods.values()}
        free = [m for m in self.machines.values() if m.name not in taken and m.takes_pods()]
        return self.rng.choice(free) if free else None

    # The server

    @property
    def clock(self):
        return self.now + self.offset

    def _set_clock(self, step):
        if self.core and self._held is None:
            self.seen["clock jump"] += 1
            was, self.offset = self.clock, self.offset + step
            self._stored_again = (
                self.core.world.pending_writes.keys() - self.core.changes.pending_writes.keys()
            )
            self.core.set_clock(was, self.clock)
            self.send()

    def failing(self, function):
        """In a spell of errors it may raise, after it has done all its work."""

        def sometimes(*arguments):
            result = function(*arguments)
            if self.now < self._bugs_until and self.rng.random() < 0.6:
                self.seen["exception"] += 1
                raise InjectedError
            return result

        return sometimes

    def _boot(self):
        self.note("the server starts")
        self.core, self.started_at = (
            Core(self.config, drivers.find(), self._store.load(), self.clock),
            self.now,
        )
        self.send()
        self.after(self.rng.choice((0, 0, 3)), self.api.when_awake, self._sync, self.core)

    def _sync(self, core):
        if core is self.core:
            self.send(*reordered(self.observations(), self.rng), POLICY, events.Synced())

    def observations(self):
        things = (*self.machines.values(), *self.jobs.values())
        return [event for thing in things for event in thing.observations()]

    def _crash(self):
        if self.core is None:
            return
        self.note("the server dies")
        self.seen["crash"] += 1
        self.core, self.streams, self._held = None, {}, None
        for job in self.jobs.values():
            if job.client and job.client.stream is not None:
                job.client.stream = None
                job.client.lose_touch()
                self.after(1, job.client.connect)
        self.after(self.rng.choice((0.1, 0.1, 2, 2, 20, 200)), self._boot)

    def _lose_database(self):
        if self.core and self._held is None:
            self.seen["outage"] += 1
            self._held = []
            self.send(events.StoreLost())
            self.after(self.rng.choice((0.5, 5, 100)), self._regain_database, self.core)

    def _regain_database(self, core):
        if core is not self.core:
            return
        if self.rng.random() < 0.5:
            self.note("a standby takes the lease, and the old leader's commit is refused")
            self.seen["failover"] += 1
            self._crash()
            return
        held, self._held = self._held, None
        self._commit()
        for effect in held:
            self._release(effect)
        self.send(events.Stalled())
        for client in self._clients():
            client.regain_touch()

    def _clients(self):
        return [job.client for job in self.jobs.values() if job.client]

    def _excuse_clients(self):
        for client in self._clients():
            client.out_of_touch = client.excused = True

    def _hold(self, made):
        for effect in made:
            if isinstance(effect, effects.NodeChanged):
                self._release(effect)
            else:
                self._held.append(effect)

    def send(self, *batch):
        """One turn of the engine, which may die before or after its commit."""
        refused = self._held is not None and any(isinstance(e, events.Request) for e in batch)
        for client in self._clients() if self._held is not None else ():
            client.lose_touch()
        if self.api.is_frozen or self.now < self._bugs_until:
            self._excuse_clients()
        batch = self.api.passed(batch)
        if self.core is None or refused:
            return None
        if batch:
            self.note("in", *batch)
        if self._agents and self.now - self._beat_at > 10:
            self._beat_at = self.now
            batch = (*(events.AgentBeat(m.name) for m in self.machines.values() if m.alive), *batch)
        self._told.hear(batch)
        output = self.core.step(batch, self.clock)
        for error in output.errors:
            if not isinstance(error, InjectedError):
                raise error
        if self._held is not None:
            self._hold(output.effects)
            return None
        dies = self.unlucky(self._crash_rate)
        if not dies or self.rng.random() < 0.7:
            self._commit()
        if dies:
            self._crash()
            return None
        for effect in output.effects:
            self._release(effect)
        self._check_cap()
        return output.replies[-1] if batch else None

    def _commit(self):
        changes, late_rows_too = self.core.changes, self.now - self._stored_at > 0.1
        if not (changes.urgent or late_rows_too):
            return
        self._stored_at = self.now if late_rows_too else self._stored_at
        rows = backlog.next_commit(changes, 1000 * late_rows_too)
        self._check_records(rows)
        self._store.commit(rows)
        backlog.remove(changes, rows)

    def _release(self, effect):
        match effect:
            case effects.Journaled(entry=entry):
                self.note("   ", entry.job or entry.node, entry.text)
            case messages.Send(job=job, signal=signal):
                client = self.jobs[job].client
                if client and client.stream is not None and client.stream == self.streams.get(job):
                    client.receive(signal)
                else:
                    self.note(job, "the signal is lost")
            case effects.NodeChanged(node=view):
                check_node(view)
                self.machines[view.name].view = view
                for job in self.jobs.values():
                    job.changed()
            case effects.JobChanged(job=view):
                self._job_changed(self.jobs[view.spec.id], view)
            case messages.NicOrder(job=job) | messages.StressOrder(job=job):
                self._order(self.jobs[job].client, effect)
            case effects.Write():
                self.note("out", effect)
                self._writes_at = max(self._writes_at, self.now) + self.rng.uniform(0.001, 0.1)
                delay = self._writes_at - self.now
                self.after(delay, self.api.when_awake, self._write, effect, self.core)

    def _job_changed(self, job, view):
        job.view, job.rounds = view, min(job.rounds, view.reschedulings)
        if view.status is JobStatus.FAILED and not job.ended:
            assert view.reason, "a job failed without a reason"
            job.ended = True
            self.after(0.5, job.end)

    def _order(self, client, order):
        if client is None or client.stream is None:
            self.after(0, self.send, messages.OrderUndeliverable(order.job))
        elif isinstance(order, messages.NicOrder):
            client.switch_nics()
        else:
            client.stress_test(order)

    def _write(self, write, core):
        if core is self.core and isinstance(write, effects.DeletePod):
            reply = self.send(events.CheckDeletion(write))
            if reply is None or reply.status is events.Status.LOADING:
                self.after(1, self.api.when_awake, self._write, write, core)
                return
            if reply.text:
                self.seen["held deletion"] += 1
                self._deletions.pop(write.pod.uid, None)
                self.send(events.Written(write, reply.text))
                return
            self._check_landing(write)
        if core is self.core:
            self.jobs[write.job.id].obey(write)
        if core is self.core:
            self.send(events.Written(write))

    # Invariants

    def _check_records(self, rows):
        for entry in rows.entries:
            if entry.kind is EntryKind.PHASE:
                before, self._phases[entry.job] = self._phases.get(entry.job, "idle"), entry.text
                assert (before, entry.text) != ("idle", "idle"), "a flow ends twice"
                self.seen[entry.text] += 1
        for incident in rows.incidents.values():
            self._told.check(incident)
            is_revived = incident.outcome is Outcome.FAILED and not incident.needs_person
            assert is_revived or incident.id not in self._closed, (
                "an incident changes after its end"
            )
            if incident.outcome is not Outcome.OPEN:
                assert incident.reason, "an incident ends without a reason"
                self._closed.add(incident.id)
                if incident.needs_person and self.jobs.get(incident.job):
                    self.seen["person"] += 1
                    self._left_to_people.add(incident.job)
        again, self._stored_again = self._stored_again, set()
        writes = [
            owed.write for key, owed in rows.pending_writes.items() if owed and key not in again
        ]
        for write in writes:
            if isinstance(write, messages.SwitchPod) and write.step is messages.SwitchStep.EVICT:
                self.jobs[write.job.id].hurt.add(write.pod.uid)
        for write in writes:
            if isinstance(write, effects.DeletePod):
                self._check_deletion(write)

    def _check_cap(self):
        isolated = [m for m in self.machines.values() if m.view and not m.view.lifecycle.in_service]
        assert len(isolated) <= self.config.limits.cap.of(len(self.machines)), "over the cap"

    def _check_deletion(self, write):
        """Of a decision as it is stored. Issuing a stored write again is no second deletion."""
        job, uid, world = self.jobs[write.job.id], write.pod.uid, self.core.world
        self.seen["deletion"] += 1
        assert self.config.rescheduling is Rescheduling.ON, "a deletion with rescheduling off"
        ordered = any(hold.evicts for node in world.nodes.values() for hold in node.record.holds)
        ordered |= isinstance(_flow(world.jobs[job.id]), HotSwitch)
        assert ordered or not world.cluster.operator_pause, "a deletion while the server is paused"
        record = world.jobs[job.id].record
        assert record.incident, "a deletion without an open incident"
        job.was_ordered |= ordered
        if record.attempt and uid not in record.attempt.refused:
            assert self._deletions.get(uid, -1) < write.force, "a pod is deleted twice"
        self._deletions[uid] = write.force
        if record.reschedulings != job.rounds:
            job.was_ordered = ordered
            job.round_began_with = set(world.jobs[job.id].roster.pods)
            causes = [
                pod
                for pod in world.jobs[job.id].roster.pods.values()
                if pod.uid in job.hurt or (pod.node and world.nodes[pod.node].record.isolations)
            ]
            assert causes or job.has_lost_a_pod, "a deletion without a cause"
            job.rounds = record.reschedulings
            job.peers_wait, job.has_lost_a_pod = job.has_lost_a_pod, False
        assert job.rounds - record.free_reschedulings <= (job.spec.policy.retries or math.inf), (
            "over its budget"
        )

    def _check_restart(self):
        is_calm = (
            self._held is None and not self.api.is_frozen and self.now > self._bugs_until + 200
        )
        if self.core and self.core.world.synced and is_calm and self.rng.random() < 0.3:
            self.stormy = False
            self.now += 0.11  # so that the late rows are stored
            self.send(*self.observations())
            self.stormy = True
            self.seen["twin"] += 1
            check_restart(
                self.core, self._store, self.config, self.observations(), self.clock, self.rng
            )

    def _check_landing(self, write):
        """Of a deletion as it reaches the platform."""
        job, world = self.jobs[write.job.id], self.core.world
        assert job.was_ordered or not world.cluster.operator_pause, "a deletion lands in a pause"
        seen = world.jobs[job.id]
        has_cause = (
            seen.pod_faults or seen.roster.crashed or seen.record.related_findings or _flow(seen)
        )
        is_whole = job.is_up() and {p.uid for p in job.pods.values()} >= job.round_began_with
        assert has_cause or job.peers_wait or seen.record.switched_out or not is_whole, (
            "a deletion lands when its cause has gone"
        )

    def _unsettled(self):
        if self.core is None or not self.core.world.synced:
            return "the server is not up"
        world, resting = self.core.world, set()
        for job in self.jobs.values():
            policy, client, record = job.spec.policy, job.client, world.jobs[job.id].record
            irreplaceable = policy.eviction is Eviction.OFF or job.rounds >= policy.retries
            blamed = any(pod.uid in job.marked for pod in job.pods.values())
            if irreplaceable and (blamed or (client and job.view.phase == "scaled-in")):
                resting.add(job.id)
            elif job.view.phase or record.attempt:
                return f"{job.id} is in a flow: {job.view.phase or 'rescheduling'}"
            elif job.paused or job.file.ranks or job.file.flushing:
                return f"{job.id} is left paused, or with its processes held back"
            elif job.ended:
                continue
            elif job.view.status is not JobStatus.RUNNING or not job.is_up() or None in job.pods:
                return f"{job.id} is {job.view.status}: {job.view.reason}"
            elif job.id in self._left_to_people:
                continue
            elif job.role and (not client or client.state != "training" or client.absent):
                return f"{job.id} does not train: {client and client.state}"
        if left := [i.cause for i in world.incidents.values() if i.job not in resting]:
            return f"an incident is open: {left}"
        return f"writes are owed: {list(world.pending_writes)}" if world.pending_writes else ""

    # The storm

    def _break_hardware(self, job, pod):
        machine, (code, level, part, felt) = self.machines[pod.node], self.rng.choice(self._faults)
        device = self.rng.choice(DEVICES) if part is not Part.HOST else ""
        fault = Fault(code, level, part, device, since=self.now + machine.skew)
        machine.faults[fault.key] = fault
        for each in self.jobs.values():
            each.hurt |= {one.uid for one in each.pods.values() if one.node == pod.node}
        self.after(self.rng.choice((0, 0, 0.8)), machine.change)
        if felt is not None and job.client and job.pods.get(pod.rank) == pod:
            job.client.lose([pod.rank * PER_POD + int(device or 0)], felt)
        self.after(self.rng.choice((2, 8, 100, 600)), self._mend, machine, fault.key)

    def _mend(self, machine, key):
        if machine.faults.pop(key, None):
            machine.change()

    def _kill_machine(self, job, pod):
        machine = self.machines[pod.node]
        machine.alive = False
        job.hurt.add(pod.uid)
        job.processes_end(None if pod.backup else pod.rank)
        machine.change()
        self.after(self.rng.choice((20, 200, 1200)), self._revive, machine, job, pod)

    def _revive(self, machine, job, pod):
        machine.alive = True
        machine.change()
        job.fail(pod.rank, pod.uid)
        for each in self.jobs.values():
            each.changed()

    def _ask_for_upkeep(self, job, pod):
        if job.role == "taskd":
            nics = messages.SwitchNics(job.id, {pod.node: (("0", True),)})
            self.send(self.rng.choice((nics, messages.StressTest(job.id, {pod.node: (0,)}))))

    def _disturb(self):
        rng = self.rng
        job = rng.choice(list(self.jobs.values()))
        pods = [pod for pod in job.pods.values() if pod.node and self.machines[pod.node].alive]
        if not pods:
            return
        pod = rng.choice([pod for pod in pods if pod.rank or rng.random() < 0.3] or pods)
        what = rng.choice(self._disturbances)
        self.note("disturbance:", what, pod.name)
        if what == "hardware":
            self._break_hardware(job, pod)
        elif what == "process" and job.client:
            kind = rng.choice([*FaultType, FaultType.OTHER])
            job.client.lose([pod.rank * PER_POD + rng.randrange(PER_POD)], kind)
            if rng.random() < 0.3:  # the device's fault that caused it shows late
                self.after(rng.uniform(0, 20), self._break_hardware, job, pod)
        elif what in ("pod", "process"):
            job.fail(pod.rank, pod.uid)
        elif what == "node":
            self._kill_machine(job, pod)
        elif what == "deletion":
            job.has_lost_a_pod = True
            job.delete(pod.uid, force=rng.random() < 0.5)
        elif what == "upkeep":
            self._ask_for_upkeep(job, pod)
        elif what == "stream" and job.client:
            job.client.break_stream()
        elif what == "server":
            self._crash()
        elif what == "database":
            self._lose_database()
        elif what == "operator":
            self._operate(job, pod)
        else:
            self._upset_server(what)

    def _upset_server(self, what):
        if what == "clock":
            self._set_clock(self.rng.choice((-86400, -20, 20, 86400)))
        elif what == "api":
            self.api.freeze(self.rng.choice((3, 20, 120)))
        elif what == "bugs":
            self._bugs_until = self.now + self.rng.choice((1, 10, 100))

    def _operate(self, job, pod):
        rng, word = self.rng, ("operator", "at random")
        device, seconds = rng.choice((None, "0")), rng.choice((None, 20, 500))
        request = rng.choice(
            (
                events.Isolate(*word, pod.node, device, rng.random() < 0.5, seconds),
                events.Release(*word, rng.choice(list(self.machines)), device, seconds),
                events.Pause(*word, seconds),
                events.Resume(*word),
            )
        )
        if isinstance(request, events.Isolate):
            job.hurt.add(pod.uid)
        self.send(request)

    def _tidy_up(self):
        """What only an operator can end."""
        if self.core and self.core.world.cluster.operator_pause:
            self.send(events.Resume("operator", "calm"))
        for name, machine in self.machines.items():
            view = machine.view
            if view and (view.holds or view.lifecycle.phase is NodePhase.NEEDS_OPERATOR):
                self.send(events.Release("operator", "calm", name))

    def _run_until(self, end):
        for _ in range(MAX_STEPS):
            deadline = self.core.next_deadline - self.offset if self.core else math.inf
            due = min(deadline, self._agenda[0][0] if self._agenda else math.inf)
            if due > end:
                self.now = end
                return
            self.now = max(self.now, due)
            if due == deadline:
                self.send()
            else:
                _, _, action, arguments = heapq.heappop(self._agenda)
                action(*arguments)
        raise AssertionError("it never comes to rest")

    def play(self):
        self._boot()
        for job in self.jobs.values():
            job.changed()
        self._run_until(self.now + self.rng.choice((10, 30, 30)))
        self.stormy = True
        for _ in range(self.rng.randint(2, 8)):
            self._disturb()
            self._run_until(
                self.now + self.rng.choice((0.2, 1, 5, 15, 60, 300)) * self.rng.random() * 2
            )
            self._check_restart()
        self._run_until(self.now + 30)
        self.note("calm")
        self.stormy = False
        for _ in range(4):
            self._add_machine()
        self._run_until(self.now + 250)
        self._tidy_up()
        self._run_until(self.now + 1050)
        end = self.now + CALM
        while left := self._unsettled():
            assert self.now < end, left
            self._tidy_up()
            self._run_until(self.now + 300)

    def story(self):
        return "\n".join(f"{at:9.3f} {' '.join(map(_text, what))}" for at, *what in self.trace)


def run(seed, kind=Simulation):
    simulation = kind(seed)
    try:
        with (
            mock.patch.object(
                stepping, "reconcile_job", simulation.failing(stepping.reconcile_job)
            ),
            mock.patch.object(node_pass, "assess", simulation.failing(node_pass.assess)),
        ):
            simulation.play()
    except Exception as error:
        broken = BrokenInvariantError(f"seed {seed}: {error or type(error).__name__}")
        broken.add_note(simulation.story())
        raise broken from error
    return simulation
