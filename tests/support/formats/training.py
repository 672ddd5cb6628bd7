"""`training.py FOLDER STEPS` trains, replicated and then sharded, and prints all its state."""

import json
import random
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

from clusterd.client.training import Training


def numbers(tensor):
    return getattr(tensor, "full_tensor", tensor.detach)().tolist()


def train(folder, steps, sharded):
    torch.manual_seed(steps)  # a checkpoint brings its own seed and weights
    model = torch.nn.Linear(2, 1)
    model.register_buffer("seen", torch.zeros(1))
    if sharded:
        fully_shard(model, mesh=init_device_mesh("cpu", (1,)))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.5)
    schedule, notes = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), {"draws": []}
    training = Training(
        model, optimizer, state={"schedule": schedule, "notes": notes}, checkpoints=folder
    )

    def state():
        return {
            "model": {name: numbers(tensor) for name, tensor in model.state_dict().items()},
            "momentum": [numbers(each["momentum_buffer"]) for each in optimizer.state.values()],
            "rate": optimizer.param_groups[0]["lr"],
            "epoch": schedule.last_epoch,
            "draws": list(notes["draws"]),
        }

    first = state()
    for step in training.steps(steps):
        with step:
            notes["draws"].append([step.number, random.random()])
            training.model(torch.ones(1, 2)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            model.seen += 1
    return {"first": first, "last": state()}


if __name__ == "__main__":
    folder, steps = sys.argv[1], int(sys.argv[2])
    # The first forms the group that the second needs.
    print(json.dumps([train(folder, steps, sharded) for sharded in (False, True)]))
    dist.destroy_process_group()
