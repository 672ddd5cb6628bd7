"""A data loader's batches, in a form that can go on from any of them."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info
from torch.utils.data._utils.fetch import _MapDatasetFetcher

from clusterd.client.training.state import derive_seed, seed_host

_OPTIONS = (
    "num_workers",
    "pin_memory",
    "timeout",
    "worker_init_fn",
    "multiprocessing_context",
    "prefetch_factor",
)


@contextlib.contextmanager
def _seeded(seed: int) -> Iterator[None]:
    numpy_random = sys.modules.get("numpy.random")
    of_python, of_numpy = random.getstate(), numpy_random and numpy_random.get_state()
    with torch.random.fork_rng(devices=[]):
        seed_host(seed)
        yield
    random.setstate(of_python)
    if numpy_random:
        numpy_random.set_state(of_numpy)


class WholeBatches(Dataset[Any]):
    def __init__(self, loader: DataLoader[Any]) -> None:
        self._fetcher = _MapDatasetFetcher(
            loader.dataset, loader.batch_sampler is not None, loader.collate_fn, loader.drop_last
        )

    def __getitem__(self, order: tuple[int, Any]) -> Any:
        # A worker's random numbers would depend on how many batches it has made.
        if get_worker_info():
            seed_host(order[0])
        return self._fetcher.fetch(order[1])  # type: ignore[no-untyped-call]


def _as_it_is(batch: Any) -> Any:
    return batch


class Batches:
    """Yields the loader's batches, epoch after epoch. Name it in `state`.

    It calls the sampler's `set_epoch`, and seeds the shuffling and each worker's batch.
    """

    def __init__(self, loader: DataLoader[Any]) -> None:
        if isinstance(loader.dataset, IterableDataset):
            raise TypeError("for an IterableDataset, name a StatefulDataLoader in `state` instead")
        self._loader, self._seed = loader, (loader.generator or torch).initial_seed()
        self.epoch = self._drawn = 0
        self._rest: Iterator[Any] | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self._seed, "epoch": self.epoch, "drawn": self._drawn}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state != self.state_dict():
            self._seed, self.epoch, self._drawn = state["seed"], state["epoch"], state["drawn"]
            self._rest = None

    def _rest_of_epoch(self) -> Iterator[Any]:
        loader, seed = self._loader, derive_seed(self._seed, self.epoch)
        order = loader.sampler if loader.batch_sampler is None else loader.batch_sampler
        for sampler in (order, getattr(order, "sampler", None)):
            if set_epoch := getattr(sampler, "set_epoch", None):
                set_epoch(self.epoch)
            if isinstance(generator := getattr(sampler, "generator", None), torch.Generator):
                generator.manual_seed(seed)
        rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else 0
        with _seeded(seed):
            orders = [(derive_seed(seed, rank, n), each) for n, each in enumerate(order)]
            if not orders:
                raise ValueError("the loader has no batches")
            options = {name: getattr(loader, name) for name in _OPTIONS}
            rest = orders[self._drawn :]
            return iter(
                DataLoader(
                    WholeBatches(loader), None, sampler=rest, collate_fn=_as_it_is, **options
                )
            )

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        while True:
            if self._rest is None:
                self._rest = self._rest_of_epoch()
            for batch in self._rest:
                self._drawn += 1
                return batch
            self.epoch, self._drawn, self._rest = self.epoch + 1, 0, None
