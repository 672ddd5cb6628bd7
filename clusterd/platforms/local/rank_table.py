"""The rank table that a local job's pods find at `RANK_TABLE_FILE`."""

from collections.abc import Mapping

from clusterd.mindcluster.allocations import Chip
from clusterd.mindcluster.hccl.table import INITIALIZING, Form, Server, Table, render
from clusterd.platforms.local.launcher import Launcher
from clusterd.platforms.local.scheduler import Assignment


def write_rank_table(launcher: Launcher, assigned: Mapping[str, Assignment]) -> None:
    """`assigned` is by pod name. The table is `initializing` unless every rank has one."""
    servers: list[Server] = []
    ranks = launcher.workload.ranks
    shared = len({node for node, _ in assigned.values()}) < len(assigned)
    for position, replica in enumerate(launcher.workload.replicas):
        if replica.rank is None or not replica.role.chips:
            continue
        if replica.name not in assigned:
            servers = []
            break
        node, devices = assigned[replica.name]
        host, first = launcher.nodes[node], ranks.of_pod(replica.rank).start
        # A real chip needs no address to reach its neighbours, and a false one would mislead.
        chips = [
            (rank, Chip(device, _made_up_address(rank) if host.virtual else ""))
            for rank, device in enumerate(devices, first)
        ]
        address = launcher.network.pod_address(position)
        servers.append(
            Server(replica.name if shared else host.address, chips, host.address, address)
        )
    text = render(Table(servers), Form.OPERATOR_1_0) if servers else INITIALIZING
    draft = launcher.rank_table.with_suffix(".new")
    draft.write_text(text)
    draft.replace(launcher.rank_table)


def _made_up_address(rank: int) -> str:
    return f"127.1.{rank // 250}.{rank % 250 + 1}"
