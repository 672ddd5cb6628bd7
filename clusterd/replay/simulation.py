"""One run of a trace under one set of settings."""

from collections import defaultdict
from dataclasses import dataclass

from msgspec.structs import replace

from clusterd import drivers
from clusterd.core.model import events
from clusterd.core.model.config import Capabilities, Config, Rescheduling
from clusterd.core.model.effects import Effect, IncidentChanged, NodeChanged, Write
from clusterd.core.model.faults import Fault, Report
from clusterd.core.model.incidents import FaultSpan
from clusterd.core.model.nodes import NodeFacts, NodePhase, NodeView
from clusterd.core.model.records import Changes, Snapshot
from clusterd.core.prose import duration
from clusterd.core.step import Core
from clusterd.replay.trace import Trace
from clusterd.replay.workload import Workload
from clusterd.times import DAY

# The core takes a time of 0 for none.
_EPOCH = 1e9


@dataclass(frozen=True)
class Scene:
    """The assumptions about the cluster that a trace does not record."""

    nodes: int
    job_size: int
    release_after: float

    def assumptions(self) -> list[str]:
        return [
            "The server acts as with --reschedule on, and hears of each fault at once.",
            f"Jobs are invented. Each has {self.job_size} nodes and runs for ever; a new one "
            "starts whenever that many are free, so the cluster is always full.",
            "A deleted pod is replaced at once, on the node that became free last. A job that "
            "finds no node waits for one.",
            f"An operator releases a flapping node after {duration(self.release_after)} "
            "without a fault, and does nothing else.",
            "Isolation changes no fault: an idle node fails as the recorded one did.",
        ]


@dataclass
class Outcome:
    isolations: int = 0
    isolations_refused: int = 0  # by the cap or the rate
    relapses_caught: int = 0  # faults of a healed node that was still withheld
    operator_releases: int = 0
    node_hours_withheld: float = 0
    healthy_node_hours_withheld: float = 0
    jobs_interrupted: int = 0


class _Run:
    def __init__(self, trace: Trace, config: Config, scene: Scene, start: float) -> None:
        self.outcome, self._scene, self._now = Outcome(), scene, start
        config = replace(config, rescheduling=Rescheduling.ON, platform=Capabilities())
        self._core = Core(config, drivers.find(), Snapshot(), start)
        devices = {span.fault.device for span in trace.spans if span.fault.device} or {"0"}
        self._workload = Workload(scene.job_size, tuple(sorted(devices)))
        self._faults: dict[str, dict[int, Fault]] = defaultdict(dict)
        self._views: dict[str, NodeView] = {}
        self._withheld: set[str] = set()
        self._releases: dict[str, float] = {}
        self._last_incident = 0
        sound = [f"\0{number}" for number in range(scene.nodes - len(trace.nodes))]
        seen = [events.NodeSeen(name, NodeFacts()) for name in (*trace.nodes, *sound)]
        self._post(*seen, events.Synced())

    def _is_faulty(self, node: str) -> bool:
        return any(fault.level.withholds for fault in self._faults[node].values())

    def change(self, index: int, span: FaultSpan, starts: bool) -> None:
        node, faults = span.node, self._faults[span.node]
        if starts:
            healed = node in self._withheld and not self._is_faulty(node)
            self.outcome.relapses_caught += healed and span.fault.level.withholds
            faults[index] = replace(span.fault, since=self._now)
        else:
            del faults[index]
        mildest_first = sorted(faults.values(), key=lambda fault: fault.level.severity)
        report = Report(tuple({fault.key: fault for fault in mildest_first}.values()))
        self._post(events.FaultsReported(node, "trace", report))

    def wait_until(self, end: float) -> None:
        while (due := min([self._core.next_deadline, *self._releases.values()])) <= end:
            self._pass_time(due)
            nodes = [node for node, at in self._releases.items() if at <= due]
            self.outcome.operator_releases += len(nodes)
            for node in nodes:
                del self._releases[node]
            self._post(*(events.Release("replay", "", node) for node in nodes))
        self._pass_time(end)

    def _pass_time(self, until: float) -> None:
        hours, self._now = max(0, until - self._now) / 3600, max(self._now, until)
        self.outcome.node_hours_withheld += hours * len(self._withheld)
        healthy = sum(not self._is_faulty(node) for node in self._withheld)
        self.outcome.healthy_node_hours_withheld += hours * healthy

    def _post(self, *first: events.Event) -> None:
        batch = list(first)
        while True:
            output = self._core.step(batch, self._now)
            if output.errors:
                raise output.errors[0]
            emptied = Changes()  # nothing is stored
            for rows in emptied.__struct_fields__:
                setattr(self._core.changes, rows, getattr(emptied, rows))
            batch = []
            for effect in output.effects:
                self._count(effect)
                if isinstance(effect, Write):
                    batch.append(events.Written(effect))
                batch += self._workload.hear(effect)
            batch += self._workload.schedule()
            if not batch:
                return

    def _count(self, effect: Effect) -> None:
        if isinstance(effect, NodeChanged):
            self._count_node(effect.node)
        elif isinstance(effect, IncidentChanged) and effect.incident.id > self._last_incident:
            self._last_incident = effect.incident.id
            self.outcome.jobs_interrupted += bool(effect.incident.job)

    def _count_node(self, node: NodeView) -> None:
        before, self._views[node.name] = self._views.get(node.name, node), node
        self.outcome.isolations += before.lifecycle.in_service and not node.lifecycle.in_service
        self.outcome.isolations_refused += bool(node.refusal and not before.refusal)
        (self._withheld.discard if node.takes_pods else self._withheld.add)(node.name)
        if node.lifecycle.phase is NodePhase.NEEDS_OPERATOR and not self._is_faulty(node.name):
            self._releases.setdefault(node.name, self._now + self._scene.release_after)
        else:
            self._releases.pop(node.name, None)


def simulate(trace: Trace, config: Config, scene: Scene) -> Outcome:
    """Runs the trace, from its first recorded event to its last."""
    steps = trace.steps()
    shift = _EPOCH - steps[0][0]
    run = _Run(trace, config, scene, _EPOCH - DAY)
    for at, starts, index in steps:
        run.wait_until(at + shift)
        run.change(index, trace.spans[index], starts)
    outcome = run.outcome
    outcome.node_hours_withheld = round(outcome.node_hours_withheld, 1)
    outcome.healthy_node_hours_withheld = round(outcome.healthy_node_hours_withheld, 1)
    return outcome
