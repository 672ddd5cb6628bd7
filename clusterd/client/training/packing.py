"""Lays a tree of tensors and plain values out in one buffer, and reads it back."""

import ctypes
import io
import math
import pickle
import sys
import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import torch

_ALIGNMENT = 64
_SIZE_BYTES = 8
_ANY_LENGTH = ctypes.c_ubyte * (1 << 46)


class _Place(NamedTuple):
    start: int
    dtype: torch.dtype
    shape: torch.Size

    @property
    def end(self) -> int:
        return self.start + math.prod(self.shape) * self.dtype.itemsize

    def within(self, buffer: torch.Tensor) -> torch.Tensor:
        return buffer[self.start : self.end].view(self.dtype).view(self.shape)


def is_sharded(value: object) -> bool:
    """DTensor's module is slow to import, and a script that has none need not."""
    module = sys.modules.get("torch.distributed.tensor")
    return module is not None and isinstance(value, module.DTensor)


def local(tensor: Any) -> torch.Tensor:
    found: torch.Tensor = getattr(tensor, "_local_tensor", tensor)
    return found


def _tensor(*_: object) -> None:
    """Stands in the pickle for `_Reader._tensor`."""


def _shard(*_: object) -> None:
    """Stands in the pickle for `_Reader._shard`."""


class _Data(NamedTuple):
    """A parameter's tensor. The parameter itself is kept, since its `data` may be replaced."""

    number: int
    is_on_host: bool

    def __reduce__(self) -> Any:
        return _tensor, tuple(self)


def _identity(mesh: Any) -> tuple[Any, ...]:
    return tuple(mesh.shape), mesh.mesh_dim_names


class Packed(pickle.Pickler):
    """Notes the tree's shape and its plain values at once, and reads its tensors in `write`."""

    def __init__(self, value: object) -> None:
        stream = io.BytesIO()
        super().__init__(stream, pickle.HIGHEST_PROTOCOL)
        self.fast = True  # no references, so equal values give equal bytes
        self._tensors: list[torch.Tensor] = []
        self._forms: list[tuple[torch.dtype, torch.Size]] = []
        self._starts: list[int] = []
        self._meshes: dict[int, tuple[Any, ...]] = {}
        self._end = 0
        self.dump(value)
        # The description of the tensors repeats itself, so it is pickled with references.
        self._tree = stream.getvalue()
        self._tail = pickle.dumps((self._starts, self._forms, self._tree))
        self._tail += self._end.to_bytes(_SIZE_BYTES)
        self.size = self._end + len(self._tail)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.Tensor and value.layout is torch.strided:
            return _tensor, (self._add(value), value.is_cpu)
        if type(value) is torch.nn.Parameter:
            return torch.nn.Parameter, (_Data(self._add(value), value.is_cpu), value.requires_grad)
        if not is_sharded(value):
            return NotImplemented
        mesh = value.device_mesh
        if id(mesh) not in self._meshes:
            self._meshes[id(mesh)] = _identity(mesh)
        layout = self._meshes[id(mesh)], value.placements, tuple(value.shape), value.stride()
        return _shard, (self._add(local(value)), *layout)

    def _add(self, tensor: torch.Tensor) -> int:
        self._tensors.append(tensor)
        self._forms.append((tensor.dtype, tensor.shape))
        self._starts.append(self._end)
        self._end += -(-tensor.nbytes // _ALIGNMENT) * _ALIGNMENT
        return len(self._tensors) - 1

    def _places(self) -> list[_Place]:
        return [_Place(start, *form) for start, form in zip(self._starts, self._forms, strict=True)]

    def write(self, buffer: torch.Tensor) -> None:
        # Making the views costs more than a small copy, and a buffer is mostly used the same way.
        forms, views = getattr(buffer, "layout_and_views", (None, []))
        if forms != self._forms:
            views = [place.within(buffer.detach()) for place in self._places()]
            buffer.layout_and_views = self._forms, views  # type: ignore[attr-defined]
        if views:
            with torch.no_grad():
                torch._foreach_copy_(views, self._tensors)
        as_bytes(buffer)[self._end : self.size] = self._tail

    def to_buffer(self) -> torch.Tensor:
        buffer = torch.empty(self.size, dtype=torch.uint8)
        self.write(buffer)
        return buffer

    def checksum(self, buffer: torch.Tensor) -> int:
        """`buffer` has been written. The gaps between its tensors are left out."""
        data, found = as_bytes(buffer), zlib.crc32(self._tree)
        for place in self._places():
            found = zlib.crc32(data[place.start : place.end], found)
        return found


def _identities(tree: Any, found: list[object]) -> list[object]:
    for each in (*tree, *tree.values()) if type(tree) is dict else tree:
        kind = type(each)
        if kind is torch.Tensor or kind is torch.nn.Parameter:
            found.append(id(each))
        elif kind is dict or kind is list or kind is tuple:
            _identities(each, found).append(kind)
        else:
            found.append(each if each is None or kind is str else object())
    return found


class Packer:
    """Weights and moments are the same tensors at every step, so their description is reused."""

    def __init__(self) -> None:
        self._identities: list[object] = []
        self._packed: Packed | None = None

    def pack(self, value: object) -> Packed:
        identities = _identities([value], [])
        if identities != self._identities:
            # It is not kept yet, since that would keep tensors alive which are replaced each time.
            self._identities, self._packed = identities, None
            return Packed(value)
        self._packed = self._packed or Packed(value)
        return self._packed


def as_bytes(buffer: torch.Tensor) -> memoryview:
    """A view that is valid while `buffer` lives."""
    return memoryview(_ANY_LENGTH.from_address(buffer.data_ptr())).cast("B")[: buffer.numel()]


class _Reader(pickle.Unpickler):
    def __init__(self, buffer: torch.Tensor, device: torch.device, meshes: Iterable[Any]) -> None:
        data = as_bytes(buffer)
        start = int.from_bytes(data[-_SIZE_BYTES:])
        self._starts, self._forms, tree = pickle.loads(data[start:-_SIZE_BYTES])
        super().__init__(io.BytesIO(tree))
        self._buffer, self._device = buffer, device
        self._meshes = {_identity(mesh): mesh for mesh in meshes}

    def find_class(self, module: str, name: str) -> Any:
        return getattr(self, name) if module == __name__ else super().find_class(module, name)

    def _tensor(self, index: int, is_on_host: bool = False) -> torch.Tensor:
        view = _Place(self._starts[index], *self._forms[index]).within(self._buffer)
        return view.to("cpu" if is_on_host else self._device, copy=True)

    def _shard(self, index: int, mesh: Any, placements: Any, shape: Any, stride: Any) -> Any:
        from torch.distributed.tensor import DTensor

        return DTensor.from_local(
            self._tensor(index),
            self._meshes[mesh],
            placements,
            shape=torch.Size(shape),
            stride=stride,
        )


def unpack(buffer: torch.Tensor, device: torch.device, meshes: Iterable[Any] = ()) -> Any:
    """`meshes` are those of the tree's DTensors."""
    return _Reader(buffer, device, meshes).load()
