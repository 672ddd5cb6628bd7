"""The core's working memory: the stored records, and the indexes and views derived from them."""

import math
from dataclasses import dataclass, field
from typing import Any

from clusterd.core.model.config import Slowness
from clusterd.core.model.effects import JobRef, PodRef
from clusterd.core.model.faults import AGENT, Fault, Finding, Report
from clusterd.core.model.incidents import Diagnosis, Incident
from clusterd.core.model.nodes import AgentState, NodeFacts, NodeRecord, NodeView
from clusterd.core.model.pods import JobSpec, Pod
from clusterd.core.model.policy import Eviction, Policy, SubHealth
from clusterd.core.model.ranks import RankMap
from clusterd.core.model.records import ClusterRecord, JobRecord, PendingWrite, Problem
from clusterd.core.model.repairs import RepairStatus, Slot, Step
from clusterd.core.model.roster import Roster
from clusterd.core.model.slowdowns import SLOW
from clusterd.core.model.values import Instant, Value
from clusterd.core.model.views import JobView


class Recurrence(Value, frozen=True):
    """A fault that is open or has cleared lately, kept to tell whether it is flapping."""

    finding: Finding
    earlier: tuple[Instant, ...] = ()  # when it came before
    longest_gap: float = 0
    cleared: Instant = 0


@dataclass(slots=True, eq=False)
class Node:
    """A node in memory. `record` and `view` are stored, and the rest is observed or derived."""

    name: str
    record: NodeRecord = field(default_factory=NodeRecord)
    facts: NodeFacts | None = None
    gone: bool = False  # the platform has deleted it, or has pods on it but not the node
    reports: dict[str, Report] = field(default_factory=dict)
    agent: AgentState = AgentState.ABSENT
    heard: Instant = 0
    # When its agent's connection, a pod or a client was lost, of those since the last heartbeat.
    signs_of_loss: dict[str, Instant] = field(default_factory=dict)
    report_is_stored: bool = False  # its agent's report is from before this server started
    has_joined: bool = False  # it has been ready
    pods: dict[str, Pod] = field(default_factory=dict)
    recurrences: dict[tuple[str, str, str], Recurrence] = field(default_factory=dict)
    agent_origin: str = ""
    reading_serial: int = 0
    reading_asked: Instant = 0
    read_at: Instant = 0  # its agent has read the devices since then
    refusal: str = ""  # why a limit keeps it from being isolated
    view: NodeView | None = None
    stored_record: int = 0  # a digest
    wake_at: Instant = math.inf
    failures: int = 0  # passes in a row that raised
    repair_status: RepairStatus | None = None
    awaits_incident: bool = False  # it opens one, unless enough other nodes get the same fault
    was_released: bool = False  # by an operator, since its last pass

    @property
    def findings(self) -> tuple[Finding, ...]:
        """As of its last pass."""
        return self.view.findings if self.view else ()

    @property
    def permitted_steps(self) -> frozenset[Step]:
        return self.reports[AGENT].steps if AGENT in self.reports else frozenset()


class PodFaults(Value, frozen=True):
    """The findings that affect one pod."""

    pod: Pod
    findings: tuple[Finding, ...]


@dataclass(slots=True, eq=False)
class Job:
    """A job in memory. `record` and `view` are stored, and the rest is observed or derived."""

    record: JobRecord
    roster: Roster
    connections: dict[str, Any] = field(default_factory=dict)  # drivers' and detectors' own
    pod_faults: dict[str, PodFaults] = field(default_factory=dict)  # by uid; its nodes set these
    faults_changed: bool = False
    attached_evidence: set[str] = field(default_factory=set)  # to its open incident
    diagnoses: list[Diagnosis] = field(default_factory=list)  # yet to be put on an incident
    held_deletions: set[str] = field(default_factory=set)  # by uid, until the platform answers
    view: JobView | None = None
    is_published: bool = False  # to the adapters, since this server started
    stored_record: int = 0  # a digest
    wake_at: Instant = math.inf
    failures: int = 0  # passes in a row that raised

    @property
    def spec(self) -> JobSpec:
        return self.record.spec

    @property
    def id(self) -> str:
        return self.record.spec.id

    @property
    def policy(self) -> Policy:
        return self.record.spec.policy

    @property
    def open_incident(self) -> int | None:
        return self.record.trial.incident if self.record.trial else self.record.incident

    @property
    def ref(self) -> JobRef:
        spec = self.spec
        return JobRef(spec.id, spec.namespace, spec.name, spec.group)

    @property
    def ranks(self) -> RankMap:
        return self.roster.rank_map(self.spec.roles)

    @property
    def is_running(self) -> bool:
        return self.roster.up == self.roster.members >= max(self.spec.size, 1)

    @property
    def pods_needed(self) -> int:
        """How many pods make it whole again. Some replicas may never have had a place."""
        size, before = self.spec.size, self.roster.up_when_well
        return size if self.policy.is_gang or not before else min(size or before, before)

    @property
    def is_back(self) -> bool:
        return (
            self.is_running if self.policy.is_gang else self.roster.up >= max(self.pods_needed, 1)
        )

    def sub_health(self, pod: Pod, fault: Fault | None, slowness: Slowness) -> SubHealth:
        """What to do about a sub-healthy fault. Slowness counts only for the pod that is moved."""
        chosen, move = self.policy.sub_health, self.record.move
        if move and move.slowdown.pod == pod.uid and (fault is None or fault.code == SLOW):
            return SubHealth.FORCE_EXIT if chosen is SubHealth.FORCE_EXIT else SubHealth.GRACE_EXIT
        may_move = self.policy.eviction is not Eviction.OFF and not self.spec.other_rescheduler
        if chosen is SubHealth.IGNORE and slowness.moves and may_move:
            faults = [fault] if fault else [each.fault for each in self.findings_of(pod.uid)]
            if any(each.code in slowness.of_nodes for each in faults):
                return SubHealth.GRACE_EXIT
        return SubHealth.IGNORE if fault and fault.code == SLOW else chosen

    def leaves(self, pod: Pod, fault: Fault, slowness: Slowness) -> bool:
        return self.sub_health(pod, fault, slowness) in (SubHealth.GRACE_EXIT, SubHealth.FORCE_EXIT)

    def findings_of(self, uid: str) -> tuple[Finding, ...]:
        return self.pod_faults[uid].findings if uid in self.pod_faults else ()

    def live_pod_faults(self) -> list[PodFaults]:
        """Returns the findings of the pods that still exist, those on related faults included."""
        found = []
        for uid in self.pod_faults | self.record.related_findings:
            if pod := self.roster.pods.get(uid):
                related = self.record.related_findings.get(uid, ())
                found.append(PodFaults(pod, self.findings_of(uid) + related))
        return found


def ref(pod: Pod) -> PodRef:
    return PodRef(pod.uid, pod.namespace, pod.name)


@dataclass(slots=True)
class World:
    cluster: ClusterRecord = field(default_factory=ClusterRecord)
    nodes: dict[str, Node] = field(default_factory=dict)
    absent: dict[str, NodeRecord] = field(default_factory=dict)  # of nodes that have gone
    jobs: dict[str, Job] = field(default_factory=dict)
    pods: dict[str, Pod] = field(default_factory=dict)
    rosters: dict[str, Roster] = field(default_factory=dict)  # a job's pods may come before it
    departed: dict[str, dict[int, Pod]] = field(default_factory=dict)  # by job, then rank
    watched_services: set[str] = field(default_factory=set)
    incidents: dict[int, Incident] = field(default_factory=dict)  # the open ones
    pending_writes: dict[str, PendingWrite] = field(default_factory=dict)
    problems: dict[str, Problem] = field(default_factory=dict)
    last_incident: int = 0
    last_entry: int = 0
    public_faults: int = 0
    closed_incidents: dict[int, Incident] = field(default_factory=dict)  # the latest few

    fleet: set[str] = field(default_factory=set)  # the nodes that the platform knows
    isolated: set[str] = field(default_factory=set)
    refused_nodes: dict[str, None] = field(default_factory=dict)  # a queue, oldest first
    repairing: dict[str, Slot] = field(default_factory=dict)
    awaiting_repair: dict[str, None] = field(default_factory=dict)  # a slot, or the pause's end
    # When each kind of fault began on each node, for a few seconds; oldest first.
    onsets: dict[tuple[str, str], Instant] = field(default_factory=dict)
    spares: dict[str, None] = field(default_factory=dict)
    refused_jobs: set[str] = field(default_factory=set)
    jobs_awaiting_room: set[str] = field(default_factory=set)  # with no node in that queue
    quiet_agents: tuple[float, list[float], int] | None = None  # a cache
    plugin_present: bool = True  # until the platform says otherwise

    # Restored from the store, and not yet seen again. None after the first `Synced`.
    unconfirmed: set[tuple[str, ...]] | None = field(default_factory=set)
    platform_lost: bool = False
    store_lost: bool = False
    awake_since: Instant = 0  # the start, or the end of the last stall

    @property
    def synced(self) -> bool:
        return self.unconfirmed is None
