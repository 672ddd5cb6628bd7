"""The signals that the client gets, and the results that it reports."""

from enum import StrEnum

from clusterd.core.model.faults import RankFaults
from clusterd.core.model.policy import Strategy
from clusterd.core.model.values import Value


class SignalKind(StrEnum):
    PRE_EXIT = "pre-exit"
    STOP = "stop"
    GLOBAL = "global"
    STRATEGY = "strategy"
    CLOSING_EXIT = "closing-exit"
    SAVE = "save"
    KILL = "kill"
    BLANK = "blank"  # a strategy signal with no strategy: until one, TaskD is deaf to a kill
    ISOLATE = "isolate"
    SWITCH_PREPARE = "switch-prepare"
    SWITCH_BACKUP_UP = "switch-backup-up"
    SWITCH_CANCEL = "switch-cancel"
    PAUSE = "pause"
    HOLD_STARTS = "hold-starts"
    RELEASE_STARTS = "release-starts"


class Signal(Value, frozen=True):
    kind: SignalKind
    id: str
    ranks: RankFaults = ()
    pods: tuple[int, ...] = ()
    strategy: Strategy | None = None
    ends_pods: bool = False  # it carries the order for `pods` to exit
    timeout: int = 0


def as_named(strategy: Strategy) -> Strategy:
    """Clients have no name of their own for a restart in place."""
    return Strategy.RECOVER if strategy is Strategy.IN_PLACE else strategy


class Result(StrEnum):
    """How a step went, according to the client."""

    OK = "ok"
    NEVER_STARTED = "never-started"  # there was no training to stop
    CAN_RECOVER = "can-recover"
    CAN_DUMP = "can-dump"
    MUST_EXIT = "must-exit"
    ISOLATING = "isolating"  # a scale-in names the ranks that it gives up
    FAILED = "failed"


class StressVerdict(StrEnum):
    PASSED = "passed"
    NOT_RUN = "not-run"
    TIMED_OUT = "timed-out"
    VOLTAGE_NOT_RESTORED = "voltage-not-restored"
    FAULT_FOUND = "fault-found"


class StressResult(Value, frozen=True):
    free_texts = ("operation", "detail")
    rank: int
    operation: str
    verdict: StressVerdict
    detail: str = ""
