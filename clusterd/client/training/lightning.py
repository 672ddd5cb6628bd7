"""Lets Lightning's Trainer keep its state through a fault. See docs/frameworks.md."""

import dataclasses
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch.utils._pytree import tree_map_only

from clusterd.client.training.epochs import Epochs, is_from_library
from clusterd.client.training.framework import Protection, kinds, refuse, wrap
from clusterd.client.training.messages import say

_Trainer = TypeVar("_Trainer")

_STRATEGIES = {"DDPStrategy", "ModelParallelStrategy", "SingleDeviceStrategy"}
_RESHAPING = {
    "BaseFinetuning",
    "BatchSizeFinder",
    "LearningRateFinder",
    "ModelPruning",
    "StochasticWeightAveraging",
}
_KEY = "clusterd"  # in a checkpoint


def protect(trainer: _Trainer, *, copy_every: int | None = None) -> _Trainer:
    """Call it before `fit`. Without `clusterd launch` it does nothing."""
    if Protection.is_possible():
        _LightningProtection(trainer, copy_every)
    return trainer


def _counters(loop: Any) -> Iterator[Any]:
    for each in vars(loop).values():
        if "_BaseProgress" in kinds(each):
            yield each
        elif "_Loop" in kinds(each):
            yield from _counters(each)


def _has_hook(thing: object, name: str) -> bool:
    owner = getattr(thing, name).__qualname__.partition(".")[0]
    return owner not in {"Callback", "CheckpointHooks"}


@dataclasses.dataclass
class _Fetcher:
    inner: Any
    draw: Callable[[], Any]

    def __next__(self) -> Any:
        return self.draw()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)


class _LightningProtection(Protection):
    """A resumed run starts its epoch as a new one, and is then moved to its place in it.

    Lightning's own way to resume leaves out validations and hooks, and reads from the first batch.
    """

    def __init__(self, trainer: Any, copy_every: int | None) -> None:
        super().__init__(copy_every)
        strategy = trainer.strategy
        if not kinds(strategy) & _STRATEGIES or "DeepSpeedStrategy" in kinds(strategy):
            name = type(strategy).__name__
            refuse(f'the state of {name} cannot be copied: use "ddp" or ModelParallelStrategy')
        if getattr(strategy, "_start_method", "popen") != "popen":
            refuse('the launcher starts the ranks: use strategy="ddp"')
        self._trainer, self._loop = trainer, trainer.fit_loop.epoch_loop
        self._counters = list(_counters(trainer.fit_loop))
        self._epochs = Epochs([], 0)
        self._put_off: Callable[[], None] | None = None
        self._sums: dict[str, Any] = {}  # of `self.log`, until it logs that name again
        self._unwrap = wrap(trainer, "_fit_impl", self._fit)

    def _fit(self, fit: Callable[..., None], *arguments: Any) -> None:
        trainer = self._trainer
        self._unwrap()
        if not self.is_possible():
            return fit(*arguments)
        with self.running():
            if trainer.reload_dataloaders_every_n_epochs > 1:
                refuse("a restart reloads the data: set reload_dataloaders_every_n_epochs to 1")
            callback, checkpoint = trainer.checkpoint_callback, arguments[4]
            if checkpoint == "last" and not (callback and (callback.dirpath or not trainer.logger)):
                refuse(
                    'a new job would not find the "last" checkpoint, since each run gets a folder '
                    "of its own: add ModelCheckpoint(dirpath=..., save_last=True) to the callbacks"
                )
            # Its handler starts a collective in the middle of a step.
            self.hook(trainer._signal_connector, register_signal_handlers=lambda _: None)
            self.hook(
                trainer._checkpoint_connector,
                _restore_modules_and_callbacks=self._load_unless_in_memory,
                restore_training_state=self._restore,
            )
            self.hook(
                trainer.fit_loop,
                _load_combined_loader_states=self._take_loaders,
                on_run_start=self._start_run,
                on_advance_start=self._before_epoch,
                on_advance_end=self.unhurried,
                on_run_end=self._end_run,
            )
            self.hook(self._loop, on_run_start=self._start_epoch, advance=self._advance)
            self.hook(self._loop.val_loop, run=self.unhurried, _evaluation_step=self.unhurried)
            self.hook(trainer.precision_plugin, optimizer_step=self._update)
            self.hook(trainer, save_checkpoint=self.if_finite)
            return fit(*arguments)

    def _load_unless_in_memory(self, load: Callable[..., None], *arguments: Any) -> None:
        if self.has_copies(self._trainer.strategy.root_device):
            self._put_off = partial(load, *arguments)
        else:
            load(*arguments)

    def _restore(self, load_rest: Callable[[], None]) -> None:
        trainer = self._trainer
        for name in _RESHAPING & set().union(*map(kinds, trainer.callbacks)):
            refuse(f"{name} changes the model or its optimiser as it runs: remove that callback")
        self._metrics = [m for m in trainer.lightning_module.modules() if "Metric" in kinds(m)]
        everyone = trainer.lightning_module, *trainer.callbacks
        self._savers = [each for each in everyone if _has_hook(each, "on_save_checkpoint")]
        device = trainer.strategy.root_device
        if self.restore(trainer.model, trainer.optimizers, device, can_save=True):
            return
        if self._put_off:
            self._put_off()
        checkpoint = trainer._checkpoint_connector._loaded_checkpoint
        extras = checkpoint.get(_KEY, [])
        extra = extras[dist.get_rank()] if len(extras) == dist.get_world_size() else None
        if extra:
            del checkpoint["loops"]
        load_rest()
        if checkpoint:
            self.note_checkpoint(extra)
        epochs = trainer.fit_loop.epoch_progress.current
        if epochs.ready == epochs.processed:
            # With max_steps it would end the finished epoch again, and so leave out the next.
            trainer.fit_loop._restarting = self._loop.restarting = False

    def _take_loaders(self, _: object) -> None:
        combined = self._trainer.fit_loop._combined_loader
        sampling = getattr(self._trainer.strategy, "distributed_sampler_kwargs", None) or {}
        self._epochs.release()
        self._epochs = Epochs(combined.flattened, sampling.get("rank", 0))
        combined.flattened = self._epochs.loaders

    def _start_run(self, start: Callable[[], None]) -> None:
        start()
        if self.pending:
            self.load_common(self.pending["common"])
            self._load_counters(self.pending["extra"])
            epochs = self._trainer.fit_loop.epoch_progress
            for tracker in (epochs.total, epochs.current):
                tracker.ready, tracker.started = tracker.ready - 1, tracker.started - 1
        for callback in self._trainer.checkpoint_callbacks:
            # Else it would save again, in the middle of the next step.
            callback._last_global_step_saved = self._trainer.global_step

    def _before_epoch(self, start: Callable[[], None]) -> None:
        self.reseed(self._trainer.current_epoch)
        self._sums = {}
        self.unhurried(start)

    def _start_epoch(self, start: Callable[[Any], None], fetcher: Any) -> None:
        if "_DataLoaderIterDataFetcher" in kinds(fetcher):
            refuse("the batches of a step cannot be counted: let training_step take a batch")
        trainer, loop = self._trainer, self._loop
        if self.pending:
            self._load_counters(self.pending["extra"])
        epoch, done = trainer.current_epoch, loop.batch_progress.current.ready
        left_out = self._epochs.begin(self.seed, epoch, done)
        if epoch == 0 or trainer.fit_loop.is_resuming or loop.restarting:
            self.unhurried(iter, fetcher)  # in the other cases `start` does
        self.unhurried(start, fetcher)
        fetcher.fetched -= done - left_out
        self.catch_up(fetcher, epoch, range(left_out, done))
        self.load_pending()

    def _steps(self) -> int:
        is_automatic = self._trainer.lightning_module.automatic_optimization
        steps: int = self._loop.global_step if is_automatic else self._loop.total_batch_idx + 1
        return steps

    def _advance(self, advance: Callable[[Any], None], fetcher: Any) -> None:
        trainer, done = self._trainer, self._loop.batch_progress.current.ready
        if done % trainer.accumulate_grad_batches == 0 and not self._loop.restarting:
            self.boundary(self._steps())
        advance(_Fetcher(fetcher, partial(self.draw, fetcher, trainer.current_epoch, done)))

    def _update(
        self, update: Callable[..., Any], optimizer: Any, model: Any, closure: Any, **options: Any
    ) -> Any:
        """An optimiser's `step` waits for the copy, so the passes must not be inside it."""
        if not is_from_library(type(optimizer)):
            return update(optimizer, model=model, closure=closure, **options)
        first = [closure()]
        return update(
            optimizer, model=model, closure=lambda: first.pop() if first else closure(), **options
        )

    def _end_run(self, end: Callable[[], None]) -> None:
        self.finish(self._steps())
        end()

    def holders(self) -> list[Any]:
        return [self._trainer.lightning_module, *self.of_script(self._trainer.callbacks)]

    def _stateful(self) -> list[Any]:
        trainer = self._trainer
        schedulers = (config.scheduler for config in trainer.lr_scheduler_configs)
        found = *schedulers, *trainer.callbacks, trainer.precision_plugin, trainer.datamodule
        return [each for each in found if each is not None]

    def _call_hooks(self, name: str, checkpoint: dict[str, Any]) -> None:
        module = self._trainer.lightning_module
        for each in self._savers:
            getattr(each, name)(*(() if each is module else (self._trainer, module)), checkpoint)

    def _outline(self) -> dict[str, Any]:
        trainer = self._trainer
        return {
            "epoch": trainer.current_epoch,
            "global_step": trainer.global_step,
            "state_dict": trainer.lightning_module.state_dict(),
            "optimizer_states": [{"state": {}, "param_groups": []} for _ in trainer.optimizers],
            "lr_schedulers": [],
            "callbacks": {},
        }

    def capture_common(self) -> dict[str, Any]:
        common: dict[str, Any] = {"states": [each.state_dict() for each in self._stateful()]}
        if not self._trainer.lightning_module.automatic_optimization:
            # Only the script knows which of them a later batch adds to.
            common["gradients"] = [each.grad for each in self.weights.parameters]
        if self._savers:
            checkpoint = common["checkpoint"] = self._outline()
            weights = dict(checkpoint["state_dict"])
            self._call_hooks("on_save_checkpoint", checkpoint)
            entries = checkpoint.get("state_dict", {}).items()
            checkpoint["state_dict"] = {k: v for k, v in entries if weights.get(k) is not v}
        return common

    def load_common(self, common: dict[str, Any]) -> None:
        for each, state in zip(self._stateful(), common["states"], strict=True):
            if state:
                each.load_state_dict(state)
        gradients = common.get("gradients", ())
        for parameter, gradient in zip(self.weights.parameters, gradients, strict=False):
            parameter.grad = gradient
        if checkpoint := common.get("checkpoint"):
            weights = self._trainer.lightning_module.state_dict() | checkpoint["state_dict"]
            self._call_hooks("on_load_checkpoint", checkpoint | {"state_dict": weights})

    def capture_extra(self) -> dict[str, Any]:
        sums = {
            key: each.metric_state
            for key, each in self._loop._results.items()
            if each.is_tensor and each.meta.on_epoch and not each.has_reset
        }
        return {
            "counters": [each.state_dict() for each in self._counters],
            "logged_steps": self._loop._batches_that_stepped,
            "should_stop": self._trainer.should_stop,
            "monitored": dict(self._trainer._logger_connector._callback_metrics),
            "sums": self._sums | sums,
            "metrics": [m.metric_state | {"_update_count": m._update_count} for m in self._metrics],
        }

    def _load_counters(self, extra: dict[str, Any]) -> None:
        for each, state in zip(self._counters, extra["counters"], strict=True):
            each.load_state_dict(state)
        self._loop._batches_that_stepped = extra["logged_steps"]

    def load_extra(self, extra: dict[str, Any]) -> None:
        self._trainer.should_stop, self._sums = extra["should_stop"], extra["sums"]
        self._trainer._logger_connector._callback_metrics.update(extra["monitored"])
        for metric, state in zip(self._metrics, extra["metrics"], strict=False):
            vars(metric).update(state)
        self.hook(self._loop._results, update_metrics=self._log)

    def _log(self, log: Callable[..., None], key: str, *arguments: Any) -> None:
        vars(self._loop._results[key]).update(self._sums.pop(key, {}))
        log(key, *arguments)

    def save(self) -> None:
        trainer, callback = self._trainer, self._trainer.checkpoint_callback
        folder = getattr(callback, "dirpath", None) or trainer.default_root_dir
        path = getattr(callback, "last_model_path", "") or f"{folder}{os.sep}last.ckpt"
        if callback:
            callback.last_model_path = path
        if trainer.is_global_zero and Path(path).is_symlink():
            Path(path).unlink()
        extra = tree_map_only(torch.Tensor, torch.Tensor.cpu, self.extra_to_save())
        extras = self.peers.gather(extra)
        connector = trainer._checkpoint_connector
        unwrap = wrap(connector, "dump_checkpoint", lambda dump, *how: dump(*how) | {_KEY: extras})
        trainer.save_checkpoint(path, weights_only=False)
        unwrap()
        if trainer.is_global_zero:
            say(f"saved {path}")
