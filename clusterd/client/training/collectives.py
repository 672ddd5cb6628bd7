"""The few collectives that ranks use between steps."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import torch
import torch.distributed as dist

from clusterd.client.training.group import HaltedError
from clusterd.client.training.packing import as_bytes

T = TypeVar("T")
_PIECE = 64 << 20


def to_buffer(data: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8)


class Peers:
    """All the job's ranks, through the default group."""

    def __init__(self, device: torch.device, is_halted: Callable[[], bool] = bool) -> None:
        self.device, self.is_halted = device, is_halted

    def raise_if_halted(self) -> None:
        """After an abort, a device's collective returns as if it had worked."""
        if self.is_halted():
            raise HaltedError

    def maximum(self, *numbers: int) -> list[int]:
        """It is a barrier too."""
        row = torch.tensor(numbers, dtype=torch.int64, device=self.device)
        dist.all_reduce(row, dist.ReduceOp.MAX)
        found: list[int] = row.tolist()
        self.raise_if_halted()
        return found

    def gather(self, value: T) -> list[T]:
        data = pickle.dumps(value)
        (size,) = self.maximum(len(data))
        own = to_buffer(data.ljust(size)).to(self.device)
        rows = [torch.empty_like(own) for _ in range(dist.get_world_size())]
        dist.all_gather(rows, own)
        rows = [row.cpu() for row in rows]
        self.raise_if_halted()
        return [pickle.loads(as_bytes(row)) for row in rows]

    def broadcast(
        self, source: int, buffer: torch.Tensor | None, wanted: bool = True
    ) -> torch.Tensor:
        """Only `source` gives a buffer. It goes in pieces, since a device has little room."""
        (size,) = self.maximum(0 if buffer is None else len(buffer))
        is_source = buffer is not None
        if buffer is None:
            buffer = torch.empty(size if wanted else min(size, _PIECE), dtype=torch.uint8)
        for start in range(0, size, _PIECE):
            at = start if wanted or is_source else 0
            on_host = buffer[at : at + min(_PIECE, size - start)]
            piece = on_host.to(self.device)
            dist.broadcast(piece, source)
            if wanted and not is_source:
                on_host.copy_(piece)
        self.raise_if_halted()
        return buffer
