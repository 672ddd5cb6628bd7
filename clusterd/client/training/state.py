"""A script's training state, and how it is rolled back so that a step can be redone."""

import copy
import io
import random
import sys
from collections.abc import Mapping
from typing import Any, Protocol

import torch

from clusterd.client.training.group import HaltedError


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any], /) -> Any: ...


def _state_of(thing: Stateful | dict[str, Any]) -> dict[str, Any]:
    return thing if isinstance(thing, dict) else thing.state_dict()


def _load_into(thing: Stateful | dict[str, Any], state: dict[str, Any]) -> None:
    if isinstance(thing, dict):
        thing.clear()
        thing.update(state)
    else:
        thing.load_state_dict(state)


class State:
    """Weights and optimiser are never copied: they change only in the optimiser's update.

    A step that is cut short before its update is redone in full. One that is cut short after it is
    redone with the update left out. All else is small, and is put back as the step found it.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        others: Mapping[str, Stateful | dict[str, Any]],
    ) -> None:
        self.model, self.optimizer, self.others = model, optimizer, others
        self.device = next(model.parameters()).device
        self.seed = torch.initial_seed()
        self.finished = 0  # steps
        self.updates = 0  # that the weights have had in the current step
        self.is_torn = False  # an update was cut short
        self.is_halted = False
        self._calls: int | None = None  # of the optimiser, in this attempt at the step
        self._buffers: list[torch.Tensor] = []
        self._buffer_copies: list[torch.Tensor] = []
        self._small: dict[str, Any] = {}
        self._owners = [module for module in model.modules() if module._buffers]

    def raise_if_halted(self) -> None:
        """After an abort, a device's collective returns as if it had worked."""
        if self.is_halted:
            raise HaltedError

    def watch_updates(self) -> None:
        self.optimizer.register_step_pre_hook(self._before_update)
        self.optimizer.register_step_post_hook(self._after_update)

    def _before_update(self, *_: object) -> None:
        if self._calls is None:
            return
        if self.device.type != "cpu":
            # An aborted collective ends without an error, and leaves its gradients half summed.
            torch.get_device_module(self.device).current_stream(self.device).synchronize()
            self.raise_if_halted()
        self._calls += 1
        if self._calls <= self.updates:
            self.optimizer.zero_grad(set_to_none=True)
            self._restore_buffers()
        else:
            self.is_torn = True

    def _after_update(self, *_: object) -> None:
        if self._calls is not None:
            self.is_torn, self.updates = False, max(self.updates, self._calls)

    def begin_step(self, rank: int, undoable: bool) -> None:
        """Seeds the generators from the step and the rank, so a replacement draws the same."""
        seed = hash((self.seed, self.finished, rank)) % 2**63
        random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if self.device.type != "cpu":
            torch.get_device_module(self.device).manual_seed(seed)
        if numpy_random := sys.modules.get("numpy.random"):
            numpy_random.seed(seed % 2**32)
        if undoable:
            self._small = copy.deepcopy(self.small_state())
            self._copy_buffers()
            self._calls = 0

    def finish_step(self) -> None:
        self.finished, self.updates, self._calls = self.finished + 1, 0, None

    def undo_step(self) -> None:
        if self._calls is None:
            return
        self._calls = None
        self.load_small_state(self._small)
        if not self.updates:
            self._restore_buffers()

    def _present_buffers(self) -> list[torch.Tensor]:
        return [
            buffer
            for owner in self._owners
            for name, buffer in owner._buffers.items()
            if buffer is not None and name not in owner._non_persistent_buffers_set
        ]

    def _copy_buffers(self) -> None:
        buffers = self._present_buffers()
        with torch.no_grad():
            if list(map(id, buffers)) != list(map(id, self._buffers)):
                self._buffers, self._buffer_copies = buffers, [each.clone() for each in buffers]
            elif buffers:
                torch._foreach_copy_(self._buffer_copies, buffers)

    def _restore_buffers(self) -> None:
        with torch.no_grad():
            for buffer, earlier in zip(self._present_buffers(), self._buffer_copies, strict=False):
                if buffer.shape == earlier.shape:
                    buffer.copy_(earlier)

    def small_state(self) -> dict[str, Any]:
        groups = self.optimizer.param_groups
        return {
            "settings": [{k: v for k, v in group.items() if k != "params"} for group in groups],
            "others": {name: _state_of(thing) for name, thing in self.others.items()},
        }

    def load_small_state(self, small: dict[str, Any]) -> None:
        for group, settings in zip(self.optimizer.param_groups, small["settings"], strict=True):
            group.update(settings)
        for name, thing in self.others.items():
            _load_into(thing, small["others"][name])

    def position(self) -> dict[str, Any]:
        return {"step": self.finished, "updates": self.updates, "seed": self.seed}

    def load_position(self, saved: dict[str, Any]) -> None:
        self.finished, self.updates, self.seed = saved["step"], saved["updates"], saved["seed"]

    def write(self, target: io.IOBase) -> None:
        large = {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}
        torch.save(large | self.small_state() | self.position(), target)  # type: ignore[arg-type]

    def read(self, source: io.IOBase) -> None:
        saved = torch.load(source, map_location="cpu", weights_only=True)  # type: ignore[arg-type]
        self.model.load_state_dict(saved["model"])
        self.optimizer.load_state_dict(saved["optimizer"])
        self.load_small_state(saved)
        self.load_position(saved)

    def check_portable(self) -> None:
        """Checks at start-up that the state can be saved and loaded, not during a recovery."""
        for name, thing in self.others.items():
            stream = io.BytesIO()
            try:
                torch.save(_state_of(thing), stream)
                torch.load(io.BytesIO(stream.getvalue()), weights_only=True)
            except Exception as error:
                raise TypeError(
                    f"state {name!r} must be a dict, or have state_dict and load_state_dict, "
                    "and hold only what torch.load accepts with weights_only=True"
                ) from error
