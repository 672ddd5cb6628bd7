"""What Trainer and Lightning share: the work between two steps of a loop that is not ours."""

import abc
import contextlib
import copy
import math
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, ClassVar, NoReturn

import torch
import torch.distributed as dist
from torch.distributed import HashStore  # type: ignore[attr-defined]
from torch.nn.parallel import DistributedDataParallel
from torch.utils._pytree import tree_map_only

from clusterd.client import rank_protocol
from clusterd.client.rank_protocol import Report
from clusterd.client.training import loaders
from clusterd.client.training.collectives import Peers
from clusterd.client.training.copies import Copies, local_place
from clusterd.client.training.epochs import is_from_library
from clusterd.client.training.group import HaltedError
from clusterd.client.training.launcher_connection import LauncherConnection
from clusterd.client.training.memory import Memory
from clusterd.client.training.messages import describe, say
from clusterd.client.training.placement import Part
from clusterd.client.training.state import derive_seed, seed_all
from clusterd.client.training.weights import NotFiniteError, Weights

_SAMPLE = 32  # numbers of a batch


def refuse(reason: str) -> NoReturn:
    raise ValueError(f"clusterd: {reason}")


def kinds(thing: object) -> set[str]:
    """Classes go by their names, so that no framework need be installed."""
    return {kind.__name__ for kind in type(thing).__mro__}


def by_name(things: Iterable[Any]) -> dict[str, Any]:
    """A resumed run may have other callbacks, or have them in another order."""
    named: dict[str, Any] = {}
    for each in things:
        name = type(each).__name__
        while name in named:
            name += "+"
        named[name] = each
    return named


def wrap(owner: Any, name: str, hook: Callable[..., Any]) -> Callable[[], None]:
    """Has a method call `hook(method, ...)` instead. Returns what undoes that."""
    if not hasattr(owner, name):
        refuse(f"this version's {type(owner).__name__} has no {name}: see docs/frameworks.md")
    method, was_own = getattr(owner, name), name in vars(owner)
    setattr(owner, name, partial(hook, method))
    return partial(setattr, owner, name, method) if was_own else partial(delattr, owner, name)


def _fix_buckets(ddp: Any) -> None:
    """Does for a DDP that is already made what `Replica` does."""
    if ddp.static_graph:
        refuse("DDP would sum differently after a restart: remove static_graph")
    if any(not isinstance(state, dist.ProcessGroup | None) for _, state in ddp._comm_hooks):
        refuse("the state of DDP's communication hook cannot be copied: remove the hook")
    if ddp.find_unused_parameters:
        return  # it never regroups
    ddp._remove_autograd_hooks()
    parameters, sparse = (each[::-1] for each in ddp._build_params_for_reducer())
    names = ddp._build_debug_param_to_name_mapping(parameters)
    ddp._ddp_init_helper(parameters, sparse, names, False)
    for hook, state in ddp._comm_hooks:
        dist._register_comm_hook(ddp.reducer, state, hook)  # type: ignore[attr-defined]
    ddp.reducer._push_all_rebuilt_params()
    ddp._has_rebuilt_buckets = ddp.reducer._rebuild_buckets()


def _numbers(holder: object) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in vars(holder).items():
        if type(value) is torch.Tensor and value.dim() == 0:
            found[name] = value.detach()
        elif type(value) is int or isinstance(value, float):
            found[name] = float(value) if isinstance(value, float) else value
    return found


def _sample(batch: Any) -> list[torch.Tensor]:
    if isinstance(batch, Mapping | list | tuple):
        parts = batch.values() if isinstance(batch, Mapping) else batch[:4]
        return [found for part in parts for found in _sample(part)]
    if type(batch) is not torch.Tensor or batch.layout is not torch.strided:
        return []
    return [batch.detach().flatten()[:: 1 + batch.numel() // _SAMPLE].clone()]


class Protection(abc.ABC):
    """Protects one run of a framework's loop. After a fault all ranks restart.

    Beside the weights, the state has a part that the framework's checkpoint holds too, which is
    called common, and a part that it lacks, which is called extra.
    """

    _has_run: ClassVar[bool] = False

    def __init__(self, copy_every: int | None) -> None:
        if (copy_every or 0) < 0:
            refuse("copy_every must be 0 or more")
        self._copy_every = copy_every
        self.undo = contextlib.ExitStack()
        self.pending: dict[str, Any] = {}  # what a resumed run has yet to load
        self._last_sample: list[torch.Tensor] = []
        self._step: int | None = None
        self._began = math.nan
        self._is_warm = self._is_halted = self._is_unhurried = False

    @staticmethod
    def is_possible() -> bool:
        if Protection._has_run:
            say("only the first training run of a script is protected, and this is a later one")
        return rank_protocol.VARIABLE in os.environ

    @abc.abstractmethod
    def holders(self) -> list[Any]:
        """The objects whose plain numbers are kept."""

    @abc.abstractmethod
    def capture_common(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def load_common(self, common: dict[str, Any]) -> None: ...

    @abc.abstractmethod
    def capture_extra(self) -> dict[str, Any]: ...

    @abc.abstractmethod
    def load_extra(self, extra: dict[str, Any]) -> None: ...

    @abc.abstractmethod
    def save(self) -> None:
        """Writes the framework's checkpoint, with `extra_to_save` in it."""

    @staticmethod
    def of_script(things: Iterable[Any]) -> list[Any]:
        return [each for each in things if not is_from_library(type(each))]

    def hook(self, owner: Any, **hooks: Callable[..., Any]) -> None:
        for name, hook in hooks.items():
            self.undo.callback(wrap(owner, name, hook))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        report = Report("the framework owns the process group")
        launcher = LauncherConnection.from_environment(report, partial(setattr, self, "_is_halted"))
        assert launcher is not None
        self._launcher, self.seed, Protection._has_run = launcher, torch.initial_seed(), True
        loaders.spare_workers()
        try:
            with self.undo:
                yield
        except Exception as failure:
            self._park(failure)
        finally:
            launcher.progress.allow(math.inf)
            launcher.update(in_loop=False, stepped=True)

    def _park(self, failure: Exception) -> NoReturn:
        error, stack = describe(failure)
        self._launcher.park(error=error, stack=stack)
        while True:  # until the launcher ends this process
            self._launcher.orders.get()

    def _join(self, device: torch.device) -> None:
        if not dist.is_initialized():
            if int(os.environ["WORLD_SIZE"]) > 1:
                refuse("the ranks would each train alone: choose DDP or FSDP2")
            backend = dist.get_default_backend_for_device(device)
            dist.init_process_group(backend, store=HashStore(), rank=0, world_size=1)
            self.undo.callback(dist.destroy_process_group)
        self.peers = Peers(device, lambda: self._is_halted)

    def has_copies(self, device: torch.device) -> bool:
        """Whether `restore` may find something. It can be asked before the model is ready."""
        self._join(device)
        held = Memory(self._launcher.copies, *local_place()).own_keys()
        return bool(self.peers.maximum(len(held))[0])

    def restore(
        self, model: torch.nn.Module, optimizers: list[Any], device: torch.device, can_save: bool
    ) -> bool:
        """Takes the model as it will be called. Returns whether the state comes from memory."""
        self._join(device)
        self._modules: list[Any] = list(model.modules())
        if any(type(each).__name__ == "FullyShardedDataParallel" for each in self._modules):
            refuse("the shards of FSDP 1 cannot be copied: use FSDP2")
        self._ddps = [each for each in self._modules if isinstance(each, DistributedDataParallel)]
        for ddp in self._ddps:
            _fix_buckets(ddp)
        self.weights = Weights(model, optimizers)
        self._first_numbers = self._numbers()
        self._copies = Copies(
            self._launcher.copies,
            self.peers,
            [*self.weights.parts(), Part("state", dist.get_rank(), False)],
            self._capture,
            meshes=self.weights.meshes,
            version=self.weights.version,
            every=self._copy_every,
        )
        self._launcher.update(can_save_together=can_save)
        self._source = ""
        if restored := self._copies.restore():
            self.pending, self._source = restored.values.pop("state"), "memory"
            self.pending["weights"], self.seed = restored.values, self.pending["extra"]["seed"]
        return bool(restored)

    def note_checkpoint(self, extra: dict[str, Any] | None) -> None:
        """Call this once the framework has loaded one."""
        self._source = "checkpoint"
        if extra:
            extra = dict(tree_map_only(torch.Tensor, lambda t: t.to(self.peers.device), extra))
            self.pending, self.seed = copy.deepcopy(self._capture("state")), extra["seed"]
            numbers = {k: now | extra["numbers"].get(k, {}) for k, now in self._numbers().items()}
            self.pending["extra"] = extra | {"numbers": numbers}
        elif dist.get_rank() == 0:
            say(
                "this checkpoint has only what the framework saves, so the run may differ from "
                "one that was never stopped"
            )

    def _numbers(self) -> dict[str, dict[str, Any]]:
        return {name: _numbers(each) for name, each in by_name(self.holders()).items()}

    def _capture_extra(self) -> dict[str, Any]:
        return self.capture_extra() | {
            "seed": self.seed,
            "numbers": self._numbers(),
            "sample": self._last_sample,
            # After an evaluation, DDP leaves out one broadcast of the buffers.
            "broadcasts": [ddp.require_forward_param_sync for ddp in self._ddps],
        }

    def _capture(self, kind: str) -> Any:
        if kind != "state":
            return self.weights.capture(kind)
        return {
            "common": self.capture_common(),
            "extra": self._capture_extra(),
            "settings": self.weights.settings(),
            "modes": self.weights.modes(),
        }

    def load_pending(self) -> None:
        """Call this after the hooks of the epoch's start, whose work must not count twice."""
        if not (state := self.pending):
            return
        self.pending, extra = {}, state["extra"]
        for module in self._modules:
            if hasattr(module, "reshard"):
                module.reshard()  # else FSDP goes on with what it last gathered
        for kind, value in state.get("weights", {}).items():
            self.weights.load(kind, value)
        self.weights.load_modes(*state["modes"])
        for name, holder in by_name(self.holders()).items():
            vars(holder).update(extra["numbers"].get(name, {}))
        for ddp, broadcasts in zip(self._ddps, extra["broadcasts"], strict=False):
            ddp.require_forward_param_sync = broadcasts
        self.weights.load_settings(state["settings"])
        self.load_common(state["common"])
        self.load_extra(extra)

    def reseed(self, *place: int) -> None:
        """Ranks that the script seeded alike stay alike, as tensor parallelism needs."""
        seed_all(derive_seed(self.seed, *place), self.peers.device)

    def draw(self, batches: Iterator[Any], epoch: int, place: int) -> Any:
        """However many random numbers the reading takes, those of the step are the same."""
        self.reseed(epoch, place, 0)
        try:
            batch = next(batches)
        finally:
            self.reseed(epoch, place, 1)
        self._last_sample = _sample(batch)
        return batch

    def catch_up(self, batches: Iterator[Any], epoch: int, places: range) -> None:
        """Reads batches that were done before the fault, and checks the last against the copy."""
        with contextlib.suppress(StopIteration):
            for place in places:
                self._allow(is_long=True)
                self.draw(batches, epoch, place)
        if places and self.pending:
            both = self._last_sample, self.pending["extra"]["sample"]
            if len({str([each.tolist() for each in sample]) for sample in both}) > 1:
                say(
                    f"rank {dist.get_rank()} now reads other data than before it was stopped, so "
                    "the run will differ. Draw only from the global generators of torch, numpy "
                    "and random, and let each epoch start afresh"
                )

    def _allow(self, is_long: bool) -> None:
        # A process's first step may have to compile and to fill its caches.
        config, is_long = self._launcher.config, is_long or self._is_unhurried or not self._is_warm
        self._launcher.progress.allow(config.start_timeout if is_long else config.hang_timeout)

    def unhurried(self, work: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """A hook for what may take longer than a step, such as an evaluation."""
        before, self._is_unhurried, self._began = self._is_unhurried, True, math.nan
        self._allow(is_long=True)
        try:
            return work(*arguments, **options)
        finally:
            self._is_unhurried = before
            self._allow(is_long=False)

    def if_finite(self, work: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """A hook for a save, which would displace a good checkpoint."""
        if self.peers.maximum(not self.weights.are_finite())[0]:
            raise NotFiniteError("the weights are not finite")
        return self.unhurried(work, *arguments, **options)

    def boundary(self, step: int) -> None:
        """Call this when `step` steps are done, with all that follows them, and none is begun."""
        launcher, copies = self._launcher, self._copies
        if step == self._step:
            return
        if self._step is None:
            launcher.update(first_step=step, source=self._source)
        elif not self._is_warm:
            self._is_warm = True
            launcher.update(stepped=True)
        elif not math.isnan(self._began):
            launcher.progress.time_step(time.monotonic() - self._began)
        self._step, self._began = step, time.monotonic()
        launcher.progress.count(step, step)
        self._allow(is_long=False)
        copies.wants_save = launcher.is_told_to_save
        copies.begin(step)
        launcher.update(copy_every=copies.every)
        copies.say_risk()
        if copies.all_save:
            self.unhurried(self._save, step)
        launcher.progress.count(step, step + 1)

    def extra_to_save(self) -> dict[str, Any]:
        extra = self._capture_extra()
        # A number that the run never changed is a setting, which the next run may choose anew.
        for name, numbers in extra["numbers"].items():
            for key, first in self._first_numbers.get(name, {}).items():
                if not isinstance(first, torch.Tensor) and numbers.get(key) == first:
                    del numbers[key]
        return extra

    def _save(self, step: int) -> None:
        self.save()
        self.peers.maximum(0)
        if self._launcher.is_told_to_save:
            self._launcher.update(saved_step=step)
            raise HaltedError

    def finish(self, step: int) -> None:
        self._launcher.progress.count(step, step)
        self.if_finite(self._copies.finish)
        self.peers.maximum(0)  # nobody leaves while a peer may still need its copies
        self._launcher.progress.allow(math.inf)  # an upload or the like may follow
