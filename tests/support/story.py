"""The real core with a clock that the test moves, for tests that read like a story.

    story = Story(rescheduling=Rescheduling.ON, widen_to_job=3)
    job = story.job(pods=2, devices=8, strategies="retry,recover", eviction=Eviction.FORCE)
    job.connect()
    story.fault("node-1", "3")
    story.wait(10)
    assert job.heard() == ["pre-exit ranks=11 pods=1"]

Pod `train-N` has rank N and starts on `node-N`. The platform does nothing of its own accord: a
write is acknowledged, but a pod goes only when the test says so.
"""

from itertools import count, groupby

from msgspec.structs import replace

from clusterd import drivers
from clusterd.core.model import effects, events
from clusterd.core.model.config import Config, Waits
from clusterd.core.model.faults import Fault, FaultType, Level, Part, Report
from clusterd.core.model.nodes import NodeFacts
from clusterd.core.model.pods import JobSpec, Pod, PodPhase
from clusterd.core.model.policy import Policy, Strategy
from clusterd.core.model.records import Snapshot
from clusterd.core.step import Core
from clusterd.drivers.mindcluster import messages
from clusterd.drivers.mindcluster.signals import Result
from clusterd.engine import backlog
from tests.support.json_store import JsonStore

START = 1_800_000_000.0
PLUGIN = "device-plugin"


def _runs(numbers):
    """8, 9, 10, 12 as `8-10,12`."""
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    return ",".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)


def brief(signal):
    """`stop ranks=9:memory`, `recover ranks=8-15 pods=1`, `closing-exit pods=1`."""
    words = [signal.strategy if signal.kind == "strategy" else signal.kind]
    if signal.ranks:
        kinds = sorted({kind.name.lower() for _, kind in signal.ranks})
        suffix = "" if kinds == ["other"] else f":{'+'.join(kinds)}"
        words.append(f"ranks={_runs(rank for rank, _ in signal.ranks)}{suffix}")
    if signal.pods:
        words.append(f"pods={_runs(signal.pods)}")
    return " ".join(words)


def strategies_in(text):
    return frozenset(Strategy(name) for name in text.split(",") if name)


class Story:
    def __init__(self, **settings):
        """Each setting is a field of `Config` or of `Waits`."""
        settings.setdefault("signal_spacing", 0.3)  # enough for a TaskD that looks every 100 ms
        settings.setdefault("recovery_wait", 0)  # tests/core/test_recovered.py has the real one
        waits = {name: settings.pop(name) for name in Waits.__struct_fields__ if name in settings}
        self.config = Config(waits=Waits(**waits), **settings)
        self.now = START
        self.effects = []  # all of them, oldest first
        self.acknowledges_writes, self.expects_errors = True, False
        self.spans = {}  # the history of faults, as stored
        self.stores_late_rows = True  # False leaves nodes and pods unstored, as in a sudden crash
        self._store = JsonStore()
        self._platform = {}  # the latest observation of each thing that is there
        self._taken = set()
        self.core = Core(self.config, drivers.find(), Snapshot(), self.now)
        self.post(events.Synced())

    def post(self, *batch):
        """One step of the core. Returns the reply to the last event."""
        for event in batch:
            self._remember(event)
        output = self.core.step(batch, self.now)
        if output.errors and not self.expects_errors:
            raise output.errors[0]
        changes = self.core.changes
        if changes.urgent or self.stores_late_rows:
            rows = backlog.next_commit(changes, 10**9 * self.stores_late_rows)
            self._store.commit(rows)
            self.spans = {key: span for key, span in (self.spans | rows.spans).items() if span}
            backlog.remove(changes, rows)
        self.effects += output.effects
        writes = [effect for effect in output.effects if isinstance(effect, effects.Write)]
        if writes and self.acknowledges_writes:
            self.post(*(events.Written(write) for write in writes))
        return output.replies[-1] if batch else None

    def _remember(self, event):
        match event:
            case events.NodeSeen(name=name):
                self._platform["node", name] = event
            case events.JobSeen(spec=spec):
                self._platform["job", spec.id] = event
            case events.PodSeen(pod=pod):
                self._platform["pod", pod.uid] = event
            case events.FaultsReported(node=node, source=source):
                self._platform["report", node, source] = event
            case events.NodeGone(name=name):
                self._platform.pop(("node", name), None)
            case events.JobGone(job=job):
                self._platform.pop(("job", job), None)
            case events.PodGone(uid=uid):
                self._platform.pop(("pod", uid), None)

    def wait(self, seconds):
        end = self.now + seconds
        while (deadline := self.core.next_deadline) <= end:
            self.now = max(self.now, deadline)
            self.post()
        self.now = end

    def set_clock(self, step):
        self.core.set_clock(self.now, self.now + step)
        self.now += step
        self.post()

    def restart(self, downtime=0, meanwhile=()):
        """A new server on what was committed. Streams and agents do not come back by themselves.

        `meanwhile` holds observations of what changed on the platform while no server ran.
        """
        self.now += downtime
        for event in meanwhile:
            self._remember(event)
        self.core = Core(self.config, drivers.find(), self._store.load(), self.now)
        self.post()
        self.post(*self._platform.values(), events.Synced())

    # What has come out

    def all(self, kind):
        return [effect for effect in self.effects if isinstance(effect, kind)]

    def take(self, kind):
        """The effects of that kind that no earlier `take` has returned."""
        found = [i for i, effect in enumerate(self.effects) if isinstance(effect, kind)]
        fresh = [self.effects[i] for i in found if i not in self._taken]
        self._taken.update(found)
        return fresh

    @property
    def incidents(self):
        """Each as it stands, oldest first."""
        return list({e.incident.id: e.incident for e in self.all(effects.IncidentChanged)}.values())

    @property
    def journal(self):
        return [effect.entry.text for effect in self.all(effects.Journaled)]

    def view(self, node):
        return [e.node for e in self.all(effects.NodeChanged) if e.node.name == node][-1]

    def shown(self, node):
        """The codes that the scheduler is told of."""
        return sorted(finding.fault.code for finding in self.view(node).visible)

    # Nodes and their faults

    def node(self, name, **facts):
        self.post(events.NodeSeen(name, NodeFacts(**facts)))

    def _faults(self, node, source):
        event = self._platform.get(("report", node, source))
        return event.report.faults if event and event.report else ()

    def fault(self, node, device=None, level=None, code="E1", *, source=PLUGIN, **fields):
        """Adds to the source's report. Without a device it is a fault of the host."""
        fields.setdefault("part", Part.HOST if device is None else Part.DEVICE)
        fields.setdefault("since", self.now)
        level = level or (Level.SEPARATE_NODE if device is None else Level.SEPARATE)
        fault = Fault(code, level, unit=device or "", **fields)
        others = tuple(f for f in self._faults(node, source) if f.key != fault.key)
        self.post(events.FaultsReported(node, source, Report((*others, fault))))

    def clear(self, node, code=None, *, source=PLUGIN):
        left = tuple(f for f in self._faults(node, source) if code not in (None, f.code))
        self.post(events.FaultsReported(node, source, Report(left)))

    # Jobs

    def job(self, name="train", pods=2, devices=8, strategies=None, *, first_node=0, **fields):
        """A running job. `fields` are those of `Policy`, and then those of `JobSpec`.

        `strategies`, such as "retry,recover", turns process-level recovery on.
        """
        policy = {key: fields.pop(key) for key in Policy.__struct_fields__ if key in fields}
        policy.setdefault("framework", "pytorch")
        if strategies is not None:
            policy |= {"process_recovery": True, "strategies": strategies_in(strategies)}
        spec = JobSpec(name, "default", name, "AscendJob", pods, Policy(**policy), **fields)
        job = JobStory(self, spec, devices)
        self.post(events.JobSeen(spec))
        for rank in range(pods):
            job.create(rank, f"node-{first_node + rank}")
        return job


class JobStory:
    def __init__(self, story, spec, devices):
        self.story, self.spec, self.id = story, spec, spec.id
        self.pods = {}  # the latest of each rank, while it is there
        self._devices = devices
        self._serials, self._streams = count(1), count(1)
        self._stream = self._read = self._deleted = 0

    # The platform

    def change(self, **fields):
        self.spec = replace(self.spec, **fields)
        self.story.post(events.JobSeen(self.spec))

    def create(self, rank, node="", **fields):
        """A new pod: running if it has a node, else pending."""
        name = f"{self.spec.name}-{rank}"
        uid = f"{name}#{next(self._serials)}"
        self.pods[rank] = Pod(uid, self.id, "default", name, rank, wants=self._devices)
        return self.bind(rank, node, **fields) if node else self.update(rank, **fields)

    def bind(self, rank, node, **fields):
        if node not in self.story.core.world.nodes:
            self.story.node(node)
        devices = tuple(str(device) for device in range(self._devices))
        return self.update(
            rank, **{"node": node, "devices": devices, "phase": PodPhase.RUNNING} | fields
        )

    def update(self, rank, /, **fields):
        pod = self.pods[rank] = replace(self.pods[rank], **fields)
        self.story.post(events.PodSeen(pod))
        return pod

    def crash(self, rank, exit_code=1):
        self.update(rank, phase=PodPhase.FAILED, exit_code=exit_code)

    def remove(self, *ranks):
        for rank in ranks:
            self.story.post(events.PodGone(self.pods.pop(rank).uid))

    def replace(self, rank, node="spare", **fields):
        self.remove(rank)
        return self.create(rank, node, **fields)

    # The client

    def connect(self, role="taskd"):
        """`taskd` drops a repeated signal; `master agent` does not, and reads the restart file."""
        self.story.post(
            messages.Init(self.id), messages.Register(self.id, role, role == "master agent")
        )
        self._stream = next(self._streams)
        self.story.post(messages.Subscribed(self.id, self._stream, role != "master agent"))
        return self

    def disconnect(self):
        self.story.post(messages.Unsubscribed(self.id, self._stream))

    def report_fault(self, *ranks, kind=FaultType.OTHER):
        return self.story.post(messages.FaultReport(self.id, tuple((rank, kind) for rank in ranks)))

    def report_stop(self, result=Result.OK):
        return self.story.post(messages.StopReport(self.id, result))

    def offer(self, strategies="retry,recover,downgrade,dump,exit"):
        return self.story.post(messages.StrategyReport(self.id, strategies_in(strategies)))

    def report_status(self, result=Result.OK, strategy=None, isolated=()):
        named = strategy and Strategy(strategy)
        return self.story.post(messages.StatusReport(self.id, result, named, tuple(isolated)))

    # What has come out

    @property
    def signals(self):
        return [send.signal for send in self.story.all(messages.Send) if send.job == self.id]

    def heard(self):
        """The signals since the last call, each in brief."""
        fresh = self.signals[self._read :]
        self._read += len(fresh)
        return [brief(signal) for signal in fresh]

    def writes(self, kind=effects.Write):
        return [write for write in self.story.all(kind) if write.job.id == self.id]

    def deleted(self):
        """The names of the pods whose deletion was ordered since the last call."""
        fresh = self.writes(effects.DeletePod)[self._deleted :]
        self._deleted += len(fresh)
        return sorted(write.pod.name for write in fresh)

    @property
    def view(self):
        return [e.job for e in self.story.all(effects.JobChanged) if e.job.spec.id == self.id][-1]

    @property
    def phase(self):
        return self.view.phase or "idle"

    @property
    def incidents(self):
        return [incident for incident in self.story.incidents if incident.job == self.id]

    @property
    def incident(self):
        return self.incidents[-1]
