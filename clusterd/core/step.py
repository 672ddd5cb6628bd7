"""The core's entry point. `step` applies events, then reconciles the nodes and jobs queued.

Nodes go first, since their findings queue the jobs on them. Changed views are published last.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec import msgpack

from clusterd.core import clock, errors, observations, restore
from clusterd.core.context import Context
from clusterd.core.driver import Driver, Handler, drivers_of
from clusterd.core.health import not_ready, presence, public, slowness
from clusterd.core.jobs import views
from clusterd.core.jobs.reconcile import reconcile_job
from clusterd.core.jobs.rescheduling import recheck
from clusterd.core.model import events
from clusterd.core.model.config import Config
from clusterd.core.model.effects import (
    CaughtUp,
    Effect,
    JobChanged,
    JobFaultsChanged,
    NodeChanged,
    NodeForgotten,
)
from clusterd.core.model.events import Event, Reply
from clusterd.core.model.nodes import NodeRecord, NodeView
from clusterd.core.model.records import Changes, Snapshot, StoredJob
from clusterd.core.model.state import Job, Node, World
from clusterd.core.model.views import JobStatus, JobView
from clusterd.core.nodes import absence, history, hold_report, operators, spares
from clusterd.core.nodes.incidents import shared
from clusterd.core.nodes.incidents.follow import follow
from clusterd.core.nodes.reconcile import reconcile_node
from clusterd.core.nodes.repair import steps as repair_steps
from clusterd.core.safety import limits
from clusterd.core.slow import slowdowns, timings

_HANDLERS: dict[type[Event], Handler] = {
    events.NodeSeen: observations.node_seen,
    events.NodeGone: observations.node_gone,
    events.JobSeen: observations.job_seen,
    events.JobAdvised: observations.job_advised,
    events.JobGone: observations.job_gone,
    events.PodSeen: observations.pod_seen,
    events.PodGone: observations.pod_gone,
    events.FaultsReported: observations.faults_reported,
    events.ReportUnreadable: observations.report_unreadable,
    events.AgentReported: observations.agent_reported,
    events.AgentBeat: observations.agent_beat,
    events.AgentDisconnected: presence.agent_disconnected,
    events.ProblemSeen: observations.problem_seen,
    events.IsolationsAdopted: observations.isolations_adopted,
    events.IsolationReleased: observations.isolation_released,
    events.RepeatPolicySet: observations.repeat_policy_set,
    events.CodeRulesSet: observations.code_rules_set,
    events.ServiceWatched: observations.service_watched,
    events.PodDiagnosed: observations.pod_diagnosed,
    events.StepTimed: timings.timed,
    events.CheckFailed: slowness.check_failed,
    events.PluginSeen: observations.plugin_seen,
    events.RepairAnswered: repair_steps.answered,
    events.SpareRefused: spares.refused,
    events.Written: observations.written,
    events.Synced: restore.synced,
    events.PlatformLost: restore.platform_lost,
    events.StoreLost: restore.store_lost,
    events.Stalled: restore.stalled,
    events.PublicFaultsSent: public.receive,
    **dict.fromkeys(events.OperatorRequest.__subclasses__(), operators.answer),
}
# Nodes and jobs settle in a handful of rounds. More means that two rules are at odds.
_MAX_ROUNDS = 100
# After a start, the wait for every node's agent ends at once. The rest go in the next steps.
MAX_TIMERS = 128
_OUR_ERROR = "the server could not handle this request"


def _digest(record: object) -> int:
    return hash(msgpack.encode(record))


_EMPTY_RECORD = _digest(NodeRecord())


@dataclass(slots=True)
class Output:
    replies: list[Reply | None]  # one for each event
    effects: list[Effect]
    errors: list[Exception]  # bugs; each was confined to one event, node or job, and undone


class Core:
    def __init__(
        self, config: Config, drivers: Sequence[Driver], snapshot: Snapshot, now: float
    ) -> None:
        was_set_back = now < snapshot.last_entry_at - clock.LEAST_STEP
        start = snapshot.last_entry_at if was_set_back else now
        self._cx = Context(World(), config, {driver.name: driver for driver in drivers}, start)
        self._drivers = drivers
        self._handlers = {kind: [handler] for kind, handler in _HANDLERS.items()}
        for driver in drivers:
            for kind, handler in driver.handlers.items():
                self._handlers.setdefault(kind, []).append(handler)
        self._timers: list[tuple[float, bool, str]] = []  # a heap of (when, is a job, its key)
        self._seen_nodes: dict[str, NodeView | None] = {}  # as they were before this step
        self._seen_jobs: dict[str, Job] = {}
        self._unreconciled: dict[str, Node] = {}
        self._awaiting_store: set[str] = set()  # jobs to reconcile once the store is back
        self._errors: list[Exception] = []
        self._failed: set[Node | Job] = set()  # in this step
        self._caught_up = False
        stored = {job.spec.id: _digest(errors.without_large_fields(job)) for job in snapshot.jobs}
        restore.restore(self._cx, snapshot)
        for node in self.world.nodes.values():
            node.stored_record = _digest(node.record)
        for job in self.world.jobs.values():
            job.stored_record = stored[job.id]
        if was_set_back:
            self.set_clock(snapshot.last_entry_at, now)

    @property
    def world(self) -> World:
        return self._cx.world

    @property
    def changes(self) -> Changes:
        """The rows that are still to be stored. The caller removes those that it has stored."""
        return self._cx.changes

    @property
    def next_deadline(self) -> float:
        """When `step` must next be called, even with no events."""
        if not self.world.synced:
            return math.inf
        pause = self.world.cluster.operator_pause
        firsts = [heap[0][0] for heap in (self._timers, self._cx.delayed_writes) if heap]
        return min([*firsts, pause.until if pause and pause.until is not None else math.inf])

    def step(self, batch: Iterable[Event], now: float) -> Output:
        cx = self._cx
        cx.now, batch = now, list(batch)
        replies = [self._apply(event) for event in batch]
        if self.world.synced:
            self._fire_timers()
        self._drain_queue()
        for position, event in enumerate(batch):
            # Last, so that the answer holds for all that is known, and costs no pass of its own.
            if isinstance(event, events.CheckDeletion):
                replies[position] = self._check_deletion(event)
        self._publish()
        self._failed.clear()
        output = Output(replies, cx.effects, self._errors)
        cx.effects, self._errors = [], []
        return output

    def set_clock(self, was: float, now: float) -> None:
        """Follows a change of the system clock. Every wait keeps the length that it had left."""
        self._cx.now, step = now, now - was
        self._timers = sorted((when + step, is_job, key) for when, is_job, key in self._timers)
        clock.shift(self._cx, step)

    def absorbs(self, event: Event, now: float) -> bool:
        """Takes a routine heartbeat without a step. Returns False for any other event."""
        node = self.world.nodes.get(event.node) if isinstance(event, events.AgentBeat) else None
        return node is not None and presence.hear_again(node, now)

    def _apply(self, event: Event) -> Reply | None:
        try:
            if isinstance(event, events.CheckDeletion):
                return None
            if not isinstance(event, events.Request) or self._is_routine(event):
                return self._handle(event)
            # A request sees the results of all events before it, and is acted on at once.
            self._drain_queue()
            with errors.Savepoint(self._cx, self._subject_of(event)):
                reply = self._handle(event)
            self._drain_queue()
            if isinstance(event, events.Isolate) and reply == Reply():
                reply = hold_report.reply_to(self._cx, event)
        except Exception as error:
            self._errors.append(error)
            return Reply(events.Status.INVALID, _OUR_ERROR)
        return reply

    def _is_routine(self, request: events.Request) -> bool:
        return any(driver.is_routine(self._cx, request) for driver in self._drivers)

    def _handle(self, event: Event) -> Reply | None:
        reply = None
        for handler in self._handlers[type(event)]:
            reply = handler(self._cx, event)
        return reply

    def _subject_of(self, request: events.Request) -> Node | Job | None:
        if isinstance(request, events.Isolate | events.Release | events.RepairNode):
            return self.world.nodes.get(request.node)
        return self.world.jobs.get(request.job) if isinstance(request, events.JobRequest) else None

    def _check_deletion(self, request: events.CheckDeletion) -> Reply:
        try:
            return recheck.check(self._cx, request.write)
        except Exception as error:
            self._errors.append(error)
            return Reply(events.Status.LOADING, _OUR_ERROR)

    def _fire_timers(self) -> None:
        cx, world = self._cx, self.world
        limits.end_pause_if_expired(cx)
        for _ in range(MAX_TIMERS):
            if not self._timers or self._timers[0][0] > cx.now:
                break
            if (subject := self._timer_subject(*heapq.heappop(self._timers))) is None:
                continue
            subject.wake_at = math.inf
            if isinstance(subject, Job):
                cx.enqueue(subject)
            else:
                cx.enqueue_node(subject.name)
        if len(self._timers) > 2 * (len(world.jobs) + len(world.nodes)):
            self._timers = sorted({timer for timer in self._timers if self._timer_subject(*timer)})
        while cx.delayed_writes and cx.delayed_writes[0][0] <= cx.now:
            due, key = heapq.heappop(cx.delayed_writes)
            if (pending := world.pending_writes.get(key)) and pending.due == due:
                cx.effects.append(pending.write)

    def _timer_subject(self, when: float, is_job: bool, key: str) -> Job | Node | None:
        """Returns None if the timer's node or job has gone, or has set an earlier timer."""
        subject = self.world.jobs.get(key) if is_job else self.world.nodes.get(key)
        return subject if subject and subject.wake_at == when else None

    def _drain_queue(self) -> None:
        cx = self._cx
        if not self.world.synced:
            # Nothing is reconciled yet, but what a request has changed must be stored all the same.
            self._seen_jobs |= cx.dirty_jobs
            self._unreconciled |= cx.dirty_nodes
            cx.dirty_jobs, cx.dirty_nodes = {}, {}
            return
        if self._awaiting_store and not self.world.store_lost:
            cx.dirty_jobs |= {
                key: job for key, job in self.world.jobs.items() if key in self._awaiting_store
            }
            self._awaiting_store.clear()
        for _ in range(_MAX_ROUNDS):
            if cx.dirty_nodes:
                nodes, cx.dirty_nodes = cx.dirty_nodes, {}
                for node in nodes.values():
                    self._seen_nodes.setdefault(node.name, node.view)
                    self._guarded(node, self._reconcile_node)
            elif cx.dirty_jobs and not self.world.store_lost:
                self._seen_jobs |= cx.dirty_jobs
                for job_id in list(cx.dirty_jobs):
                    self._guarded(cx.dirty_jobs.pop(job_id), self._reconcile_job)
            else:
                self._seen_jobs |= cx.dirty_jobs
                self._awaiting_store.update(cx.dirty_jobs)
                cx.dirty_jobs = {}
                return
        error = RuntimeError(f"unsettled: {[*cx.dirty_nodes, *cx.dirty_jobs]}")
        self._seen_jobs |= cx.dirty_jobs
        unsettled: list[Node | Job] = [*cx.dirty_nodes.values(), *cx.dirty_jobs.values()]
        for subject in unsettled:
            self._fail(subject, error)
        cx.dirty_nodes, cx.dirty_jobs = {}, {}

    def _guarded(self, subject: Node | Job, work: Callable[[Any], None]) -> None:
        self._cx.wake_at = math.inf
        try:
            work(subject)
        except Exception as error:
            self._fail(subject, error)
        self._set_timer(subject)

    def _set_timer(self, subject: Node | Job) -> None:
        if (when := self._cx.wake_at) < subject.wake_at:
            subject.wake_at = when
            key = subject.id if isinstance(subject, Job) else subject.name
            heapq.heappush(self._timers, (when, isinstance(subject, Job), key))

    def _fail(self, subject: Node | Job, error: Exception) -> None:
        cx = self._cx
        cx.wake_at = math.inf
        self._errors.append(error)
        self._failed.add(subject)
        if isinstance(subject, Job):
            cx.dirty_jobs.pop(subject.id, None)
        else:
            cx.dirty_nodes.pop(subject.name, None)
            self._seen_nodes.setdefault(subject.name, subject.view)
        errors.count(cx, subject)
        try:
            with errors.Savepoint(cx, subject):
                errors.escalate(cx, subject)
        except Exception as second:
            self._errors.append(second)
        self._set_timer(subject)

    def _reconcile_node(self, node: Node) -> None:
        with errors.Savepoint(self._cx, node):
            reconcile_node(self._cx, node)

    def _reconcile_job(self, job: Job) -> None:
        with errors.Savepoint(self._cx, job):
            reconcile_job(self._cx, job)
            slowdowns.follow(self._cx, job)
        for driver in drivers_of(self._cx, job):
            driver.after_reconcile(self._cx, job)
        not_ready.end_waits_if_recovering(self._cx, job)

    def _publish(self) -> None:
        cx, first = self._cx, self.world.synced and not self._caught_up
        seen_jobs, self._seen_jobs = self._seen_jobs, {}
        for job in seen_jobs.values():
            if self.world.jobs.get(job.id) is job:
                self._guarded(job, self._publish_job)
                self._store_job(job)
        if not self.world.synced:
            unreconciled, self._unreconciled = self._unreconciled, {}
            for node in unreconciled.values():
                self._store_node(node)
        for name, before in list(self._seen_nodes.items()):
            node = self.world.nodes[name]
            self._guarded(node, partial(self._publish_node, before=before, first=first))
            self._store_node(node)
        self._seen_nodes = {}
        try:
            shared.summarise(cx)
        except Exception as error:
            self._errors.append(error)
        if first:
            self._caught_up = True
            cx.effects.append(CaughtUp())

    def _reset_failures(self, subject: Node | Job) -> None:
        if subject.failures and subject not in self._failed:
            errors.reset(self._cx, subject)

    def _publish_job(self, job: Job) -> None:
        cx, view = self._cx, views.view(self._cx, job)
        faults = views.faults(job) if job.faults_changed else None
        self._reset_failures(job)
        if view != job.view:
            cx.changes.jobs[job.id] = StoredJob(view, job.record)
        if view != job.view or not job.is_published:
            cx.effects.append(JobChanged(view))
        if faults:
            cx.effects.append(JobFaultsChanged(faults))
        job.view, job.faults_changed, job.is_published = view, False, True

    def _store_job(self, job: Job) -> None:
        """Stores the record even if the view failed, so that no signal goes out unstored."""
        changes, digest = self._cx.changes, _digest(errors.without_large_fields(job.record))
        if digest != job.stored_record or job.id in changes.jobs:
            view = job.view or JobView(job.spec, JobStatus.PENDING, job.record.created)
            changes.jobs[job.id] = StoredJob(view, job.record)
            changes.urgent |= digest != job.stored_record
            job.stored_record = digest

    def _store_node(self, node: Node) -> None:
        changes, digest = self._cx.changes, _digest(node.record)
        is_new = digest != (node.stored_record or _EMPTY_RECORD)
        # A row that waits may hold a record that a savepoint has since replaced.
        if is_new or node.name in changes.node_records:
            changes.node_records[node.name] = node.record if digest != _EMPTY_RECORD else None
            changes.urgent, node.stored_record = changes.urgent or is_new, digest

    def _publish_node(self, node: Node, before: NodeView | None, first: bool) -> None:
        cx, view = self._cx, node.view
        unheard_of = node.facts is None and not (node.reports or node.pods)
        if unheard_of and view and not (node.record.public or node.record.isolations):
            node.gone, node.recurrences = True, {}
            history.record(cx, node.name, view, None)
            follow(cx, node, view, ())
            absence.set_aside(cx, node)
            del self.world.nodes[node.name]
            self._reset_failures(node)
            if before:
                cx.changes.nodes[node.name] = None
                cx.effects.append(NodeForgotten(node.name))
            return
        if view and view != before:
            cx.changes.nodes[node.name] = view
        if view and (first or view != before):
            cx.effects.append(NodeChanged(view))
        self._reset_failures(node)
