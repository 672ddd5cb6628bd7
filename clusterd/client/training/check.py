"""The program that each rank runs for `clusterd launch --check`, in a process of its own."""

import json
import math
import os
import socket
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from statistics import median
from typing import Any

import msgspec
import torch
import torch.distributed as dist
from torch.distributed import PrefixStore, TCPStore  # type: ignore[attr-defined]

from clusterd.client import pairing, rank_protocol
from clusterd.client.pairing import Result
from clusterd.client.training.messages import say
from clusterd.watcher import Sight

_PAIR_WAIT = timedelta(seconds=60)
_JOB_WAIT = timedelta(seconds=600)
_TRIES = 5  # the fastest counts


def _device() -> torch.device:
    if not torch.accelerator.is_available():
        return torch.device("cpu")
    torch.accelerator.set_device_index(int(os.environ["LOCAL_RANK"]))
    return torch.empty(0, device=torch.accelerator.current_accelerator()).device


def multiply(device: torch.device) -> None:
    size, kind = (512, torch.float32) if device.type == "cpu" else (8192, torch.bfloat16)
    ones = torch.ones(size, size, dtype=kind, device=device)
    products = [(ones @ ones == size).all() for _ in range(10)]
    if not all(products):
        raise RuntimeError("a matrix product is wrong")


def exchange(device: torch.device) -> None:
    numbers = torch.ones((2 if device.type == "cpu" else 128) << 20, device=device)
    dist.all_reduce(numbers)
    if not (numbers == dist.get_world_size()).all():
        raise RuntimeError("a sum is wrong")


def _seconds(work: Callable[[], None]) -> float:
    fastest = math.inf
    for _ in range(_TRIES):
        began = time.perf_counter()
        work()
        fastest = min(fastest, time.perf_counter() - began)
    return fastest


def _or_infinity(measure: Callable[[], float]) -> float:
    try:
        return measure()
    except RuntimeError as error:
        say(f"the check of rank {os.environ['RANK']} failed: {str(error).splitlines()[0]}")
        return math.inf


def _in_pair(store: Any, members: list[int], me: int, device: torch.device) -> float:
    backend, size = dist.get_default_backend_for_device(device), len(members)
    dist.distributed_c10d._world.group_count = 0  # a group that failed to form used up a name
    dist.init_process_group(
        backend, store=store, rank=members.index(me), world_size=size, timeout=_PAIR_WAIT
    )
    try:
        return _seconds(partial(exchange, device))
    finally:
        dist.destroy_process_group()


def _own_store(rank: int, world: int) -> TCPStore:
    """The script's own store takes the usual port, so that is free again before any rank ends."""
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    usual = TCPStore(address, port, None, rank == 0, _JOB_WAIT, wait_for_workers=False)
    if rank:
        store = TCPStore(address, int(usual.get("port")), None, False, _JOB_WAIT)
    else:
        store = TCPStore(address, 0, None, True, _JOB_WAIT, wait_for_workers=False)
        usual.set("port", str(store.port))
    store.set(f"came/{rank}", "")
    if rank == 0:
        store.wait([f"came/{each}" for each in range(world)])
    return store


def _share(store: TCPStore, name: str, own: Result, per_unit: int, units: int) -> list[Result]:
    """Goes through rank 0, or the store would have to answer ranks times ranks."""
    store.set(f"{name}/{os.environ['RANK']}", json.dumps(own))
    if os.environ["RANK"] == "0":
        ranks = [json.loads(store.get(f"{name}/{each}")) for each in range(units * per_unit)]
        parts = (ranks[at * per_unit : (at + 1) * per_unit] for at in range(units))
        store.set(name, json.dumps([list(map(max, zip(*part, strict=True))) for part in parts]))
    return [Result(*each) for each in json.loads(store.get(name))]


def main() -> None:
    # A collective that is stuck must raise, and not end the process.
    os.environ.update(TORCH_NCCL_BLOCKING_WAIT="1", TORCH_NCCL_ASYNC_ERROR_HANDLING="0")
    rank, world, pods = (int(os.environ[n]) for n in ("RANK", "WORLD_SIZE", "GROUP_WORLD_SIZE"))
    units, noun = (pods, "pod") if pods > 1 else (world, "rank")  # one pod compares its devices
    (me, lane), rounds = divmod(rank, world // units), list[list[Result]]()
    store, device = _own_store(rank, world), _device()
    for name in ("first", "second"):
        members = next(one for one in pairing.pairs(units, *rounds) if me in one)
        computed = _or_infinity(partial(_seconds, partial(multiply, device)))
        pair = PrefixStore(f"{name}/{members[0]}/{lane}", store)
        exchanged = _or_infinity(partial(_in_pair, pair, members, me, device))
        rounds.append(_share(store, name, Result(computed, exchanged), world // units, units))
    bad = pairing.verdicts(*rounds)
    if me in bad and lane == 0:
        node = os.environ.get("NODE_NAME") or socket.gethostname()
        say(f"{noun} {me} on {node} fails the check: {bad[me]}")
        config = os.environ[rank_protocol.VARIABLE]
        file = msgspec.json.decode(config, type=rank_protocol.RankConfig).descriptors[1]
        Sight.in_file(file).write("failed_check", f"in {noun} {me}, {bad[me]}")
    store.set(f"left/{rank}", "")
    if rank == 0:
        say(f"checked {units} {noun}{'s' * (units > 1)} in two rounds: {len(bad) or 'none'} failed")
        usual = (1000 * median(each) for each in zip(*rounds[1], strict=True))
        say("the products usually took {:.0f} ms, and the all-reduce {:.0f} ms".format(*usual))
        if units == 1:
            say("one rank has no other to compare with, so only its results were checked")
        store.wait([f"left/{each}" for each in range(world)])


if __name__ == "__main__":
    main()
