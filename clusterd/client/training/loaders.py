"""Watches the script's data loaders, since a plain iterator cannot go back to an earlier batch."""

import os
import signal
import threading
import weakref
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils.data import DataLoader
from torch.utils.data._utils import signal_handling
from torch.utils.data.dataloader import _BaseDataLoaderIter

from clusterd.client.training.batches import WholeBatches

_ADVICE = (
    "Write `batches = Batches(loader)`, name it in `state`, and call `next(batches)` in the step. "
    "A StatefulDataLoader in `state` works too."
)
_set_worker_handlers = signal_handling._set_worker_signal_handlers  # type: ignore[attr-defined]
_make, _draw = _BaseDataLoaderIter.__init__, _BaseDataLoaderIter.__next__


def is_stateful(thing: object) -> bool:
    return isinstance(thing, DataLoader) and hasattr(thing, "load_state_dict")


def _end_when_the_rank_says() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)


def _set_patient_handlers() -> None:
    _set_worker_handlers()
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    threading.Thread(target=_end_when_the_rank_says, daemon=True).start()


def spare_workers() -> None:
    """A rank cannot save if a scheduler's SIGTERM to all processes ends its loader's workers."""
    signal_handling._set_worker_signal_handlers = _set_patient_handlers  # type: ignore[attr-defined]


class LoaderWatch:
    """Refuses an iterator that runs from one step into the next, unless it can be resumed.

    So can one of a loader in `state`, and one of a loader that the script makes within a step,
    from the step's number.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self._model = model
        self._named: set[int] = set()
        self._older: set[int] = set()
        self._kept: list[object] = []  # so that their ids stay theirs
        self._attempt: tuple[int, int] | None = None  # the step, and the recoveries before it
        self._draws: weakref.WeakKeyDictionary[Any, tuple[int, int]] = weakref.WeakKeyDictionary()

    def start(self, older: Iterable[DataLoader[Any]], named: Iterable[DataLoader[Any]]) -> None:
        """`older` are the loaders that were made before the loop."""
        self._older = {id(self._keep(loader)) for loader in older}
        self._named = {id(self._keep(loader)) for loader in named}

        def make(iterator: Any, loader: DataLoader[Any]) -> None:
            # Its seed would come out of the step's random numbers, and only after a recovery.
            with torch.random.fork_rng(devices=[]):
                _make(iterator, loader)
            self._draws[iterator] = self._attempt or (-1, 0)

        def draw(iterator: Any) -> Any:
            self._check(iterator)
            return _draw(iterator)

        _BaseDataLoaderIter.__init__, _BaseDataLoaderIter.__next__ = make, draw  # type: ignore[method-assign,assignment]

    def _keep(self, loader: DataLoader[Any]) -> object:
        self._kept.append(loader._index_sampler)
        return loader._index_sampler

    def stop(self) -> None:
        _BaseDataLoaderIter.__init__, _BaseDataLoaderIter.__next__ = _make, _draw  # type: ignore[method-assign]

    def begin(self, step: int, recoveries: int) -> None:
        self._attempt = step, recoveries

    def _check(self, iterator: Any) -> None:
        now, sampler = self._attempt, id(iterator._index_sampler)
        if now is None or sampler in self._named or isinstance(iterator._dataset, WholeBatches):
            return
        is_fresh = iterator._num_yielded == 0 and iterator in self._draws
        last = now if is_fresh and iterator._persistent_workers else self._draws.get(iterator)
        is_evaluation = not (torch.is_grad_enabled() and self._model.training)
        if last != now and not is_evaluation:
            if last is None or sampler in self._older:
                raise TypeError(
                    f"a DataLoader's iterator runs across steps, and cannot resume. {_ADVICE}"
                )
            if now[0] <= last[0]:
                raise TypeError(f"a DataLoader's iterator did not go back with the step. {_ADVICE}")
        self._draws[iterator] = now
