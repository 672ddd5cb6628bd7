"""How a job wants its faults handled. `clusterd.workloads` parses it from labels."""

from enum import StrEnum

from clusterd.core.model.faults import Level
from clusterd.core.model.values import Value


class Strategy(StrEnum):
    """A way to recover a job's processes, cheapest first."""

    RETRY = "retry"
    IN_PLACE = "recover-in-place"
    RECOVER = "recover"
    SCALE_IN = "downgrade"
    DUMP = "dump"
    EXIT = "exit"
    # These are never configured: they end a flow.
    SCALE_OUT = "upgrade"
    MIGRATE = "migration"
    CONTINUE = "continue"


class Eviction(StrEnum):
    OFF = "off"
    GRACE = "grace"
    FORCE = "force"


class SubHealth(StrEnum):
    IGNORE = "ignore"
    GRACE_EXIT = "graceExit"
    FORCE_EXIT = "forceExit"
    HOT_SWITCH = "hotSwitch"


class Success(StrEnum):
    ANY_POD = "any-pod"
    ALL_PODS = "all-pods"
    NEVER = "never"  # a service


class FaultFilter(Value, frozen=True):
    """Suppresses the faults of one code, or else of one level, for a while."""

    seconds: float
    code: str | None = None
    level: Level | None = None
    of_switch: bool | None = None  # for a level that only switches, or only devices, spell so


class Policy(Value, frozen=True):
    framework: str = ""

    process_recovery: bool = False
    strategies: frozenset[Strategy] = frozenset()  # `exit` is implied
    replacement_timeout: float = 270
    sub_health: SubHealth = SubHealth.IGNORE
    platform_driven: bool = False
    filters: tuple[FaultFilter, ...] = ()
    filters_need_subscriber: bool = False

    # Whether the cluster's protection covers it. None if MindCluster's labels decide instead.
    protected: bool | None = None
    eviction: Eviction = Eviction.OFF
    pod_rescheduling: bool = False
    never_widen: bool = False
    retries: int = 0  # `fault-retry-times`
    restart_limit: int | None = None
    restart_limit_name: str = "backoffLimit"
    pods_per_super_pod: int = 0  # of a logical super pod; 0 if the job has none
    rack_blocks: bool = False

    # What the job's own controller does.
    success: Success = Success.ALL_PODS
    is_gang: bool = True  # its pods cannot go on without one another
    restarts_job_on_failure: bool = False
    restarts_job_on_eviction: bool = False

    def uses(self, strategy: Strategy) -> bool:
        return self.process_recovery and strategy in self.strategies
