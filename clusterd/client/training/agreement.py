"""A new group agrees on one state: the furthest that a rank holds, or else a checkpoint's."""

import io

import torch
import torch.distributed as dist

from clusterd.client.training.checkpoints import Checkpoints
from clusterd.client.training.state import State

_PIECE = 64 << 20
_NOTHING = (-1, 0)


def _gather(state: State, *numbers: int) -> list[list[int]]:
    table = torch.zeros(dist.get_world_size(), len(numbers), dtype=torch.int64)
    table[dist.get_rank()] = torch.tensor(numbers)
    table = table.to(state.device)
    dist.all_reduce(table)
    rows: list[list[int]] = table.tolist()
    state.raise_if_halted()
    return rows


def _broadcast(state: State, source: int, wanted: bool) -> None:
    """Sends `source`'s state. A receiver keeps its own until all of the new one has come."""
    stream, sending = io.BytesIO(), dist.get_rank() == source
    if sending:
        state.write(stream)
    size = _gather(state, stream.tell())[source][0]
    stream.seek(0)
    for start in range(0, size, _PIECE):
        data = bytearray(min(_PIECE, size - start))
        if sending:
            stream.readinto(data)
        on_host = torch.frombuffer(data, dtype=torch.uint8)
        piece = on_host.to(state.device)
        dist.broadcast(piece, source)
        on_host.copy_(piece)
        state.raise_if_halted()
        if wanted:
            stream.write(data)
    if wanted:
        stream.seek(0)
        state.read(stream)


def agree(state: State, holding: bool, checkpoints: Checkpoints | None) -> None:
    rank, own = dist.get_rank(), (state.finished, state.updates) if holding else _NOTHING
    rows = _gather(state, *own, checkpoints.newest() if checkpoints and not holding else -1)
    positions, saved = [tuple(row[:2]) for row in rows], [row[2] for row in rows]
    if (furthest := max(positions)) != _NOTHING:
        if min(positions) != furthest:
            _broadcast(state, positions.index(furthest), own != furthest)
        return
    source = saved.index(max(saved))
    if rank == source and checkpoints and saved[source] >= 0:
        checkpoints.load(saved[source])
    if len(rows) > 1:
        _broadcast(state, source, rank != source)


def agree_on_shards(state: State, checkpoints: Checkpoints | None) -> None:
    saved = {row[0] for row in _gather(state, checkpoints.newest() if checkpoints else -1)}
    if len(saved) > 1:
        raise RuntimeError("sharded state needs a folder for checkpoints that every rank can see")
    if checkpoints and (step := saved.pop()) >= 0:
        checkpoints.load(step)


def barrier(state: State) -> None:
    _gather(state, 0)
