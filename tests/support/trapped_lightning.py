"""A Lightning script with all that makes a resumed run differ. Its arguments are options."""

import os
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.optim.lr_scheduler import ExponentialLR, ReduceLROnPlateau
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader
from torchmetrics import MeanMetric
from trapped_frameworks import OPTIONS, RANK, Rows, Stream, note_begun, note_weights, spring_trap

from clusterd.client.training.lightning import protect

WORLD, LOCAL = (int(os.environ.get(name, "1")) for name in ("WORLD_SIZE", "LOCAL_WORLD_SIZE"))
MANUAL = "manual" in OPTIONS


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = not MANUAL
        layers = nn.Linear(8, 67), nn.BatchNorm1d(67), nn.Tanh(), nn.Dropout(0.2), nn.Linear(67, 8)
        self.net, self.mean_loss = nn.Sequential(*layers), MeanMetric()
        self.epochs, self.scale = 0, 1.0

    def configure_model(self):
        if "sharded" in OPTIONS:
            for part in (self.net[0], self.net):
                fully_shard(part, mesh=self.device_mesh["data_parallel"])

    def configure_optimizers(self):
        if MANUAL:
            halves = self.net[:2].parameters(), self.net[2:].parameters()
            return [torch.optim.AdamW(half, 0.01) for half in halves]
        optimizer = torch.optim.AdamW(self.parameters(), 0.01)
        plateau = ReduceLROnPlateau(optimizer, factor=0.7, patience=0, threshold=0.5)
        return [optimizer], [
            {"scheduler": ExponentialLR(optimizer, 0.97), "interval": "step"},
            {"scheduler": ExponentialLR(optimizer, 0.9), "interval": "epoch"},
            {"scheduler": plateau, "monitor": "validation", "strict": False},
        ][: 2 if "simple" in OPTIONS else 3]

    def loss(self, batch):
        rows = batch["input_ids"] / 60
        return (self.net(rows) - rows.flip(1)).square().mean()

    def on_train_start(self):
        spring_trap(0, "start")

    def on_train_epoch_start(self):
        self.epochs += 1

    def on_train_batch_start(self, batch, index):
        self.step = self.trainer.fit_loop.total_batch_idx if MANUAL else self.global_step
        if MANUAL or index % 2 == 0:
            note_begun(self.step)

    def training_step(self, batch, index):
        spring_trap(self.step, "forward")
        loss = self.loss(batch) * self.scale
        self.mean_loss.update(loss.detach())
        self.log("loss", loss, on_epoch=True, on_step=False, sync_dist=True)
        self.log("mean", self.mean_loss, on_epoch=True, on_step=False)
        if not MANUAL:
            return loss
        self.manual_backward(loss)
        for optimizer in self.optimizers()[: 1 + index % 2]:  # the second one accumulates
            optimizer.step()
            spring_trap(self.step, "within")
            optimizer.zero_grad()
        return None

    def on_train_batch_end(self, *_):
        if self.global_step > self.step:
            spring_trap(self.step, "update")

    def validation_step(self, batch, _):
        spring_trap(self.global_step - 1, "evaluation")
        self.log("validation", self.loss(batch), sync_dist=True)

    def on_train_epoch_end(self):
        metrics = self.trainer.callback_metrics
        if "simple" not in OPTIONS:
            self.scale = 1 + float(metrics["loss"] + metrics["mean"])


class TornCheckpoint(ModelCheckpoint):
    def _save_checkpoint(self, trainer, filepath):
        super()._save_checkpoint(trainer, filepath)
        if Path(f"trap-{RANK}-{trainer.global_step - 1}-save").exists() and "last" in filepath:
            file = Path(filepath)
            (file / "meta.pt" if file.is_dir() else file).write_bytes(b"PK")
            spring_trap(trainer.global_step - 1, "save")


spring_trap(0, "import")
lightning.seed_everything(0)
model = Model()
# An epoch has 9 batches, so 5 steps, the last of one batch.
data = Stream(9 * 3) if "stream" in OPTIONS else Rows(9 * 3 * WORLD)
loader = (StatefulDataLoader if "stateful" in OPTIONS else DataLoader)(
    data,
    batch_size=3,
    shuffle="stream" not in OPTIONS,
    num_workers=int("workers" in OPTIONS),
    persistent_workers="workers" in OPTIONS,
    in_order="unordered" not in OPTIONS,
)
when = {"save_on_train_epoch_end": True} if "by-epoch" in OPTIONS else {"every_n_train_steps": 8}
callbacks = [TornCheckpoint(None if "versioned" in OPTIONS else "out", save_last=True, **when)]
if "average" in OPTIONS:
    callbacks.append(EMAWeightAveraging(decay=0.8))
trainer = lightning.Trainer(
    accelerator="cpu",
    strategy=ModelParallelStrategy(WORLD, 1) if "sharded" in OPTIONS else "ddp",
    devices=LOCAL,
    num_nodes=WORLD // LOCAL,
    accumulate_grad_batches=1 if MANUAL else 2,
    val_check_interval=4,
    logger=None if "versioned" in OPTIONS else False,
    enable_progress_bar=False,
    enable_model_summary=False,
    callbacks=callbacks,
    **({"max_epochs": 4} if "epochs" in OPTIONS else {"max_steps": 18}),
)
if "plain" not in OPTIONS:
    protect(trainer, copy_every=1)
validation = DataLoader(Rows(4 * WORLD), batch_size=2)
trainer.fit(model, loader, validation, ckpt_path="last" if "resume" in OPTIONS else None)
note_weights(model, model.epochs, model.scale)
