"""Checkpoints in one folder. Each is written in the background, and named once it is complete."""

import copy
import io
import os
import re
import shutil
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map

from clusterd.client.training.background import Background, done
from clusterd.client.training.collectives import Peers, to_buffer
from clusterd.client.training.packing import Packed, as_bytes
from clusterd.client.training.state import State, state_of

_NAME = re.compile(r"step-(\d{1,12})(\.pt)?")
_BUFFERS = "the model's buffers"


def on_host(tree: Any) -> Any:
    """Returns a copy that the next step cannot change. Tied weights stay tied."""
    copied: dict[tuple[Any, ...], torch.Tensor] = {}

    def duplicate(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return copy.deepcopy(value)
        is_plain = type(value) is torch.Tensor and value.layout is torch.strided
        key = (
            (value.data_ptr(), value.dtype, value.shape, value.stride())
            if is_plain
            else (id(value),)
        )
        if key not in copied:
            copied[key] = value.detach().to("cpu", copy=True)
        return copied[key]

    return tree_map(duplicate, tree)


def _checksum(value: object) -> int:
    pack = Packed(value)
    return pack.checksum(pack.to_buffer())


def _placed(saved: Any, thing: object) -> Any:
    """Moves a dict's tensors to where they are now. An object's `load_state_dict` sees to that."""
    if isinstance(thing, dict) and isinstance(saved, dict):
        return {name: _placed(value, thing.get(name)) for name, value in saved.items()}
    is_pair = isinstance(thing, torch.Tensor) and isinstance(saved, torch.Tensor)
    return saved.to(thing.device) if is_pair else saved  # type: ignore[attr-defined]


def write_file(path: Path, content: object) -> None:
    with path.open("wb") as file:
        torch.save(content, file)
        file.flush()
        os.fsync(file.fileno())


def read_file(source: Path | io.BytesIO) -> Any:
    return torch.load(source, map_location="cpu", weights_only=True)


class Checkpoints:
    """Replicated state is one file of `torch.save`, which rank 0 writes."""

    _SUFFIX = ".pt"

    def __init__(self, folder: Path, state: State, peers: Peers, kept: int) -> None:
        self._folder, self._state, self._peers, self._kept = folder, state, peers, kept
        self._background, self._writing = Background("checkpoints"), done()
        self.keeps_buffers = False  # DDP gives every rank those of rank 0, unless told not to
        folder.mkdir(parents=True, exist_ok=True)

    def path(self, step: int) -> Path:
        return self._folder / f"step-{step}{self._SUFFIX}"

    def _step_of(self, name: str) -> int:
        found = _NAME.fullmatch(name)
        return int(found[1]) if found and (found[2] or "") == self._SUFFIX else -1

    def _steps(self) -> list[int]:
        return sorted({self._step_of(path.name) for path in self._folder.iterdir()} - {-1})

    def newest(self) -> int:
        """Returns the step of the newest checkpoint, or -1 if there is none."""
        self.wait()
        return max(self._steps(), default=-1)

    def wait(self) -> None:
        writing, self._writing = self._writing, done()
        writing.result()

    def raise_if_failed(self) -> None:
        if self._writing.done():
            self.wait()

    def _prune(self) -> None:
        oldest = self._steps()[-self._kept :][0]
        for path in self._folder.iterdir():
            # A draft's name is that of its checkpoint, between two dots.
            if 0 <= max(self._step_of(path.name), self._step_of(path.stem[1:])) < oldest:
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(True)

    def _rest(self, others: dict[str, Any]) -> dict[str, Any]:
        state = self._state
        rest = {"settings": state.weights.settings()[0], "first_entries": state.first_entries()}
        return rest | {"others": others} | state.position()

    def _by_rank(self, values: dict[str, Any]) -> dict[str, list[Any]]:
        """Returns every rank's value of whatever is not the same on all."""
        sums = self._peers.gather({name: _checksum(value) for name, value in values.items()})
        names = [name for name in values if any(each[name] != sums[0][name] for each in sums)]
        if not names:
            return {}
        rows = self._peers.gather(on_host({name: values[name] for name in names}))
        return {name: [row[name] for row in rows] for name in names}

    def _others(self) -> dict[str, Any]:
        buffers = self._state.weights.capture("buffers") if self.keeps_buffers else None
        others = {name: state_of(thing) for name, thing in self._state.others.items()}
        return others | {_BUFFERS: buffers} if buffers else others

    def save(self, alone: bool = False) -> None:
        """Every rank calls this, unless their state is the same and one saves `alone`."""
        self.wait()
        state, others = self._state, self._others()
        by_rank = {} if alone else self._by_rank(others)
        if alone or dist.get_rank() == 0:
            large = {"model": state.model.state_dict(), "optimizer": state.optimizer.state_dict()}
            content = on_host(large | self._rest(others)) | {"ranks": by_rank}
            self._in_background(partial(self._write, self.path(state.finished), content))

    def _in_background(self, write: Callable[[], None]) -> None:
        self._writing = self._background.submit(write)

    def _write(self, path: Path, content: object) -> None:
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
        try:
            write_file(draft, content)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        self._prune()

    def load(self, step: int) -> None:
        """Every rank calls this. One of them must be able to see the checkpoint."""
        rank, path = dist.get_rank(), self.path(step)
        source = self._peers.gather(path.exists()).index(True)
        data = self._peers.broadcast(
            source, to_buffer(path.read_bytes()) if rank == source else None
        )
        saved = read_file(io.BytesIO(as_bytes(data)))
        self._state.model.load_state_dict(saved["model"])
        self._state.optimizer.load_state_dict(saved["optimizer"])
        self._load_rest(saved, path)

    def _load_rest(self, saved: Any, path: Path, whole: Callable[[Any], Any] = copy.copy) -> None:
        state, size, others = self._state, dist.get_world_size(), saved["others"]
        for name, values in saved.get("ranks", {}).items():
            if len(values) == size:
                others[name] = values[dist.get_rank()]
            elif name == _BUFFERS:
                del others[name]
            else:
                raise ValueError(
                    f"{path} holds {name!r} for each of {len(values)} ranks, but there are {size}"
                )
        if _BUFFERS in others:
            state.weights.load("buffers", whole(others[_BUFFERS]))
        state.weights.load_settings([saved["settings"]])
        for name, thing in state.others.items():
            if name not in others:
                raise ValueError(f"{path} holds no state {name!r}")
            value = _placed(whole(others[name]), thing)
            state.load_other(name, value, saved.get("first_entries", {}))
        state.load_position(saved)
