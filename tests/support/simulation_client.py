"""A model of the training side: a lock-step controller behind either kind of relay.

It shares no logic with the core. Whatever a real controller would choke on fails an assertion,
unless a break in contact excuses it. Then the job hangs, as the real one does.
"""

import contextlib
import math

from clusterd.core.model import events
from clusterd.core.model.faults import FaultType
from clusterd.core.model.policy import Strategy as S
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.signals import Result, StressResult, StressVerdict
from clusterd.drivers.mindcluster.signals import SignalKind as Kind
from clusterd.rpc.recover_codec import signal_message
from tests.support.taskd import INTERVALS, ORDER_TRIES, Manager

PER_POD = 2
PATIENCE, REPAIR_PATIENCE, PAUSE_PATIENCE = 30, 600, 1000
RANKS_GIVE_UP, TASKD_GIVES_UP = 40, 1500
SHORT_BREAK = 12  # one that must not cost a recovery
START_UP = 6  # of a new process, until it can train
LAST_WORDS = 0.15  # how long a client outlives its pod


class ChokedError(Exception):
    pass


def ranks_of(pod_rank):
    return range(pod_rank * PER_POD, (pod_rank + 1) * PER_POD)


class Client:
    """Lives as long as the leader's pod."""

    def __init__(self, sim, job):
        self.sim, self.job, self.rng = sim, job, sim.rng
        self.modern = job.role == "taskd"
        self.stream, self.closed_at = None, math.inf
        self.turn = self._last_tick = 0
        self.free_at = 0  # reports are blocking calls, so they keep their order
        self.manager, self.latest, self.interval = Manager(), None, self.rng.choice(INTERVALS)
        self.starts_held, self.ready_at, self.received_at = False, sim.now, 0
        self.out_of_touch = False  # a report or a signal may have gone astray
        self.excused = False  # and for too long, or the report that nothing can make up for
        self.breaks, self.broke_at, self.backoff = 0, None, 1
        self.unreported = set()  # pods that have lost a rank
        self._reset()

    def _reset(self):
        self.members, self.broken, self.absent = {}, {}, set()
        self.offers, self.guessed = set(), False
        self.fallbacks = self.order = self.switching = None
        self.become("starting")

    def become(self, state, patience=None):
        self.state = state
        self.turn += 1
        if patience:
            self.later(patience, self.quit)

    def later(self, delay, action, *arguments):
        """Unless the state changes first."""
        turn = self.turn
        self.sim.after(delay, lambda: self.turn == turn and action(*arguments))

    def quit(self):
        self._give_up(f"no signal came while {self.state}", self.state == "awaiting-exit")

    def _give_up(self, why, is_usual=False):
        self.sim.note(self.job.id, "client gives up:", why)
        excused = self.excused or self.breaks > 1 or (self.out_of_touch and not self.modern)
        excused |= self.broke_at is not None or self.job.spec.policy.platform_driven
        # MindIO does not say which rank died in a repair, so no exit can name its pod.
        excused |= bool(self.manager.awaited & self.unreported)
        assert excused or is_usual, why
        self.excused = True
        if self.modern:
            self.become("given-up")
            self.later(RANKS_GIVE_UP, self._ranks_exit)
        else:
            self.job.fail(0)

    def _ranks_exit(self):
        """The pods stay up."""
        self.manager.marked |= self.members.keys()
        self.later(TASKD_GIVES_UP, self._end_leader)

    def _end_leader(self):
        self.sim.seen["self-help"] += 1
        if self.manager.is_listening:
            self.job.fail(0)

    def lose_touch(self):
        self.out_of_touch = True
        if self.broke_at is None:
            self.breaks, self.broke_at, self.backoff = self.breaks + 1, self.sim.now, 1

    def regain_touch(self):
        if self.broke_at is not None and self.stream is not None:
            self.excused |= self.sim.now - self.broke_at > SHORT_BREAK
            self.broke_at = None

    def close(self):
        if self.state == "training" and self.sim.unlucky(0.2):
            self.report(messages.FaultReport(self.job.id, ((0, FaultType.OTHER),)))
        self.become("closed")
        self.closed_at = self.sim.now
        self.break_stream()

    # The connection

    def connect(self):
        sim, job = self.sim, self.job.id
        if self.state == "closed" or self.stream is not None:
            return
        register = messages.Register(job, self.job.role, not self.modern)
        reply = sim.send(messages.Init(job), register)
        if reply and reply.status is events.Status.OK and sim.core:
            self.stream = sim.serial()
            sim.streams[job] = self.stream
            sim.send(messages.Subscribed(job, self.stream, self.modern))
            self.regain_touch()
        else:
            self.lose_touch()
            self.backoff = min(1.6 * self.backoff, 120)
            sim.after(self.backoff, self.connect)

    def break_stream(self):
        """The server notices a little later, and what it sends until then is lost."""
        stream, self.stream = self.stream, None
        if stream is not None:
            self.lose_touch()
            self.sim.after(
                self.rng.uniform(0, 1), self.sim.send, messages.Unsubscribed(self.job.id, stream)
            )
            self.sim.after(self.rng.choice((1, 1, 10, 45)), self.connect)

    def report(self, event):
        late = self.sim.unlucky(self.sim.loss)
        self.out_of_touch |= late
        self.excused |= late
        self.free_at = max(self.free_at, self.sim.now) + self.rng.uniform(
            0.01, 40 if late else 0.15
        )
        self.sim.after(self.free_at - self.sim.now, self._deliver, event, self.state)

    def _deliver(self, event, state):
        if self.sim.now > self.closed_at + LAST_WORDS:
            return
        dropped = self.sim.unlucky(self.sim.loss)
        if dropped or self.sim.send(event) is None:
            self.sim.note(self.job.id, "lost", event)
            self.sim.seen["lost report"] += 1
            is_vital = isinstance(event, messages.FaultReport) and state != "awaiting-global"
            is_vital |= not isinstance(event, messages.FaultReport | messages.StrategyReport) and (
                not isinstance(event, messages.StopReport) or self.state != "awaiting-global"
            )
            is_vital |= self.state == "awaiting-migration"
            self.out_of_touch, self.excused = True, self.excused or dropped or is_vital
            # The server can only guess at what was offered.
            self.guessed |= isinstance(event, messages.StrategyReport)
        elif not self.modern and self.sim.unlucky(0.1):
            self.sim.send(event)

    def _status(self, result, strategy=None, isolated=()):
        self.report(messages.StatusReport(self.job.id, result, strategy, isolated))

    def _report_broken(self):
        self.unreported -= {rank // PER_POD for rank in self.broken}
        self.report(messages.FaultReport(self.job.id, tuple(sorted(self.broken.items()))))

    # What happens to training

    def lose(self, ranks, kind=FaultType.OTHER):
        if self.state == "starting" and self.modern and self.job.is_alive() and not kind.retryable:
            self.report(messages.FaultReport(self.job.id, tuple((rank, kind) for rank in ranks)))
            self.become("never-started", PATIENCE)
        if self.state in ("starting", "never-started", "restarting", "closed"):
            return
        for rank in ranks:
            if not kind.retryable:
                self.manager.marked.add(rank // PER_POD)
                self.unreported.add(rank // PER_POD)
            if rank // PER_POD not in self.absent and self.broken.get(rank) is not FaultType.OTHER:
                self.broken[rank] = kind
        self.sim.after(self.rng.uniform(0.05, 5), self._notice)

    def _notice(self):
        if self.broken and self.state in ("training", "paused"):
            if self.state == "paused":
                self._status(Result.CAN_DUMP)
            self._report_broken()
            self.become("awaiting-stop", PATIENCE)
        self.poke()

    def _train(self):
        self.members = {rank: pod.uid for rank, pod in self.job.pods.items()}
        self.order = None
        self.become("training")
        self.sim.after(1, self._notice)

    def pod_started(self, pod_rank):
        self.manager.marked.discard(pod_rank)
        self._look_soon()
        self.ready_at = self.sim.now + START_UP
        self.sim.after(START_UP, self.poke)

    def poke(self):
        """Something has changed on the platform."""
        job = self.job
        may_start = (
            not self.starts_held if self.modern else not (job.file.ranks or job.file.flushing)
        )
        if self.state == "starting" and job.is_up() and may_start:
            if job.is_alive() and self.sim.now >= self.ready_at:
                self._train()
        elif self.state == "repairing":
            named = {rank for rank, _ in self.order.ranks}
            staying = self.order.pods if self.order.strategy is S.IN_PLACE else ()
            leaving = ({rank // PER_POD for rank in named} | self.absent) - set(staying)
            is_ready = may_start and (self.sim.now >= self.ready_at or not staying)
            if self.broken.keys() - named:
                self._finish(Result.CAN_DUMP)
            elif is_ready and job.is_up() and all(self._is_new(rank) for rank in leaving):
                self._finish(self._luck())

    def _is_new(self, pod_rank):
        pod = self.job.pods.get(pod_rank)
        return pod is not None and pod.uid != self.members.get(pod_rank)

    def _luck(self, *failures):
        failures = (*failures, Result.CAN_DUMP, Result.MUST_EXIT)
        return self.rng.choice(failures) if self.sim.unlucky(0.25) else Result.OK

    def _finish(self, result):
        strategy = self.order.strategy or S.DUMP
        if strategy is S.DUMP and result is not Result.OK:
            result = Result.MUST_EXIT
        self._status(result, S.RECOVER if strategy is S.IN_PLACE else strategy)
        if strategy is S.DUMP:
            self.become("awaiting-exit", PATIENCE)
        elif result is Result.CAN_RECOVER:
            self.become("awaiting-global", PATIENCE)
        elif result is not Result.OK:
            self.fallbacks = {S.EXIT} if result is Result.MUST_EXIT else {S.EXIT, S.DUMP}
            self.become("awaiting-strategy", PATIENCE)
        else:
            self.sim.seen[strategy] += 1
            named = {rank for rank, _ in self.order.ranks}
            self.absent = self.absent if strategy is S.SCALE_IN else set()
            self.broken = {
                rank: kind
                for rank, kind in self.broken.items()
                if (rank not in named or (strategy is S.RETRY and not kind.retryable))
                and rank // PER_POD not in self.absent
            }
            self._train()

    def file_changed(self, before, file):
        """The older agents obey the restart file, not the signals."""
        if self.modern or self.state == "closed":
            return
        if not file.in_place:
            for pod_rank in sorted({rank // PER_POD for rank in file.ranks}):
                if pod_rank in self.members and not self._is_new(pod_rank):
                    self.sim.after(1, self.job.fail, pod_rank, self.members[pod_rank])
        self.poke()

    # Signals

    def receive(self, signal):
        assert signal.id, "a signal without an id"
        size = self.job.spec.size * PER_POD
        assert all(0 <= rank < size for rank, _ in signal.ranks), "no such rank"
        if not self.modern or signal.kind in (Kind.HOLD_STARTS, Kind.RELEASE_STARTS):
            self._obey(signal)
            return
        # The server has given up on a pod that was never replaced, and asks for a person next.
        self.excused |= signal.kind is Kind.KILL and bool(self.manager.awaited)
        self.latest, self.received_at = signal, self.sim.now
        self.manager.receive(signal_message(self.job.id, signal))
        self._look_soon()

    def _look_soon(self):
        ticks = math.floor(self.sim.now / self.interval)
        for tick in (ticks + 1, ticks + 2):
            if tick > self._last_tick:
                self._last_tick = tick
                self.sim.after(tick * self.interval - self.sim.now, self._look)

    def _look(self):
        if self.state != "closed" and self.manager.look():
            self._obey(self.latest)

    def _obey(self, signal):
        if signal.strategy is S.EXIT:
            self._exit(signal)
            return
        if self.modern:
            self._order_pods(signal)
        is_over = self.state == "given-up" and signal.kind is not Kind.KILL
        if signal.kind is not Kind.PRE_EXIT and not is_over:
            with contextlib.suppress(ChokedError):
                getattr(self, f"_on_{signal.kind.name.lower()}")(signal)

    def _order_pods(self, signal):
        assert signal.kind is not Kind.SAVE or not signal.pods, "a rank is ended as it saves"
        ends = signal.strategy is S.RECOVER or (signal.ends_pods and signal.strategy is not S.DUMP)
        for pod_rank in signal.pods if ends or signal.kind is Kind.PRE_EXIT else ():
            # The server cannot recall a signal if the pod goes just after.
            self.out_of_touch |= self.job.left_at.get(pod_rank, 0) > self.received_at
            self._try_order(signal, pod_rank, ORDER_TRIES)

    def _try_order(self, signal, pod_rank, tries):
        """By pod rank, so a successor may take it."""
        pod = self.job.pods.get(pod_rank)
        if self.state == "closed":
            return
        if not (pod and pod.phase == "Running" and self.sim.machines[pod.node].alive):
            if tries[1:]:
                self.sim.after(tries[1] - tries[0], self._try_order, signal, pod_rank, tries[1:])
            return
        if signal.strategy is not S.EXIT and tries == ORDER_TRIES:
            blameless = self.members and self._is_new(pod_rank) and pod.uid not in self.job.hurt
            # The server forgets a pod that went long before any report.
            excused = self.out_of_touch or self.job.left_at.get(pod_rank, 0) <= self.sim.started_at
            assert excused or not blameless, "an order to exit reaches the replacement"
        if signal.kind is Kind.PRE_EXIT:
            self._end_ranks({rank for rank, _ in signal.ranks if rank // PER_POD == pod_rank})
        else:
            self.manager.marked.add(pod_rank)
            self.sim.after(self.rng.uniform(0.5, 2), self.job.fail, pod_rank, pod.uid)

    def _end_ranks(self, ranks):
        if self.state == "repairing" and ranks & {rank for rank, _ in self.order.ranks}:
            self.become("repairing-in-vain")
            self.later(PATIENCE, self._wait_in_vain)
        self.lose(ranks)

    def _wait_in_vain(self):
        assert self.out_of_touch, "pre-exit ends a rank that the controller waits for"
        self.later(REPAIR_PATIENCE - PATIENCE, self._finish, Result.CAN_DUMP)

    def _expect(self, signal, *states):
        if self.state not in states:
            self._give_up(f"{signal.strategy or signal.kind} while {self.state}")
            raise ChokedError

    def _exit(self, signal):
        assert signal.pods, "an exit that names no pod does nothing"
        for pod_rank in signal.pods if self.modern else ():
            self._try_order(signal, pod_rank, ORDER_TRIES)
        self.sim.seen[S.EXIT] += 1
        self._reset()
        self.become("restarting")
        self.later(6, self._start_again)
        if not self.modern:
            self.break_stream()

    def _start_again(self):
        self.become("starting")
        self.poke()

    def _on_kill(self, signal):
        self.sim.seen["kill"] += 1
        self.sim.after(0.2, self.job.fail, 0, self.job.pods[0].uid)
        self.become("restarting")

    def _on_stop(self, signal):
        if self.state in ("starting", "never-started", "restarting"):
            self.report(messages.StopReport(self.job.id, Result.NEVER_STARTED))
            return
        self._expect(signal, "training", "awaiting-stop", "paused", "awaiting-migration")
        self.report(messages.StopReport(self.job.id, Result.OK))
        self.switching = None
        self.become("awaiting-global", PATIENCE)

    def _on_global(self, signal):
        if self.order and self.order.strategy is S.RECOVER and self.state != "awaiting-global":
            # In a repair it only notes the ranks. Just after one has failed, it gives up.
            self.excused |= self.state == "awaiting-strategy"
            if self.state != "awaiting-strategy":
                return
        self._expect(signal, "awaiting-global")
        self.broken = dict(signal.ranks) | {
            rank: kind for rank, kind in self.broken.items() if rank not in dict(signal.ranks)
        }
        self._report_broken()
        retryable = all(kind.retryable for kind in self.broken.values())
        able = [S.DUMP]
        if not self.absent:
            able += [S.RETRY, S.RECOVER] if retryable else [S.RECOVER]
            able += [S.SCALE_IN, S.SCALE_OUT] if self.modern and not retryable else []
        self.fallbacks = None
        self.offers = {S.EXIT, *(each for each in able if not self.sim.unlucky(0.15))}
        self.report(messages.StrategyReport(self.job.id, frozenset(self.offers)))
        self.become("awaiting-strategy", PATIENCE)

    def _on_save(self, signal):
        if self.state == "never-started":
            self.excused = True  # there is nothing to save, and no report
        elif self.state not in ("starting", "restarting"):
            self._expect(signal, "training", "awaiting-stop")
            self.order = signal
            self.become("dumping")
            self.later(self.rng.uniform(0.5, 20), self._finish, self._luck())

    def _on_strategy(self, signal):
        strategy = signal.strategy
        if strategy in (S.CONTINUE, S.MIGRATE):
            self._go_on(signal)
            return
        if strategy is S.DUMP and self.state in ("training", "awaiting-stop"):
            return  # it has crossed the report of a restart in place
        if strategy is S.SCALE_OUT:
            assert self.absent or self.excused, "upgrade for a job that is not scaled in"
            if self.state == "awaiting-stop":  # it has crossed a fault report
                return
            self._expect(signal, "training")
        else:
            self._expect(signal, "awaiting-strategy", "repairing", "repairing-in-vain")
            is_working = self.state == "repairing" and self.order.strategy is S.IN_PLACE
            if (
                self.modern
                and is_working
                and self.job.is_alive()
                and not any(map(self._is_new, self.members))
            ):
                assert self.out_of_touch, f"{strategy} meets a repair that works"
            named = S.RECOVER if strategy is S.IN_PLACE else strategy
            if named not in self.offers:
                assert self.guessed or self.excused, f"{strategy} was not offered"
                self._status(Result.MUST_EXIT, named)
                self.become("awaiting-exit", PATIENCE)
                return
            if self.fallbacks and named not in self.fallbacks:
                assert self.out_of_touch, f"{strategy} is no fallback"
                return
        self.order = signal
        if strategy is S.SCALE_IN:
            self.become("scaling-in")
            self.later(1, self._give_up_pods)
        elif strategy in (S.RETRY, S.DUMP):
            self.become("working")
            failures = [Result.CAN_RECOVER] * 2 if strategy is S.RETRY else []
            self.later(self.rng.uniform(0.5, 20), self._finish, self._luck(*failures))
        else:
            self.become("repairing")
            self.later(REPAIR_PATIENCE, self._finish, Result.CAN_DUMP)
            self.later(1, self.poke)
            if strategy is S.IN_PLACE:
                self.ready_at = self.sim.now + START_UP
                self.later(START_UP, self.poke)

    def _give_up_pods(self):
        self.absent = {rank // PER_POD for rank, _ in self.order.ranks}
        if self.rng.random() < 0.5:
            self.absent.add(self.job.spec.size - 1)
        ranks = tuple(rank for pod in sorted(self.absent) for rank in ranks_of(pod))
        self._status(Result.ISOLATING, S.SCALE_IN, ranks)
        self.later(self.rng.uniform(0, 5), self._finish, self._luck())

    def _on_isolate(self, signal):
        assert self.absent or self.excused or self.state in ("starting", "restarting"), (
            "nothing to isolate"
        )

    def _go_on(self, signal):
        """An operator's pause or a hot switch ends. Either may cross a fault report."""
        if self.state not in ("paused", "awaiting-migration"):
            self._expect(signal, "awaiting-stop", "starting", "restarting")
            return
        if self.sim.unlucky(0.1):
            self._status(Result.MUST_EXIT, signal.strategy)
            self.become("awaiting-exit", PATIENCE)
            return
        self.sim.seen[signal.strategy] += 1
        self._status(Result.OK, signal.strategy)
        self.absent, self.switching = set(), None
        self._train()

    def _on_pause(self, signal):
        paused = self.state == "training" and not self.sim.unlucky(0.1)
        self.report(messages.StopReport(self.job.id, Result.OK if paused else Result.MUST_EXIT))
        self.become(*(("paused", PAUSE_PATIENCE) if paused else ("awaiting-exit", PATIENCE)))

    def _on_hold_starts(self, signal):
        self.starts_held = True

    def _on_release_starts(self, signal):
        self.starts_held = False
        self.poke()

    def switch_nics(self):
        report = messages.NicReport(self.job.id, not self.sim.unlucky(0.3))
        self.later(self.rng.uniform(0.1, 10), self.report, report)

    def stress_test(self, order):
        verdicts = list(StressVerdict) if self.sim.unlucky(0.4) else [StressVerdict.PASSED]
        results = (StressResult(r, "0", self.rng.choice(verdicts)) for r, _ in order.operations)
        report = messages.StressReport(self.job.id, tuple(results))
        self.sim.after(self.rng.uniform(0.1, 20), self.report, report)

    def _on_switch_prepare(self, signal):
        self.switching = signal.ranks[0][0] // PER_POD

    def _on_switch_cancel(self, signal):
        self.switching = None

    def _on_switch_backup_up(self, signal):
        if self.state == "training" and self.switching is not None:
            offers = {S.EXIT} if self.sim.unlucky(0.1) else {S.MIGRATE}
            self.report(messages.StrategyReport(self.job.id, frozenset(offers)))
            self.absent = {self.switching}
            self.become("awaiting-migration", PATIENCE)
