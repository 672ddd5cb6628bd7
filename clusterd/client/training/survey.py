"""Looks through the script's objects, before its first step, for what a recovery must know."""

import gc
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parameter import is_lazy
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.swa_utils import AveragedModel
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader

from clusterd.client.training.batches import Batches
from clusterd.client.training.loaders import is_stateful
from clusterd.client.training.packing import local
from clusterd.client.training.state import State, state_of, updates

_KINDS = (Optimizer, LRScheduler, torch.GradScaler, Batches, DataLoader, torch.nn.Module)
_DEPTH = 4


def of_interest() -> list[Any]:
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if issubclass(kind, _KINDS)}
    return [each for each in objects if type(each) in kinds]


def _within(thing: object, depth: int) -> Iterator[object]:
    """An object's `state_dict` is taken to cover what the object holds."""
    yield thing
    if depth == 0 or isinstance(thing, torch.nn.Module | DataLoader | torch.Tensor):
        return
    if isinstance(thing, dict | list | tuple):
        inner = thing.values() if isinstance(thing, dict) else thing
    else:
        inner = getattr(thing, "__dict__", {}).values()
    for each in inner:
        if not (isinstance(thing, LRScheduler) and isinstance(each, Optimizer)):
            yield from _within(each, depth - 1)


def named(state: State, found: list[Any]) -> list[Any]:
    ids = set(map(id, found))
    things = (state.optimizer, *state.others.values())
    return [each for thing in things for each in _within(thing, _DEPTH) if id(each) in ids]


def first_reason(state: State) -> str:
    """Returns why the process could not join a new group, as far as that shows at the start."""
    if state.is_split:
        return "the state is sharded"
    if dist.is_initialized():
        return "the script forms its own process group"
    if state.device.type not in ("cpu", "cuda"):
        return f"a collective on {state.device.type} cannot be aborted"
    return ""


def reason_in(found: list[Any], covered: list[Any], model: torch.nn.Module) -> str:
    """The same, once the script has made its objects."""
    if any(map(is_stateful, covered)):
        return "a data loader's iterator cannot go back"
    if any(type(each) is DistributedDataParallel for each in found):
        return "the script has a DistributedDataParallel of its own"
    return "DDP has a communication hook" if getattr(model, "_comm_hooks", None) else ""


def _refuse(thing: object) -> NoReturn:
    kind = type(thing).__name__
    raise TypeError(
        f"the script has a {kind} that a recovery would not restore. Make it before "
        f'Training, and pass it as in Training(..., state={{"{kind.lower()}": ...}})'
    )


def _modules(things: Iterable[Any]) -> list[torch.nn.Module]:
    # One whose constructor has failed may have no parts yet.
    return [each for each in things if isinstance(each, torch.nn.Module) and vars(each)]


def refuse_unnamed(state: State, found: list[Any], covered: list[Any]) -> None:
    parts = (part for each in _modules([state.model, *covered]) for part in each.modules())
    kept = set(map(id, (*covered, *parts)))
    for each in found:
        matters = (
            updates(each, state.model)
            or (isinstance(each, LRScheduler) and updates(each.optimizer, state.model))
            or (isinstance(each, torch.GradScaler) and each.is_enabled())
            or isinstance(each, Batches | AveragedModel)
        )
        if matters and id(each) not in kept:
            _refuse(each)


class OtherModels:
    """Only a step shows whether a second model is trained or averaged, or is merely read."""

    def __init__(self, state: State, found: list[Any], covered: list[Any]) -> None:
        self._state, self._modules = state, _modules(found)
        self._named = _modules([state.model, *covered])
        self._versions = [
            (parameter, parameter._version)
            for module in self._modules
            for parameter in module.parameters(recurse=False)
            if not (is_lazy(parameter) or parameter.is_inference())
        ]

    def refuse_if_changed(self) -> None:
        state = self._state
        own = {id(each) for module in self._named for each in module.parameters()}
        changed = [p for p, version in self._versions if p._version != version and id(p) not in own]
        if not changed:
            return
        leaves = tree_leaves([state.model.state_dict(), *map(state_of, state.others.values())])
        kept = {local(each).data_ptr() for each in leaves if isinstance(each, torch.Tensor)}
        lost = {id(each) for each in changed if local(each).data_ptr() not in kept}
        owners = [m for m in self._modules if lost & set(map(id, m.parameters()))]
        if owners:
            _refuse(max(owners, key=lambda module: len(list(module.modules()))))
