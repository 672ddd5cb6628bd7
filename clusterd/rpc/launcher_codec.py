"""Translates launchers' messages to and from the core's. A malformed one raises ValueError."""

import re
from bisect import bisect_left
from functools import lru_cache

from msgspec.structs import replace

from clusterd.bounds import clean_text
from clusterd.core.model.policy import Strategy
from clusterd.drivers.launcher.protocol import (
    Launcher,
    LauncherStatus,
    OrderKind,
    Orders,
    Rank,
    RankState,
)
from clusterd.wire import launch_pb2 as wire

MAX_PODS = 20_000
MAX_RANKS_PER_POD = 256
MAX_STACK_LINES = 80
MAX_TEXT = 300
MAX_COUNT = 2**53
MAX_SECONDS = 10**7

_NAME = re.compile(r"[A-Za-z0-9][\w.:%-]{0,252}", re.ASCII)
_ADDRESS = re.compile(r"[A-Za-z0-9:][\w.:%-]{0,252}", re.ASCII)


def job_of(identity: wire.LauncherIdentity) -> str:
    return _name(identity.job, "job id")


class OrderMessages:
    """Words one job's orders for each of its launchers. What they share is built only once."""

    def __init__(self, orders: Orders | None) -> None:
        self.orders = orders = orders or Orders(OrderKind.WAIT)
        self._shared = wire.LauncherOrders(
            kind=wire.LauncherOrders.Kind.Value(orders.kind.name),
            pods=len(orders.members),
            peer_is_absent=orders.peer_is_absent,
            generation=orders.generation,
            reason=orders.reason,
            store_address=orders.store[0],
            store_port=orders.store[1],
            keep_processes=orders.keep_processes,
            saver=orders.saver,
            succeeded=orders.succeeded,
            max_restarts=min(orders.max_restarts, 2**32 - 1),
            save_first=orders.save_first,
            requeue=orders.requeue,
        ).SerializeToString()

    def to(self, launcher: Launcher) -> wire.LauncherOrders:
        orders, message = self.orders, wire.LauncherOrders.FromString(self._shared)
        if (pod_rank := orders.members.get(launcher.id)) is None:
            pod_rank = launcher.pod_rank
            if orders.kind is OrderKind.RUN:
                return wire.LauncherOrders(kind=wire.LauncherOrders.WAIT, pod_rank=pod_rank)
            if orders.kind is OrderKind.SAVE:
                # A rank of its last generation may have the saver's number.
                message.kind = wire.LauncherOrders.HALT
        message.pod_rank = pod_rank
        if launcher.id in orders.own_reasons:
            message.reason = orders.own_reasons[launcher.id]
        if not pod_rank:
            message.notice = orders.notice
        start = bisect_left(orders.replace, pod_rank * launcher.ranks_per_pod)
        end = bisect_left(orders.replace, (pod_rank + 1) * launcher.ranks_per_pod)
        if start < end:
            message.replace.extend(orders.replace[start:end])
        return message


def read_launcher(identity: wire.LauncherIdentity) -> Launcher:
    if not identity.pod_rank < identity.pods <= MAX_PODS:
        raise ValueError(f"the pod's rank must be below the number of pods, at most {MAX_PODS}")
    least, most = identity.min_pods, identity.max_pods
    if (least or most) and not 0 < least <= identity.pods <= most <= MAX_PODS:
        raise ValueError(f"the number of pods must be within MIN:MAX, from 1 to {MAX_PODS}")
    if not 0 < identity.ranks_per_pod <= MAX_RANKS_PER_POD:
        raise ValueError(f"a pod has 1 to {MAX_RANKS_PER_POD} ranks")
    if len(identity.devices) > MAX_RANKS_PER_POD:
        raise ValueError(f"a pod has at most {MAX_RANKS_PER_POD} devices")
    return Launcher(
        _name(identity.launcher, "launcher id"),
        identity.pod_rank,
        identity.pods,
        identity.ranks_per_pod,
        _name(identity.address, "address", _ADDRESS),
        identity.max_restarts if identity.HasField("max_restarts") else None,
        _name(identity.job_name, "job name"),
        _name(identity.node, "node name"),
        tuple(_name(device, "device id") for device in identity.devices),
        frozenset(Strategy(_name(word, "strategy")) for word in identity.strategies),
        (least, most) if least < most else None,
        identity.any_rank or bool(identity.step),
        _seconds(identity.last_call) if identity.HasField("last_call") else None,
        _name(identity.step, "step") if identity.step else "",
        identity.attempt,
        identity.is_spare,
    )


def read_status(status: wire.LauncherStatus, launcher: Launcher) -> LauncherStatus:
    """Changes the message, which must not be read again."""
    if len(status.ranks) != (launcher.ranks_per_pod if status.generation else 0):
        raise ValueError("a status lists every rank of its pod, once a generation has started")
    if not 0 < status.port < 2**16:
        raise ValueError(f"{status.port} is not a port")
    port, step_seconds = status.port, _seconds(status.step_seconds)
    status.port = status.step_seconds = 0
    data = status.SerializeToString()
    rest = _decode_alike(data) if len(data) < 1024 else _decode(status)
    return replace(rest, port=port, step_seconds=step_seconds)


@lru_cache(maxsize=256)  # a job's launchers differ in little else
def _decode_alike(data: bytes) -> LauncherStatus:
    return _decode(wire.LauncherStatus.FromString(data))


def _decode(status: wire.LauncherStatus) -> LauncherStatus:
    return LauncherStatus(
        _count(status.generation),
        status.halted,
        status.leaving,
        status.port,
        _seconds(status.stalled_seconds),
        status.marks_steps,
        status.sharded,
        status.can_save,
        _count(status.first_step),
        status.step_seconds,
        tuple(map(_rank, status.ranks)),
        _count(status.skipped),
        why_restarts=_text(status.why_restarts),
        copy_every=_count(status.copy_every),
        source=_text(status.source),
        can_save_first=status.can_save_first,
        signal=_text(status.signal),
        saved_step=_count(status.saved_step) if status.HasField("saved_step") else None,
    )


def _rank(rank: wire.LauncherStatus.Rank) -> Rank:
    return Rank(
        RankState(_name(rank.state, "rank's state")),
        _count(rank.finished_steps),
        _count(rank.begun_steps),
        rank.holds_state,
        rank.exit_code,
        _text(rank.error),
        tuple(map(_text, rank.stack[-MAX_STACK_LINES:])),
        _text(rank.save_error) if rank.HasField("save_error") else None,
        _text(rank.waits_in),
        rank.may_be_working,
    )


def _name(value: str, what: str, form: re.Pattern[str] = _NAME) -> str:
    if not form.fullmatch(value):
        raise ValueError(f"{value[:80]!r} is no {what}: use letters, digits and any of . : _ -")
    return value


def _count(value: int) -> int:
    if value > MAX_COUNT:
        raise ValueError(f"{value} is too large a count")
    return value


def _seconds(value: float) -> float:
    if not 0 <= value <= MAX_SECONDS:  # NaN fails too
        raise ValueError(f"{value} is not a length of time")
    return value


def _text(value: str) -> str:
    return clean_text(value, MAX_TEXT)
