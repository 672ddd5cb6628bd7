"""Contains the server's own bugs: a pass that raises is undone, and tried again with backoff."""

from collections.abc import Callable
from dataclasses import dataclass

from msgspec import msgpack
from msgspec.structs import replace

from clusterd.core import incident_log, observations
from clusterd.core.context import Context
from clusterd.core.model import events
from clusterd.core.model.faults import Health
from clusterd.core.model.incidents import Evidence
from clusterd.core.model.nodes import NodeRecord, NodeView
from clusterd.core.model.records import JobRecord
from clusterd.core.model.state import Job, Node
from clusterd.core.nodes import lifecycle
from clusterd.core.safety import limits
from clusterd.drivers.mindcluster import mailbox, steps
from clusterd.drivers.mindcluster.state import Phase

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


def without_seats(record: JobRecord) -> JobRecord:
    """Without the tables that grow with a launched job.

    No look changes one in place. `members` changes only with the generation. The other two are
    stored with the job's next change, since a launcher that returns says again where it sits.
    """
    group = record.group
    return (
        replace(record, group=replace(group, launcher_ids={}, retired=[], members={}))
        if group
        else record
    )


def _save_job(job: Job) -> Callable[[], None]:
    record, orders, group = msgpack.encode(without_seats(job.record)), job.orders, job.record.group
    tables = (group.launcher_ids, group.retired, group.members) if group else None
    diagnoses, predecessors = job.diagnoses.copy(), job.roster.predecessors.copy()
    discarded = job.discarded

    def restore() -> None:
        job.record, job.orders = msgpack.decode(record, type=JobRecord), orders
        if tables and (restored := job.record.group):
            restored.launcher_ids, restored.retired, restored.members = tables
        job.diagnoses, job.roster.predecessors, job.attached_evidence = (
            diagnoses,
            predecessors,
            set(),
        )
        job.discarded = discarded

    return restore


@dataclass(slots=True)
class Savepoint:
    """If the block raises, all that it did to the subject and the journal is undone."""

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
    flow = job.record.flow
    is_stopped = flow and flow.phase is not Phase.SCALED_IN and not limits.why_paused(cx)
    if flow and is_stopped and steps.report_overdue(cx, flow):
        steps.abort(cx, job, flow, "the server kept hitting an error of its own")
        cx.dirty_jobs.pop(job.id, None)
    incident_log.ask_for_person(cx, job, TEXT)
    if job.record.flow is None:
        mailbox.deliver(cx, job)


def forgive(cx: Context, subject: Node | Job) -> None:
    subject.failures = 0
    _problem(cx, subject, "")
    incident = incident_log.incident_of(cx, subject) if isinstance(subject, Job) else None
    if incident and incident.needs_person == TEXT:
        incident_log.amend(cx, incident.id, needs_person="")
