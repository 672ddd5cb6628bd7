"""A DDP script that knows nothing of clusterd. Its argument says what goes wrong."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
RANK, IS_FIRST = dist.get_rank(), os.environ["TORCHELASTIC_RESTART_COUNT"] == "0"
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
optimizer = torch.optim.AdamW(model.parameters())
if Path("checkpoint").exists():
    optimizer.load_state_dict(torch.load("checkpoint"))


def go_wrong(how):
    if how == "raise" and RANK == 1:
        raise IndexError("no such sample")
    if how == "freeze" and RANK == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
        time.sleep(1)
    if how == "sleep" and RANK == 1:
        time.sleep(1000)
    if how == "skip" and RANK == 0:
        dist.barrier()
    if how == "pause":
        time.sleep(6)
        if RANK == 0:
            time.sleep(6)
        dist.barrier()
        for _ in range(60 if RANK == 0 else 0):
            Path("saved").write_bytes(bytes(100_000))
            time.sleep(0.1)


if not IS_FIRST:
    time.sleep(2)
for step in range(10):
    if step == 5 and IS_FIRST:
        go_wrong(sys.argv[1])
    model(torch.ones(4)).sum().backward()
    optimizer.step()
    time.sleep(0.1)
    is_early = optimizer.state[model.module.bias]["step"] < 25
    if (sys.argv[1], step, RANK) == ("die", 8, 0) and is_early:
        torch.save(optimizer.state_dict(), "checkpoint")
        os.kill(os.getpid(), signal.SIGKILL)
