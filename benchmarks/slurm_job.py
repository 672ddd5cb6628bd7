"""The job of benchmarks/slurm.py: one model, under clusterd or with torchrun and checkpoints."""

import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

STEP_SECONDS = 0.1
torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))
optimizer = torch.optim.AdamW(model.parameters())


def train(replica, number):
    time.sleep(STEP_SECONDS)
    optimizer.zero_grad()
    replica(torch.randn(32, 256)).square().mean().backward()
    optimizer.step()
    if os.environ["RANK"] == "0":
        with Path("steps").open("a") as steps:
            print(number, time.time(), file=steps)


if sys.argv[1] == "clusterd":
    from clusterd.client.training import Training

    training = Training(model, optimizer)
    for step in training.steps(10**6):
        with step:
            train(training.model, step.number)
else:
    dist.init_process_group("gloo")
    first, file = 0, Path("checkpoint")
    if file.exists():
        first, *states = torch.load(file)
        model.load_state_dict(states[0])
        optimizer.load_state_dict(states[1])
    replica = nn.parallel.DistributedDataParallel(model)
    for number in range(first, 10**6):
        train(replica, number)
        if dist.get_rank() == 0:  # after every step, so that a requeue redoes none
            torch.save((number + 1, model.state_dict(), optimizer.state_dict()), "draft")
            Path("draft").rename(file)
