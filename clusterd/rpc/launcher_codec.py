"""Translates launchers' messages to and from the core's. A malformed one raises ValueError."""

import re
from bisect import bisect_left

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


def orders_message(orders: Orders | None, launcher: Launcher) -> wire.LauncherOrders:
    if orders is None or (orders.kind is OrderKind.RUN and launcher.id not in orders.members):
        orders = Orders(OrderKind.WAIT)
    kind, pod_rank = orders.kind, orders.members.get(launcher.id, launcher.pod_rank)
    if kind is OrderKind.SAVE and launcher.id not in orders.members:
        kind = OrderKind.HALT  # a rank of its last generation may have the saver's number
    start, end = (
        bisect_left(orders.replace, each * launcher.ranks_per_pod)
        for each in (pod_rank, pod_rank + 1)
    )
    return wire.LauncherOrders(
        kind=wire.LauncherOrders.Kind.Value(kind.name),
        pod_rank=pod_rank,
        pods=len(orders.members),
        peer_is_absent=orders.peer_is_absent,
        generation=orders.generation,
        reason=orders.own_reasons.get(launcher.id, orders.reason),
        store_address=orders.store[0],
        store_port=orders.store[1],
        keep_processes=orders.keep_processes,
        replace=orders.replace[start:end],
        saver=orders.saver,
        notice="" if pod_rank else orders.notice,
        succeeded=orders.succeeded,
        max_restarts=min(orders.max_restarts, 2**32 - 1),
        save_first=orders.save_first,
        requeue=orders.requeue,
    )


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
    if len(status.ranks) != (launcher.ranks_per_pod if status.generation else 0):
        raise ValueError("a status lists every rank of its pod, once a generation has started")
    if not 0 < status.port < 2**16:
        raise ValueError(f"{status.port} is not a port")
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
        _seconds(status.step_seconds),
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
