"""Forms the default process group for each generation, and aborts it from another thread."""

import contextlib
import os
import re
import socket
import struct
import sys
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import HashStore, TCPStore  # type: ignore[attr-defined]
from torch.nn.parallel import DistributedDataParallel

# Hangs are found by step progress, so this never passes. Gloo puts it on each of its sockets,
# which is how they are told from the script's own.
TIMEOUT = timedelta(seconds=86_399)
_CONNECT_TIMEOUT = timedelta(seconds=60)
_DIAL_PAUSE = 0.003
_LONGEST_DIAL_PAUSE = 0.2
_ABANDON_AFTER = 1
_FREE_WAIT = 0.1
_TIMEVAL = struct.Struct("ll")
_COLLECTIVE_ERROR = re.compile(r"gloo[/\\]|Gloo |[NH]CCL|Connection (closed|reset) by peer")


class HaltedError(Exception):
    """The launcher has ended this generation."""


def is_peer_failure(error: BaseException) -> bool:
    """Returns whether the error only says that a peer is gone."""
    if isinstance(error, HaltedError | dist.DistError):
        return True
    return isinstance(error, RuntimeError) and bool(_COLLECTIVE_ERROR.search(str(error)))


class Replica(DistributedDataParallel):
    """DDP whose buckets are the same from its first step on.

    DDP regroups its gradients after one step, and the grouping decides in which order a sum is
    taken. A step right after a recovery would thus differ in its last bits from the same step
    of an undisturbed run.
    """

    def __init__(self, module: torch.nn.Module, options: dict[str, Any]) -> None:
        super().__init__(module, **{**options, "init_sync": False})
        self.reducer._push_all_rebuilt_params()
        self._has_rebuilt_buckets = self.reducer._rebuild_buckets()

    def _build_params_for_reducer(self) -> Any:
        """Puts the last layer first, which is the order in which gradients tend to arrive."""
        parameters, sparse = super()._build_params_for_reducer()  # type: ignore[no-untyped-call]
        return parameters[::-1], sparse[::-1]

    def detach(self) -> None:
        if "reducer" in vars(self):
            self._remove_autograd_hooks()  # type: ignore[no-untyped-call]
            del self.reducer


class Group:
    def __init__(self, device: torch.device, backend: str | None) -> None:
        self._device = device
        self._backend = backend or dist.get_default_backend_for_device(device)
        self._port = 0
        self._lock = threading.Lock()
        self._discarded: list[object] = []

    def form_unsupervised(self) -> None:
        if "RANK" in os.environ:
            dist.init_process_group(self._backend)
        else:
            dist.init_process_group(self._backend, store=HashStore(), rank=0, world_size=1)

    def form(self, address: str, port: int, halted: Callable[[], bool]) -> None:
        """Forms the group on another thread, since nothing wakes Gloo if a peer never connects."""
        # Otherwise NCCL's watchdog ends the process when a peer is lost.
        os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
        # Only such a communicator can be aborted safely, but they are broken in NCCL 2.26.
        if self._device.type == "cuda" and torch.cuda.nccl.version()[:2] != (2, 26):  # type: ignore[no-untyped-call]
            os.environ.setdefault("TORCH_NCCL_USE_COMM_NONBLOCKING", "1")
        os.environ["MASTER_ADDR"], os.environ["MASTER_PORT"] = address, str(port)
        self._port, hook = port, sys.excepthook
        errors: list[Exception] = []

        def attempt() -> None:
            try:
                self._form(address, port, lambda: halted() or bool(errors))
            except Exception as error:
                errors.append(error)

        thread = threading.Thread(target=attempt, name="clusterd-rendezvous", daemon=True)
        thread.start()
        while thread.is_alive() and not halted():
            thread.join(0.05)
        thread.join(_ABANDON_AFTER)
        sys.excepthook = hook  # each group would add its prefix
        if halted():
            errors.insert(0, HaltedError())
        if errors:
            raise errors[0]

    def _form(self, address: str, port: int, given_up: Callable[[], bool]) -> None:
        rank, world, pause = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"]), _DIAL_PAUSE
        # The store's own client would wait half a second between its attempts.
        while rank and not given_up():
            with contextlib.suppress(OSError), socket.create_connection((address, port), 1):
                break
            time.sleep(pause)
            pause = min(pause * 1.05, _LONGEST_DIAL_PAUSE)
        if given_up():
            return
        store = TCPStore(address, port, None, rank == 0, _CONNECT_TIMEOUT, wait_for_workers=False)
        store.set_timeout(TIMEOUT)
        if self._device.type != "cpu":
            torch.get_device_module(self._device).set_device(self._device)
        if not given_up():
            dist.init_process_group(
                self._backend, store=store, rank=rank, world_size=world, timeout=TIMEOUT
            )

    def abort(self) -> None:
        """Frees a thread that waits in a collective, whatever has become of the peers."""
        self._cut_sockets()
        with self._lock, contextlib.suppress(RuntimeError):
            if self._device.type != "cpu" and (world := dist.group.WORLD):
                world.abort()

    def _cut_sockets(self) -> None:
        """Shuts down Gloo's sockets, since Gloo has no abort of its own."""
        for name in os.listdir("/proc/self/fd"):  # noqa: PTH208
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/self/fd/{name}").startswith("socket:"):  # noqa: PTH115
                    self._cut_if_ours(os.dup(int(name)))

    def _cut_if_ours(self, descriptor: int) -> None:
        # With this flag Python leaves the socket's own blocking mode alone.
        kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK
        try:
            connection = socket.socket(type=kind, fileno=descriptor)
        except OSError:
            os.close(descriptor)
            return
        with connection:
            timeout = connection.getsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, _TIMEVAL.size)
            of_gloo = _TIMEVAL.unpack(timeout)[0] == TIMEOUT.total_seconds()
            if of_gloo or connection.getpeername()[1:2] == (self._port,):
                # Not for writing: if a queued send fails, Gloo never wakes whoever waits for it.
                connection.shutdown(socket.SHUT_RD)

    def discard(self) -> None:
        self.abort()
        with self._lock:
            if dist.is_initialized():
                self._discarded.append(dist.group.WORLD)
                dist.destroy_process_group()
            # A group that failed to form has used up a name, and every rank needs the same.
            dist.distributed_c10d._world.group_count = 0

    def free_discarded(self) -> None:
        """Call this once nothing else holds them.

        Gloo's destructor waits for its threads, and a cut connection may leave one stuck for good.
        """
        while self._discarded:
            last = [self._discarded.pop()]
            thread = threading.Thread(target=last.clear, name="clusterd-old-group", daemon=True)
            thread.start()
            thread.join(_FREE_WAIT)
