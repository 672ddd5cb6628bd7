"""Makes a framework's batches follow from the epoch and their place in it."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, IterableDataset

from clusterd.client.training.state import derive_seed, seed_host

_LIBRARIES = {
    "accelerate",
    "builtins",
    "lightning",
    "pytorch_lightning",
    "torch",
    "torchdata",
    "transformers",
}
_ORDER, _CONTENT = range(2)


def is_from_library(thing: object) -> bool:
    return thing.__module__.split(".")[0] in _LIBRARIES


def _seeded(seed: int, indices: Any) -> Any:
    seed_host(seed)
    return indices


class _SeedsWorker:
    """A worker unpickles a batch's indices just before it reads that batch."""

    def __init__(self, seed: int, indices: Any) -> None:
        self._arguments = seed, indices

    def __reduce__(self) -> tuple[Any, ...]:
        return _seeded, self._arguments


class _Indices:
    """Stands in for a loader's sampler. It can leave out batches without reading them."""

    def __init__(self, inner: Any, data_rank: int, has_workers: bool) -> None:
        self._inner, self._data_rank = inner, data_rank
        self._give = _SeedsWorker if has_workers else _seeded
        self.epoch_seed = self.left_out = 0

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._inner, name)

    def __len__(self) -> int:
        return len(self._inner)

    def __iter__(self) -> Iterator[Any]:
        seed = self.epoch_seed
        seed_host(seed)
        for place, indices in enumerate(self._inner):
            if place >= self.left_out:
                yield self._give(derive_seed(seed, place, _CONTENT, self._data_rank), indices)
            seed_host(derive_seed(seed, place, _ORDER))


def _samplers(loader: Any) -> Iterator[Any]:
    """From the outermost to the one that decides the order."""
    sampler = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
    while sampler is not None:
        yield sampler
        wrapped = getattr(getattr(sampler, "dataset", None), "_sampler", None)  # by Lightning
        sampler = getattr(sampler, "batch_sampler", getattr(sampler, "sampler", wrapped))


def _objection(loader: Any) -> str:
    if not isinstance(loader, DataLoader) or not is_from_library(type(loader).__iter__):
        return f"nothing tells where a {type(loader).__name__} has got to: give a DataLoader"
    if not getattr(loader, "in_order", True):
        return "the batches come in any order: remove the loader's in_order=False"
    if isinstance(loader.dataset, IterableDataset):
        if hasattr(loader.dataset, "__next__"):
            return "the dataset cannot start again: replace its __next__ by a generator in __iter__"
        if loader.persistent_workers:
            return "the workers carry state into the next epoch: set persistent_workers=False"
        return ""
    samplers = list(_samplers(loader))
    if not is_from_library(type(samplers[-1])) and not hasattr(samplers[-1], "set_epoch"):
        name = type(samplers[-1]).__name__
        return f"the order of {name} must follow from the epoch: give it set_epoch(epoch)"
    return ""


class Epochs:
    """Stands between a framework and its training loaders, of which it has its own copies."""

    def __init__(self, loaders: list[Any], data_rank: int) -> None:
        self.loaders: list[Any] = []
        self._indices: list[_Indices] = []
        self._generators: dict[torch.Generator, int] = {}
        for loader in loaders:
            if objection := _objection(loader):
                raise ValueError(f"clusterd: {objection}")
            for owner in (loader, *_samplers(loader)):
                if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
                    self._generators[generator] = generator.initial_seed()
            own = copy.copy(loader)
            vars(own).update(_iterator=None, _initial_iter_for_state_dict=False)
            if not isinstance(loader.dataset, IterableDataset):
                name = "sampler" if loader.batch_sampler is None else "batch_sampler"
                self._indices.append(_Indices(getattr(own, name), data_rank, own.num_workers > 0))
                vars(own)[name] = self._indices[-1]  # DataLoader refuses an assignment
            self.loaders.append(own)

    def begin(self, seed: int, epoch: int, done: int) -> int:
        """Call it before `iter`. Returns how many of `done` batches are left out unread.

        The last is always read again, so that it can be compared.
        """
        left_out = max(done - 1, 0) if len(self._indices) == len(self.loaders) == 1 else 0
        for generator, first in self._generators.items():
            generator.manual_seed(derive_seed(first, epoch))
        for number, indices in enumerate(self._indices):
            indices.epoch_seed, indices.left_out = derive_seed(seed, epoch, number), left_out
        seed_host(derive_seed(seed, epoch))
        return left_out

    def release(self) -> None:
        """The next loaders may have the same generators."""
        for generator, first in self._generators.items():
            generator.manual_seed(first)
