"""What the scripts for Trainer and Lightning share. Their traps are as in trapped_training.py."""

import hashlib
import os
import random
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch.utils.data import Dataset, IterableDataset

RANK = int(os.environ.get("RANK", "0"))
OPTIONS = set(sys.argv[1:])
_begun = []


def note(*words):
    with Path("notes").open("a") as notes:
        notes.write(" ".join(map(str, words)) + "\n")


def note_begun(step):
    if not _begun:
        note("first", RANK, step)
    _begun.append(step)
    note("begun", RANK, step)


def spring_trap(step, place):
    trap, sprung = Path(f"trap-{RANK}-{step}-{place}"), Path(f"sprung-{RANK}-{step}-{place}")
    if not trap.exists():
        return
    kind = trap.read_text()
    trap.write_text(str(os.getpid()))
    trap.rename(sprung)
    if kind:
        raise ValueError("a bad batch")
    while sprung.exists():
        time.sleep(0.02)


def note_weights(model, *rest):
    whole = [getattr(each, "full_tensor", each.detach)().detach() for each in model.parameters()]
    digest = hashlib.sha256(b"".join(each.numpy().tobytes() for each in whole)).hexdigest()
    note("weights", RANK, digest, *rest)


class Rows(Dataset):
    """Each reading of a row draws from all three generators."""

    def __init__(self, count):
        self.rows = torch.randint(60, (count, 8), generator=torch.Generator().manual_seed(count))

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index].clone()
        row[random.randrange(8)] = np.random.randint(30) + torch.randint(30, ())
        if "unseeded" in OPTIONS:
            row[:] = torch.from_numpy(np.random.default_rng().integers(60, size=8))
        return {"input_ids": row, "labels": row}


class Stream(IterableDataset):
    def __init__(self, count):
        self.rows = Rows(count)

    def __iter__(self):
        for index in torch.randperm(len(self.rows)):
            yield self.rows[index]
