"""The jobs of benchmarks/training.py: training_job.py JOB LAUNCHER CHECKPOINT_EVERY DEVICE_SECONDS

Under torchrun each is an ordinary script that resumes from its checkpoint. Each imports only what
it needs, since imports are most of a restart.
"""

import os
import shutil
import socket
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel

JOB, LAUNCHER = sys.argv[1:3]
CHECKPOINT_EVERY, DEVICE_SECONDS = int(sys.argv[3]), float(sys.argv[4])
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ENDLESS = 10**9
BATCH, TOKENS, WORDS = 4, 32, 256

torch.manual_seed(0)
sizes = {"n_layer": 2, "n_head": 2, "n_embd": 64, "vocab_size": WORDS, "n_positions": TOKENS}
model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
model.lm_head.register_forward_hook(lambda *_: time.sleep(DEVICE_SECONDS))
notes = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)


def note(step, size=RANKS):
    notes.sendto(f"{RANK} {os.getpid()} {step} {size} {time.monotonic()}".encode(), "notes")


def backward(replica):
    tokens = torch.randint(WORDS, (BATCH, TOKENS))
    replica(tokens, labels=tokens).loss.backward()


def train(replica, optimizer):
    optimizer.zero_grad()
    backward(replica)
    optimizer.step()


def shard():
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (RANKS,))
    for part in (*model.transformer.h, model):
        fully_shard(part, mesh=mesh)


def ddp_torchrun():
    dist.init_process_group("gloo")
    optimizer = torch.optim.AdamW(model.parameters())
    first, file = 0, Path("checkpoint.pt")
    if file.exists():
        first, weights, moments = torch.load(file)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    replica = torch.nn.parallel.DistributedDataParallel(model)
    for step in range(first, ENDLESS):
        train(replica, optimizer)
        note(step)
        if (step + 1) % CHECKPOINT_EVERY == 0 and RANK == 0:
            torch.save((step + 1, model.state_dict(), optimizer.state_dict()), "draft.pt")
            Path("draft.pt").replace(file)


def fsdp2_torchrun():
    from torch.distributed import checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    def state():
        return dict(zip(("weights", "moments"), get_state_dict(model, optimizer), strict=True))

    shard()
    optimizer = torch.optim.AdamW(model.parameters())
    first = max((int(file.parent.name) for file in Path().glob("*/.metadata")), default=0)
    if first:
        checkpoint.load(saved := state(), checkpoint_id=str(first))
        weights, moments = saved.values()
        set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
    for step in range(first, ENDLESS):
        train(model, optimizer)
        note(step)
        if (step + 1) % CHECKPOINT_EVERY == 0:
            checkpoint.save(state(), checkpoint_id=str(step + 1))
            shutil.rmtree(str(step + 1 - 2 * CHECKPOINT_EVERY), ignore_errors=True)


def ddp_clusterd():
    from clusterd.client.training import Training

    optimizer = torch.optim.AdamW(model.parameters())
    training = Training(model, optimizer, checkpoints="saved", checkpoint_every=CHECKPOINT_EVERY)
    for step in training.steps(ENDLESS):
        with step:
            train(training.model, optimizer)
            note(step.number)


def fsdp2_clusterd():
    shard()
    ddp_clusterd()


def make_trainer():
    from transformers import Trainer, TrainerCallback, TrainingArguments

    class Notes(TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            note(state.global_step - 1)

    arguments = TrainingArguments(
        "saved",
        max_steps=ENDLESS,
        per_device_train_batch_size=BATCH,
        save_steps=CHECKPOINT_EVERY,
        save_total_limit=2,
        use_cpu=True,
        ddp_backend="gloo",
        ddp_find_unused_parameters=False,
        report_to=[],
        disable_tqdm=True,
    )
    data = [{"input_ids": row, "labels": row} for row in torch.randint(WORDS, (1024, TOKENS))]
    return Trainer(model, arguments, train_dataset=data, callbacks=[Notes()])


def last_whole_checkpoint():
    """Trainer's own `get_last_checkpoint` would also take one that a kill cut short."""
    parts = "trainer_state.json", *(f"rng_state_{rank}.pth" for rank in range(RANKS))
    whole = [f for f in Path("saved").glob("checkpoint-*") if all((f / p).exists() for p in parts)]
    return max(map(str, whole), key=lambda name: int(name.rpartition("-")[2]), default=None)


def trainer_torchrun():
    make_trainer().train(resume_from_checkpoint=last_whole_checkpoint())


def trainer_clusterd():
    from clusterd.client.training.huggingface import protect

    protect(make_trainer()).train(resume_from_checkpoint=last_whole_checkpoint())


def ddp_torchft():
    """Each rank is a replica. torchft's DDP wrapper ends in an assertion when a peer is killed."""
    import torchft

    def load(state):
        model.load_state_dict(state["weights"])
        optimizer.load_state_dict(state["moments"])

    def state():
        return {"weights": model.state_dict(), "moments": optimizer.state_dict()}

    optimizer = torch.optim.AdamW(model.parameters())
    store = dist.TCPStore("localhost", 0, is_master=True, wait_for_workers=False)
    place = {"rank": 0, "world_size": 1, "store_addr": "localhost", "store_port": store.port}
    group = torchft.ProcessGroupGloo()
    manager = torchft.Manager(group, load, state, 1, replica_id=f"replica{RANK}", **place)
    while True:
        manager.start_quorum()
        optimizer.zero_grad()
        backward(model)
        gradients = [weight.grad for weight in model.parameters()]
        bucket = torch.cat([gradient.flatten() for gradient in gradients])  # one, as DDP has here
        manager.allreduce(bucket).wait()
        parts = bucket.split([gradient.numel() for gradient in gradients])
        for gradient, part in zip(gradients, parts, strict=True):
            gradient.copy_(part.view_as(gradient))
        if manager.should_commit():
            optimizer.step()
            note(manager.current_step() - 1, manager.num_participants())
            if manager.current_step() % CHECKPOINT_EVERY == 0 and RANK == 0:
                torch.save((manager.state_dict(), state()), "checkpoint.pt")


globals()[f"{JOB}_{LAUNCHER}"]()
