"""Works out what to run and this pod's place in the job, from flags and the environment."""

import os
import re
import shutil
import socket
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from clusterd import vendors
from clusterd.access.identity import as_job_name
from clusterd.client.channel import server_at
from clusterd.client.launch.fork_server import How
from clusterd.vendors import nvidia
from clusterd.vendors.nvidia.visible import identify
from clusterd.wire.launch_pb2 import LauncherIdentity

STRATEGIES = ("retry", "recover-in-place", "recover", "dump", "exit")
MAX_RANKS = 256
MAX_COMMAND = 30_000
# torch imports `_dynamo` only when an optimiser is first made or used.
_PRELOADED = ("torch", "torch._dynamo", "clusterd.client.training")
_POD_RANKS = ("RANK", "JOB_COMPLETION_INDEX", "SLURM_NODEID")
_BOTH_STREAMS = 3


class UsageError(Exception):
    """The message is for the user."""


@dataclass(frozen=True)
class Flags:
    """The options of `clusterd launch`, under the names of its parameters."""

    command: Sequence[str]
    nproc_per_node: str | None = None
    nnodes: str | None = None
    node_rank: int | None = None
    job: str | None = None
    server: str | None = None
    standalone: bool = False
    module: bool = False
    no_python: bool = False
    max_restarts: int | None = None
    role: str = "default"
    local_addr: str | None = None
    devices: str | None = None
    recover_strategy: str = ",".join(STRATEGIES)
    hang_timeout: float = 300
    start_timeout: float = 1800
    server_timeout: float = 600
    standby: bool = True
    preload: Sequence[str] | None = None
    log_dir: str | None = None
    redirects: str = "0"
    tee: str = "0"
    local_ranks_filter: str = ""


class Route(NamedTuple):
    """Where one rank's output goes. In each field, 1 is stdout, 2 is stderr, and 3 is both."""

    to_file: int
    to_console: int


@dataclass(frozen=True)
class Plan:
    flags: Flags
    how: How
    server: str  # empty if it is to start its own
    identity: LauncherIdentity  # an empty address means the one by which it reaches the server
    routes: tuple[Route, ...]  # by local rank

    @property
    def job(self) -> str:
        return self.identity.job

    @property
    def ranks(self) -> range:
        first = self.identity.pod_rank * self.identity.ranks_per_pod
        return range(first, first + self.identity.ranks_per_pod)

    @property
    def preload(self) -> tuple[str, ...]:
        warm = self.flags.standby and self.how != "program"
        return (*_PRELOADED, *(self.flags.preload or ())) if warm else ()

    @property
    def import_folder(self) -> str:
        script = Path(self.flags.command[0])
        return str(script.resolve().parent if self.how == "script" else Path.cwd())

    def shared_variables(self) -> dict[str, str]:
        """Returns the variables common to all ranks, which torch must see when it is preloaded."""
        pod = self.identity
        world = pod.pods * pod.ranks_per_pod
        defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
        if pod.ranks_per_pod > 1:
            defaults["OMP_NUM_THREADS"] = "1"
        own = {
            "WORLD_SIZE": world,
            "LOCAL_WORLD_SIZE": pod.ranks_per_pod,
            "GROUP_RANK": pod.pod_rank,
            "GROUP_WORLD_SIZE": pod.pods,
            "ROLE_NAME": self.flags.role,
            "ROLE_WORLD_SIZE": world,
            "TORCHELASTIC_RUN_ID": self.job,
            "TORCHELASTIC_USE_AGENT_STORE": False,
        }
        inherited = {k: v for k, v in os.environ.items() if k not in ("RANK", "LOCAL_RANK")}
        return defaults | inherited | {name: str(value) for name, value in own.items()}


def _number(text: str, what: str, least: int = 1) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()) or int(text) < least:
        raise UsageError(f"{what} is {text!r}, but must be a whole number from {least}")
    return int(text)


def _words(text: str) -> tuple[str, ...]:
    return tuple(word.strip() for word in text.split(",") if word.strip())


def _visible_devices(variables: Mapping[str, str]) -> tuple[vendors.Vendor, tuple[str, ...]]:
    """Returns the vendor, and the words by which the ranks know its devices."""
    for vendor in (nvidia.VENDOR, *vendors.ALL):  # CUDA's variable wins if several are set
        if (name := vendor.visible_devices_variable) and name in variables:
            return vendor, tuple(word for word in _words(variables[name]) if word[0] != "-")
    vendor = max(vendors.ALL, key=lambda vendor: len(vendor.device_ids()))
    ids = vendor.device_ids()  # NVIDIA's device files are not numbered as CUDA's devices are
    return vendor, tuple(map(str, range(len(ids))) if vendor is nvidia.VENDOR else ids)


def _devices(
    flags: Flags, variables: Mapping[str, str], vendor: vendors.Vendor, words: tuple[str, ...]
) -> tuple[str, ...]:
    if flags.devices is not None:
        return _words(flags.devices)
    return identify(words, variables) if vendor is nvidia.VENDOR else words


def _ranks_per_pod(asked: str, devices: Sequence[str]) -> int:
    word = asked.strip().lower()
    if word == "gpu" and not devices:
        raise UsageError("--nproc-per-node is gpu, but no GPU is visible")
    if word in ("auto", "gpu", "cpu"):
        count = len(devices) if devices and word != "cpu" else len(os.sched_getaffinity(0))
    else:
        count = _number(asked, "--nproc-per-node")
    if count > MAX_RANKS:
        raise UsageError(f"a pod has at most {MAX_RANKS} ranks, not {count}")
    return count


def _place(flags: Flags, variables: Mapping[str, str]) -> tuple[int, int]:
    """Returns the number of pods and this one's rank. The operator's RANK is a pod rank."""
    if flags.standalone:
        return 1, 0
    pods = 1
    if flags.nnodes:
        least, _, most = flags.nnodes.partition(":")
        pods = _number(least, "--nnodes")
        if most and _number(most, "--nnodes") != pods:
            raise UsageError("--nnodes must be one number: a job's size does not change")
    elif "WORLD_SIZE" in variables:
        per_pod = _number(variables.get("LOCAL_WORLD_SIZE", "1"), "LOCAL_WORLD_SIZE")
        pods, rest = divmod(_number(variables["WORLD_SIZE"], "WORLD_SIZE"), per_pod)
        if rest:
            raise UsageError("WORLD_SIZE is no multiple of LOCAL_WORLD_SIZE")
    rank = flags.node_rank
    if rank is None and pods > 1:
        name = next((name for name in _POD_RANKS if name in variables), None)
        if name is None:
            raise UsageError("with several pods, each needs --node-rank or RANK")
        rank = _number(variables[name], name, 0)
    if rank and rank >= pods:
        raise UsageError(f"the pod's rank is {rank}, but --nnodes is {pods}")
    return pods, rank or 0


def _how(flags: Flags) -> How:
    first = flags.command[0]
    if sum(len(os.fsencode(word)) + 1 for word in flags.command) > MAX_COMMAND:
        raise UsageError(f"the command is longer than {MAX_COMMAND} bytes")
    if flags.module and flags.no_python:
        raise UsageError("--module and --no-python exclude each other")
    if flags.no_python and not shutil.which(first):
        raise UsageError(f"cannot run {first!r}: no such program, or it is not executable")
    if not (flags.module or flags.no_python or Path(first).exists()):
        raise UsageError(f"{first}: no such file")
    return "module" if flags.module else "program" if flags.no_python else "script"


def _server(flags: Flags, variables: Mapping[str, str]) -> str:
    named = flags.server or ("" if flags.standalone else variables.get("MINDX_SERVER_IP", ""))
    named = named.strip()
    if not named:
        return ""
    server = named if re.fullmatch(r"(\[.+\]|[^:]+):[0-9]+", named) else server_at(named)
    try:
        target = urlsplit(f"//{server}")
        if "/" not in server and target.port and (target.hostname or "").encode("idna"):
            return server
    except ValueError:
        pass
    raise UsageError(f"the server must be given as HOST or HOST:PORT, not {named!r}")


def _streams(text: str, flag: str, ranks: int) -> list[int]:
    """Returns the streams that the flag selects for each local rank."""
    text = "".join(text.split())
    if re.fullmatch("[0-3]", text):
        return [int(text)] * ranks
    if not re.fullmatch(r"[0-9]{1,9}:[0-3](,[0-9]{1,9}:[0-3])*", text):
        raise UsageError(f"{flag} is {text!r}, but must be 0 to 3, or by local rank as in 0:3,1:2")
    chosen = {int(pair[:-2]): int(pair[-1]) for pair in text.split(",")}
    return [chosen.get(rank, 0) for rank in range(ranks)]


def _routes(flags: Flags, ranks: int) -> tuple[Route, ...]:
    shown = {_number(word, "--local-ranks-filter", 0) for word in _words(flags.local_ranks_filter)}
    redirects = _streams(flags.redirects, "--redirects", ranks)
    routes = []
    for rank, tee in enumerate(_streams(flags.tee, "--tee", ranks)):
        to_console = tee | (_BOTH_STREAMS & ~redirects[rank])
        routes.append(Route(tee | redirects[rank], to_console if rank in shown or not shown else 0))
    return tuple(routes)


def make(flags: Flags, variables: Mapping[str, str]) -> Plan:
    how, server, (pods, rank) = _how(flags), _server(flags, variables), _place(flags, variables)
    job = variables.get("MINDX_TASK_ID", "").strip() or flags.job
    if pods > 1 and not server:
        raise UsageError("several pods need one server: give --server, or set MINDX_SERVER_IP")
    if pods > 1 and not job:
        raise UsageError("several pods need one job id: give --rdzv-id, or set MINDX_TASK_ID")
    strategies = _words(flags.recover_strategy.lower())
    if unknown := [word for word in strategies if word not in STRATEGIES]:
        raise UsageError(f"{unknown[0]!r} is no strategy; there are {', '.join(STRATEGIES)}")
    vendor, visible = _visible_devices(variables)
    count = _ranks_per_pod(flags.nproc_per_node or variables.get("LOCAL_WORLD_SIZE", "1"), visible)
    script = as_job_name(Path(flags.command[0]).name.removesuffix(".py"))
    job = job or f"{script}-{uuid.uuid4().hex[:8]}"
    identity = LauncherIdentity(
        job=job,
        launcher=uuid.uuid4().hex,
        pod_rank=rank,
        pods=pods,
        ranks_per_pod=count,
        address=flags.local_addr or (variables.get("POD_IP", "") if server else ""),
        max_restarts=flags.max_restarts,
        job_name=as_job_name(job),
        node=variables.get("NODE_NAME") or socket.gethostname(),
        devices=_devices(flags, variables, vendor, visible[:count]),
        strategies=strategies,
    )
    return Plan(flags, how, server, identity, _routes(flags, count))
