"""Keeps copies of a rank's state in memory that outlives it, and finds them after a fault."""

import concurrent.futures
import contextlib
import os
import socket
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from functools import partial
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch.optim.optimizer import register_optimizer_step_pre_hook

from clusterd.client.training import placement
from clusterd.client.training.background import Background, done
from clusterd.client.training.collectives import Peers
from clusterd.client.training.memory import Memory
from clusterd.client.training.messages import say
from clusterd.client.training.neighbours import Neighbours
from clusterd.client.training.pace import Pace
from clusterd.client.training.packing import Packed, Packer, unpack
from clusterd.client.training.placement import Duties, Holdings, Part

T = TypeVar("T")

# Up to this many bytes are copied at once, which is cheaper than to hand them to a thread.
_LIGHT = 256 << 10
_HEAVY = 4 << 20
_COPIES = 3  # one that all ranks have, one that some may still be making, and a new one
_POLL = 0.05


class Restored(NamedTuple):
    step: int
    values: dict[str, Any]  # by kind, without the parts that are still as they were


class _Vote(NamedTuple):
    """The maximum of each over all ranks. It is taken beside one step, and read after it."""

    saves: int = 0
    every: int = 1
    lacks_room: int = 0
    is_heavy: int = 0  # the small parts are too large for every step
    checksum: int = 0
    negated_checksum: int = 0
    negated_complete: int = 1  # the newest step of which the rank has made all its copies


def local_place() -> tuple[int, int]:
    """Returns this rank's place among its pod's. `--virtual-local-rank` makes LOCAL_RANK 0."""
    ranks = int(os.environ["LOCAL_WORLD_SIZE"])
    return int(os.environ["RANK"]) % ranks, ranks


class Copies:
    """Every rank makes the same calls. `capture` returns the present value of a kind of part.

    With `in_place`, the process will outlive a fault. Small parts are then copied at every step,
    and large ones serve as they are until the update. `version` tells whether they have changed.
    Small parts of the `interchangeable` kinds may be taken from another rank if all else fails.
    """

    def __init__(
        self,
        descriptor: int,
        peers: Peers,
        parts: Sequence[Part],
        capture: Callable[[str], object],
        *,
        meshes: Iterable[Any] = (),
        version: Callable[[], int] = int,
        interchangeable: Collection[str] = (),
        every: int | None = None,
    ) -> None:
        self._memory = Memory(descriptor, *local_place())
        self._peers, self._parts, self._capture = peers, tuple(parts), capture
        self._meshes, self._version = list(meshes), version
        self._interchangeable, self._chosen_every = interchangeable, every
        self.in_place = self.wants_save = False
        self.saved = -1  # the newest checkpoint that any rank could see at `restore`
        self._pace, self._duties = Pace(), Duties(())
        self._packers = {part: Packer() for part in parts}
        self._neighbours: Neighbours | None = None
        self._background = Background("copies")
        self._unchanged: tuple[int, int] | None = None  # the step and version of the large parts
        self._may_change_early = self._lacks_room = self._is_heavy = False
        self._checked_size, self._said_every, self._copy_seconds = 0, 1, 0.0
        self._reset()
        register_optimizer_step_pre_hook(lambda *_: self.settle())

    def _reset(self, step: int = -1) -> None:
        self._copied: Future[Any] = done()
        self._sent: Future[Any] = done()
        self._ballot: tuple[int, torch.Tensor, Any] | None = None
        self._vote = _Vote(every=self._pace.every, negated_complete=-step)
        self._confirmed = self._complete = step  # all ranks have begun the first
        self._full_steps: list[int] = []
        self._steps = [step]
        self._began, self._stall = 0.0, 0.0

    @property
    def every(self) -> int:
        """The steps from one whole copy to the next, or 0 if there are none."""
        if self._chosen_every is not None:
            return self._chosen_every
        return 0 if self._vote.lacks_room else self._vote.every

    @property
    def all_save(self) -> bool:
        """Becomes true on all ranks at once, in the second `begin` after one's `wants_save`."""
        return bool(self._vote.saves)

    @property
    def differs(self) -> bool:
        return bool(self._memory.table.differs)

    def say_risk(self) -> None:
        """Speaks when the copies stop, or become half as frequent."""
        every, said = self.every, self._said_every
        if self._chosen_every is not None or not said or 0 < every < 2 * said or dist.get_rank():
            return
        self._said_every = every
        fault = "a fault after a step's update" if self.in_place else "a fault"
        if every:
            cause = "a copy of the state at every step would cost over 3%"
            say(f"{cause}. It is copied every {every} steps, so {fault} may lose that many")
        else:
            say(f"there is no room for copies of the state, so {fault} goes back to a checkpoint")

    def _wait(self, future: Future[T]) -> T:
        while not (future.done() or concurrent.futures.wait([future], _POLL).done):
            self._peers.raise_if_halted()
        return future.result()

    def _unchanged_keys(self) -> frozenset[placement.Key]:
        if self._unchanged is None or self._unchanged[1] != self._version():
            return frozenset()
        return frozenset((part.name, self._unchanged[0]) for part in self._parts if part.is_large)

    def restore(self, saved: int = -1) -> Restored | None:
        """Returns nothing if memory is of no use, or older than the checkpoint of step `saved`."""
        memory, table, rank = self._memory, self._memory.table, dist.get_rank()
        node = os.environ.get("NODE_NAME") or socket.gethostname()
        place = node, rank // memory.local_ranks, self._parts
        held = frozenset(memory.own_keys()), self._unchanged_keys()
        own = Holdings(*place, *held, table.joined, table.trained, table.differs, saved)
        ranks = placement.current(self._peers.gather(own))
        self.saved, choice = max(each.saved for each in ranks), placement.choose(ranks)
        restored = self._fetch(ranks, choice) if choice and choice.step >= self.saved else None
        self._duties, joined = placement.duties(ranks, rank), 1 + max(r.joined for r in ranks)
        if ring := self._duties.ring:
            self._neighbours = self._wait(
                self._background.submit(partial(Neighbours, ring, rank, f"clusterd/{joined}"))
            )
        self._peers.maximum(0)  # nobody reads the pod's memory any more
        names = {part.name for part in (*self._duties.written, *self._duties.received)}
        memory.keep_only(restored.step if restored and ranks[rank].copies else None, names)
        table.joined, table.differs = joined, any(each.differs for each in ranks)
        if restored is None or any(p.is_large and p.kind in restored.values for p in self._parts):
            self._unchanged = None
        self._reset(restored.step if restored else -1)
        return restored

    def _fetch(self, ranks: Sequence[Holdings], choice: placement.Choice) -> Restored:
        rank, step, received = dist.get_rank(), choice.step, {}
        for name, needy in placement.missing(ranks, choice).items():
            source, buffer = choice.holders[name][0], None
            if rank == source and (buffer := self._memory.read((name, step))) is None:
                buffer = Packed(self._capture(name.partition("/")[0])).to_buffer()
            buffer = self._peers.broadcast(source, buffer, rank in needy)
            if rank in needy:
                received[name] = buffer
        values = {}
        for part in self._parts:
            if (key := (choice.names[part], step)) not in ranks[rank].unchanged:
                buffer = received.pop(key[0]) if key[0] in received else self._memory.read(key)
                assert buffer is not None
                values[part.kind] = unpack(buffer, self._peers.device, self._meshes)
        return Restored(step, values)

    def restore_alone(self) -> Restored | None:
        """After `stop`: the newest state in this pod that all ranks are known to have reached."""
        unchanged = self._unchanged_keys()
        for step in sorted({step for _, step in self._memory.own_keys()}, reverse=True):
            wanted = [part for part in self._parts if (part.name, step) not in unchanged]
            found = {part.kind: self._memory.read((part.name, step)) for part in wanted}
            buffers = {kind: buffer for kind, buffer in found.items() if buffer is not None}
            if step <= self._confirmed and len(buffers) == len(wanted):
                if any(part.is_large for part in wanted):
                    self._unchanged = None
                read = partial(unpack, device=self._peers.device, meshes=self._meshes)
                return Restored(step, {kind: read(buffer) for kind, buffer in buffers.items()})
        return None

    def _read_vote(self) -> None:
        if ballot := self._ballot:
            step, row, work = ballot
            work.wait()
            vote = _Vote(*row.tolist())
            self._synchronize()
            self._vote, self._confirmed, self._ballot = vote, step, None
            self._memory.table.differs |= vote.checksum != -vote.negated_checksum

    def note_halt(self) -> None:
        """Call this before the group is aborted: after that a collective may only seem to end."""
        if (ballot := self._ballot) and ballot[2].is_completed():
            if self._peers.device.type != "cpu":
                self._confirmed = ballot[0]  # to read it might mean to wait behind a hang
                return
            with contextlib.suppress(RuntimeError):
                self._read_vote()

    def _synchronize(self) -> None:
        if (device := self._peers.device).type != "cpu":
            torch.get_device_module(device).current_stream(device).synchronize()
            self._peers.raise_if_halted()

    def begin(self, step: int, is_at_rest: bool = True) -> None:
        """Call this before each step. With gradients half summed, the state is not at rest."""
        if self._began:
            self._pace.steps.append(time.monotonic() - self._began)
            self._memory.table.trained = self._memory.table.joined
        self._began = time.monotonic()
        self.settle()
        self._read_vote()
        self._synchronize()
        checksum = self._copy(step) if is_at_rest else 0
        if self._sent.done():
            self._await_copies()
        wishes = self.wants_save, self._pace.every, self._lacks_room, self._is_heavy
        vote = _Vote(*wishes, checksum, -checksum, -self._complete)
        row = torch.tensor(vote, dtype=torch.int64, device=self._peers.device)
        self._ballot = step, row, dist.all_reduce(row, dist.ReduceOp.MAX, async_op=True)

    def _await_copies(self) -> None:
        self._wait(self._copied)
        self._wait(self._sent)
        self._complete = max(self._full_steps, default=self._complete)

    def _copy(self, step: int) -> int:
        self._unchanged = (step, self._version()) if self.in_place else None
        last = max(self._full_steps, default=None)
        is_full = self.every > 0 and (last is None or step - last >= self.every)
        is_each_step = self.in_place and not (self._vote.is_heavy and self.every)
        if not (is_full or is_each_step):
            return 0
        began, safe = time.thread_time(), -self._vote.negated_complete
        kept = {safe, *(each for each in self._full_steps if each >= safe)}
        recent = kept | set(self._steps[-2:] if is_each_step else ())
        small, checksum = self._copy_small(step, recent)
        self._await_copies()
        self._steps = [*self._steps[-1:], step]
        if is_full:
            if last is not None:
                self._pace.stalls.append(self._stall)
            self._full_steps = [*sorted(kept & set(self._full_steps)), step]
            began = time.thread_time() if is_each_step else began  # only what could be saved
            self._copy_large(step, kept)
            self._stall = time.thread_time() - began
        if self._neighbours:
            exchange = partial(self._exchange, step, is_full, kept, recent, small, self._copied)
            self._sent = self._background.submit(exchange)
        return checksum

    def _copy_small(self, step: int, kept: Collection[int]) -> tuple[dict[Part, torch.Tensor], int]:
        buffers, checksum = {}, 0
        for part in (each for each in self._duties.written if not each.is_large):
            pack = Packed(self._capture(part.kind))
            buffers[part] = self._write(part, step, pack, kept)
            if not (self.differs or part.kind in self._interchangeable):
                checksum += pack.checksum(buffers[part])
        self._is_heavy = sum(map(len, buffers.values())) > _HEAVY
        return buffers, checksum

    def _write(
        self, part: Part, step: int, pack: Packed, kept: Collection[int], version: int | None = None
    ) -> torch.Tensor:
        index, buffer = self._memory.reserve(part.name, pack.size, kept)
        pack.write(buffer)
        if version not in (None, self._version()):
            self._may_change_early = True  # not only in the update, so later copies cannot wait
            return buffer[:0]
        self._memory.commit(index, step, pack.size)
        return buffer[: pack.size]

    def _has_room(self, size: int) -> bool:
        """Takes it that the pod's other ranks, and the neighbour, have as much."""
        if size > self._checked_size and self._chosen_every is None:
            writers = 1 if self.in_place else self._memory.local_ranks
            sides = 1 + any(part.is_large for part in self._duties.received)
            self._checked_size = size
            self._lacks_room = size * _COPIES * writers * sides > self._memory.room
        return not self._lacks_room

    def _copy_large(self, step: int, kept: Collection[int]) -> None:
        parts = (part for part in self._duties.written if part.is_large)
        packs = {part: self._packers[part].pack(self._capture(part.kind)) for part in parts}
        size, device = sum(pack.size for pack in packs.values()), self._peers.device
        is_beside = size > _LIGHT and not self._may_change_early
        packs, version = packs if self._has_room(size) else {}, self._version()

        def write() -> dict[Part, torch.Tensor]:
            return {p: self._write(p, step, pack, kept, version) for p, pack in packs.items()}

        def write_beside() -> dict[Part, torch.Tensor]:
            module, began = torch.get_device_module(device), time.thread_time()
            with module.stream(None if device.type == "cpu" else module.Stream(device)):
                buffers = write()
            self._copy_seconds = time.thread_time() - began
            return buffers

        self._copied = self._background.submit(write_beside) if is_beside else done(write())

    def _exchange(
        self,
        step: int,
        is_full: bool,
        kept: Collection[int],
        recent: Collection[int],
        small: dict[Part, torch.Tensor],
        large: Future[dict[Part, torch.Tensor]],
    ) -> None:
        neighbours, began, reserved = self._neighbours, time.monotonic(), []
        if neighbours is None:
            return

        def place(part: Part, size: int) -> torch.Tensor:
            index, buffer = self._memory.reserve(part.name, size, kept if part.is_large else recent)
            reserved.append((index, size))
            return buffer[:size]

        buffers = small | (large.result() if is_full else {})
        nothing = torch.empty(0, dtype=torch.uint8)
        sent = [buffers.get(p, nothing) for p in self._duties.sent if is_full or not p.is_large]
        places = [partial(place, p) for p in self._duties.received if is_full or not p.is_large]
        neighbours.exchange(sent, places)
        for index, size in reserved if neighbours is self._neighbours else ():
            self._memory.commit(index, step, size)
        if is_full and (self._is_heavy or not self.in_place):  # or else it is needed anyway
            self._pace.transfers.append(time.monotonic() - began)

    def settle(self) -> None:
        """Returns once the large parts may change. Every optimiser calls this before its update."""
        self._unchanged = None
        if not self._copied.done():
            began = time.monotonic()
            self._copied.result()
            # On a busy host the rest of the wait is for other processes.
            self._stall += min(time.monotonic() - began, self._copy_seconds)

    def stop(self, patience: float = 1) -> None:
        """Ends the work for a group, whatever has become of the neighbour."""
        concurrent.futures.wait([self._copied])
        concurrent.futures.wait([self._sent], timeout=patience)
        self._background.close()
        self._background, self._neighbours, self._ballot = Background("copies"), None, None

    def finish(self) -> None:
        """Waits for what is under way, as a process must before it ends."""
        self._read_vote()
        self._await_copies()

    def forget(self) -> None:
        """Gives up all copies, so that the job goes back to its checkpoint."""
        self.finish()
        self._memory.keep_only(None)
        self._unchanged = None
