"""All that a script's steps change: the weights, and whatever it names in `state`."""

import io
import random
import sys
from collections.abc import Mapping
from typing import Any, Protocol

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_leaves, tree_map

from clusterd.client.training.collectives import Peers
from clusterd.client.training.copies import Restored
from clusterd.client.training.packing import Packed, is_sharded, unpack
from clusterd.client.training.placement import Part
from clusterd.client.training.weights import Weights, has_shards, is_zero

_CONTAINERS = (torch.Tensor, dict, list)


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...


Named = Mapping[str, Stateful | dict[str, Any]]


def state_of(thing: Stateful | dict[str, Any]) -> dict[str, Any]:
    return thing if isinstance(thing, dict) else thing.state_dict()


def _refilled(present: Any, saved: Any) -> Any:
    """Returns `present` with the saved content, if it can hold that."""
    if isinstance(present, torch.Tensor) and isinstance(saved, torch.Tensor):
        if (present.shape, present.dtype) != (saved.shape, saved.dtype):
            return saved
        with torch.no_grad():
            return present.copy_(saved)
    if isinstance(present, dict) and isinstance(saved, dict):
        content = {key: _refilled(present.get(key), value) for key, value in saved.items()}
        present.clear()
        present.update(content)
        return present
    if isinstance(present, list) and isinstance(saved, list):
        fits = len(present) == len(saved) and len(set(map(id, present))) == len(present)
        present[:] = map(_refilled, present, saved) if fits else saved
        return present
    return saved


def derive_seed(*numbers: int) -> int:
    return hash(numbers) % 2**63


def seed_all(seed: int, device: torch.device) -> None:
    seed_host(seed)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(seed)


def seed_host(seed: int) -> None:
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if numpy_random := sys.modules.get("numpy.random"):
        numpy_random.seed(seed % 2**32)


def updates(thing: object, model: torch.nn.Module) -> bool:
    """Returns whether it is an optimiser of the model's parameters."""
    if not isinstance(thing, torch.optim.Optimizer):
        return False
    own = set(map(id, model.parameters()))
    return any(
        id(p) in own for group in getattr(thing, "param_groups", ()) for p in group["params"]
    )


class State:
    def __init__(
        self, model: torch.nn.Module, optimizer: torch.optim.Optimizer, others: Named
    ) -> None:
        self.model, self.optimizer, self.others = model, optimizer, others
        more: dict[str, Any] = {n: thing for n, thing in others.items() if updates(thing, model)}
        self.weights = Weights(model, [optimizer, *more.values()])
        self._small = {name: thing for name, thing in others.items() if name not in more}
        # The script may hold these under other names too, so they are refilled, not replaced.
        self._entries = {n: dict(thing) for n, thing in others.items() if isinstance(thing, dict)}
        self.device = self.weights.device
        self.seed = torch.initial_seed()
        self.finished = 0  # steps
        # A checkpoint of format 0001 may be from the middle of a step, after that many updates.
        self.updates = 0
        self._first_buffers = torch.empty(0)
        self._updated_at = self._version = 0
        self.has_shards = has_shards(model)
        self.is_split = self.has_shards or is_zero(optimizer)
        for each in self.weights.optimizers:
            each.register_step_pre_hook(self._before_update)

    def start_alike(self, peers: Peers) -> None:
        """Gives every rank the weights and the seed of rank 0, and leaves it its own `state`."""
        if peers.maximum(self._updated_at > 0)[0]:
            raise RuntimeError("no copy of the state is left, so the job must begin anew")
        kinds = [] if self.has_shards else ["model", "buffers"]
        kinds += [] if self.is_split else ["optimizers"]
        own = self.seed, [self.capture(kind) for kind in kinds]
        buffer = peers.broadcast(0, Packed(own).to_buffer() if dist.get_rank() == 0 else None)
        self.seed, values = unpack(buffer, self.device)
        for kind, value in zip(kinds, values, strict=True):
            self.weights.load(kind, value)

    def go_on(self) -> None:
        """Call this once the state is loaded."""
        self._updated_at, self._version = self.finished, self.weights.version()
        if self.updates:
            self._first_buffers = Packed(self.capture("buffers")).to_buffer()

    def _before_update(self, optimizer: torch.optim.Optimizer, *_: object) -> None:
        self._updated_at = self.finished + 1
        if self.updates and optimizer is self.optimizer:
            self.updates -= 1
            optimizer.zero_grad(set_to_none=True)
            self.weights.load("buffers", unpack(self._first_buffers, self.device))

    @property
    def steps_without_update(self) -> int:
        return self.finished - self._updated_at

    def is_at_rest(self) -> bool:
        """Gradients that wait for a later step's update are in no copy and no checkpoint."""
        if (version := self.weights.version()) != self._version:
            self._version, self._updated_at = version, self.finished  # a compiled step has no hook
        if self._updated_at >= self.finished:
            return True
        return not self.has_shards and all(each.grad is None for each in self.weights.parameters)

    def parts(self) -> list[Part]:
        return [*self.weights.parts(), Part("state", dist.get_rank(), False)]

    def meshes(self) -> list[Any]:
        leaves = tree_leaves([state_of(thing) for thing in self._small.values()])
        return [*(each.device_mesh for each in leaves if is_sharded(each)), *self.weights.meshes]

    def position(self) -> dict[str, Any]:
        return {"step": self.finished, "updates": self.updates, "seed": self.seed}

    def load_position(self, saved: dict[str, Any]) -> None:
        self.finished, self.updates, self.seed = saved["step"], saved["updates"], saved["seed"]

    def capture(self, kind: str) -> Any:
        if kind != "state":
            return self.weights.capture(kind)
        others = {name: state_of(thing) for name, thing in self._small.items()}
        modes = torch.is_grad_enabled(), self.weights.modes()
        return self.position(), self.weights.settings(), modes, others, self.first_entries()

    def first_entries(self) -> dict[str, list[Any]]:
        """The keys of each dict that still hold the objects that they held at first."""
        for name, entries in self._entries.items():
            thing = state_of(self.others[name])
            self._entries[name] = {k: v for k, v in entries.items() if thing.get(k) is v}
        return {
            name: [key for key, value in entries.items() if isinstance(value, _CONTAINERS)]
            for name, entries in self._entries.items()
        }

    def load_other(self, name: str, saved: Any, first_entries: dict[str, list[Any]]) -> None:
        thing = self.others[name]
        if not isinstance(thing, dict):
            thing.load_state_dict(saved)
            return
        entries = self._entries[name]
        refilled = {
            key: _refilled(entries.get(key), saved[key]) for key in first_entries.get(name, ())
        }
        thing.clear()
        thing.update(saved | refilled)

    def load(self, restored: Restored) -> None:
        position, settings, (has_grad, modes), others, first_entries = restored.values.pop("state")
        for kind, value in restored.values.items():
            self.weights.load(kind, value)
        self.load_position(position)
        self.weights.load_settings(settings)
        self.weights.load_modes(*modes)
        torch.set_grad_enabled(has_grad)
        for name in self._small:
            self.load_other(name, others[name], first_entries)

    def seed_step(self, rank: int) -> None:
        """Seeds the generators from the step and the rank, so a replacement draws the same."""
        seed_all(derive_seed(self.seed, self.finished, rank), self.device)

    def check_portable(self) -> None:
        """Checks at start-up that the state can be saved and loaded, not during a recovery."""
        for name, thing in self._small.items():
            stream = io.BytesIO()
            try:
                plain = tree_map(
                    lambda x: None if isinstance(x, torch.Tensor) else x, state_of(thing)
                )
                torch.save(plain, stream)
                torch.load(io.BytesIO(stream.getvalue()), weights_only=True)
            except Exception as error:
                raise TypeError(
                    f"state {name!r} must be a dict, or have state_dict and load_state_dict, "
                    "and hold only what torch.load accepts with weights_only=True"
                ) from error
