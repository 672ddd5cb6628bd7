"""A training script that stops wherever its test has laid a trap."""

import hashlib
import sys

import torch
import torch.distributed as dist
from torch import nn
from traps import RANK, note, spring_trap

from clusterd.client.training import Training

STEPS = int(sys.argv[1])

spring_trap(0, "start")
torch.manual_seed(1)
model = nn.Sequential(
    nn.Linear(24, 67), nn.BatchNorm1d(67), nn.Tanh(), nn.Dropout(0.2), nn.Linear(67, 5)
)
if "sharded" in sys.argv:
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (dist.get_world_size(),)))
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.97)
counts = {"samples": 0}
training = Training(
    model,
    optimizer,
    state={"schedule": schedule, "counts": counts},
    checkpoints="checkpoints",
    checkpoint_every=4 if "sharded" in sys.argv else 0,
    copy_every=1,
)
replica = training.model

for step in training.steps(STEPS):
    with step:
        note("begun", RANK, step.number)
        counts["samples"] += 8
        loss = (replica(torch.randn(8, 24)) - torch.randn(8, 5)).square().mean()
        spring_trap(step.number, "forward")
        optimizer.zero_grad()
        loss.backward()
        spring_trap(step.number, "backward")
        optimizer.step()
        spring_trap(step.number, "update")
        if step.number % 2 == 0:
            dist.all_reduce(loss.detach())
        schedule.step()
        with training.allow(600):
            spring_trap(step.number, "evaluation")

whole = [getattr(each, "full_tensor", each.detach)().detach() for each in model.parameters()]
digest = hashlib.sha256(b"".join(each.numpy().tobytes() for each in whole)).hexdigest()
note("weights", RANK, digest, counts["samples"], schedule.last_epoch)
