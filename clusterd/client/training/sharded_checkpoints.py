"""Sharded state is a folder: a distributed checkpoint, and `rest.pt` for what is no shard."""

from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map

from clusterd.client.training.checkpoints import Checkpoints, on_host, read_file, write_file
from clusterd.client.training.packing import is_sharded
from clusterd.client.training.weights import is_zero

# Stands in `rest.pt` for a sharded tensor of `state`, which is in the distributed checkpoint.
_SHARD = "clusterd.shard"


def _is_placeholder(value: object) -> bool:
    return isinstance(value, dict) and _SHARD in value


class ShardedCheckpoints(Checkpoints):
    _SUFFIX = ""

    @cached_property
    def _group(self) -> Any:
        """The background thread cannot share a group with the training."""
        return dist.new_group(backend="gloo")

    def _shards(self) -> dict[str, Any]:
        from torch.distributed.checkpoint.state_dict import get_state_dict

        state = self._state
        if is_zero(state.optimizer):
            return {"model": state.model.state_dict()}
        model, optimizer = get_state_dict(state.model, state.optimizer)
        return {"model": model, "optimizer": optimizer}

    def _without_shards(self, tree: Any, shards: dict[str, Any]) -> Any:
        parameters = enumerate(self._state.weights.parameters)
        layouts = {(p.device_mesh, p.placements): n for n, p in parameters if is_sharded(p)}

        def replace(value: Any) -> Any:
            if not is_sharded(value):
                return value
            if (like := layouts.get((value.device_mesh, value.placements))) is None:
                return value.full_tensor()
            shards[key := str(len(shards))] = value
            return {_SHARD: key, "like": like, "shape": value.shape, "dtype": value.dtype}

        return tree_map(replace, tree)

    def save(self, alone: bool = False) -> None:
        from torch.distributed.checkpoint.state_dict_saver import async_save

        self.wait()
        state, rank, group = self._state, dist.get_rank(), self._group
        path, named = self.path(state.finished), dict[str, Any]()
        draft, others = path.with_name(f".{path.name}.draft"), self._others()
        others = self._without_shards(others, named)
        rest = {"ranks": self._by_rank(others), "world_size": dist.get_world_size()}
        files = {"rest.pt": on_host(self._rest(others)) | rest} if rank == 0 else {}
        if is_zero(state.optimizer):
            share = state.weights.local_optimizers()[0].state_dict()
            files[f"optimizer-{rank}.pt"] = on_host(share)
        shards = self._shards() | ({"state": named} if named else {})
        saving: Any = async_save(shards, checkpoint_id=draft, process_group=group)

        def finish() -> None:
            try:
                saving.result()
            except BaseException as error:  # as its own are, which would end this thread
                raise RuntimeError(f"cannot write {path}: {error}") from error
            for name, content in files.items():
                write_file(draft / name, content)
            dist.barrier(group)
            if rank == 0:
                draft.replace(path)
                self._prune()
            dist.barrier(group)

        self._in_background(finish)

    def _read_rest(self, path: Path) -> Any:
        if not all(self._peers.gather(path.exists())):
            raise ValueError("sharded state needs a folder for checkpoints that every rank can see")
        rest, size = read_file(path / "rest.pt"), dist.get_world_size()
        if size > 1 and any(map(is_sharded, tree_leaves(rest["others"]))):
            raise ValueError(f"{path} holds only rank 0's share of a sharded tensor in `state`")
        if is_zero(self._state.optimizer) and rest["world_size"] != size:
            raise ValueError(
                f"{path} holds ZeRO's state for {rest['world_size']} ranks, not {size}"
            )
        return rest

    def _empty(self, placeholder: dict[str, Any]) -> torch.Tensor:
        from torch.distributed.tensor import empty

        like = self._state.weights.parameters[placeholder["like"]]
        layout = {"device_mesh": like.device_mesh, "placements": like.placements}
        return empty(placeholder["shape"], dtype=placeholder["dtype"], **layout)

    def load(self, step: int) -> None:
        from torch.distributed.checkpoint.state_dict import set_state_dict
        from torch.distributed.checkpoint.state_dict_loader import load

        state, path = self._state, self.path(step)
        rest = self._read_rest(path)
        leaves = tree_leaves(rest["others"], _is_placeholder)
        named = {each[_SHARD]: self._empty(each) for each in filter(_is_placeholder, leaves)}
        shards: Any = self._shards() | ({"state": named} if named else {})
        load(shards, checkpoint_id=path)
        if is_zero(state.optimizer):
            share = read_file(path / f"optimizer-{dist.get_rank()}.pt")
            state.weights.local_optimizers()[0].load_state_dict(share)
        else:
            set_state_dict(
                state.model,
                state.optimizer,
                model_state_dict=shards["model"],
                optim_state_dict=shards["optimizer"],
            )

        def whole(tree: Any) -> Any:
            return tree_map(
                lambda x: named[x[_SHARD]] if _is_placeholder(x) else x,
                tree,
                is_leaf=_is_placeholder,
            )

        self._load_rest(rest, path, whole)
