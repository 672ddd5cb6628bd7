"""Confines the server's own bugs: a pass that raises is undone, and retried with backoff."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import convert, msgpack
from msgspec.structs import replace

from clusterd.core import incident_log, observations
from clusterd.core.context import Context
from clusterd.core.driver import drivers_of
from clusterd.core.model import events
from clusterd.core.model.faults import Health
from clusterd.core.model.incidents import Evidence
from clusterd.core.model.nodes import NodeRecord, NodeView
from clusterd.core.model.records import JobRecord
from clusterd.core.model.state import Job, Node
from clusterd.core.nodes import lifecycle

FIRST_RETRY, LONGEST_RETRY = 0.1, 60
TOLERATED = 3  # failures in a row; then people are told
TEXT = "the server keeps hitting an error of its own; its log has the details"


def _save_node(cx: Context, node: Node) -> Callable[[], None]:
    record, view = msgpack.encode(node.record), node.view
    agent, refusal, recurrences = node.agent, node.refusal, node.recurrences

    def restore() -> None:
        node.record, node.view = msgpack.decode(record, type=NodeRecord), view
        node.agent, node.refusal, node.recurrences = agent, refusal, recurrences
        lifecycle.index(cx, node)

    return restore


def without_large_fields(record: JobRecord) -> JobRecord:
    """Returns a record that is cheap to encode, however large its job is."""
    if not any(state.large_fields for state in record.drivers.values()):
        return record
    drivers = {
        name: replace(state, **{key: type(getattr(state, key))() for key in state.large_fields})
        for name, state in record.drivers.items()
    }
    return replace(record, drivers=drivers)


def _save_job(job: Job) -> Callable[[], None]:
    record, states = msgpack.encode(without_large_fields(job.record)), job.record.drivers.items()
    large = [(n, type(s), {key: getattr(s, key) for key in s.large_fields}) for n, s in states]
    diagnoses, predecessors = job.diagnoses.copy(), job.roster.predecessors.copy()

    def restore() -> None:
        job.record = msgpack.decode(record, type=JobRecord)
        for name, kind, fields in large:
            job.record.drivers[name] = replace(convert(job.record.drivers[name], kind), **fields)
        job.diagnoses, job.roster.predecessors = diagnoses, predecessors
        job.attached_evidence = set()

    return restore


@dataclass(slots=True)
class Savepoint:
    """Undoes a block's changes to the node or job, and its effects, if the block raises."""

    cx: Context
    subject: Node | Job | None

    def __enter__(self) -> None:
        cx, world, subject = self.cx, self.cx.world, self.subject
        effects, entries = len(cx.effects), len(cx.changes.entries)
        counters = world.last_entry, world.last_incident, world.public_faults
        cluster = world.cluster, cx.changes.cluster

        def restore() -> None:
            del cx.effects[effects:], cx.changes.entries[entries:]
            world.last_entry, world.last_incident, world.public_faults = counters
            world.cluster, cx.changes.cluster = cluster

        cx.undo = [restore]
        if isinstance(subject, Job):
            cx.undo.append(_save_job(subject))
        elif subject:
            cx.undo.append(_save_node(cx, subject))

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        undo, self.cx.undo = self.cx.undo, None
        for restore in reversed(undo or ()) if error else ():
            restore()


def _problem(cx: Context, subject: Node | Job, cause: str) -> None:
    name = f"node {subject.name}" if isinstance(subject, Node) else f"job {subject.id}"
    observations.problem_seen(cx, events.ProblemSeen(f"Decisions on {name}", cause))


def count(cx: Context, subject: Node | Job) -> None:
    subject.failures += 1
    cx.reached(cx.now + min(FIRST_RETRY * 2 ** min(subject.failures - 1, 20), LONGEST_RETRY))


def escalate(cx: Context, subject: Node | Job) -> None:
    if subject.failures < TOLERATED:
        return
    _problem(cx, subject, TEXT)
    if isinstance(subject, Job):
        _escalate_job(cx, subject)
    elif (view := subject.view) is None:
        subject.view = NodeView(subject.name, Health.UNKNOWN, TEXT, subject.facts)
    elif view.health is not Health.FAULTY:
        subject.view = replace(view, health=Health.UNKNOWN, reason=TEXT)


def _escalate_job(cx: Context, job: Job) -> None:
    if job.record.ending:
        return
    if job.record.incident is None:
        incident_log.attach_evidence(cx, job, Evidence(cx.now, TEXT))
    for driver in drivers_of(cx, job):
        driver.fail_safe(cx, job)
    cx.dirty_jobs.pop(job.id, None)  # it is retried with backoff
    incident_log.ask_for_person(cx, job, TEXT)


def reset(cx: Context, subject: Node | Job) -> None:
    subject.failures = 0
    _problem(cx, subject, "")
    incident = incident_log.incident_of(cx, subject) if isinstance(subject, Job) else None
    if incident and incident.needs_person == TEXT:
        incident_log.amend(cx, incident.id, needs_person="")
