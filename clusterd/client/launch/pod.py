"""Starts, halts and restarts this pod's ranks, one generation after another."""

import os
import socket
from collections.abc import Collection

from clusterd.client.launch import network
from clusterd.client.launch.fork_server import ForkServer, Post
from clusterd.client.launch.output import Output
from clusterd.client.launch.plan import Plan
from clusterd.client.launch.ranks import RankProcess, anonymous_file
from clusterd.client.rank_protocol import Run
from clusterd.wire.launch_pb2 import LauncherOrders, LauncherStatus

# Seconds between SIGTERM and SIGKILL at a restart. Its peers are gone, so a rank cannot do much.
_RESTART_GRACE = 2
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
        self._marks_steps = False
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
    def is_training(self) -> bool:
        return any(rank.is_alive for rank in self.ranks) and not any(
            rank.is_parked or rank.exit_code for rank in self.ranks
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
        if self._sets_interface:
            host = self._plan.identity.address or orders.store_address
            if interface := network.interface_towards(host, orders.store_port):
                variables[_INTERFACE] = interface
        with self._output.of(local_rank, attempt) as streams:
            return RankProcess(
                self._plan, self._fork_server, self._post, variables, streams, self._copies
            )

    def halt(self, to_kill: Collection[int] = (), grace: float = _RESTART_GRACE) -> None:
        for number, rank in enumerate(self.ranks, self._plan.ranks.start):
            if number in to_kill:
                rank.kill()
            else:
                rank.halt(grace)

    def save(self, saver: int) -> None:
        for number, rank in enumerate(self.ranks, self._plan.ranks.start):
            if number == saver and rank.holds_state:
                rank.save()

    def status(self) -> LauncherStatus:
        """Returns the status, without the figures that change with every step."""
        reports = [rank.report for rank in self.ranks if rank.report]
        self._marks_steps |= bool(reports)
        alive = [rank for rank in self.ranks if rank.is_alive]
        stalled = self._marks_steps and alive and all(rank.progress.is_overdue for rank in alive)
        return LauncherStatus(
            generation=self.generation,
            halted=self.has_halted,
            port=self._ports[1].getsockname()[1],
            stalled_seconds=bool(stalled),
            marks_steps=self._marks_steps,
            sharded=any(report.why_restarts for report in reports),
            can_save=any(report.can_save for report in reports),
            first_step=max((report.first_step for report in reports), default=0),
            ranks=[rank.status() for rank in self.ranks],
        )

    def add_figures(self, status: LauncherStatus) -> None:
        for rank, entry in zip(self.ranks, status.ranks, strict=True):
            entry.finished_steps = int(rank.progress.finished)
            entry.begun_steps = int(rank.progress.begun)
            status.step_seconds = max(status.step_seconds, rank.progress.step_seconds)
        if status.stalled_seconds:
            status.stalled_seconds = min(r.progress.idle_seconds for r in self.ranks if r.is_alive)

    def close(self) -> None:
        self._fork_server.close()
        self._output.close()
        os.close(self._copies)
        for holder in self._ports:
            holder.close()
