"""Reads nodes and jobs from the JSON of each release, from v0.0.38 on."""

import asyncio
import re
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import msgspec

from clusterd import slurm_text
from clusterd.platforms.slurm import commands
from clusterd.platforms.slurm.commands import SlurmError

SLICE = 200  # objects that are handled without a turn for the loop
OURS = "clusterd:"  # a reason for a drain starts so
NOT_RESPONDING = "Not responding"


class _Number(msgspec.Struct):
    set: bool = False
    number: int = 0


class _Signal(msgspec.Struct):
    id: _Number | int | None = None


class _Exit(msgspec.Struct):
    """From v0.0.40 on. Before, it is a number: the status that `wait` gives."""

    number: int = 0
    return_code: _Number | int | None = None
    signal: _Signal | None = None


def _number(value: _Number | int | None) -> int:
    return value.number * value.set if isinstance(value, _Number) else value or 0


def _words(value: str | list[str]) -> frozenset[str]:
    return frozenset(word.upper() for word in ([value] if isinstance(value, str) else value))


class Node(msgspec.Struct, gc=False):
    name: str
    state: str | list[str]
    state_flags: list[str] = []
    reason: str | None = None
    address: str | None = None
    partitions: list[str] = []

    @property
    def states(self) -> frozenset[str]:
        return _words(self.state) | _words(self.state_flags)

    @property
    def is_ours(self) -> bool:
        return (self.reason or "").startswith(OURS)

    @property
    def is_closed(self) -> bool:
        return not self.states.isdisjoint(("DRAIN", "DOWN", "FAIL"))

    @property
    def is_closed_by_others(self) -> bool:
        """slurmctld's own word for a dead node is no order of anyone's."""
        return self.is_closed and not self.is_ours and self.reason != NOT_RESPONDING


class Job(msgspec.Struct, gc=False):
    job_id: int
    job_state: str | list[str]
    user_id: int
    user_name: str | None = None
    name: str | None = None
    partition: str | None = None
    comment: str | None = None
    nodes: str | None = None
    batch_flag: bool = False
    batch_host: str | None = None
    requeue: bool = False
    restart_cnt: int = 0
    array_job_id: _Number | int | None = None
    array_task_id: _Number | int | None = None
    het_job_id: _Number | int | None = None
    preempt_time: _Number | int | None = None
    exit_code: _Exit | int | None = None
    gres_detail: list[str] = []
    tres_req_str: str | None = None
    tres_per_job: str | None = None
    tres_per_node: str | None = None
    tres_per_socket: str | None = None
    tres_per_task: str | None = None

    @property
    def states(self) -> frozenset[str]:
        return _words(self.job_state)

    @property
    def label(self) -> str:
        """Its id as `squeue` shows it. One task's own id means the whole array to a command."""
        array = _number(self.array_job_id)
        return f"{array}_{_number(self.array_task_id)}" if array else str(self.job_id)

    @property
    def is_heterogeneous(self) -> bool:
        return bool(_number(self.het_job_id))

    @property
    def is_preempted(self) -> bool:
        return bool(_number(self.preempt_time))

    @property
    def has_gpus(self) -> bool:
        asked = self.tres_per_job, self.tres_per_node, self.tres_per_socket, self.tres_per_task
        texts = filter(None, (*self.gres_detail, self.tres_req_str, *asked))
        return any(re.search(r"\bgpu\b", text) for text in texts)

    @property
    def exit_status(self) -> int:
        """As a shell would give it."""
        code = self.exit_code or 0
        if isinstance(code, _Exit) and (code.return_code or code.signal):
            signal = _number(code.signal.id) if code.signal else 0
            return 128 + signal if signal else _number(code.return_code)
        status = code.number if isinstance(code, _Exit) else code
        return 128 + (status & 0x7F) if status & 0x7F else status >> 8 & 0xFF


class _Listing(msgspec.Struct):
    errors: list[dict[str, Any]] = []
    nodes: list[msgspec.Raw] | None = None
    jobs: list[msgspec.Raw] | None = None


T = TypeVar("T", Node, Job)
E = TypeVar("E")


async def in_slices(entries: list[E]) -> AsyncIterator[E]:
    for at, entry in enumerate(entries, 1):
        yield entry
        if at % SLICE == 0:
            await asyncio.sleep(0)


async def read(output: bytes, kind: type[T]) -> list[T]:
    """Raises SlurmError. A command that cannot reach slurmctld exits with 0, and lists nothing."""
    what = f"{kind.__name__.lower()}s"
    try:
        listing = msgspec.json.decode(output, type=_Listing)
        if listing.errors:
            raise SlurmError(f"slurmctld does not list its {what}: {_said(listing.errors[0])}")
        entries = listing.nodes if kind is Node else listing.jobs
        if entries is None or (kind is Node and not entries):
            raise SlurmError(f"Slurm's answer has no {what}")
        decoder = msgspec.json.Decoder(kind)
        # A user may put any bytes in a name or a comment.
        return [decoder.decode(str(one, errors="replace")) async for one in in_slices(entries)]
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SlurmError(f"Slurm's list of {what} cannot be read: {error}") from None


def _said(error: dict[str, Any]) -> str:
    return str(error.get("description") or error.get("error") or "it gives no cause")


async def fetch() -> tuple[list[Node], list[Job]]:
    """Asks for the release each time, since Slurm is upgraded under a running server."""
    release = re.search(r"(\d+)\.(\d+)", await commands.scontrol("--version"))
    if release is None or int(release[1]) < 22:
        raise SlurmError("it takes Slurm 22.05 or newer")
    if int(release[1]) < 23:
        of_nodes, of_jobs = ["sinfo", "--json"], ["squeue", "--json"]
    else:
        show = ["scontrol", "--json", "--all", "--details", "show"]
        of_nodes, of_jobs = [*show, "nodes"], [*show, "jobs"]
    nodes = await read(await commands.run(*of_nodes), Node)
    return nodes, await read(await commands.run(*of_jobs), Job)


async def fetch_node(name: str) -> Node:
    """Reads one node as text, since 22.05 gives JSON only of all."""
    text = await commands.scontrol("--all", "show", "node", name)
    if not (state := slurm_text.field(text, "State")):
        raise SlurmError(f"Slurm does not show the state of node {name}")
    reason = re.sub(r" \[\S+@\S+\]$", "", slurm_text.line(text, "Reason"))
    return Node(name, re.findall(r"\w+", state), reason=reason)
