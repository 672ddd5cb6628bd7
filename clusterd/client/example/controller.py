"""Lives in pod 0, as MindIO does: it paces the ranks, keeps the checkpoint and talks to the server.

Everything happens on one thread, which the others only feed with calls.
"""

import json
import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from clusterd.client import Client, Result, Signal, SignalType, Strategy
from clusterd.client.example.peer import Peer, leader_address

_LEARNING_RATE = 0.5
_CHECKPOINT_EVERY = 10


class Controller:
    def __init__(self) -> None:
        self._world = int(os.environ["WORLD_SIZE"])
        self._last_step = int(os.environ.get("EXAMPLE_STEPS", "200"))
        self._folder = Path(os.environ.get("EXAMPLE_FOLDER", "example-job"))
        self._folder.mkdir(exist_ok=True)
        self._step, self._weight = 0, 0.0
        if (checkpoint := self._folder / "checkpoint.json").exists():
            saved = json.loads(checkpoint.read_text())
            self._step, self._weight = saved["step"], saved["weight"]
        self._calls: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._pods: dict[int, Peer] = {}
        self._pods_at_fault: dict[int, Peer] = {}
        self._ranks: dict[int, tuple[Peer, int]] = {}  # with the id of its process
        self._killed: set[Peer] = set()  # ranks whose death we have ordered
        self._round = 0  # answers from before a stop are told apart by it
        self._gradients: dict[int, float] | None = None  # None between steps
        self._began, self._seconds = 0.0, [0.0] * self._world
        self._stopped = False
        self._repairing = ""
        self._done = False
        self._client = Client()

    def run(self) -> None:
        host, port = leader_address()
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
        _in_background(self._accept, listener)
        _in_background(self._listen)
        print(f"training {self._world} ranks from step {self._step}")
        while not self._done:
            self._calls.get()()
            self._begin_step()

    # The conversation with the server.

    def _rank_lost(self, rank: int, peer: Peer) -> None:
        if peer in self._killed:
            self._killed.remove(peer)
            return
        if rank in self._ranks and self._ranks[rank][0] is peer:
            del self._ranks[rank]
        print(f"rank {rank} is gone at step {self._step}")
        self._stop()
        self._client.report_fault([rank])
        if self._repairing:
            self._client.report_result(self._repairing, Result.CAN_DUMP)
            self._repairing = ""

    def _handle(self, signal: Signal) -> None:
        if signal.ends_pods:
            self._end_pods(signal.pods)
        if signal.type == SignalType.PRE_EXIT:
            self._order_pods(signal.pods, ranks=list(signal.ranks), restart=False)
        elif signal.type == SignalType.STOP:
            self._stop()
            self._client.report_stopped()
        elif signal.type == SignalType.GLOBAL_FAULT:
            self._client.offer([Strategy.RECOVER, Strategy.DUMP, Strategy.EXIT])
        elif signal.type == SignalType.SAVE_AND_EXIT or signal.strategy == Strategy.DUMP:
            self._save()
            self._client.report_result(Strategy.DUMP)
        elif signal.strategy == Strategy.RECOVER:
            self._recover(signal)
        elif signal.type == SignalType.KILL or signal.strategy == Strategy.EXIT:
            self._exit(1)  # the job is then rescheduled, and goes on from the checkpoint

    def _recover(self, signal: Signal) -> None:
        if signal.in_place:
            self._forget(signal.ranks)
            self._order_pods(signal.pods, ranks=list(signal.ranks), restart=True)
        else:
            self._end_pods(signal.pods)
        self._stopped, self._repairing = False, Strategy.RECOVER

    def _stop(self) -> None:
        if not self._stopped:
            self._pods_at_fault = dict(self._pods)
        self._stopped, self._gradients = True, None

    def _end_pods(self, pods: Iterable[int]) -> None:
        """Spares a replacement that has joined since the server wrote the signal."""
        per_pod = int(os.environ["LOCAL_WORLD_SIZE"])
        for pod in pods:
            if (peer := self._pods_at_fault.pop(pod, None)) and peer is self._pods.get(pod):
                self._forget(range(pod * per_pod, (pod + 1) * per_pod))
                peer.send(exit=1)

    def _forget(self, ranks: Iterable[int]) -> None:
        self._killed.update(self._ranks.pop(rank)[0] for rank in ranks if rank in self._ranks)

    def _order_pods(self, pods: Iterable[int], **order: Any) -> None:
        for pod in self._pods.keys() & pods:
            self._pods[pod].send(**order)

    # The training.

    def _begin_step(self) -> None:
        if self._gradients is None and not self._stopped and len(self._ranks) == self._world:
            self._round += 1
            self._gradients, self._began = {}, time.monotonic()
            for peer, _ in self._ranks.values():
                peer.send(round=self._round, weight=self._weight)

    def _take_gradient(self, rank: int, answer: dict[str, Any]) -> None:
        if self._gradients is None or answer["round"] != self._round:
            return
        self._gradients[rank], self._seconds[rank] = answer["gradient"], answer["seconds"]
        if len(self._gradients) < self._world:
            return
        self._weight -= _LEARNING_RATE * sum(sorted(self._gradients.values())) / self._world
        self._step += 1
        self._gradients = None
        seconds, per_pod = time.monotonic() - self._began, int(os.environ["LOCAL_WORLD_SIZE"])
        self._client.report_step(self._step, seconds, self._seconds, per_pod)
        processes = [pid for _, (_, pid) in sorted(self._ranks.items())]
        self._write("progress.json", step=self._step, processes=processes)
        if self._repairing:  # a repair has worked only once a step has
            print(f"training goes on with step {self._step}")
            self._client.report_result(self._repairing)
            self._repairing = ""
        if self._step >= self._last_step or (self._folder / "finish").exists():
            self._save()
            print(f"finished at step {self._step}, with weight {self._weight:.4f}")
            self._exit(0)
        elif self._step % _CHECKPOINT_EVERY == 0:
            self._save()

    def _save(self) -> None:
        self._write("checkpoint.json", step=self._step, weight=self._weight)

    def _write(self, name: str, **content: Any) -> None:
        draft = self._folder / f"{name}.new"
        draft.write_text(json.dumps(content))
        draft.replace(self._folder / name)

    def _exit(self, code: int) -> None:
        self._done = self._stopped = True
        self._client.close()
        for _, peer in sorted(self._pods.items(), reverse=True):  # this pod last
            peer.send(exit=code)

    # The threads that feed it.

    def _listen(self) -> None:
        for signal in self._client:
            self._calls.put(partial(self._handle, signal))

    def _accept(self, listener: socket.socket) -> None:
        while True:
            _in_background(self._follow, Peer(listener.accept()[0]))

    def _follow(self, peer: Peer) -> None:
        messages = iter(peer)
        hello = next(messages, {})
        if "pod" in hello:
            self._calls.put(partial(self._pods.update, {hello["pod"]: peer}))
        elif "rank" in hello:
            rank = hello["rank"]
            self._calls.put(partial(self._ranks.update, {rank: (peer, hello["pid"])}))
            for answer in messages:
                self._calls.put(partial(self._take_gradient, rank, answer))
            self._calls.put(partial(self._rank_lost, rank, peer))


def _in_background(target: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=target, args=arguments, daemon=True).start()
