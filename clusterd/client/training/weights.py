"""A model and its optimisers, as parts that can be copied and put back exactly."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from clusterd.client.training.packing import is_sharded, local
from clusterd.client.training.placement import Part

_SHARDED = "sharded:"


class NotFiniteError(FloatingPointError):
    pass


def has_shards(model: torch.nn.Module) -> bool:
    kinds = {type(module).__name__ for module in model.modules()}
    return "FullyShardedDataParallel" in kinds or any(map(is_sharded, model.parameters()))


def is_zero(optimizer: torch.optim.Optimizer) -> bool:
    return any(kind.__name__ == "ZeroRedundancyOptimizer" for kind in type(optimizer).__mro__)


def _replicas(mesh: Any, placements: Any) -> set[int]:
    """Returns the ranks that hold the same shard as this one."""
    where = zip(mesh.get_coordinate(), placements, strict=True)
    ranks = mesh.mesh[tuple(slice(None) if how.is_replicate() else at for at, how in where)]
    return set(ranks.flatten().tolist())


class Weights:
    """The parts are `model` and `optimizers`, which are large, and `buffers`."""

    def __init__(self, model: torch.nn.Module, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self.model, self.optimizers = model, list(optimizers)
        # FSDP swaps the model's parameters for whole ones as it computes. These are the shards.
        self.parameters: list[Any] = list(model.parameters())
        self.device = self.parameters[0].device
        self.meshes = list({id(p.device_mesh): p.device_mesh for p in self._shards()}.values())
        self._modules = list(model.modules())
        self._owners = [module for module in self._modules if module._buffers]
        plain = torch.nn.Module.get_extra_state
        self._with_extras = [m for m in self._modules if type(m).get_extra_state is not plain]
        # A mask of -inf may be a parameter too.
        self._finite_at_first = list(filter(_is_finite, self.parameters))

    def _shards(self) -> list[Any]:
        return [each for each in self.parameters if is_sharded(each)]

    def _owner(self) -> int:
        if not has_shards(self.model):
            return 0
        if len(shards := self._shards()) < len(self.parameters):
            return dist.get_rank()
        layouts = {(id(p.device_mesh), p.placements): p for p in shards}.values()
        return min(set.intersection(*(_replicas(p.device_mesh, p.placements) for p in layouts)))

    def parts(self) -> list[Part]:
        rank, owner = dist.get_rank(), self._owner()
        return [
            Part("model", owner, True),
            Part("optimizers", rank if any(map(is_zero, self.optimizers)) else owner, True),
            *([Part("buffers", rank, False)] if self._owners else []),
        ]

    def local_optimizers(self) -> list[Any]:
        """ZeRO keeps this rank's share in an optimiser of its own."""
        return [each.optim if is_zero(each) else each for each in self.optimizers]  # type: ignore[attr-defined]

    def version(self) -> int:
        """Changes when a parameter is changed in place, except through `.data`."""
        return sum([each._version for each in self.parameters])

    def are_finite(self) -> bool:
        """On this rank. A moment that is NaN counts too, since the next update takes it in."""
        states = (state for each in self.local_optimizers() for state in each.state.values())
        moments = [v for state in states for v in state.values() if isinstance(v, torch.Tensor)]
        has_nan = any(local(each).isnan().any() for each in moments)
        return not has_nan and all(map(_is_finite, self._finite_at_first))

    def _buffers(self) -> list[tuple[Any, str]]:
        return [
            (owner, name)
            for owner in self._owners
            for name in owner._buffers
            if name not in owner._non_persistent_buffers_set
        ]

    def capture(self, kind: str) -> Any:
        if kind == "model":
            return [local(each) for each in self.parameters]
        if kind == "buffers":
            return [owner._buffers[name] for owner, name in self._buffers()]
        return [_capture_optimizer(each) for each in self.local_optimizers()]

    def load(self, kind: str, value: Any) -> None:
        with torch.no_grad():
            if kind == "model":
                for parameter, saved in zip(self.parameters, value, strict=True):
                    local(parameter).copy_(saved)
            elif kind == "buffers":
                for (owner, name), saved in zip(self._buffers(), value, strict=True):
                    _load_buffer(owner, name, saved)
            else:
                for optimizer, saved in zip(self.local_optimizers(), value, strict=True):
                    _load_optimizer(optimizer, *saved)

    def modes(self) -> tuple[bytes, bytes, list[Any]]:
        """A fault in an evaluation would leave dropout off. These belong in a small part."""
        return (
            bytes([each.training for each in self._modules]),
            bytes([each.requires_grad for each in self.parameters]),
            [each.get_extra_state() for each in self._with_extras],
        )

    def load_modes(self, training: bytes, learning: bytes, extras: list[Any]) -> None:
        for module, trains in zip(self._modules, training, strict=True):
            module.training = bool(trains)
        for parameter, learns in zip(self.parameters, learning, strict=True):
            parameter.requires_grad = bool(learns)
        for module, extra in zip(self._with_extras, extras, strict=True):
            module.set_extra_state(extra)

    def settings(self) -> list[list[dict[str, Any]]]:
        """Learning rates and the like. They change at any time, so they belong in a small part."""
        return [
            [{k: v for k, v in group.items() if k != "params"} for group in each.param_groups]
            for each in self.optimizers
        ]

    def load_settings(self, settings: Sequence[Sequence[dict[str, Any]]]) -> None:
        for optimizer, groups in zip(self.optimizers, settings, strict=False):
            for group, saved in zip(optimizer.param_groups, groups, strict=True):
                group.update(saved)


def _is_finite(tensor: Any) -> bool:
    return bool(local(tensor).detach().isfinite().all())


def _is_like(value: Any, parameter: Any) -> bool:
    return (
        type(value) is type(parameter)
        and value._spec.placements == parameter._spec.placements
        and value._spec.shape == parameter._spec.shape
    )


def _capture_optimizer(optimizer: Any) -> tuple[Any, list[dict[str, Any] | None]]:
    """A moment that is sharded like its parameter goes as a plain tensor, which is quicker."""
    states: list[dict[str, Any] | None] = []
    for parameter in (each for group in optimizer.param_groups for each in group["params"]):
        state = optimizer.state.get(parameter)
        if state and is_sharded(parameter):
            state = dict(
                (_SHARDED + name, local(value)) if _is_like(value, parameter) else (name, value)
                for name, value in state.items()
            )
        states.append(state)
    is_plain = type(optimizer).state_dict is torch.optim.Optimizer.state_dict
    return None if is_plain else optimizer.state_dict(), states


def _load_buffer(owner: Any, name: str, saved: Any) -> None:
    buffer = owner._buffers[name]
    if buffer is None or saved is None or buffer.shape != saved.shape:
        owner._buffers[name] = saved
    else:
        local(buffer).copy_(local(saved))


def _load_optimizer(optimizer: Any, whole: Any, states: list[dict[str, Any] | None]) -> None:
    """`load_state_dict` alone would round the moments to the type of their parameter."""
    if whole is not None:
        optimizer.load_state_dict(whole)
    parameters = (each for group in optimizer.param_groups for each in group["params"])
    for parameter, state in zip(parameters, states, strict=True):
        optimizer.state.pop(parameter, None)
        for name, value in (state or {}).items():
            if name.startswith(_SHARDED):
                name, value = name.removeprefix(_SHARDED), _shard_like(parameter, value)
            optimizer.state[parameter][name] = value


def _shard_like(parameter: Any, tensor: torch.Tensor) -> Any:
    layout = parameter.device_mesh, parameter.placements
    return type(parameter).from_local(
        tensor, *layout, shape=parameter.shape, stride=parameter.stride()
    )
