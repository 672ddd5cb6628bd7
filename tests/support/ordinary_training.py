"""`ordinary_training.py STEPS WORD...`: a loop with all the habits of real ones, and traps.

It has accumulation, clipping, dropout, two optimisers, a schedule, an average of the weights, a
rate that follows the loss, and a shard of data for each rank. The words choose the parallelism
(`fsdp`, `hsdp`, `zero`), the loader, and the mistakes.
"""

import copy
import hashlib
import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import DataLoader, Dataset, DistributedSampler
from traps import RANK, note, spring_trap

from clusterd.client.training import Batches, Training

STEPS, WORDS = int(sys.argv[1]), set(sys.argv[2:])
WIDTH = 2100 if "wide" in WORDS else 37


class Rows(Dataset):
    def __init__(self):
        self.rows = torch.randn(104, 24)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index] + (torch.rand(24) if "augmented" in WORDS else 0)


spring_trap(0, "start")
torch.manual_seed(1)
data = Rows()
model = nn.Sequential(
    nn.Linear(24, WIDTH), nn.Tanh(), nn.Dropout(0.2), nn.Linear(WIDTH, 701), nn.Linear(701, 5)
)
if WORDS & {"fsdp", "hsdp", "zero"}:
    dist.init_process_group("gloo")
if WORDS & {"fsdp", "hsdp"}:
    from torch.distributed.fsdp import fully_shard

    shape = (2, dist.get_world_size() // 2) if "hsdp" in WORDS else (dist.get_world_size(),)
    mesh = dist.init_device_mesh("cpu", shape, mesh_dim_names=("replicas", "shards")[-len(shape) :])
    for part in (model[0], model):
        fully_shard(part, mesh=mesh)
*most, head, bias = parameters = list(model.parameters())
if "zero" in WORDS:
    from torch.distributed.optim import ZeroRedundancyOptimizer

    optimizer = ZeroRedundancyOptimizer(most, torch.optim.AdamW, lr=0.01)
else:
    optimizer = torch.optim.AdamW(most, lr=0.01)
second = torch.optim.SGD([head, bias], lr=0.01, momentum=0.9)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.97)
average = {name: each.detach().clone() for name, each in model.named_parameters()}
averages = list(average.values())  # other names for what is in `state`
losses, own = {"mean": 1.0}, {"file": f"shard-{RANK}", "sum": 0.0}
state = {"second": second, "schedule": schedule, "average": average, "losses": losses}
state |= {} if "alike" in WORDS else {"own": own}
followers = []  # of the weights
if "averaged" in WORDS:
    state["averaged"] = averaged = torch.optim.swa_utils.AveragedModel(model)
if "twin" in WORDS:
    twin, only_read = copy.deepcopy(model), nn.LazyLinear(3)
    state["twin"], followers = twin.state_dict(), list(twin.parameters())
for word in WORDS:
    state.pop(word.removeprefix("unnamed-") if word.startswith("unnamed-") else "", None)

sampler = DistributedSampler(data, int(os.environ["WORLD_SIZE"]), RANK)
options = {"batch_size": 2, "sampler": sampler, "num_workers": int("workers" in WORDS)}
running, expected = None, None
if "stateful" in WORDS:
    from torchdata.stateful_dataloader import StatefulDataLoader

    state["loader"] = loader = StatefulDataLoader(data, **options)
else:
    loader = DataLoader(data, **options)
if not WORDS & {"stateful", "plain", "early", "indexed"}:
    state["batches"] = running = Batches(loader)
elif "early" in WORDS:
    running = iter(loader)


def next_batch(number):
    global running, expected
    if "indexed" in WORDS and number != expected:
        running = iter(DataLoader(data, 2, sampler=(list(sampler) * STEPS)[2 * number :]))
    expected = number + 1
    batch = None if running is None else next(running, None)
    if batch is None:
        running = iter(loader)
        batch = next(running)
    return batch


training = Training(
    model,
    optimizer,
    state=state,
    checkpoints="checkpoints",
    checkpoint_every=6,
    keep_checkpoints=3,
    copy_every=None if "paced" in WORDS else 3 if "seldom" in WORDS else 1,
)

for step in training.steps(STEPS):
    with step:
        number, total = step.number, torch.zeros(())
        note("begun", RANK, number)
        for half in range(2):
            batch = next_batch(2 * number + half)
            loss = (training.model(batch) - batch[:, :5]).square().mean()
            spring_trap(number, "before")
            (loss * (torch.nan if "nan" in WORDS and number >= 14 else 1)).backward()
            total += loss.detach()
        own["sum"] += batch.sum().item()
        if (spoiled := Path(f"spoil-{RANK}-{number}")).exists():
            # As a collective does that a peer has aborted.
            spoiled.unlink()
            parameters[0].grad.add_(1)
        if "accumulates" in WORDS and number % 2 == 0:
            continue
        nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
        spring_trap(number, "in")
        second.step()
        model.zero_grad()
        schedule.step()
        for each, parameter in zip(averages, parameters, strict=True):
            each.lerp_(parameter.detach(), 0.1)
        for each, parameter in zip(followers, parameters, strict=False):
            each.detach().lerp_(parameter.detach(), 0.1)
        model.eval()
        spring_trap(number, "after")
        if number % 2 == 0 or "accumulates" in WORDS:
            dist.all_reduce(total)
            losses["mean"] = 0.9 * losses["mean"] + 0.1 * total.item()
            second.param_groups[0]["lr"] = 0.01 / (1 + losses["mean"])
        model.train()


def digest(tensors):
    whole = [getattr(each, "full_tensor", each.detach)().detach() for each in tensors]
    return hashlib.sha256(b"".join(each.numpy().tobytes() for each in whole)).hexdigest()[:16]


mine = () if "alike" in WORDS else own.values()
note("weights", RANK, digest(parameters), digest(average.values()), losses["mean"], *mine)
dist.destroy_process_group()
