"""The training loop's side of a recovery."""

import contextlib
import math
import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from clusterd import step_timer
from clusterd.client.rank_protocol import Progress, Report, Run, Save
from clusterd.client.training import loaders, survey
from clusterd.client.training.checkpoints import Checkpoints
from clusterd.client.training.collectives import Peers
from clusterd.client.training.copies import Copies
from clusterd.client.training.group import Group, HaltedError, Replica, is_peer_failure
from clusterd.client.training.launcher_connection import LauncherConnection
from clusterd.client.training.messages import describe, printable, say
from clusterd.client.training.sharded_checkpoints import ShardedCheckpoints
from clusterd.client.training.state import Named, State
from clusterd.client.training.weights import NotFiniteError

# A loss scaler skips a few updates, and accumulation some more.
_STEPS_WITHOUT_UPDATE = 100
_LAST_TRANSFER = 30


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

    `state` names whatever else a step changes: dicts, and objects with a `state_dict`. Without
    `clusterd launch`, only checkpoints work.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        *,
        state: Named | None = None,
        checkpoints: str | os.PathLike[str] | None = None,
        checkpoint_every: int = 0,
        keep_checkpoints: int = 2,
        copy_every: int | None = None,
        backend: str | None = None,
        ddp_options: Mapping[str, Any] | None = None,
    ) -> None:
        if isinstance(model, DistributedDataParallel):
            raise ValueError(
                "Training wraps the model itself: remove DistributedDataParallel, and call "
                "training.model"
            )
        if checkpoint_every < 0 or (checkpoint_every and checkpoints is None):
            raise ValueError("checkpoint_every needs a positive number, and `checkpoints`")
        if keep_checkpoints < 1 or (copy_every or 0) < 0:
            raise ValueError("keep_checkpoints must be 1 or more, and copy_every 0 or more")
        self.model, self._ddp_options = model, dict(ddp_options or {})
        self._state = State(model, optimizer, state or {})
        self._state.check_portable()
        self._has_shards, self._has_group = self._state.has_shards, dist.is_initialized()
        self._halted = self._looped = self._warm = False
        self._peers = Peers(self._state.device, lambda: self._halted)
        self._checkpoints: Checkpoints | None = None
        if checkpoints is not None:
            self._checkpoints = self._open(Path(checkpoints), keep_checkpoints)
        self._every, self._copy_every, self._saved = checkpoint_every, copy_every, -1
        self._group, self._loaders = Group(self._state.device, backend), loaders.LoaderWatch(model)
        self._copies: Copies | None = None
        self._failure: Exception | None = None
        self._began, self._recoveries = 0.0, 0
        self._why_restarts = survey.first_reason(self._state)
        report = Report(
            self._why_restarts,
            sharded=self._state.is_split,
            can_save_together=checkpoints is not None,
        )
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
        self._looped, state = True, self._state
        try:
            others = self._survey()
            while True:
                with self._surviving():
                    if not self._failure and self._is_over(total):
                        return
                if self._failure or self._halted:
                    self._recover()
                    continue
                step = Step(self, state.finished)
                state.seed_step(self.rank)
                self._loaders.begin(step.number, self._recoveries)
                yield step
                if not step._entered:
                    raise RuntimeError("the body of the loop must be in `with step:`")
                if others and state.finished:
                    others.refuse_if_changed()
                    others = None
        finally:
            self._loaders.stop()
            if self._copies:
                self._copies.stop(_LAST_TRANSFER)  # the script may have left the loop early
            self._progress.allow(math.inf)
            self._report(in_loop=False, stepped=True)
            if self._checkpoints:
                self._checkpoints.wait()

    @contextlib.contextmanager
    def allow(self, seconds: float) -> Iterator[None]:
        """Extends the hang timeout for long work, such as an evaluation. It is not timed."""
        self._progress.allow(seconds)
        try:
            yield
        finally:
            self._progress.allow(self._step_allowance)
            self._began = math.nan
            step_timer.skip_step()

    def _open(self, folder: Path, kept: int) -> Checkpoints:
        kind = ShardedCheckpoints if self._state.is_split else Checkpoints
        checkpoints = kind(folder, self._state, self._peers, kept)
        checkpoints.keeps_buffers = not self._shares_buffers
        return checkpoints

    @property
    def _shares_buffers(self) -> bool:
        return not self._has_shards and self._ddp_options.get("broadcast_buffers", True)

    def _must_restart(self, why: str) -> None:
        self._why_restarts = self._why_restarts or why

    def _survey(self) -> survey.OtherModels | None:
        found = survey.of_interest()
        named = survey.named(self._state, found)
        survey.refuse_unnamed(self._state, found, named)
        resumable = list(filter(loaders.is_stateful, named))
        self._loaders.start((each for each in found if isinstance(each, DataLoader)), resumable)
        self._must_restart(survey.reason_in(found, named, self.model))
        return None if self._state.finished else survey.OtherModels(self._state, found, named)

    def _report(self, **changes: Any) -> None:
        if self._launcher:
            self._launcher.update(**changes)

    def _set_halted(self, halted: bool) -> None:
        if halted and self._copies and not self._halted:
            self._copies.note_halt()
        self._halted = halted
        if halted and not self._why_restarts:
            self._group.abort()

    @contextlib.contextmanager
    def _surviving(self) -> Iterator[None]:
        """Outside a step, only the loss of a peer is survived."""
        try:
            yield
        except Exception as error:
            if not (self._launcher and (is_peer_failure(error) or type(error) is NotFiniteError)):
                raise
            self._failure = error

    def _start(self) -> None:
        if self._launcher:
            loaders.spare_workers()
            self._join(Run(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
            self._recover()
            return
        if not self._has_group:
            self._group.form_unsupervised()
        self._restore_state()

    def _join(self, order: Run) -> None:
        self._failure, self._warm = None, False
        with self._surviving():
            if not self._has_group:
                self._group.form(order.address, order.port, lambda: self._halted)
            self._restore_state()

    def _restore_state(self) -> None:
        state, checkpoints = self._state, self._checkpoints
        if self._launcher and not self._copies:
            self._copies = Copies(
                self._launcher.copies,
                self._peers,
                state.parts(),
                state.capture,
                meshes=state.meshes(),
                version=state.weights.version,
                interchangeable=["buffers"] if self._shares_buffers else [],
                every=self._copy_every,
            )
        saved = checkpoints.newest() if checkpoints else -1
        restored = self._copies.restore(saved) if self._copies else None
        self._saved = self._copies.saved if self._copies else self._peers.maximum(saved)[0]
        if restored:
            state.load(restored)
        elif checkpoints and self._saved >= 0:
            checkpoints.load(self._saved)
        else:
            state.start_alike(self._peers)
        state.go_on()
        self._progress.count(state.finished, state.finished)
        source = "memory" if restored else "checkpoint" if self._saved >= 0 else ""
        self._report(first_step=state.finished, source=source, holds_state=not self._why_restarts)
        state.model.zero_grad(set_to_none=True)
        if isinstance(self.model, Replica):
            # The same object, as the script may have kept a reference.
            Replica.__init__(self.model, state.model, self._ddp_options)
        elif not self._has_shards:
            self.model = Replica(state.model, self._ddp_options)
        self._group.free_discarded()

    def _begin(self) -> None:
        finished, self._began = self._state.finished, time.monotonic()
        self._progress.count(finished, finished + 1)
        # A process's first step may have to compile and to fill its caches.
        self._progress.allow(self._step_allowance if self._warm else self._long_allowance)

    def _end(self, error: BaseException | None) -> bool:
        state = self._state
        if error is None:
            state.finished, state.updates = state.finished + 1, 0
            self._progress.count(state.finished, state.finished)
            self._progress.allow(self._step_allowance)
            if not self._warm:
                self._warm = True
                self._report(stepped=True)
            elif not math.isnan(self._began):
                self._progress.time_step(time.monotonic() - self._began)
        elif self._launcher and isinstance(error, Exception):
            self._failure = error
            return True
        return False

    def _is_over(self, total: int) -> bool:
        """Does all that is due between two steps."""
        state, copies, is_at_rest = self._state, self._copies, self._state.is_at_rest()
        is_last = state.finished >= total
        if copies and self._launcher:
            self._copy(copies, self._launcher, is_at_rest or is_last)
        period = self._every or math.inf
        is_due = is_at_rest and state.finished // period > max(self._saved, 0) // period
        is_ordered = bool(copies and copies.all_save and is_at_rest)
        if is_last or is_due or is_ordered:
            with self.allow(self._long_allowance):
                self._save(waits=is_last or is_ordered)
        elif self._checkpoints:
            self._checkpoints.raise_if_failed()
        if is_ordered and self._launcher and self._launcher.is_told_to_save:
            self._report(saved_step=self._saved)
            raise HaltedError
        if is_last:
            if copies:
                copies.finish()
            self._peers.maximum(0)  # nobody leaves while a peer may still need its copies
            if self.rank == 0 and (idle := state.steps_without_update) >= _STEPS_WITHOUT_UPDATE:
                say(f"the last {idle} steps did not update the weights: is the loss not finite?")
        return is_last

    def _copy(self, copies: Copies, launcher: LauncherConnection, is_at_rest: bool) -> None:
        if dist.distributed_c10d._world.group_count > 1:
            self._must_restart("the script has process groups of its own")
        copies.in_place, copies.wants_save = not self._why_restarts, launcher.is_told_to_save
        copies.begin(self._state.finished, is_at_rest)
        launcher.update(
            why_restarts=self._why_restarts,
            sharded=self._state.is_split or copies.differs,
            copy_every=copies.every,
            can_save=bool(self._checkpoints) and copies.in_place and not copies.differs,
        )
        copies.say_risk()

    def _save(self, waits: bool) -> None:
        state, checkpoints = self._state, self._checkpoints
        if self._peers.maximum(not state.weights.are_finite())[0]:
            if self._copies and self._saved >= 0:
                self._copies.forget()
                self._why_restarts = "the weights are not finite"
            raise NotFiniteError(f"the weights are not finite after {state.finished} steps")
        if checkpoints is None:
            return
        if state.finished > max(self._saved, 0):
            checkpoints.save()
            self._saved = state.finished
        if waits:
            checkpoints.wait()
            self._peers.maximum(0)

    def _recover(self) -> None:
        while self._launcher and (self._failure or self._halted):
            self._park(self._launcher, self._failure or HaltedError())
            while isinstance(order := self._launcher.orders.get(), Save):
                self._launcher.update(save_error=self._dump())
            self._launcher.update(parked=False, stepped=False, error="", stack=())
            self._launcher.update(save_error=None, saved_step=None)
            self._recoveries += 1
            self._join(order)

    def _park(self, launcher: LauncherConnection, failure: Exception) -> None:
        error, stack = describe(failure, f", in step {self._state.finished}")
        self._set_halted(True)
        if self._why_restarts:
            launcher.update(why_restarts=self._why_restarts, holds_state=False, can_save=False)
        else:
            if isinstance(self.model, Replica):
                self.model.detach()
            if self._copies:
                self._copies.stop()
            self._group.discard()
        launcher.park(error=error, stack=stack)

    def _dump(self) -> str:
        assert self._checkpoints is not None
        assert self._copies is not None
        state = self._state
        try:
            if self._copies.differs:
                raise RuntimeError("`state` differs between the ranks, so no one of them has it")
            if (restored := self._copies.restore_alone()) is None:
                raise RuntimeError("the update had begun, and there is no copy from before it")
            state.load(restored)
            if not state.weights.are_finite():
                raise RuntimeError("the weights are not finite")
            if state.finished > self._checkpoints.newest():
                self._checkpoints.save(alone=True)
            self._report(saved_step=self._checkpoints.newest())
            say(f"saved {self._checkpoints.path(self._checkpoints.newest())}")
        except (OSError, RuntimeError) as error:
            say(f"cannot save a last checkpoint: {error}")
            return printable(str(error)) or type(error).__name__
        return ""
