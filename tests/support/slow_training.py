"""A job whose work is sleep. Its arguments are the loop, and what is slow from step 40 to 100.

At steps 65 and 125 it waits for as long as a file `gate-STEP` exists. With `ENDLESS` set,
neither the job nor its slowness ends.
"""

import hashlib
import itertools
import os
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.parallel import DistributedDataParallel

LOOP, SLOW = sys.argv[1:]
RANK, WORK = int(os.environ["RANK"]), 0.08
STEPS, SLOW_UNTIL = (10**5, 10**5) if "ENDLESS" in os.environ else (130, 100)
steps = itertools.count()


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.BatchNorm1d(4))
        self.last, self.is_slow = torch.nn.Linear(4, 1), False

    def forward(self, rows, labels=None):
        step = next(steps)
        while Path(f"gate-{step}").exists():
            time.sleep(0.05)
        self.is_slow = 40 <= step < SLOW_UNTIL
        is_slow = self.is_slow and SLOW in (f"rank-{RANK}", os.environ.get("NODE_NAME"))
        time.sleep(WORK * (1.5 if is_slow else 1))
        return {"loss": self.last(self.layers(rows)).square().mean()}


def delayed(_, bucket):
    """The delay is on a thread of its own, since a callback may run in the backward pass."""
    done, seconds = torch.futures.Future(), WORK * model.is_slow

    def arrive(summed):
        threading.Timer(seconds, done.set_result, [summed.value()]).start()

    allreduce_hook(None, bucket).then(arrive)
    return done


def step(wrapped, optimizer):
    optimizer.zero_grad()
    wrapped(rows[:4] + RANK)["loss"].backward()
    optimizer.step()


torch.set_num_threads(1)  # or the ranks would spin against each other
torch.manual_seed(0)
model, rows = Model(), torch.randn(STEPS * 4 * int(os.environ["WORLD_SIZE"]), 4)
if LOOP == "training":
    from clusterd.client.training import Training

    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    training = Training(model, optimizer)
    for each in training.steps(STEPS):
        with each:
            steps = iter([each.number])
            step(training.model, optimizer)
    digest = hashlib.sha256(model.last.weight.detach().numpy().tobytes()).hexdigest()
    Path(f"weights-{RANK}").write_text(digest)
elif LOOP == "trainer":
    from transformers import Trainer, TrainingArguments

    from clusterd.client.training.huggingface import protect

    options = {"per_device_train_batch_size": 4, "use_cpu": True, "ddp_backend": "gloo"}
    arguments = TrainingArguments("out", max_steps=STEPS, save_strategy="no", **options)
    protect(Trainer(model, arguments, train_dataset=[{"rows": row} for row in rows])).train()
elif LOOP == "lightning":
    import lightning

    from clusterd.client.training.lightning import protect

    class Module(lightning.LightningModule):
        def training_step(self, batch):
            return self.model(batch)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), 0.01)

    module = Module()
    module.model = model
    size = {"devices": int(os.environ["LOCAL_WORLD_SIZE"]), "strategy": "ddp"}
    trainer = lightning.Trainer(accelerator="cpu", max_steps=STEPS, barebones=True, **size)
    protect(trainer).fit(module, torch.utils.data.DataLoader(rows, 4))
else:
    dist.init_process_group("gloo")
    if LOOP == "fsdp":
        from torch.distributed.fsdp import fully_shard

        fully_shard(model.layers)
        fully_shard(model.last)
        wrapped = fully_shard(model)
    else:
        wrapped = DistributedDataParallel(model)
    if SLOW == "links":
        wrapped.register_comm_hook(None, delayed)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(STEPS):
        step(wrapped, optimizer)
    dist.barrier()
    dist.destroy_process_group()
