"""Looks through the script's objects, before its first step, for what a recovery must know."""

import gc
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.utils.data import DataLoader

from clusterd.client.training.batches import Batches
from clusterd.client.training.loaders import is_stateful
from clusterd.client.training.state import State, updates

_KINDS = (Optimizer, LRScheduler, torch.GradScaler, Batches, DataLoader, DistributedDataParallel)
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


def refuse_unnamed(state: State, found: list[Any], covered: list[Any]) -> None:
    for each in found:
        matters = (
            updates(each, state.model)
            or (isinstance(each, LRScheduler) and updates(each.optimizer, state.model))
            or (isinstance(each, torch.GradScaler) and each.is_enabled())
            or isinstance(each, Batches)
        )
        if matters and not any(each is other for other in covered):
            kind = type(each).__name__
            raise TypeError(
                f"the script has a {kind} that a recovery would not restore. Make it before "
                f'Training, and pass it as in Training(..., state={{"{kind.lower()}": ...}})'
            )
