"""A Hugging Face script with all that makes a resumed run differ. Its arguments are options."""

import os
from pathlib import Path

import torch
import transformers
from accelerate import DistributedType, PartialState
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint
from trapped_frameworks import OPTIONS, Rows, Stream, note_begun, note_weights, spring_trap

from clusterd.client.training.huggingface import protect

WORLD = int(os.environ.get("WORLD_SIZE", "1"))
# An epoch has 9 batches, so 5 steps, the last of one batch.
ROWS = 9 * 2 * WORLD


class Traps(TrainerCallback):
    def __init__(self):
        self.epochs = 0

    def on_train_begin(self, args, state, control, **_):
        spring_trap(0, "start")

    def on_epoch_begin(self, args, state, control, **_):
        self.epochs += 1

    def on_step_begin(self, args, state, control, **_):
        note_begun(state.global_step)
        spring_trap(state.global_step, "forward")

    def on_optimizer_step(self, args, state, control, **_):
        spring_trap(state.global_step, "update")
        if "nan" in OPTIONS and state.global_step == 10:
            next(model.parameters()).data[0] = torch.nan

    def on_evaluate(self, args, state, control, **_):
        spring_trap(state.global_step - 1, "evaluation")


class TornAdamW(torch.optim.AdamW):
    """Can be killed with half of its parameters updated, or of a checkpoint written."""

    def step(self, closure=None):
        later = self.param_groups[0]["params"][::2]
        gradients = [each.grad for each in later]
        for each in later:
            each.grad = None
        super().step(closure)
        spring_trap(trainer.state.global_step, "within")
        self.zero_grad()
        for each, gradient in zip(later, gradients, strict=True):
            each.grad = gradient
        super().step()


class TornTrainer(Trainer):
    def _save_optimizer_and_scheduler(self, output_dir):
        spring_trap(self.state.global_step - 1, "save")
        super()._save_optimizer_and_scheduler(output_dir)


spring_trap(0, "import")
transformers.set_seed(0)
shape = {"n_layer": 2, "n_head": 2, "n_embd": 22, "vocab_size": 61, "n_positions": 8}
model = GPT2LMHeadModel(GPT2Config(**shape, bos_token_id=0, eos_token_id=0))
settings = {
    "lr_scheduler_type": "cosine",
    "eval_strategy": "steps",
    "eval_steps": 3,
    "save_steps": 8,
}
if "plateau" in OPTIONS:
    settings = {
        "lr_scheduler_type": "reduce_lr_on_plateau",
        "lr_scheduler_kwargs": {"patience": 0, "threshold": 0.5, "factor": 0.7},
        "eval_strategy": "epoch",
        "save_strategy": "epoch" if "epochs" in OPTIONS else "steps",
        "save_steps": 5,
    }
if "sharded" in OPTIONS:
    settings |= {"fsdp": True, "fsdp_config": {"version": 2}}
if "unordered" in OPTIONS:
    settings |= {"dataloader_in_order": False}
arguments = TrainingArguments(
    "out",
    use_cpu=True,
    ddp_backend="gloo" if WORLD > 1 else None,
    ddp_find_unused_parameters=False,
    ddp_bucket_cap_mb=1,
    max_steps=18,
    logging_steps=4,
    per_device_train_batch_size=2,
    gradient_accumulation_steps=2,
    dataloader_num_workers=int("workers" in OPTIONS),
    dataloader_pin_memory=False,
    report_to=[],
    disable_tqdm=True,
    **settings,
)
if "sharded" in OPTIONS:
    # Accelerate shards only on devices, though nothing in its sharding needs one.
    PartialState().distributed_type = DistributedType.MULTI_GPU
traps = Traps()
trainer = TornTrainer(
    model,
    arguments,
    train_dataset=(Stream if "stream" in OPTIONS else Rows)(ROWS),
    eval_dataset=Rows(4 * WORLD),
    optimizer_cls_and_kwargs=(TornAdamW, {"lr": 0.01}),
    callbacks=[traps],
)
if "plain" not in OPTIONS:
    protect(trainer, copy_every=1)
last = get_last_checkpoint("out") if "resume" in OPTIONS and Path("out").exists() else None
result = trainer.train(resume_from_checkpoint=last)
losses = [entry["loss"] for entry in trainer.state.log_history if "loss" in entry]
note_weights(trainer.model, traps.epochs, result.training_loss, *losses)
