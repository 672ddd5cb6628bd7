"""Works out what to run and this pod's place in the job, from flags and the environment."""

import contextlib
import os
import re
import shutil
import signal
import socket
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from clusterd import vendors
from clusterd.access.addresses import join_host_port
from clusterd.access.credentials import Credentials
from clusterd.access.identity import as_job_name
from clusterd.client.channel import server_at
from clusterd.client.launch import network, numa, slurm
from clusterd.client.launch.fork_server import How
from clusterd.client.launch.fork_server_main import CHECK_MODULE, CPUS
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
_DEVICE_WORDS = ("gpu", "npu", "xpu")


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
    duplicate_stdout_filters: str = ""
    duplicate_stderr_filters: str = ""
    rdzv_endpoint: str = ""
    rdzv_backend: str = "static"
    rdzv_conf: str = ""
    master_addr: str = "127.0.0.1"
    master_port: int = 29500
    run_path: bool = False
    numa_binding: str | None = None
    virtual_local_rank: bool = False
    signals_to_handle: str = ""
    shutdown_timeout: int | None = None
    check: bool = False
    spares: int = 0


class Endpoint(NamedTuple):
    """Where the launchers of a job with no server meet."""

    host: str
    port: int
    may_host: bool  # this launcher starts the server, if it is the first to get the port
    must_host: bool

    def __str__(self) -> str:
        return join_host_port(self.host, self.port)


class Route(NamedTuple):
    """Where one rank's output goes. In each field, 1 is stdout, 2 is stderr, and 3 is both."""

    to_file: int
    to_console: int


@dataclass(frozen=True)
class Plan:
    flags: Flags
    how: How
    server: str  # empty if a launcher is to start one
    identity: LauncherIdentity  # an empty address means the one by which it reaches the server
    routes: tuple[Route, ...]  # by local rank
    own_variables: tuple[dict[str, str], ...]  # by local rank
    endpoint: Endpoint | None
    signals: frozenset[signal.Signals]  # that stop the pod
    grace: int  # seconds from then to SIGKILL
    step: slurm.Step | None = None

    @property
    def job(self) -> str:
        return self.identity.job

    @property
    def ranks(self) -> range:
        first = self.identity.pod_rank * self.identity.ranks_per_pod
        return range(first, first + self.identity.ranks_per_pod)

    @property
    def only_checks(self) -> bool:
        return self.flags.command[0] == CHECK_MODULE

    @property
    def preload(self) -> tuple[str, ...]:
        warm = self.flags.standby and self.how != "program"
        return (*_PRELOADED, *(self.flags.preload or ())) if warm else ()

    @property
    def import_folder(self) -> str:
        script = Path(self.flags.command[0])
        return str(script.resolve().parent if self.how == "script" else Path.cwd())

    def move(self, pod_rank: int, pods: int) -> bool:
        """Takes the place that the server gives. Returns whether it is another than before."""
        pod = self.identity
        if not pods or (pod.pod_rank, pod.pods) == (pod_rank, pods):  # an older server gives none
            return False
        pod.pod_rank, pod.pods = pod_rank, pods
        return True

    def rank_variables(self, local_rank: int) -> dict[str, str]:
        return self._place_variables() | self.own_variables[local_rank]

    def _place_variables(self) -> dict[str, str]:
        pod = self.identity
        world = str(pod.pods * pod.ranks_per_pod)
        return {
            "WORLD_SIZE": world,
            "ROLE_WORLD_SIZE": world,
            "GROUP_RANK": str(pod.pod_rank),
            "GROUP_WORLD_SIZE": str(pod.pods),
        }

    def shared_variables(self) -> dict[str, str]:
        """Returns the variables common to all ranks, which torch must see when it is preloaded."""
        pod = self.identity
        defaults = {"TORCH_NCCL_ASYNC_ERROR_HANDLING": "1"}
        if pod.ranks_per_pod > 1:
            defaults["OMP_NUM_THREADS"] = "1"
        own = {
            **self._place_variables(),
            "LOCAL_WORLD_SIZE": pod.ranks_per_pod,
            "ROLE_NAME": self.flags.role,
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
    if word in _DEVICE_WORDS and not devices:
        raise UsageError(f"--nproc-per-node is {word}, but no {word.upper()} is visible")
    if word in ("auto", "cpu", *_DEVICE_WORDS):
        count = len(devices) if devices and word != "cpu" else len(os.sched_getaffinity(0))
    else:
        count = _number(asked, "--nproc-per-node")
    if count > MAX_RANKS:
        raise UsageError(f"a pod has at most {MAX_RANKS} ranks, not {count}")
    return count


def _sizes(flags: Flags, variables: Mapping[str, str]) -> tuple[int, int]:
    """Returns the fewest and the most pods."""
    if flags.standalone:
        return 1, 1
    if flags.nnodes:
        first, colon, second = flags.nnodes.partition(":")
        least = _number(first, "--nnodes")
        return least, _number(second, "the MAX of --nnodes", least) if colon else least
    if "WORLD_SIZE" not in variables:
        return 1, 1
    per_pod = _number(variables.get("LOCAL_WORLD_SIZE", "1"), "LOCAL_WORLD_SIZE")
    pods, rest = divmod(_number(variables["WORLD_SIZE"], "WORLD_SIZE"), per_pod)
    if rest:
        raise UsageError("WORLD_SIZE is no multiple of LOCAL_WORLD_SIZE")
    return pods, pods


def _pod_rank(
    flags: Flags, variables: Mapping[str, str], server: str, least: int, most: int
) -> int | None:
    """Returns None if the server is to choose. The operator's RANK is a pod rank."""
    is_static, rank = flags.rdzv_backend == "static", flags.node_rank
    if flags.standalone or (most == 1 and not is_static):
        return 0
    if not (is_static or server):  # torchrun ignores --node-rank then, so all may give the same
        return None
    if rank is None and most > 1:
        if name := next((name for name in _POD_RANKS if name in variables), None):
            rank = _number(variables[name], name, 0)
        elif server and is_static and least == most:
            raise UsageError("with several pods, each needs --node-rank or RANK")
        elif server:
            return None
    if rank and rank >= most:
        raise UsageError(f"the pod's rank is {rank}, but --nnodes is {most}")
    return rank or 0


def _rendezvous_settings(flags: Flags) -> dict[str, str]:
    pairs = (word.partition("=") for word in _words(flags.rdzv_conf))
    return {key.strip(): value.strip().lower() for key, _, value in pairs}


def _endpoint(flags: Flags, pod_rank: int | None) -> Endpoint:
    if flags.rdzv_backend not in ("static", "c10d"):
        raise UsageError(f"--rdzv-backend {flags.rdzv_backend} needs --server; c10d needs none")
    is_static = pod_rank is not None
    default = f"{flags.master_addr}:{flags.master_port}" if is_static else "localhost"
    named = flags.rdzv_endpoint.strip() or default
    if not (parts := _host_and_port(named)) or parts[1] == 0:
        raise UsageError(f"several pods meet at HOST or HOST:PORT, not at {named!r}")
    host, port = parts[0], parts[1] or (flags.master_port if is_static else 29400)
    if is_static:
        return Endpoint(host, port, pod_rank == 0, pod_rank == 0)
    if said := _rendezvous_settings(flags).get("is_host"):
        hosts = said in ("1", "true", "t", "yes", "y")
        return Endpoint(host, port, hosts, hosts)
    return Endpoint(host, port, network.is_this_machine(host), False)


def _signals(flags: Flags) -> frozenset[signal.Signals]:
    names = _words(flags.signals_to_handle)
    catchable = signal.Signals.__members__.keys() - {"SIGKILL", "SIGSTOP"}
    if wrong := [name for name in names if name not in catchable]:
        raise UsageError(f"--signals-to-handle: {wrong[0]!r} is no signal that can be handled")
    return frozenset(signal.Signals[name] for name in names)


def _own_variables(
    flags: Flags, count: int, vendor: vendors.Vendor, words: Sequence[str], devices: Sequence[str]
) -> tuple[dict[str, str], ...]:
    own: tuple[dict[str, str], ...] = tuple({} for _ in range(count))
    if flags.virtual_local_rank:
        if 0 < len(words) < count:
            raise UsageError(f"--virtual-local-rank needs {count} devices, not {len(words)}")
        name = vendor.visible_devices_variable if words else nvidia.VENDOR.visible_devices_variable
        for rank, each in enumerate(own):
            each |= {"LOCAL_RANK": "0", name: words[rank] if words else str(rank)}
    if mode := flags.numa_binding:
        if mode not in numa.MODES:
            raise UsageError(f"--numa-binding is {mode!r}; there are {', '.join(numa.MODES)}")
        try:
            chosen = numa.cpus_of(mode, devices[:count])
        except (OSError, ValueError):
            chosen = ()
        if len(chosen) < count or not all(chosen):
            raise UsageError("--numa-binding finds no processors near some rank's GPU")
        for each, cpus in zip(own, chosen, strict=True):
            each[CPUS] = ",".join(map(str, cpus))
    return own


def _how(flags: Flags) -> How:
    first = flags.command[0]
    if sum(len(os.fsencode(word)) + 1 for word in flags.command) > MAX_COMMAND:
        raise UsageError(f"the command is longer than {MAX_COMMAND} bytes")
    module, program = (flag and not flags.run_path for flag in (flags.module, flags.no_python))
    if module and program:
        raise UsageError("--module and --no-python exclude each other")
    if program and not shutil.which(first):
        raise UsageError(f"cannot run {first!r}: no such program, or it is not executable")
    if not (module or program or Path(first).exists()):
        raise UsageError(f"{first}: no such file")
    return "module" if module else "program" if program else "script"


def _host_and_port(text: str) -> tuple[str, int | None] | None:
    with contextlib.suppress(ValueError):
        target = urlsplit(f"//{text}")
        if "/" not in text and target.hostname and target.hostname.encode("idna"):
            return target.hostname, target.port
    return None


def _server(flags: Flags, variables: Mapping[str, str]) -> str:
    named = flags.server or ("" if flags.standalone else variables.get("MINDX_SERVER_IP", ""))
    named = named.strip()
    if not named:
        return ""
    server = named if re.fullmatch(r"(\[.+\]|[^:]+):[0-9]+", named) else server_at(named)
    if (parts := _host_and_port(server)) and parts[1]:
        return server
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


def _slurm_step(flags: Flags, variables: Mapping[str, str]) -> slurm.Step | None:
    """Returns None if there is none, or the flags give the job another shape than Slurm's."""
    is_apart = flags.standalone or variables.get("MINDX_TASK_ID")
    step = None if is_apart else slurm.find(variables)
    if step and flags.nnodes:
        sizes = {(step.nodes - spares,) * 2 for spares in (0, flags.spares)}
        fits = _sizes(flags, variables) in sizes and step.tasks == step.nodes
        step = step if fits and flags.node_rank in (None, step.place) else None
    if step is None:
        if flags.spares:
            raise UsageError("--spares works under srun, with one task a node and no --nnodes")
    elif step.tasks != step.nodes:
        raise UsageError(
            f"srun has {step.tasks} tasks on {step.nodes} node{'s' * (step.nodes > 1)}, but one "
            "launcher starts all of a node's ranks: give srun --ntasks-per-node=1, or give each "
            "launcher --standalone"
        )
    elif flags.spares >= step.nodes:
        raise UsageError(f"--spares {flags.spares} leaves none of srun's {step.nodes} to train")
    return step


def _slurm_endpoint(flags: Flags, step: slurm.Step) -> Endpoint:
    if flags.rdzv_endpoint or flags.master_addr != Flags.master_addr:
        return _endpoint(flags, step.place if flags.rdzv_backend == "static" else None)
    return Endpoint(step.first_host(), step.port, step.place == 0, step.place == 0)


class _Place(NamedTuple):
    job: str | None
    least: int
    most: int
    rank: int | None
    endpoint: Endpoint | None


def _place(flags: Flags, variables: Mapping[str, str], server: str) -> _Place:
    least, most = _sizes(flags, variables)
    rank = _pod_rank(flags, variables, server, least, most)
    endpoint = _endpoint(flags, rank) if most > 1 and not server else None
    job = variables.get("MINDX_TASK_ID", "").strip() or flags.job
    if most > 1 and server and not job:
        raise UsageError("several pods need one job id: give --rdzv-id, or set MINDX_TASK_ID")
    return _Place(job, least, most, rank, endpoint)


def _place_in(step: slurm.Step, flags: Flags, variables: Mapping[str, str], server: str) -> _Place:
    pods = step.nodes - flags.spares
    endpoint = _slurm_endpoint(flags, step) if step.nodes > 1 and not server else None
    # A token may be for the id that the user gave. MUNGE vouches only for Slurm's.
    job = flags.job if server and Credentials.from_environment(variables).has_token else None
    return _Place(job or step.job, pods, pods, step.place if step.place < pods else None, endpoint)


def _identify_in(
    step: slurm.Step, identity: LauncherIdentity, flags: Flags, visible: tuple[str, ...]
) -> None:
    identity.step, identity.attempt, identity.node = step.id, step.attempt, step.node
    identity.is_spare, identity.any_rank = identity.any_rank, True
    if flags.devices is not None:
        return
    if not step.has_gpus:
        del identity.devices[:]
    elif any(device.isdecimal() for device in identity.devices):
        # Slurm may have renumbered them from 0. With no name for them, its own index is nearest.
        renumbered = tuple(map(str, range(len(step.gpus))))
        is_whole = visible in (step.gpus, renumbered)
        identity.devices[:] = step.gpus[: identity.ranks_per_pod] if is_whole else ()


def make(flags: Flags, variables: Mapping[str, str]) -> Plan:
    if not (flags.command or flags.check):
        raise UsageError("give a SCRIPT to run, or --check to run only that")
    if not flags.command:
        only = {"module": True, "no_python": False, "run_path": False, "max_restarts": 0}
        flags = replace(flags, command=[CHECK_MODULE], **only)  # type: ignore[arg-type]
    how, server, step = _how(flags), _server(flags, variables), _slurm_step(flags, variables)
    place = _place_in(step, flags, variables, server) if step else _place(flags, variables, server)
    job, least, most, rank, endpoint = place
    strategies = _words(flags.recover_strategy.lower())
    if unknown := [word for word in strategies if word not in STRATEGIES]:
        raise UsageError(f"{unknown[0]!r} is no strategy; there are {', '.join(STRATEGIES)}")
    vendor, visible = _visible_devices(variables)
    usual = "auto" if step and step.has_gpus and visible else "1"
    asked = flags.nproc_per_node or variables.get("LOCAL_WORLD_SIZE", usual)
    count = _ranks_per_pod(asked, visible)
    script = as_job_name(Path(flags.command[0]).name.removesuffix(".py"))
    job = job or ("none" if endpoint else f"{script}-{uuid.uuid4().hex[:8]}")  # as in torchrun
    address = flags.local_addr or (variables.get("POD_IP", "") if server or endpoint else "")
    if endpoint and endpoint.may_host:  # its route to the server is loopback
        address = address or endpoint.host
    last_call = _rendezvous_settings(flags).get("last_call_timeout")
    identity = LauncherIdentity(
        job=job,
        launcher=uuid.uuid4().hex,
        pod_rank=rank or 0,
        any_rank=rank is None,
        pods=most,
        min_pods=least,
        max_pods=most,
        last_call=_number(last_call, "last_call_timeout", 0) if last_call else None,
        ranks_per_pod=count,
        address=address,
        max_restarts=flags.max_restarts,
        job_name=as_job_name(job),
        node=variables.get("NODE_NAME") or socket.gethostname(),
        devices=_devices(flags, variables, vendor, visible[:count]),
        strategies=strategies,
    )
    if step:
        _identify_in(step, identity, flags, visible)
    own = _own_variables(flags, count, vendor, visible, identity.devices)
    name, grace = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT", flags.shutdown_timeout
    grace = _number(variables.get(name, "30"), name, 0) if grace is None else grace
    routes = _routes(flags, count)
    return Plan(flags, how, server, identity, routes, own, endpoint, _signals(flags), grace, step)
