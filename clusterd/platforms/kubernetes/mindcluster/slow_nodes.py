"""Has NodeD look for slow ranks in the jobs that ask for it, and raises faults on their chips."""

import asyncio
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from clusterd.codes import SLOW_NODE
from clusterd.core.prose import duration, listing
from clusterd.kubeclient.queue import rounds
from clusterd.mindcluster import gojson, profiling
from clusterd.mindcluster.job_summaries import Summary, SummaryListener
from clusterd.mindcluster.reported_jobs import Status
from clusterd.mindcluster.slow import node_messages as messages
from clusterd.mindcluster.slow.node_detector import FIRST_REPORT_WAIT, NodeDetector
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.mindcluster.diagnosed_faults import DiagnosedFaults, Verdict
from clusterd.platforms.kubernetes.mindcluster.jobs import JobTracker
from clusterd.platforms.kubernetes.objects import ConfigMap

log = logging.getLogger(__name__)

RECOVERED = "100001011"
SPACING = 0.5
# NodeD handles an order's deletion and its creation in any order, and none in its first 2 s.
RESTART_PAUSE = 3.0
# A fault outlasts the job's stop by this, so that the new pods are placed elsewhere.
PLACING_WAIT = 600.0


@dataclass
class _Job:
    id: str
    namespace: str
    name: str = ""
    inputs: object = None  # what `order` was made from
    order: str = ""
    digest: str = ""
    places: dict[int, messages.Place] = field(default_factory=dict)
    progress: messages.Progress | None = None  # None while there is no order in the cluster
    detector: NodeDetector | None = None
    switches: profiling.Switches | None = None
    write_error: str = ""
    resumes: float = 0  # no order is written before
    verdicts: list[Verdict] = field(default_factory=list)
    verdicts_end: float = math.inf
    blamed: dict[int, messages.Place] = field(default_factory=dict)  # where each was first slow

    @property
    def title(self) -> str:
        return f"slow-node detection of job {self.namespace}/{self.name}"


class SlowNodes(SummaryListener):
    def __init__(
        self,
        cluster: Cluster,
        tracker: JobTracker,
        faults: DiagnosedFaults,
        steer: Callable[[str, profiling.Switches | None], None],
        namespaces: Collection[str],
    ) -> None:
        """Only `namespaces` may ask, since whoever can write beside a job can write its results."""
        self._cluster, self._tracker, self._faults = cluster, tracker, faults
        self._steer, self._namespaces = steer, namespaces
        self._requests: dict[str, messages.Request] = {}  # each ConfigMap's last valid one
        self._jobs: dict[str, _Job] = {}
        self._changed = asyncio.Event()
        self._maps = cluster.watch_config_maps("", ",".join(map("=".join, messages.LABELS.items())))
        self._maps.listen(self._on_config_map)
        tracker.listeners.append(self)

    def summarised(self, summary: Summary) -> None:
        if self._requests:
            self._changed.set()

    def forgotten(self, job: str) -> None:
        self._steer(job, None)

    async def run(self) -> None:
        for loaded in (self._maps.listed, self._tracker.loaded, self._faults.ready):
            await loaded.wait()
        self._take_over()
        loop, timer = asyncio.get_running_loop(), None
        async for _ in rounds(self._changed, SPACING):
            if timer:
                timer.cancel()
            if (due := self._reconcile(loop.time())) < math.inf:
                timer = loop.call_at(due, self._changed.set)

    def _take_over(self) -> None:
        for found in self._maps.objects.values():
            meta = found.metadata
            if meta.name.startswith(messages.ORDER):
                job = _Job(meta.name.removeprefix(messages.ORDER), meta.namespace)
                summary = self._tracker.summaries.get(job.id)
                if summary is None or summary.namespace == job.namespace:
                    self._jobs[job.id], job.progress = job, messages.Progress()
                    with suppress(ValueError):
                        job.progress = messages.read_progress(found.data)
        for node, faults in self._faults.held.items():
            for fault in faults:
                if fault.code == SLOW_NODE and (summary := self._tracker.summaries.get(fault.id)):
                    job = self._jobs.setdefault(fault.id, _Job(fault.id, summary.namespace))
                    chips = frozenset(fault.devices)
                    job.verdicts.append(Verdict(node, job.id, fault.kind, SLOW_NODE, chips, ""))

    def _on_config_map(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        found = new or old
        assert found
        meta = found.metadata
        try:
            if meta.name.startswith(messages.REQUEST):
                self._on_request(meta.key, new)
            elif new is None and meta.name.startswith(messages.ORDER):
                job = self._jobs.get(meta.name.removeprefix(messages.ORDER))
                if job and job.progress and job.progress == messages.read_progress(found.data):
                    self._stop(job)  # someone else has deleted it, which has stopped NodeD
            elif new and not (old and old.data == new.data):
                self._on_report(new, asyncio.get_running_loop().time())
        except ValueError as error:
            log.warning("ignoring ConfigMap %s: %r", meta.key, str(error))
        self._changed.set()

    def _on_request(self, key: str, found: ConfigMap | None) -> None:
        with self._cluster.problems.reading(f"ConfigMap {key}"):
            if found is None:
                self._requests.pop(key, None)
            elif found.metadata.namespace in self._namespaces:
                self._requests[key] = messages.read_request(found.data)
            else:
                raise ValueError("it counts only in mindx-dl, or a namespace of report_namespaces")

    def _on_report(self, found: ConfigMap, now: float) -> None:
        """NodeD deletes a report at once, so this is the only time that it is seen."""

        def followed(ids: Iterable[str]) -> list[tuple[_Job, NodeDetector]]:
            jobs = (job for job in map(self._jobs.get, ids) if job and job.namespace == namespace)
            return [(job, job.detector) for job in jobs if job.detector]

        name, namespace = found.metadata.name, found.metadata.namespace
        if name.startswith(messages.PROFILED):
            profiled = messages.read_profiled(found.data)
            for _, detector in followed([profiled.job_id]):
                if profiled.finished_initial_profiling:
                    detector.hear(profiled.node_ip, now)
        elif name.startswith(messages.RESULT):
            result = messages.read_result(found.data)
            for job, detector in followed([result.job_id]):
                self._on_result(job, detector, result, now)
        elif name.startswith(messages.RESTARTED):
            node = messages.read_restarted(found.data)
            for job, detector in followed(self._jobs):
                if detector.runs_on(node):
                    self._stop(job)

    def _on_result(
        self, job: _Job, detector: NodeDetector, result: messages.Result, now: float
    ) -> None:
        node, was_slow = result.node_rank, bool(detector.slow)
        cleared = detector.take(node, bool(result.is_slow), result.slow_calculate_ranks, now)
        if detector.slow and not was_slow:
            log.warning("%s: steps take %.20s longer", job.title, result.degradation_level.strip())
        for verdict in _verdicts(job, cleared):
            self._faults.mention(verdict._replace(id=f"{job.id}.recovered", code=RECOVERED))
        for rank in cleared:
            if job.blamed.get(rank) == job.places[rank]:
                del job.blamed[rank]

    def _reconcile(self, now: float) -> float:
        """Returns when to look again."""
        asked = {(r.job_namespace, r.job_name): r for r in self._requests.values() if r.slow_node}
        for summary in self._tracker.summaries.values() if asked else ():
            if (summary.namespace, summary.name) in asked and not _is_over(summary):
                job = self._jobs.setdefault(summary.job, _Job(summary.job, summary.namespace))
                job.name = summary.name
        due = math.inf
        for job in list(self._jobs.values()):
            found = self._tracker.summaries.get(job.id)
            request = asked.get((job.namespace, job.name))
            if found is None or request is None or _is_over(found):
                self._stop(job)
                job.verdicts = []
                if now >= job.resumes:
                    del self._jobs[job.id]
            elif found.status is Status.RUNNING and found.table and found.table.servers:
                due = min(due, self._follow(job, request, found, now))
            else:
                self._stop(job)
            if job.verdicts and not job.detector:
                job.verdicts_end = min(job.verdicts_end, now + PLACING_WAIT)
                job.verdicts = job.verdicts if now < job.verdicts_end else []
            due = min(due, *(t if t > now else math.inf for t in (job.resumes, job.verdicts_end)))
        self._faults.want(
            (SLOW_NODE,), (one for job in self._jobs.values() for one in job.verdicts)
        )
        return due

    def _follow(self, job: _Job, request: messages.Request, summary: Summary, now: float) -> float:
        if job.inputs != (request, summary):
            assert summary.table
            job.inputs, job.places = (request, summary), messages.places(summary.table)
            job.order = messages.write_order(request, job.id, job.places)
            job.digest = gojson.check_code(
                [job.order, sorted(self._tracker.records[job.id].members)]
            )
        if job.progress and job.progress.digest != job.digest:
            self._stop(job)
        if now < job.resumes:
            return math.inf
        detector = job.detector = job.detector or _detector(job, request, now)
        due = detector.advance(now)
        if detector.gave_up:
            self._withdraw(job)
            trouble = f"it has stopped, as no NodeD reported within {duration(FIRST_REPORT_WAIT)}"
        else:
            self._publish(job, detector)
            silent = detector.silent(now)
            trouble = f"no results come from {listing('node', silent)}" if silent else ""
        self._cluster.problems.set(f"The {job.title}", job.write_error or trouble)
        slow = [rank for ranks in detector.slow.values() for rank in ranks]
        job.blamed = {rank: job.places[rank] for rank in slow} | job.blamed
        job.verdicts, job.verdicts_end = list(_verdicts(job, slow)), math.inf
        return due

    def _publish(self, job: _Job, detector: NodeDetector) -> None:
        def written(error: str) -> None:
            job.write_error = error and f"NodeD cannot be told of the job: {error}"
            self._changed.set()

        self._switch(job, profiling.ALL if detector.needs_operators else profiling.LIGHT)
        if job.progress and job.progress.since and job.progress.profiled == detector.profiled:
            return
        job.progress = messages.Progress(job.digest, time.time(), detector.profiled)
        group = self._tracker.records[job.id].group
        self._cluster.writer.put_config_map(
            job.namespace,
            messages.ORDER + job.id,
            messages.order_data(job.order, job.progress),
            labels=messages.LABELS,
            owner=group.owner if group else None,
            done=written,
        )

    def _stop(self, job: _Job) -> None:
        job.detector = None
        self._cluster.problems.set(f"The {job.title}", "")
        self._withdraw(job)

    def _withdraw(self, job: _Job) -> None:
        def deleted(error: str) -> None:
            job.resumes = asyncio.get_running_loop().time() + RESTART_PAUSE
            self._changed.set()

        if job.progress:
            job.progress, job.resumes = None, math.inf
            self._cluster.writer.delete_config_map(job.namespace, messages.ORDER + job.id, deleted)
            self._switch(job, profiling.OFF)

    def _switch(self, job: _Job, switches: profiling.Switches) -> None:
        if switches != job.switches and job.id in self._tracker.summaries:
            job.switches = switches
            self._steer(job.id, switches)


def _is_over(summary: Summary) -> bool:
    return summary.gone or summary.status is Status.COMPLETE


def _detector(job: _Job, request: messages.Request, now: float) -> NodeDetector:
    """Goes on from an earlier server's order, since a new one makes NodeD take slow for normal."""
    nodes = {rank: place.address for rank, place in job.places.items()}
    period = request.n_seconds_do_one_detection
    if job.progress is None:
        return NodeDetector(nodes, period, now)
    chips = {(verdict.node, chip) for verdict in job.verdicts for chip in verdict.chips}
    slow = [rank for rank, place in job.places.items() if (place.node, place.chip) in chips]
    job.progress.since = 0  # writing it again wakes a NodeD that restarted while we were away
    return NodeDetector(nodes, period, now, job.progress.profiled, slow)


def _verdicts(job: _Job, ranks: Iterable[int]) -> Iterator[Verdict]:
    """A rank that was slow on another chip too blames none: moving it again would gain nothing."""
    by_node = defaultdict[str, list[int]](list)
    for rank in ranks:
        if (place := job.places.get(rank)) and job.blamed.get(rank) == place:
            by_node[place.node].append(rank)
    for node, own in by_node.items():
        chips = frozenset(job.places[rank].chip for rank in own)
        yield Verdict(
            node, job.id, "Node", SLOW_NODE, chips, f"the {job.title}, {listing('rank', own)}"
        )
