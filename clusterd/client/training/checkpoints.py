"""Checkpoints in one folder. Each gets its name only once it is complete."""

import io
import os
import re
import shutil
import uuid
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from clusterd.client.training.state import State

_KEPT = 2
_NAME = re.compile(r"step-(\d{1,12})(\.pt)?")


class Checkpoints:
    """Replicated state is one file of `torch.save`. Sharded state is a distributed checkpoint."""

    def __init__(self, folder: Path, state: State, sharded: bool) -> None:
        self._folder, self._state, self._sharded = folder, state, sharded
        folder.mkdir(parents=True, exist_ok=True)

    def _path(self, step: int) -> Path:
        return self._folder / f"step-{step}{'' if self._sharded else '.pt'}"

    def _steps(self) -> list[int]:
        names = (_NAME.fullmatch(path.name) for path in self._folder.iterdir())
        return sorted(int(name[1]) for name in names if name and bool(name[2]) != self._sharded)

    def newest(self) -> int:
        """Returns the step of the newest checkpoint, or -1 if there is none."""
        return max(self._steps(), default=-1)

    def save(self) -> Path:
        """Saves a checkpoint. If the state is sharded, every rank must call this."""
        path = self._path(self._state.finished)
        if self._sharded:
            self._save_shards(path)
        else:
            self._save_file(path)
        return path

    def _save_file(self, path: Path) -> None:
        draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
        try:
            with draft.open("wb") as file:
                self._state.write(file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
        self._prune()

    def _prune(self) -> None:
        kept = self._steps()[-_KEPT:]
        for path in self._folder.iterdir():
            # A draft's name is that of its checkpoint, between two dots.
            name = _NAME.fullmatch(path.name) or _NAME.fullmatch(path.stem[1:])
            if name and int(name[1]) < kept[0] and bool(name[2]) != self._sharded:
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(True)

    def _shards(self) -> dict[str, Any]:
        from torch.distributed.checkpoint.state_dict import get_state_dict

        model, optimizer = get_state_dict(self._state.model, self._state.optimizer)
        return {"model": model, "optimizer": optimizer}

    def _save_shards(self, path: Path) -> None:
        from torch.distributed.checkpoint.state_dict_saver import save

        draft = path.with_name(f".{path.name}.draft")
        save(self._shards(), checkpoint_id=draft)
        if dist.get_rank() == 0:
            torch.save(self._state.small_state() | self._state.position(), draft / "rest.pt")
            draft.replace(path)
            self._prune()

    def load(self, step: int) -> None:
        if not self._sharded:
            self._state.read(io.BytesIO(self._path(step).read_bytes()))
            return
        from torch.distributed.checkpoint.state_dict import set_state_dict
        from torch.distributed.checkpoint.state_dict_loader import load

        state, shards = self._state, self._shards()
        load(shards, checkpoint_id=self._path(step))
        set_state_dict(
            state.model,
            state.optimizer,
            model_state_dict=shards["model"],
            optim_state_dict=shards["optimizer"],
        )
        rest = torch.load(self._path(step) / "rest.pt", map_location="cpu", weights_only=True)
        state.load_small_state(rest)
        state.load_position(rest)
