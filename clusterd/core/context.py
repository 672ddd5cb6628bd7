"""What every decision is given: the world, the time, the work queue and the ways to act."""

import heapq
import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from clusterd.core import prose
from clusterd.core.model.config import Config, Waits
from clusterd.core.model.effects import Effect, Journaled, Write
from clusterd.core.model.faults import Fault
from clusterd.core.model.incidents import Entry, EntryKind, Outcome
from clusterd.core.model.records import Changes, ClusterRecord, PendingWrite
from clusterd.core.model.state import Job, Node, World

K = TypeVar("K")
V = TypeVar("V")


class Context:
    def __init__(self, world: World, config: Config, drivers: dict[str, Any], now: float) -> None:
        self.drivers = drivers  # by name; see `driver.drivers_of`
        self.world = world
        self.config = config
        self.now = now
        self.changes = Changes()
        self.effects: list[Effect] = []
        self.dirty_nodes: dict[str, Node] = {}
        self.dirty_jobs: dict[str, Job] = {}
        self.dirty_incidents: dict[int, Outcome] = {}  # shared ones, and how a node left each
        self.wake_at = math.inf  # for the node or job that is being reconciled
        self.delayed_writes: list[tuple[float, str]] = []  # a heap
        self.undo: list[Callable[[], object]] | None = None  # within a savepoint

    @property
    def waits(self) -> Waits:
        return self.config.waits

    def reached(self, moment: float) -> bool:
        """Returns whether `moment` has passed. If not, requeues the current node or job then."""
        if self.now >= moment:
            return True
        self.wake_at = min(self.wake_at, moment)
        return False

    def overdue(self, deadline: float) -> bool:
        """Like `reached`, for a deadline that harms a job.

        It never passes while the platform is lost, or before clients could return after a stall.
        """
        if self.world.platform_lost:
            return False
        return self.reached(max(deadline, self.world.awake_since + self.waits.client_return_wait))

    def describe(self, node: Node, fault: Fault) -> str:
        return prose.describe(node.name, fault, self.config.wording(fault))

    def enqueue_node(self, name: str) -> Node:
        """Queues the node for reconciliation and returns it. An unknown one is created."""
        node = self.world.nodes.get(name)
        if node is None:
            node = self.world.nodes[name] = Node(name)
            if record := self.world.absent.pop(name, None):
                node.record, node.stored_record = record, -1  # no digest, so it is stored afresh
        self.dirty_nodes[name] = node
        return node

    def enqueue(self, job: Job) -> None:
        self.dirty_jobs[job.id] = job

    def enqueue_job(self, job_id: str) -> Job | None:
        if job := self.world.jobs.get(job_id):
            self.enqueue(job)
        return job

    def enqueue_jobs_on(self, node: Node) -> None:
        for pod in node.pods.values():
            self.enqueue_job(pod.job)

    def enqueue_faulty_nodes(self, job: Job) -> None:
        """Queues the job's faulty nodes, after a change of the job that fault rules read."""
        for affected in job.pod_faults.values():
            self.enqueue_node(affected.pod.node)

    def put(self, table: dict[K, V], key: K, value: V) -> None:
        """Changes a table that all nodes and jobs share, so that a savepoint can undo it."""
        self._remember(table, key)
        table[key] = value

    def drop(self, table: dict[K, V], key: K) -> None:
        self._remember(table, key)
        table.pop(key, None)

    def _remember(self, table: dict[K, V], key: K) -> None:
        if self.undo is not None and key in table:
            self.undo.append(partial(table.update, {key: table[key]}))
        elif self.undo is not None:
            self.undo.append(lambda: table.pop(key, None))

    def set_cluster(self, cluster: ClusterRecord) -> None:
        self.world.cluster = self.changes.cluster = cluster

    def write(self, write: Write, delay: float = 0) -> None:
        if not self.config.platform.runs_pods:
            return
        pending = PendingWrite(write, self.now + delay)
        self.put(self.world.pending_writes, write.key, pending)
        self.put(self.changes.pending_writes, write.key, pending)
        self.changes.urgent = True
        if delay:
            heapq.heappush(self.delayed_writes, (pending.due, write.key))
        else:
            self.effects.append(write)

    def log(
        self,
        kind: EntryKind,
        text: str,
        job: Job | str | None = None,
        node: str = "",
        incident: int | None = None,
    ) -> None:
        """Adds a line to the journal, and to the timeline of the job's open incident.

        A job that may have been deleted is given by its id.
        """
        self.world.last_entry += 1
        if isinstance(job, Job):
            incident, job = incident or job.record.incident, job.id
        entry = Entry(self.world.last_entry, self.now, kind, text, incident, job or "", node)
        self.changes.entries.append(entry)
        self.changes.urgent = True
        self.effects.append(Journaled(entry))
