"""The simulation with jobs under `clusterd launch`: models of launchers and of their ranks."""

from msgspec.structs import replace

from clusterd.core.model import effects, events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.pods import JobSpec, PodPhase
from clusterd.core.model.policy import Eviction, Policy, Strategy, SubHealth
from clusterd.drivers.launcher import protocol
from clusterd.drivers.launcher.protocol import Launcher, LauncherStatus, OrderKind, Rank, RankState
from tests.support.simulation import Simulation
from tests.support.simulation_client import PER_POD
from tests.support.simulation_platform import Workload

STRATEGIES = (Strategy.RETRY, Strategy.IN_PLACE, Strategy.RECOVER, Strategy.DUMP)
_RUNNING = (RankState.STARTED, RankState.TRAINING)
_HANG_TIMEOUT = 100


class ModelLauncher:
    def __init__(self, job, pod):
        self.job, self.sim, self.pod = job, job.sim, pod
        self.identity = Launcher(f"of-{pod.uid}", pod.rank, job.spec.size, PER_POD, pod.node, 100)
        self.generation, self.ranks, self.frozen = 0, [], set()
        self.stream = self._stated = None
        self.alive, self.stalled = True, False
        self._deliver_at = self._skipped = 0

    def _standing(self):
        return LauncherStatus(
            self.generation,
            halted=not any(rank.state in _RUNNING for rank in self.ranks),
            port=1000 + self.generation,
            stalled_seconds=_HANG_TIMEOUT * self.stalled,
            marks_steps=self.job.marks_steps and bool(self.ranks),
            can_save=self.job.marks_steps,
            ranks=tuple(self.ranks),
            skipped=self._skipped,
        )

    def connect(self):
        # A new launcher would start a failed job anew, which this platform never does.
        if not self.alive or self.stream or (self.job.ended and not self.generation):
            return
        stream, self._stated = self.sim.serial(), self._standing()
        self.stream = stream
        reply = self.sim.send(
            protocol.LauncherJoined(self.job.id, self.identity, self._stated, stream)
        )
        if reply and reply.status is events.Status.OK:
            self.hear(self.job.orders)
        elif reply and reply.status is events.Status.BUSY:
            self.end()
        else:
            self.stream = None
            self.sim.after(1, self.connect)

    def hang_up(self):
        stream, self.stream = self.stream, None
        if stream:
            self.sim.send(protocol.LauncherLeft(self.job.id, stream))
        self.sim.after(self.sim.rng.choice((0.1, 1, 10)), self.connect)

    def state(self):
        if self.stream and (status := self._standing()) != self._stated:
            self._stated = status
            self.sim.send(protocol.LauncherStated(self.job.id, status, self.stream))

    def hear(self, orders):
        if self.stream and orders:
            delay = self.sim.rng.choice((0.001, 0.01, 0.5))
            self._deliver_at = max(self._deliver_at, self.sim.now) + delay
            self.sim.after(self._deliver_at - self.sim.now, self._obey, orders, self.stream)

    def end(self):
        self.alive = False
        self.hang_up()
        self.job.disrupt()

    def _obey(self, orders, stream):
        if stream != self.stream:
            return
        first = self.pod.rank * PER_POD
        if orders.kind is OrderKind.END:
            self.job.fail(self.pod.rank, self.pod.uid)
        elif orders.kind is OrderKind.RUN:
            if self.identity.id in orders.members and orders.generation > self.generation:
                self._run(orders, first)
        elif orders.kind is not OrderKind.WAIT:
            self._skipped = orders.generation if orders.generation > self.generation else 0
            for index in range(len(self.ranks)):
                self._halt(index, first + index in orders.replace)
            index = orders.saver - first
            if orders.kind is OrderKind.SAVE and index in range(len(self.ranks)):
                self.change(index, save_error="disk full" if self.sim.unlucky(0.2) else "")
            self.job.disrupt()
        self.state()

    def _run(self, orders, first):
        assert self._standing().halted, "a generation starts while the last one runs"
        kept = {
            index: rank.finished_steps
            for index, rank in enumerate(self.ranks)
            if orders.keep_processes and rank.holds_state and first + index not in orders.replace
        }
        self.ranks = [
            Rank(RankState.STARTED, kept.get(index, 0), holds_state=index in kept)
            for index in range(PER_POD)
        ]
        self.generation, self.stalled = orders.generation, False
        self.frozen.clear()
        self.sim.after(self.sim.rng.choice((0.2, 5)), self.job.train)
        self.sim.after(_HANG_TIMEOUT, self._mind_the_start, self.generation)

    def _mind_the_start(self, generation):
        if self.job.marks_steps and any(rank.state is RankState.STARTED for rank in self.ranks):
            self.notice(generation, by_timeout=True)

    def change(self, index, **fields):
        self.ranks[index] = replace(self.ranks[index], **fields)

    def _halt(self, index, to_delete):
        state = self.ranks[index].state
        if state is RankState.PARKED and not to_delete:
            return
        if index in self.frozen and state in _RUNNING:
            self.change(index, state=RankState.HUNG, holds_state=False)
        elif state in _RUNNING and self.job.marks_steps and not to_delete:
            self.change(index, state=RankState.PARKED)
        elif state in (*_RUNNING, RankState.PARKED):
            self.change(index, state=RankState.STOPPED, holds_state=False)

    def notice(self, generation, by_timeout):
        """That the group is broken."""
        if not self.alive or generation != self.generation:
            return
        if by_timeout and self.job.marks_steps:
            self.stalled = any(rank.state in _RUNNING for rank in self.ranks)
        else:
            state = RankState.PARKED if self.job.marks_steps else RankState.DEAD
            for index, rank in enumerate(self.ranks):
                if rank.state in _RUNNING and index not in self.frozen:
                    self.change(index, state=state)
        self.state()


class LaunchedWorkload(Workload):
    def __init__(self, sim, spec, marks_steps, evicted_by_scheduler):
        super().__init__(sim, spec, "", None, evicted_by_scheduler)
        self.marks_steps, self.launchers, self.orders, self.runs = marks_steps, {}, None, {}

    def _start(self, uid):
        super()._start(uid)
        pod = self.pods.get(self._slot(uid))
        if pod and pod.phase is PodPhase.RUNNING and pod.rank not in self.launchers:
            self.launchers[pod.rank] = ModelLauncher(self, pod)
            self.sim.after(self.rng.choice((0.01, 3)), self.launchers[pod.rank].connect)

    def processes_end(self, slot):
        if launcher := self.launchers.pop(slot, None):
            launcher.end()

    def ordered(self, orders):
        if orders.kind is OrderKind.RUN:
            assert orders.generation >= max(self.runs, default=0), "the generation fell"
            run = replace(orders, peer_is_absent=False)
            assert self.runs.setdefault(orders.generation, run) == run, "a generation changed"
            assert len(orders.members) == self.spec.size, "a generation lacks a member"
        elif orders.kind is OrderKind.SAVE:
            assert orders.saver not in orders.replace, "a rank on faulty hardware is to save"
        elif orders.kind is OrderKind.WAIT:
            self.runs.clear()
        self.orders = orders
        for launcher in self.launchers.values():
            launcher.hear(orders)

    def is_whole(self):
        launchers = self.launchers.values()
        ranks = [rank for each in launchers if not each.frozen for rank in each.ranks]
        return (
            sum(rank.state in _RUNNING for rank in ranks) == self.spec.size * PER_POD
            and len({each.generation for each in launchers}) == 1
        )

    def train(self):
        if not (self.marks_steps and self.is_whole()):
            return
        launchers = list(self.launchers.values())
        steps = 1 + max(rank.finished_steps for each in launchers for rank in each.ranks)
        for each in launchers:
            each.ranks = [Rank(RankState.TRAINING, steps, steps, holds_state=True)] * PER_POD
            each.stalled = False
        for each in launchers:
            each.state()

    def disrupt(self, by_timeout=False):
        for launcher in self.launchers.values():
            late = by_timeout or self.rng.random() < 0.3
            self.sim.after(
                _HANG_TIMEOUT if late else 0.01, launcher.notice, launcher.generation, late
            )

    def harm(self, pod_rank, how):
        launcher, index = self.launchers.get(pod_rank), self.rng.randrange(PER_POD)
        if not (launcher and launcher.ranks):
            return
        state = launcher.ranks[index].state
        if how == "freeze" and self.marks_steps and state in _RUNNING:
            launcher.frozen.add(index)
        elif how == "raise" and self.marks_steps and state is RankState.TRAINING:
            launcher.change(index, state=RankState.PARKED, error=f"Error {self.sim.serial()}")
        elif state in (*_RUNNING, RankState.PARKED):
            launcher.change(index, state=RankState.DEAD, holds_state=False, exit_code=-9)
        self.disrupt(by_timeout=how == "freeze")
        launcher.state()


class LaunchedSimulation(Simulation):
    def _make_job(self, number):
        rng, ours = self.rng, self.config.rescheduling is Rescheduling.ON
        strategies = frozenset(each for each in STRATEGIES if rng.random() < 0.7)
        policy = Policy(
            "pytorch",
            bool(strategies),
            strategies,
            replacement_timeout=rng.choice((30, 270)),
            sub_health=rng.choice(list(SubHealth)[:3]),
            eviction=rng.choice([Eviction.FORCE, Eviction.GRACE] * 5 + [Eviction.OFF] * ours),
            pod_rescheduling=rng.random() < 0.5,
            retries=rng.choice((0, 2, 100, 100, 100, 100)) if ours else 100,
        )
        name = f"job{number}"
        spec = JobSpec(name, "default", name, "AscendJob", rng.choice((1, 2, 3)), policy)
        return LaunchedWorkload(self, spec, rng.random() < 0.8, evicted_by_scheduler=not ours)

    def _crash(self):
        super()._crash()
        for job in self.jobs.values():
            job.orders = None
            for launcher in job.launchers.values():
                launcher.stream = None
                self.after(1, launcher.connect)

    def _release(self, effect):
        if isinstance(effect, protocol.Ordered):
            self.note("out", effect)
            self.jobs[effect.job].ordered(effect.orders)
        elif isinstance(effect, effects.IncidentChanged):
            self.seen[effect.incident.action] += 1
        else:
            super()._release(effect)

    def _disturb(self):
        job = self.rng.choice(list(self.jobs.values()))
        how = self.rng.choice(("kill", "freeze", "raise", "hang up", None, None, None))
        if how is None or not job.launchers:
            super()._disturb()
            return
        pod_rank = self.rng.choice(list(job.launchers))
        self.note("disturbance:", how, pod_rank)
        if how == "hang up":
            job.launchers[pod_rank].hang_up()
        else:
            job.harm(pod_rank, how)

    def _unsettled(self):
        idle = (job.id for job in self.jobs.values() if not (job.ended or job.is_whole()))
        return super()._unsettled() or next((f"{name} does not train" for name in idle), "")
