"""Sends signals in order and spaced out, and repeats them only to a client that drops repeats."""

from collections.abc import Iterable
from hashlib import blake2b

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.incidents import EntryKind
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job
from clusterd.core.prose import listing

from .messages import Send
from .signals import Signal, SignalKind
from .state import Recovery, is_original, is_taskd, state_of, stream_of

# TaskD looks at its latest signal once a second at worst, and may need two looks for one.
# Nothing is lost if it overlooks one of these, or they take another way.
_MAY_BE_OVERLOOKED = (SignalKind.PRE_EXIT, SignalKind.HOLD_STARTS, SignalKind.RELEASE_STARTS)
_LEAST_SPACING = 0.3
_CARRY_ON = (SignalKind.GLOBAL, SignalKind.STRATEGY, SignalKind.CLOSING_EXIT, SignalKind.PRE_EXIT)
# A stream that outlives a signal by this much has delivered it, or a ping would have failed.
_DELIVERED_AFTER = 70


def new_id(cx: Context, job: Job) -> str:
    state_of(job).signal_ids += 1
    digest = blake2b(f"{job.id}/{state_of(job).signal_ids}".encode(), digest_size=16).hexdigest()
    return f"{int(cx.now * 1e9):X}-{digest.upper()}"


def tell(job: Job, signal: Signal) -> None:
    state_of(job).mailbox.queue.append(signal)


def withdraw_question(job: Job) -> None:
    mailbox = state_of(job).mailbox
    mailbox.queue = [signal for signal in mailbox.queue if signal != mailbox.question]
    mailbox.question, mailbox.question_written = None, False


def ask(job: Job, signal: Signal) -> None:
    """Sends a signal that a report will answer."""
    withdraw_question(job)
    tell(job, signal)
    state_of(job).mailbox.question = signal


def empty(job: Job) -> None:
    """Drops the queued signals that belong to the flow."""
    withdraw_question(job)
    mailbox = state_of(job).mailbox
    mailbox.queue = [signal for signal in mailbox.queue if signal == mailbox.release]


def set_release(job: Job, signal: Signal | None) -> None:
    """Sets the signal that lets processes start. No report answers it, so it is repeated."""
    discard(job, SignalKind.RELEASE_STARTS)
    state_of(job).mailbox.release = signal
    if signal:
        tell(job, signal)


def _outline(signal: Signal) -> Signal:
    return Signal(signal.kind, signal.id, strategy=signal.strategy)


def note_answer(job: Job) -> None:
    mailbox = state_of(job).mailbox
    if mailbox.question and mailbox.last == _outline(mailbox.question):
        mailbox.last_answered = True
        mailbox.release = mailbox.release if mailbox.release in mailbox.queue else None


def discard(job: Job, kind: SignalKind) -> None:
    mailbox = state_of(job).mailbox
    mailbox.queue = [signal for signal in mailbox.queue if signal.kind is not kind]


def ask_again(job: Job) -> None:
    """Repeats the latest signal only, since clients recognise no older one as a repeat."""
    mailbox = state_of(job).mailbox
    question, last = mailbox.question, mailbox.last
    if question and question not in mailbox.queue and last == _outline(question):
        mailbox.queue.insert(0, question)
    if mailbox.ending and not mailbox.queue:
        tell(job, mailbox.ending)
    if last and last.kind is SignalKind.BLANK:
        mailbox.last = replace(last, kind=SignalKind.STOP)  # so that it goes again


def forget_client(job: Job) -> None:
    mailbox = state_of(job).mailbox
    mailbox.ending, mailbox.stop_is_open = None, False
    set_release(job, None)


def can_take_orders(job: Job, pod_rank: int) -> bool:
    """Returns False for a pod that has ended: TaskD would pass its order to the successor."""
    pod = job.roster.at(pod_rank)
    return is_original(job, pod_rank) and pod is not None and (pod.is_live or not is_taskd(job))


def _as_of_now(job: Job, signal: Signal) -> Signal | None:
    """Drops replaced pods from a signal, so that no order to exit reaches a successor."""
    pre_exit, flow = signal.kind is SignalKind.PRE_EXIT, state_of(job).flow
    if not (pre_exit or signal.ends_pods or signal.strategy is Strategy.RECOVER):
        return signal
    if signal.strategy is Strategy.EXIT:
        pods = tuple(rank for rank in signal.pods if not _is_replaced(job, rank))
        return replace(signal, pods=pods) if pods else Signal(SignalKind.KILL, signal.id)
    spared = flow.dismissed if pre_exit and isinstance(flow, Recovery) else ()
    pods = tuple(r for r in signal.pods if r not in spared and can_take_orders(job, r))
    return None if pre_exit and not pods else replace(signal, pods=pods)


def _is_replaced(job: Job, pod_rank: int) -> bool:
    return pod_rank in state_of(job).faults.pods and not is_original(job, pod_rank)


def name_pods(job: Job, pod_ranks: Iterable[int]) -> str:
    faulty = state_of(job).faults.pods
    pods = ((rank, faulty.get(rank) or job.roster.at(rank)) for rank in pod_ranks)
    return listing("pod", (pod.name if pod else f"of rank {rank}" for rank, pod in pods))


def _describe(job: Job, signal: Signal) -> str:
    ranks = f" for {listing('rank', (rank for rank, _ in signal.ranks))}" if signal.ranks else ""
    pods = f", naming {name_pods(job, signal.pods)}" if signal.pods else ""
    return f"sent {signal.strategy or signal.kind}{ranks}{pods}"


def _is_due(cx: Context, job: Job, queued: Signal) -> bool:
    """Returns whether the client has had time to read the last signal. It keeps only one."""
    mailbox, spacing = state_of(job).mailbox, cx.waits.signal_spacing
    if mailbox.last is None or (mailbox.last_answered and queued.kind is not SignalKind.PRE_EXIT):
        return True
    may_replace = mailbox.last.kind in _MAY_BE_OVERLOOKED or mailbox.last == _outline(queued)
    if may_replace or mailbox.last_answered or not is_taskd(job):
        spacing = min(spacing, _LEAST_SPACING)
    return cx.reached(mailbox.last_at + spacing)


def _send(cx: Context, job: Job, signal: Signal) -> None:
    mailbox = state_of(job).mailbox
    mailbox.last = _outline(signal)
    mailbox.last_at, mailbox.last_answered = cx.now, False
    if signal.kind in (SignalKind.STOP, SignalKind.PAUSE, *_CARRY_ON):
        mailbox.stop_is_open = signal.kind not in _CARRY_ON
    ends = signal.kind is SignalKind.KILL or signal.strategy is Strategy.EXIT
    if is_taskd(job) and signal.kind is not SignalKind.BLANK:
        mailbox.ending = signal if ends else None
    cx.effects.append(Send(job.id, signal))
    cx.log(EntryKind.SIGNAL, _describe(job, signal), job)


def deliver(cx: Context, job: Job) -> None:
    mailbox = state_of(job).mailbox
    while (
        mailbox.queue
        and stream_of(job) is not None
        and _is_due(cx, job, queued := mailbox.queue[0])
    ):
        signal = queued if queued == mailbox.ending else _as_of_now(job, queued)
        is_deaf = is_taskd(job) and mailbox.stop_is_open
        is_woken = mailbox.last is not None and mailbox.last.kind is SignalKind.BLANK
        if signal and signal.kind is SignalKind.KILL and is_deaf and not is_woken:
            _send(cx, job, Signal(SignalKind.BLANK, signal.id))
            continue
        del mailbox.queue[0]
        if signal:
            mailbox.question_written |= queued == mailbox.question
            _send(cx, job, signal)
    is_heard = mailbox.ending and stream_of(job) is not None and not mailbox.queue
    if is_heard and cx.reached(mailbox.last_at + _DELIVERED_AFTER):
        mailbox.ending = None
