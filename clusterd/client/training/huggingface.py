"""Lets Hugging Face's Trainer keep its state through a fault. See docs/frameworks.md."""

import contextlib
import json
from collections.abc import Callable, Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar

import torch

from clusterd.client.training.epochs import Epochs
from clusterd.client.training.framework import Protection, by_name, kinds, refuse, wrap

_Trainer = TypeVar("_Trainer")


def protect(trainer: _Trainer, *, copy_every: int | None = None) -> _Trainer:
    """Call it before `train`. Without `clusterd launch` it does nothing."""
    if Protection.is_possible():
        _TrainerProtection(trainer, copy_every)
    return trainer


def _check(trainer: Any) -> None:
    arguments = trainer.args
    kind = trainer.accelerator.distributed_type.name
    if kind in {"DEEPSPEED", "MEGATRON_LM", "XLA"}:
        refuse(f"the state of {kind} cannot be copied: use DDP or FSDP2, or remove protect()")
    if arguments.auto_find_batch_size:
        refuse("a restart may find another batch size: remove auto_find_batch_size")
    if any(word in arguments.optim.value for word in ("lomo", "layerwise", "schedule_free")):
        refuse("this optimiser changes the weights outside its step: choose another `optim`")


@contextlib.contextmanager
def _switched_off(arguments: Any, *names: str) -> Iterator[None]:
    before = {name: getattr(arguments, name) for name in names}
    vars(arguments).update(dict.fromkeys(names, False))
    try:
        yield
    finally:
        vars(arguments).update(before)


class _TrainerProtection(Protection):
    """Trainer is never told of a checkpoint, since it would load it before memory is asked."""

    def __init__(self, trainer: Any, copy_every: int | None) -> None:
        super().__init__(copy_every)
        self._trainer = trainer
        self._epoch = self._done = 0
        self._is_in_epoch = False
        self._prepared: tuple[Any, Any] | None = None
        self._history, self._entries = bytearray(), 0
        self._unwrap = wrap(trainer, "train", self._train)

    def _train(self, train: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        trainer = self._trainer
        self._unwrap()
        if not self.is_possible():
            return train(*arguments, **options)
        asked = arguments[0] if arguments else options.pop("resume_from_checkpoint", None)
        self._checkpoint: str | bool | None = asked
        with self.running():
            _check(trainer)
            self.hook(
                trainer,
                set_initial_training_values=self._take_loader,
                _init_training_state=self._start,
                _prepare_for_training=self._prepare_once,
                _run_epoch=self._run_epoch,
                get_resumed_dataloader=lambda _, loader, count: loader,
                _load_rng_state=lambda *_: None,
                get_batch_samples=self._fetch,
                prediction_step=self.unhurried,
                evaluate=self.unhurried,
                _save_checkpoint=partial(self.if_finite, self._save_with_extra),
                _finalize_training=self._finalize,
            )
            self.hook(
                trainer.callback_handler,
                on_epoch_begin=self._begin_epoch,
                on_epoch_end=self._end_epoch,
            )
            return train(None, *arguments[1:], **options)

    def _take_loader(self, count: Callable[..., Any], arguments: Any, loader: Any) -> Any:
        self._loader, trainer = loader, self._trainer
        share = trainer.get_tp_size() * trainer.get_cp_size() * trainer.get_sp_size()
        base = getattr(loader, "base_dataloader", loader)
        self._epochs = Epochs([base], arguments.process_index // share)
        if base is loader:
            self._loader = self._epochs.loaders[0]
        else:
            loader.base_dataloader = self._epochs.loaders[0]
        return count(arguments, loader)

    def _prepare_once(self, prepare: Callable[..., Any], *arguments: Any) -> Any:
        self._prepared = self._prepared or prepare(*arguments)
        return self._prepared

    def _start(self, start: Callable[..., Any], *arguments: Any) -> tuple[int, int]:
        trainer, (max_steps, per_epoch, epochs, _, trial) = self._trainer, arguments
        model, _ = trainer._prepare_for_training(max_steps, self._loader, None)
        optimizer = getattr(trainer.optimizer, "optimizer", trainer.optimizer)
        # Trainer cannot load the optimiser of a model that was sharded as it was loaded.
        can_save = not trainer.is_distributed_loading_by_transformers
        is_restored = self.restore(model, [optimizer], trainer.args.device, can_save)
        folder = None if is_restored else self._find_checkpoint()
        self._epoch, self._done = start(max_steps, per_epoch, epochs, folder, trial)
        if folder:
            self._load_checkpoint(folder)
        if self.pending:
            if not (folder and trainer.args.ignore_data_skip):
                self._epoch, self._done = self.pending["extra"]["place"]
            self.load_common(self.pending["common"])
            self.undo.enter_context(_switched_off(trainer.args, "eval_on_start"))
        self.undo.enter_context(_switched_off(trainer.args, "ignore_data_skip"))
        is_over = trainer.state.global_step >= max_steps
        return epochs if is_over else self._epoch, self._done

    def _find_checkpoint(self) -> str | None:
        if self._checkpoint is not True:
            return self._checkpoint or None
        folder = self._trainer.args.output_dir
        last: str | None = import_module("transformers.trainer_utils").get_last_checkpoint(folder)
        return last or refuse(f"resume_from_checkpoint is True, but {folder} has no checkpoint")

    def _load_checkpoint(self, folder: str) -> None:
        trainer = self._trainer
        if not (Path(folder) / "trainer_state.json").exists():
            refuse(f"{folder} is not a whole checkpoint: remove it, or resume from another")
        trainer._load_from_checkpoint(folder, trainer.model)
        trainer._load_optimizer_and_scheduler(folder)
        trainer._load_scaler(folder)
        file = self._extra_file(folder)
        extra = torch.load(file, "cpu", weights_only=True) if file.exists() else None
        self.note_checkpoint(extra)

    def _extra_file(self, folder: str | Path) -> Path:
        arguments = self._trainer.args
        return Path(folder, f"clusterd-{arguments.process_index}-of-{arguments.world_size}.pt")

    def _begin_epoch(self, begin: Callable[..., Any], *arguments: Any) -> Any:
        if self.pending and not self.pending["extra"]["is_in_epoch"]:
            self.load_pending()
        self._is_in_epoch = True
        self.reseed(self._epoch)
        return self.unhurried(begin, *arguments)

    def _end_epoch(self, end: Callable[..., Any], *arguments: Any) -> Any:
        self.load_pending()  # if the checkpoint was of the epoch's last step
        self.reseed(self._epoch, self._done)
        self._epoch, self._done, self._is_in_epoch = self._epoch + 1, 0, False
        return self.unhurried(end, *arguments)

    def _run_epoch(self, run: Callable[..., Any], **options: Any) -> None:
        # Rank 0 reads for all with this one, so its batches are not the sampler's.
        done = 0 if type(self._loader).__name__ == "DataLoaderDispatcher" else self._done
        self._to_reread = range(self._epochs.begin(self.seed, self._epoch, done), self._done)
        self._is_epoch_new = True
        # With any checkpoint named, it counts the epoch's batches from where `_start` said.
        run(**options | {"resume_from_checkpoint": ""})

    def _fetch(self, fetch: Callable[..., Any], batches: Iterator[Any], *rest: Any) -> Any:
        is_first, self._is_epoch_new = self._is_epoch_new, False
        if is_first:
            self.catch_up(batches, self._epoch, self._to_reread)
            self.load_pending()
        self.boundary(self._trainer.state.global_step)
        counted = self._counted(batches)
        return self.unhurried(fetch, counted, *rest) if is_first else fetch(counted, *rest)

    def _counted(self, batches: Iterator[Any]) -> Iterator[Any]:
        with contextlib.suppress(StopIteration):
            while True:
                batch = self.draw(batches, self._epoch, self._done)
                self._done += 1
                yield batch

    def _finalize(self, finalize: Callable[..., Any], *arguments: Any) -> Any:
        self.finish(self._trainer.state.global_step)
        return finalize(*arguments)

    def holders(self) -> list[Any]:
        return [self._trainer, *self.of_script(self._trainer.callback_handler.callbacks)]

    def _exportable(self) -> dict[str, Any]:
        callbacks = self._trainer.callback_handler.callbacks
        return by_name(each for each in callbacks if "ExportableState" in kinds(each))

    def capture_common(self) -> dict[str, Any]:
        trainer = self._trainer
        # It grows for the whole run, and would take ever longer to pickle.
        for entry in trainer.state.log_history[self._entries :]:
            self._history += json.dumps(entry).encode() + b"\n"
        self._entries, scaler = len(trainer.state.log_history), trainer.accelerator.scaler
        return {
            "state": vars(trainer.state) | {"log_history": bytes(self._history)},
            "schedule": trainer.lr_scheduler.state_dict(),
            "scaler": scaler and scaler.state_dict(),
        }

    def load_common(self, common: dict[str, Any]) -> None:
        trainer = self._trainer
        history = list(map(json.loads, common["state"]["log_history"].splitlines()))
        vars(trainer.state).update(common["state"], log_history=history)
        trainer.lr_scheduler.load_state_dict(dict(common["schedule"]))
        if common["scaler"]:
            trainer.accelerator.scaler.load_state_dict(common["scaler"])

    def capture_extra(self) -> dict[str, Any]:
        callbacks = {k: v.state().get("attributes", {}) for k, v in self._exportable().items()}
        place = self._epoch, self._done
        return {"place": place, "is_in_epoch": self._is_in_epoch, "callbacks": callbacks}

    def load_extra(self, extra: dict[str, Any]) -> None:
        for name, callback in self._exportable().items():
            vars(callback).update(extra["callbacks"].get(name, {}))

    def _save_with_extra(self, save: Callable[..., None], model: Any, trial: Any) -> None:
        trainer = self._trainer
        trainer.store_flos()  # or the extra part would have them too
        folder = Path(trainer._get_output_dir(trial), f"checkpoint-{trainer.state.global_step}")
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(self.extra_to_save(), self._extra_file(folder))
        self.peers.maximum(0)  # a checkpoint that looks whole has every rank's
        save(model, trial)

    def save(self) -> None:
        trainer = self._trainer
        with _switched_off(trainer.args, "save_only_model"):
            trainer._save_checkpoint(trainer.model_wrapped, None)
        trainer.callback_handler.on_save(trainer.args, trainer.state, trainer.control)
