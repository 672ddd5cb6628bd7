"""The core's settings. Times are in seconds."""

from collections.abc import Callable
from enum import StrEnum

from clusterd.core.model.faults import Fault, FaultType, Wording
from clusterd.core.model.repairs import Executor, Step
from clusterd.core.model.values import Value


class Waits(Value, frozen=True):
    """Each is explained in docs/reference/settings.md."""

    pre_exit_wait: float = 10
    settle_window: float = 0
    in_place_delay: float = 8
    in_place_settle: float = 15
    in_place_list_hold: float = 5
    in_place_hiding: float = 60
    retry_report_wait: float = 10
    retry_hiding: float = 30
    route_convergence: float = 3
    signal_spacing: float = 2.2
    report_timeout: float = 900
    resumed_report_timeout: float = 60
    restart_wait: float = 20
    straggler_wait: float = 20
    reschedule_wait: float = 135
    running_distrust: float = 5
    original_pod_delay: float = 20
    memory_release_wait: float = 10
    rack_wait: float = 12
    platform_wait: float = 300
    backup_pod_wait: float = 60
    failure_settle: float = 1
    widen_to_super_pod: float = 6
    widen_to_job: float = 12
    grace_over_time: float = 900
    replacement_wait: float = 300
    recovery_wait: float = 300
    heartbeat_loss: float = 60
    not_ready_wait: float = 30
    boot_wait: float = 600
    client_return_wait: float = 30
    drain_wait: float = 3600
    reset_wait: float = 300
    reboot_wait: float = 1500
    verify_wait: float = 1800
    ticket_wait: float = 3600
    slow_node_wait: float = 60


class Relation(Value, frozen=True):
    """Blames the places of the `related` faults when `trigger` occurs anywhere in their job."""

    trigger: str
    related: tuple[str, ...]
    separates: bool  # else they are only sub-healthy


class CodeRules(Value, frozen=True):
    """The fault codes that rules single out. The core itself knows no vendor's code."""

    retryable: dict[str, FaultType] = {}
    companions: frozenset[str] = frozenset()  # side effects of a memory fault
    stress_test: frozenset[str] = frozenset()  # provoked by the test itself
    link_down: frozenset[str] = frozenset()  # these explain a network fault
    relations: tuple[Relation, ...] = ()
    windows: dict[str, float] = {}  # how long a related fault stays armed
    late_triggers: frozenset[str] = frozenset()  # may follow a fault that has already cleared


class RepeatPolicy(Value, frozen=True):
    """Isolates a device that fails `threshold` times within `window`."""

    threshold: int
    window: float
    release_after: float | None


class Rescheduling(StrEnum):
    OFF = "off"  # record what would be done
    AUTO = "auto"
    ON = "on"
    ALL = "all"  # as `auto`, and every job is protected unless it or its namespace refuses

    @property
    def yields_to_plugin(self) -> bool:
        return self in (Rescheduling.AUTO, Rescheduling.ALL)


class NodeCount(Value, frozen=True):
    """A number or a percentage of nodes. It never comes to less than one."""

    number: float
    percent: bool = False

    def of(self, fleet: int) -> int:
        return max(1, int(self.number * fleet / 100 if self.percent else self.number))


class Limits(Value, frozen=True):
    cap: NodeCount = NodeCount(10, percent=True)
    rate: NodeCount | None = None  # as the cap
    rate_window: float = 600
    probation: float = 7200  # doubled by each relapse; docs/reference/replay.md says why this long
    relapse_window: float = 86400
    flap_limit: int = 4


class RepairMode(StrEnum):
    OFF = "off"
    DRY_RUN = "dry-run"  # record what would be done
    ON = "on"


class Repairs(Value, frozen=True):
    mode: RepairMode = RepairMode.OFF
    at_once: NodeCount = NodeCount(1, percent=True)
    # By code, `<code>/<level>` or `<component>/<level>`. Others get a reset if their level asks.
    first_steps: dict[str, Step] = {}
    executors: dict[Step, Executor] = {}  # in place of the node's agent


class Slowness(Value, frozen=True):
    moves: bool = False  # every job that may be rescheduled, whatever its subHealthyStrategy
    # The meanings of the codes that explain a slow rank, and slow communication.
    of_work: dict[str, str] = {}
    of_links: dict[str, str] = {}
    of_nodes: frozenset[str] = frozenset()  # the codes by which a reporter calls a node slow


class Capabilities(Value, frozen=True):
    """What a platform does. The core makes up for what it does not."""

    runs_pods: bool = True  # it reports nodes, jobs and pods, and carries out writes
    has_controllers: bool = True  # each job has a controller, which restarts and ends it
    withholds_devices: bool = False  # it can keep pods off one device, and not just a whole node


NO_PLATFORM = Capabilities(runs_pods=False)


class Config(Value, frozen=True):
    waits: Waits = Waits()
    codes: CodeRules = CodeRules()
    rescheduling: Rescheduling = Rescheduling.OFF
    platform: Capabilities = Capabilities()
    limits: Limits = Limits()
    repairs: Repairs = Repairs()
    wording: Callable[[Fault], Wording] = Wording.plain  # the core knows no vendor's code
    slowness: Slowness = Slowness()
