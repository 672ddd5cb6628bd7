"""Starts, halts and restarts this pod's ranks, one generation after another."""

import os
import signal
import socket
from collections.abc import Collection

from clusterd.client.launch import network
from clusterd.client.launch.fork_server import ForkServer, Post
from clusterd.client.launch.fork_server_main import CHECK
from clusterd.client.launch.output import Output
from clusterd.client.launch.plan import Plan
from clusterd.client.launch.ranks import RankProcess, anonymous_file
from clusterd.client.launch.step_times import Collector
from clusterd.client.rank_protocol import Run, Save, SaveTogether
from clusterd.wire.launch_pb2 import LauncherMessage, LauncherOrders, LauncherStatus, StepTimes

# Seconds between SIGTERM and SIGKILL at a restart. Its peers are gone, so a rank cannot do much.
RESTART_GRACE = 2
# While a peer is absent, a step may take this many times the usual, or this many seconds.
_CEASED_STEPS, _CEASED_SECONDS = 5, 30
_INTERFACE = "GLOO_SOCKET_IFNAME"


def _reserve_port() -> socket.socket:
    """A socket that is bound and does not listen keeps others off the port, but not the store."""
    holder = socket.socket()
    holder.bind(("", 0))
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return holder


class Pod:
    def __init__(self, plan: Plan, post: Post, output: Output) -> None:
        self.generation = 0
        self.ranks: list[RankProcess] = []
        self._plan, self._post, self._output = plan, post, output
        self._marks_steps = self._is_sharded = False
        self._why_restarts = self._told_check = ""
        self._collector: Collector | None = None
        self._ports = [_reserve_port(), _reserve_port()]  # this generation's, and the next one's
        self._copies = anonymous_file()  # of the ranks' state, which outlives them here
        variables = plan.shared_variables()
        self._fork_server = ForkServer(
            post, variables, plan.import_folder, plan.preload, output.stdout
        )
        may_choose = plan.identity.pods > 1 and not variables.get(_INTERFACE)
        self._sets_interface = may_choose and network.host_name_is_loopback()

    @property
    def is_done(self) -> bool:
        return bool(self.ranks) and all(rank.status().state == "done" for rank in self.ranks)

    @property
    def has_halted(self) -> bool:
        return all(rank.has_halted for rank in self.ranks)

    @property
    def failed_check(self) -> str:
        return next(filter(None, (rank.sight.read("failed_check") for rank in self.ranks)), "")

    @property
    def is_training(self) -> bool:
        return any(rank.is_alive for rank in self.ranks) and not any(
            rank.is_parked or rank.exit_code for rank in self.ranks
        )

    @property
    def is_resuming(self) -> bool:
        """Whether the next update of a script that marks no steps will end an outage."""
        unmarked = self.generation > 1 and not self._marks_steps
        return unmarked and any(rank.sight.pid and not rank.sight.trains for rank in self.ranks)

    @property
    def _can_save_first(self) -> bool:
        if not self._marks_steps:  # it may save when it gets SIGTERM
            return all(rank.status().state not in ("dead", "hung") for rank in self.ranks)
        return all(rank.has_saved_together or rank.can_save_together for rank in self.ranks)

    @property
    def _has_stalled(self) -> bool:
        alive = [rank for rank in self.ranks if rank.is_alive]
        clocks = (rank.progress if self._marks_steps else rank.stillness for rank in alive)
        return bool(alive) and all(clock.is_overdue for clock in clocks)

    @property
    def steps_have_ceased(self) -> bool:
        """Whether every rank is long in one step, and not in a block with a longer allowance."""
        alive = [(rank.report, rank.progress) for rank in self.ranks if rank.is_alive]
        return bool(alive) and all(
            report
            and report.stepped
            and each.deadline - each.marked_at < self._plan.flags.hang_timeout + 1
            and each.idle_seconds > max(_CEASED_STEPS * each.step_seconds, _CEASED_SECONDS)
            for report, each in alive
        )

    def run(self, orders: LauncherOrders) -> None:
        """Starts the ordered generation. The caller repeats this until it has started."""
        kept = {
            number: rank
            for number, rank in enumerate(self.ranks, self._plan.ranks.start)
            if orders.keep_processes and rank.holds_state and number not in orders.replace
        }
        going = [rank for rank in self.ranks if not rank.is_gone and rank not in kept.values()]
        for rank in going:
            rank.kill()
        # Their devices' memory must be free before their successors start.
        if going:
            return
        self.generation = orders.generation
        self._ports.pop(0).close()
        self._ports.append(_reserve_port())
        self.ranks = [kept.get(n) or self._spawn(n, orders) for n in self._plan.ranks]
        first, count = self._plan.ranks.start, len(self.ranks)
        template = StepTimes(generation=self.generation, first_rank=first, ranks_per_pod=count)
        template.world_size = self._plan.identity.pods * count
        self._collector = Collector(template, [rank.sight.times for rank in self.ranks])
        for rank in kept.values():
            rank.rejoin(Run(orders.store_address, orders.store_port))

    def _spawn(self, number: int, orders: LauncherOrders) -> RankProcess:
        local_rank, attempt = number - self._plan.ranks.start, orders.generation - 1
        values = {
            "RANK": number,
            "ROLE_RANK": number,
            "LOCAL_RANK": local_rank,
            "MASTER_ADDR": orders.store_address,
            "MASTER_PORT": orders.store_port,
            "TORCHELASTIC_RESTART_COUNT": attempt,
            "TORCHELASTIC_MAX_RESTARTS": orders.max_restarts,
        }
        variables = {name: str(value) for name, value in values.items()}
        variables |= self._plan.rank_variables(local_rank)
        if self._plan.flags.check and not (attempt or self._plan.only_checks):
            variables[CHECK] = "1"
        if self._sets_interface:
            host = self._plan.identity.address or orders.store_address
            if interface := network.interface_towards(host, orders.store_port):
                variables[_INTERFACE] = interface
        with self._output.of(local_rank, attempt) as streams:
            return RankProcess(
                self._plan, self._fork_server, self._post, variables, streams, self._copies
            )

    def blame_missing_ranks(self) -> None:
        if not self._marks_steps and self._has_stalled:
            for rank in self.ranks:
                rank.blame_if_missing()

    def halt(
        self, to_kill: Collection[int] = (), grace: float = RESTART_GRACE, by: int = signal.SIGTERM
    ) -> None:
        for number, rank in enumerate(self.ranks, self._plan.ranks.start):
            if number in to_kill:
                rank.kill()
            else:
                rank.halt(grace, by)

    def save(self, saver: int) -> None:
        for number, rank in enumerate(self.ranks, self._plan.ranks.start):
            if number == saver and rank.holds_state:
                rank.tell_once(Save())

    def save_together(self) -> bool:
        """Returns whether the ranks are saving. The caller repeats this until they are not."""
        unsaved = [rank for rank in self.ranks if not rank.has_saved_together]
        if not all(rank.can_save_together for rank in unsaved):
            return False
        for rank in unsaved:
            rank.tell_once(SaveTogether())
        return bool(unsaved)

    def status(self) -> LauncherStatus:
        """Returns the status, without the figures that change with every step."""
        reports = [rank.report for rank in self.ranks if rank.report]
        self._marks_steps |= bool(reports)
        # It holds for new ranks too, until they report.
        self._why_restarts = max((one.why_restarts for one in reports), default=self._why_restarts)
        self._is_sharded |= any(one.sharded for one in reports)
        for rank in self.ranks:
            rank.look()
        saved = [report.saved_step for report in reports if report.saved_step is not None]
        return LauncherStatus(
            generation=self.generation,
            halted=self.has_halted,
            port=self._ports[1].getsockname()[1],
            stalled_seconds=self._has_stalled,
            marks_steps=self._marks_steps,
            sharded=self._is_sharded,
            why_restarts=self._why_restarts,
            copy_every=max((report.copy_every for report in reports), default=0),
            source=max((report.source for report in reports), default=""),
            can_save_first=bool(self.ranks) and self._can_save_first,
            saved_step=max(saved, default=None),
            can_save=any(report.can_save for report in reports),
            first_step=max((report.first_step for report in reports), default=0),
            ranks=[rank.status() for rank in self.ranks],
        )

    def add_figures(self, status: LauncherStatus) -> None:
        for rank, entry in zip(self.ranks, status.ranks, strict=True):
            updates = 0 if self._marks_steps else rank.sight.updates
            entry.finished_steps = max(int(rank.progress.finished), updates)
            entry.begun_steps = max(int(rank.progress.begun), updates)
            status.step_seconds = max(status.step_seconds, rank.progress.step_seconds)
        if status.stalled_seconds:
            status.stalled_seconds = min(
                rank.progress.idle_seconds if self._marks_steps else rank.stillness.seconds
                for rank in self.ranks
                if rank.is_alive
            )

    def add_news(self, message: LauncherMessage) -> None:
        """The link's thread calls this, so that times need no messages of their own."""
        if self._collector and (times := self._collector.take()):
            message.times.CopyFrom(times)
        if (failed := self.failed_check) != self._told_check:
            message.failed_check = self._told_check = failed

    def close(self) -> None:
        self._fork_server.close()
        self._output.close()
        os.close(self._copies)
        for holder in self._ports:
            holder.close()
