"""A launcher's place in a Slurm job, from the variables that Slurm sets."""

import re
import socket
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from clusterd.slurm_text import PING_TIME, expand, field, seconds

MAX_REQUEUES = 3
# Below the ports that the kernel and srun hand out.
_FIRST_PORT, _PORTS, _PORTS_A_JOB = 20_000, 9_000, 4
_TIMEOUT = 60
_DONE = "the job is requeued"


@dataclass(frozen=True)
class Step:
    job: str
    label: str  # the job's id for a command, which differs in an array
    attempt: int
    id: str  # a number, or `batch` outside srun
    node: str
    place: int
    nodes: int
    tasks: int
    node_list: str
    gpus: tuple[str, ...]  # Slurm's indexes, which are the same in every job on the node
    has_gpus: bool

    @property
    def port(self) -> int:
        """Jobs that share a node need different ones, and so do a job's steps."""
        step = int(self.id) if self.id.isdecimal() else 0
        return _FIRST_PORT + (int(self.job) * _PORTS_A_JOB + step % _PORTS_A_JOB) % _PORTS

    def first_host(self) -> str:
        """A node's name need not be a host's, and a container may have no scontrol."""
        name = expand(self.node_list)[0]
        with suppress(OSError, subprocess.SubprocessError):
            if address := field(_scontrol("show", "node", name), "NodeAddr"):
                return address
        try:
            socket.getaddrinfo(name, None)
        except OSError:
            raise ValueError(f"the address of {name} is unknown: give --rdzv-endpoint") from None
        return name


class Requeue:
    """Requeues the job once Slurm has given up its dead node.

    If Slurm does that later, 22.05 starts the job with no GPUs. Nor would it start any sooner.
    """

    def __init__(self, step: Step, needed: int) -> None:
        self._step, self._needed, self._began = step, needed, time.monotonic()
        self._next_look, self._patience = self._began, -1
        self.outcome = ""

    def attempt(self) -> bool:
        """The caller repeats this until it is over."""
        step = self._step
        if step.attempt >= MAX_REQUEUES:
            self.outcome = f"the job is not requeued, as it has been {step.attempt} times"
        elif time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + 2 + step.nodes / 10  # every launcher asks
            try:
                self.outcome = self._try()
            except subprocess.CalledProcessError as error:
                why = error.stderr.strip()  # it is pending if a peer was first
                self.outcome = _DONE if "pending" in why else f"the job is not requeued: {why}"
            except (OSError, subprocess.SubprocessError) as error:
                self.outcome = f"the job is not requeued: {error}"
        return bool(self.outcome)

    def _try(self) -> str:
        job = _scontrol("show", "job", self._step.label)
        if field(job, "Restarts") != str(self._step.attempt):
            return _DONE
        if "0" in (field(job, "Requeue"), field(job, "BatchFlag")):
            return "the job is not requeued: that takes sbatch --requeue"
        if self._patience < 0:
            self._patience = seconds(_scontrol("show", "config"), "SlurmdTimeout") or 0
        if self._patience:
            is_short = int(field(job, "NumNodes").partition("-")[0] or 0) < self._needed
            if not is_short and time.monotonic() < self._began + self._patience + PING_TIME:
                return ""
            if "NOT_RESPONDING" in _scontrol("show", "node", field(job, "NodeList")):
                return ""
        _scontrol("requeue", self._step.label)
        return _DONE


def _scontrol(*words: str) -> str:
    return subprocess.run(
        ["scontrol", *words], capture_output=True, text=True, timeout=_TIMEOUT, check=True
    ).stdout


def find(variables: Mapping[str, str]) -> Step | None:
    """Returns None outside a job, and in the shell of `salloc`. Raises ValueError."""
    if not (variables.get("SLURM_JOB_ID") and variables.get("SLURMD_NODENAME")):
        return None

    def number(name: str, default: int = 0) -> int:
        text = variables.get(f"SLURM_{name}", "").strip() or str(default)
        if not re.fullmatch("[0-9]{1,10}", text):
            raise ValueError(f"SLURM_{name} is {text!r}, but must be a whole number")
        return int(text)

    job, node = str(number("JOB_ID")), variables["SLURMD_NODENAME"]
    is_step, array = "SLURM_STEP_NUM_NODES" in variables, number("ARRAY_JOB_ID")
    gpus = variables.get("SLURM_STEP_GPUS" if is_step else "SLURM_JOB_GPUS", "")
    return Step(
        job,
        f"{array}_{number('ARRAY_TASK_ID')}" if array else job,
        number("RESTART_COUNT"),
        str(number("STEP_ID")) if is_step else "batch",
        node,
        number("NODEID") if is_step else 0,
        number("STEP_NUM_NODES", 1),
        number("STEP_NUM_TASKS", 1),
        variables.get("SLURM_STEP_NODELIST") or node,
        tuple(filter(None, gpus.split(","))),
        bool(gpus or number("GPUS_ON_NODE")),
    )
