"""The training loop's side of a recovery."""

import contextlib
import math
import os
import sys
import time
import traceback
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from clusterd.client.rank_protocol import Progress, Report, Run, Save
from clusterd.client.training import agreement
from clusterd.client.training.checkpoints import Checkpoints
from clusterd.client.training.group import Group, HaltedError, Replica, is_peer_failure
from clusterd.client.training.launcher_connection import LauncherConnection
from clusterd.client.training.state import State, Stateful

_STACK_LINES = 60
_LINE_LENGTH = 300


def _say(text: str) -> None:
    print(f"clusterd: {text}\n", end="", file=sys.stderr, flush=True)


def _printable(text: str) -> str:
    return text[:_LINE_LENGTH].encode(errors="replace").decode()


def _is_sharded(model: torch.nn.Module) -> bool:
    kinds = {type(part).__name__ for part in (*model.parameters(), *model.modules())}
    return bool(kinds & {"DTensor", "FullyShardedDataParallel"})


class Step:
    """Do all of a step's work in `with step:`. If a fault cuts that short, the step comes again."""

    def __init__(self, training: "Training", number: int) -> None:
        self.number = number
        self._training = training
        self._entered = False

    def __enter__(self) -> "Step":
        if self._entered:
            raise RuntimeError("a step can be entered only once")
        self._entered = True
        self._training._begin()
        return self

    def __exit__(self, kind: object, error: BaseException | None, frames: object) -> bool:
        return self._training._end(error)


class Training:
    """Stands in for `init_process_group` and `DistributedDataParallel`.

    `state` names whatever else a step changes: dicts, and objects with a `state_dict`. It is copied
    at every step, so it should be small. Without `clusterd launch`, only checkpoints work.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        state: Mapping[str, Stateful | dict[str, Any]] | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        checkpoint_every: int = 0,
        backend: str | None = None,
        ddp_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._sharded = _is_sharded(model)
        if not self._sharded and (
            isinstance(model, DistributedDataParallel) or dist.is_initialized()
        ):
            raise ValueError(
                "Training forms the process group and wraps the model itself: remove "
                "init_process_group and DistributedDataParallel, and call training.model"
            )
        if checkpoint_every < 0 or (checkpoint_every and checkpoints is None):
            raise ValueError("checkpoint_every needs a positive number, and `checkpoints`")
        self.model = model
        self._state = State(model, optimizer, state or {})
        self._state.check_portable()
        self._checkpoints: Checkpoints | None = None
        if checkpoints is not None:
            self._checkpoints = Checkpoints(Path(checkpoints), self._state, self._sharded)
        self._every, self._ddp_options = checkpoint_every, dict(ddp_options or {})
        self._group = Group(self._state.device, backend)
        self._holding = self._looped = self._warm = False
        self._failure: Exception | None = None
        self._began = 0.0
        # A sharded model's group is the script's own, and cannot be formed again from here.
        can_save = checkpoints is not None and not self._sharded
        report = Report("the state is sharded" * self._sharded, can_save=can_save)
        self._launcher = LauncherConnection.from_environment(report, self._set_halted)
        self._progress = self._launcher.progress if self._launcher else Progress()
        config = self._launcher.config if self._launcher else None
        self._step_allowance = config.hang_timeout if config else math.inf
        self._long_allowance = config.start_timeout if config else math.inf
        self._start()
        self.rank, self.world_size = dist.get_rank(), dist.get_world_size()

    def steps(self, total: int) -> Iterator[Step]:
        """Yields the steps up to `total`, from wherever the job has got to."""
        if self._looped:
            raise RuntimeError("there is one loop for the whole run; count epochs in steps")
        self._looped = True
        try:
            while True:
                self._recover()
                if not self._sharded:
                    self._save_if_due(total)  # a fault may have cut the first try short
                if self._state.finished < total:
                    step = Step(self, self._state.finished)
                    yield step
                    if not step._entered:
                        raise RuntimeError("the body of the loop must be in `with step:`")
                    self._save_if_due(total)
                    continue
                # Nobody leaves while a peer may still need the last step's state.
                with self._surviving():
                    agreement.barrier(self._state)
                    return
        finally:
            self._progress.allow(math.inf)
            self._report(in_loop=False, stepped=True)

    @contextlib.contextmanager
    def allow(self, seconds: float) -> Iterator[None]:
        """Extends the hang timeout for long work, such as an evaluation."""
        self._progress.allow(seconds)
        try:
            yield
        finally:
            self._progress.allow(self._step_allowance)
            self._began = math.nan

    def _report(self, **changes: Any) -> None:
        if self._launcher:
            self._launcher.update(**changes)

    def _set_halted(self, halted: bool) -> None:
        self._state.is_halted = halted
        if halted:
            self._group.abort()

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        """Outside a step, only the loss of a peer is survived."""
        try:
            yield
        except Exception as error:
            if not (self._launcher and is_peer_failure(error)):
                raise
            self._failure = error

    def _start(self) -> None:
        if self._sharded:
            agreement.agree_on_shards(self._state, self._checkpoints)
            self._report(first_step=self._state.finished)
            if dist.get_rank() == 0:
                _say("the state is sharded, so after a fault it comes from the last checkpoint")
        elif self._launcher:
            self._state.watch_updates()
            self._join(Run(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
            self._recover()
        else:
            self._group.form_unsupervised()
            self._restore_state()

    def _join(self, order: Run) -> None:
        self._failure, self._warm = None, False
        with self._surviving():
            self._group.form(order.address, order.port, lambda: self._state.is_halted)
            self._restore_state()

    def _restore_state(self) -> None:
        state = self._state
        agreement.agree(state, self._holding, self._checkpoints)
        self._holding = True
        self._progress.count(state.finished, state.finished)
        self._report(holds_state=True, first_step=state.finished)
        state.model.zero_grad(set_to_none=True)
        if isinstance(self.model, Replica):
            # The same object, as the script may have kept a reference.
            Replica.__init__(self.model, state.model, self._ddp_options)
        else:
            self.model = Replica(state.model, self._ddp_options)

    def _begin(self) -> None:
        finished, self._began = self._state.finished, time.monotonic()
        self._progress.count(finished, finished + 1)
        # A process's first step may have to compile and to fill its caches.
        self._progress.allow(self._step_allowance if self._warm else self._long_allowance)
        self._state.begin_step(self.rank, undoable=bool(self._launcher) and not self._sharded)

    def _end(self, error: BaseException | None) -> bool:
        state = self._state
        if error is None:
            state.finish_step()
            self._progress.count(state.finished, state.finished)
            self._progress.allow(self._step_allowance)
            if not self._warm:
                self._warm = True
                self._report(stepped=True)
            elif not math.isnan(self._began):
                self._progress.time_step(time.monotonic() - self._began)
        elif self._launcher and not self._sharded and isinstance(error, Exception):
            self._failure = error
            return True
        return False

    def _save_if_due(self, total: int) -> None:
        finished, checkpoints = self._state.finished, self._checkpoints
        if checkpoints is None or self._failure or not 0 < finished <= total:
            return
        due = finished == total or finished % (self._every or total) == 0
        if due and (self._sharded or (self.rank == 0 and checkpoints.newest() < finished)):
            with self.allow(self._long_allowance):
                checkpoints.save()

    def _recover(self) -> None:
        while self._launcher and (self._failure or self._state.is_halted):
            self._park(self._launcher, self._failure or HaltedError())
            while isinstance(order := self._launcher.orders.get(), Save):
                self._launcher.update(save_error=self._dump())
            self._launcher.update(parked=False, stepped=False, error="", stack=(), save_error=None)
            self._join(order)

    def _park(self, launcher: LauncherConnection, failure: Exception) -> None:
        state, error = self._state, ""
        lines = "".join(traceback.format_exception(failure)).splitlines()[-_STACK_LINES:]
        if not is_peer_failure(failure):
            error = f"{type(failure).__name__}: {failure}".partition("\n")[0]
            _say("\n".join([f"rank {self.rank} raised, in step {state.finished}:", *lines]))
        traceback.clear_frames(failure.__traceback__)
        self._group.abort()
        if isinstance(self.model, Replica):
            self.model.detach()
        self._group.discard()
        state.undo_step()
        launcher.park(
            holds_state=self._holding and not state.is_torn,
            error=_printable(error),
            stack=tuple(map(_printable, lines)),
        )

    def _dump(self) -> str:
        assert self._checkpoints is not None
        try:
            _say(f"saved {self._checkpoints.save()}")
        except (OSError, RuntimeError) as error:
            _say(f"cannot save a last checkpoint: {error}")
            return _printable(str(error)) or type(error).__name__
        return ""
