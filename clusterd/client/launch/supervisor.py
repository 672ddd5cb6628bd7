"""The launcher's loop: it applies the server's orders to the ranks, and reports their status."""

import contextlib
import copy
import os
import queue
import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from clusterd.client.launch.link import Link, Outage
from clusterd.client.launch.output import Output, say
from clusterd.client.launch.own_server import find_or_start
from clusterd.client.launch.plan import Plan
from clusterd.client.launch.pod import RESTART_GRACE, Pod
from clusterd.client.launch.ranks import RankProcess
from clusterd.client.launch.slurm import Requeue
from clusterd.client.rank_protocol import PREEMPTIONS, Save
from clusterd.wire.launch_pb2 import LauncherOrders

# Progress is in shared memory and wakes nobody, so it is polled.
_POLL_PERIOD = 1
_FAST_POLL_PERIOD = 0.1
_PROGRESS_PERIOD = 10
_PARK_WAIT = 2
_FINISHED_WAIT = 30
_QUIET_OUTAGE = 5
_OWN_SERVER_START = 30
_EXIT_WAIT = 10
_LOST_HOST_WAIT = 60


@dataclass(frozen=True)
class Outcome:
    status: int  # the launcher's exit status
    reason: str
    saves: bool = False
    requeues: bool = False


class Supervisor:
    def __init__(self, plan: Plan, stdout: int) -> None:
        self._plan, output = plan, Output(plan, stdout)
        if output.folder:
            say(f"logs in {output.folder}")
        self._inbox: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._orders, self._skipped = LauncherOrders(), 0
        self._outcome: Outcome | None = None
        self._signal: signal.Signals | None = None
        self._leaving = self._interrupted = self._outage_shown = self._has_met_server = False
        self._outage: Outage | None = Outage("it has not answered yet")
        self._outage_since = self._needed_since = self._reported_at = time.monotonic()
        post = self._inbox.put
        for number in {*PREEMPTIONS, signal.SIGINT, signal.SIGHUP, *plan.signals}:
            if signal.getsignal(number) is not signal.SIG_IGN:  # as SIGHUP is under nohup
                signal.signal(number, lambda got, _: post(partial(self._signalled, got)))
        self._own_server, self._server, channel = find_or_start(plan, post, self._own_server_failed)
        if self._own_server:
            say(f"status at {self._own_server.url}")
        self.pod = Pod(plan, post, output)
        self._reported = self.pod.status()
        self._link = Link(
            self._server,
            channel,
            plan.identity,
            self._reported,
            lambda orders: post(partial(self._ordered, orders)),
            lambda outage: post(partial(self._lost, outage)),
            self.pod.add_news,
        )

    def _end(self, outcome: Outcome) -> None:
        self._outcome = self._outcome or outcome

    def _signalled(self, number: int) -> None:
        self._interrupted = self._leaving and number == signal.SIGINT
        self._leaving, self._signal = True, self._signal or signal.Signals(number)
        for rank in self.pod.ranks:
            rank.excuse()
        self._end(Outcome(128 + number, f"stopped by {signal.Signals(number).name}", saves=True))

    def _own_server_failed(self, cause: str) -> None:
        self._end(Outcome(1, f"its own server does not run: {cause}", saves=True))

    def _ordered(self, orders: LauncherOrders) -> None:
        if self._outage and self._outage_shown:
            say(f"the server {'admits this launcher' if self._outage.refused else 'answers'}")
        self._outage, self._outage_shown, self._has_met_server = None, False, True
        if orders.kind == LauncherOrders.END:
            what = "this run of the job" if orders.requeue else "the job"
            failure = Outcome(1, f"{what} failed: {orders.reason}", True, orders.requeue)
            self._end(Outcome(0, "the job succeeded") if orders.succeeded else failure)
        elif orders.reason and (orders.reason != self._orders.reason) and not self._outcome:
            say(orders.reason)
        if orders.notice and orders.notice != self._orders.notice:
            say(f"{orders.notice}; the job's page has the figures")
        self._orders = orders

    def _lost(self, outage: Outage) -> None:
        if outage.final:
            self._end(Outcome(1, f"the server refuses this launcher: {outage.cause}"))
        if self._outage is None:
            self._outage_since = time.monotonic()
        elif self._outage.refused != outage.refused:
            self._outage_shown = False
        self._outage = outage

    def _wait_until(self, condition: Callable[[], object], limit: float = float("inf")) -> None:
        """`condition` may also act: it is called after every event."""
        deadline = time.monotonic() + limit
        while not (self._interrupted or condition()) and time.monotonic() < deadline:
            # Until then it is not known whether a rank's end is a fault.
            if not (awaiting := [r for r in self.pod.ranks if r.awaits_launchers_signal()]):
                self._send_status()
            runs = self._orders.kind == LauncherOrders.RUN and not self.pod.is_resuming
            idle = (runs or self.pod.has_halted) and not awaiting
            period = _POLL_PERIOD if idle and not self._outcome else _FAST_POLL_PERIOD
            with contextlib.suppress(queue.Empty):
                self._inbox.get(timeout=period)()
                while True:
                    self._inbox.get_nowait()()

    def _send_status(self) -> None:
        status = self.pod.status()
        status.leaving, status.skipped = self._leaving, self._skipped
        status.signal = self._signal.name if self._signal else ""
        if self._orders.peer_is_absent and self.pod.steps_have_ceased:
            status.stalled_seconds = True
        now = time.monotonic()
        # Progress refills the budget, and a job that loses all its pods has no last words.
        tells_progress = 0 in self._plan.ranks and self._orders.kind == LauncherOrders.RUN
        is_due = tells_progress and now > self._reported_at + _PROGRESS_PERIOD
        if status != self._reported or is_due:
            self._reported, self._reported_at = copy.deepcopy(status), now
            self.pod.add_figures(status)
            self._link.send_status(status)

    def _apply_orders(self) -> Outcome | None:
        orders, pod = self._orders, self.pod
        if self._outcome:
            return self._outcome
        if orders.kind == LauncherOrders.RUN and orders.generation > pod.generation:
            if self._plan.move(orders.pod_rank, orders.pods):
                self._kill()  # a process cannot take another RANK or WORLD_SIZE
            pod.run(orders)
        elif orders.kind in (LauncherOrders.HALT, LauncherOrders.SAVE):
            self._skipped = orders.generation if orders.generation > pod.generation else 0
            if not orders.save_first:
                pod.blame_missing_ranks()
            if not (orders.save_first and pod.save_together()):
                pod.halt(orders.replace, self._plan.grace if orders.save_first else RESTART_GRACE)
            if orders.kind == LauncherOrders.SAVE:
                pod.save(orders.saver)
        self._check_outage()
        return self._outcome

    def _check_outage(self) -> None:
        """Training goes on without a server. In any other state the wait for one is limited."""
        now = time.monotonic()
        if self._outage is None or self.pod.is_training:
            self._needed_since = now
        if self._outage is None:
            return
        server, (cause, refused, _) = f"the server at {self._server}", self._outage
        quiet = _OWN_SERVER_START if self._own_server else _QUIET_OUTAGE
        if now > self._outage_since + quiet and not self._outage_shown:
            self._outage_shown = True
            say(f"{'turned away by' if refused else 'waiting for'} {server}: {cause}")
        waited, limit = now - self._needed_since, self._plan.flags.server_timeout
        # Slurm starts no second launcher, so a peer's server that is gone stays so.
        is_cut_off = bool(self._plan.step and self._plan.endpoint and self._has_met_server)
        limit = min(limit, _LOST_HOST_WAIT) if is_cut_off else limit
        if self.pod.is_done and waited > min(_FINISHED_WAIT, limit):
            self._end(Outcome(0, "this pod's ranks succeeded"))
        elif waited > limit:
            what = "still turned away by" if refused else "gave up on"
            reason = f"{what} {server} after {limit:g} s: {cause}"
            self._end(Outcome(1, reason, True, requeues=is_cut_off and bool(self.pod.ranks)))

    def _halt(self) -> bool:
        is_passed_on = self._signal not in (signal.SIGINT, signal.SIGHUP)
        by = self._signal if self._signal and is_passed_on else signal.SIGTERM
        self.pod.halt(grace=self._plan.grace, by=by)
        return self.pod.has_halted

    def _is_saving_together(self) -> bool:
        is_given_up = self._orders.kind == LauncherOrders.HALT and not self._orders.save_first
        return not is_given_up and self.pod.save_together()

    def _able_to_save(self) -> list[RankProcess]:
        return [r for r in self.pod.ranks if r.holds_state and r.report and r.report.can_save]

    def _save(self) -> None:
        if self._is_saving_together():
            say("the ranks save a checkpoint together, within two steps")
        self._wait_until(lambda: not self._is_saving_together(), self._plan.flags.start_timeout)
        self._wait_until(self._halt, _PARK_WAIT)
        # A rank that is slow to park must not use up the time that the pod has left.
        self._wait_until(
            lambda: self._halt() or self._able_to_save(), self._plan.grace - _PARK_WAIT
        )
        if not (able := self._able_to_save()):
            return
        saver = max(able, key=lambda rank: rank.progress.finished)
        saver.tell_once(Save())
        self._wait_until(
            lambda: not saver.is_alive or saver.status().HasField("save_error"),
            self._plan.flags.start_timeout,
        )

    def _kill(self) -> bool:
        for rank in self.pod.ranks:
            rank.kill()
        return not any(rank.is_alive for rank in self.pod.ranks)

    def _tell_what_was_saved(self) -> None:
        if self._reported.HasField("saved_step"):
            say(f"a checkpoint of step {self._reported.saved_step} is saved")
        elif self._reported.marks_steps:
            can_save = any(rank.report and rank.report.can_save_together for rank in self.pod.ranks)
            advice = "" if can_save else ". `Training` saves only if it is given `checkpoints`"
            say(f"this pod's ranks could save nothing{advice}")
        if (server := self._own_server) and "CLUSTERD_DATABASE" in os.environ:
            # If the server got the signal too, its successor must hear of this for the history.
            self._wait_until(lambda: self._outage, _POLL_PERIOD)
            self._wait_until(lambda: not (self._outage and server.is_running), _EXIT_WAIT)

    def run(self) -> Outcome:
        try:
            self._wait_until(self._apply_orders)
            self._apply_orders()
            assert self._outcome is not None
            self._leaving |= self._outcome.status != 0
            if self._outcome.saves:
                self._save()
            self._wait_until(self._kill, _EXIT_WAIT)
            self._send_status()
            if self._plan.only_checks and self.pod.failed_check and not self._signal:
                return Outcome(1, f"the check failed: {self.pod.failed_check}")
            if self._signal:
                self._tell_what_was_saved()
            elif self._outcome.requeues and self._plan.step:
                say("the job is to be requeued once Slurm knows that a node is down")
                requeue = Requeue(self._plan.step, self._plan.identity.pods)
                self._wait_until(lambda: self._signal or requeue.attempt())
                say(requeue.outcome or "Slurm is ending this run of the job")
            return self._outcome
        finally:
            self._link.close()
            if server := self._own_server:
                # Peers that have not heard of the end would wait for another server.
                self._wait_until(server.let_peers_go(self._orders.kind == LauncherOrders.END))
                server.stop()
                self._wait_until(lambda: not server.is_running, _EXIT_WAIT)
                server.close()
            self.pod.close()
