"""Tells a slow machine from a slow program. A node is blamed only on second evidence."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from clusterd.core.context import Context
from clusterd.core.health import slowness
from clusterd.core.model.pods import Pod
from clusterd.core.model.slowdowns import Sighting, Slowdown, SlowKind
from clusterd.core.model.state import Job
from clusterd.core.prose import duration, listing
from clusterd.core.slow.ranks import LEAST_EXCESS, WINDOW, WINDOWS
from clusterd.core.slow.timings import Timings

MAX_RANKS = 256  # that a slowdown lists
MAX_NODES = 16  # that one job blames at a time
_FEW = 0.05  # of a job's nodes. More that turn slow together point to the program


def _reported(job: Job, pod: Pod, meanings: Mapping[str, str], devices: set[str]) -> str:
    for fault in (finding.fault for finding in job.findings_of(pod.uid)):
        if fault.code in meanings and (not devices or fault.device in (None, *devices)):
            return f"{meanings[fault.code]} ({fault.code}, on {fault.subject} of {pod.node})"
    return ""


def _of_node(
    cx: Context, job: Job, timings: Timings, pod: Pod, ranks: list[int], is_rare: bool
) -> str:
    """Returns the evidence against the pod's node, if there is any."""
    devices = slowness.devices_of(cx, pod, ranks, timings.ranks_per_pod)
    if cause := _reported(job, pod, cx.config.slowness.of_work, devices):
        return f"the cause is that {cause}"
    if known := job.record.slowdowns.get(pod.uid):
        return known.evidence
    move = job.record.move
    if not is_rare or job.record.moved_in_vain or (move and ranks[0] in move.slowdown.ranks):
        return ""
    if timings.ranks.certain.isdisjoint(ranks):
        return ""
    place = -1 if ranks[-1] >= timings.ranks.count - timings.ranks_per_pod else pod.rank
    earlier = slowness.sighting(cx, pod.node)
    if earlier and earlier.place != place:
        return f"the node {earlier.text}"
    if earlier is None and ranks != [0]:
        slowness.note_sighting(
            cx, pod.node, Sighting(cx.now, "was slow under other ranks too", place)
        )
    # Rank 0 may take up logging or saving at any time.
    if any(timings.ranks.was_normal(rank) for rank in ranks if rank):
        return "earlier in this job, the same work was done as fast as the peers'"
    return ""


def _slowdown(
    cx: Context, timings: Timings, kind: SlowKind, ranks: list[int], where: str, evidence: str
) -> Slowdown:
    listed, step = ranks[:MAX_RANKS], timings.step_seconds
    ratio, is_one = max(map(timings.ranks.ratio, listed)), len(ranks) == 1
    how = f"takes {ratio:.2f}" if is_one else f"take up to {ratio:.2f}"
    text = f"{listing('rank', ranks)}{where} {how} times as long as {'its' if is_one else 'their'}"
    share = min(max(timings.ranks.usual * (ratio - 1) / step, 0), 1)
    since = cx.now - WINDOWS[WINDOW] * step
    return Slowdown(kind, since, f"{text} peers", evidence, tuple(listed), ratio=ratio, share=share)


def _of_ranks(cx: Context, job: Job, timings: Timings) -> Iterator[tuple[Slowdown, Pod | None]]:
    by_pod, rest, blamed = defaultdict[int, list[int]](list), list[int](), 0
    for rank in sorted(timings.ranks.slow):
        by_pod[rank // timings.ranks_per_pod].append(rank)
    pods = {pod_rank: job.roster.at(pod_rank) for pod_rank in by_pod}
    names = {pod.node for pod in pods.values() if pod and pod.node}
    is_rare = len(names) <= max(_FEW * job.roster.members, 1)
    for pod_rank, ranks in by_pod.items():
        pod = pods[pod_rank]
        may_blame = pod and pod.node and pod.is_live and blamed < MAX_NODES
        if pod and may_blame and (evidence := _of_node(cx, job, timings, pod, ranks, is_rare)):
            blamed += 1
            yield _slowdown(cx, timings, SlowKind.NODE, ranks, f" on {pod.node}", evidence), pod
        else:
            rest += ranks
    if rest:
        where = f" on {min(names)}" if len(names) == 1 else ""
        why = "nothing points to a node, so the cause may be in the program"
        if job.record.moved_in_vain:
            why = "a move to another node did not help, so no node is blamed"
        yield _slowdown(cx, timings, SlowKind.IMBALANCE, rest, where, why), None


def _of_communication(cx: Context, job: Job, timings: Timings) -> tuple[Slowdown, Pod | None]:
    found, step = timings.communication, timings.step_seconds
    waits = f"{duration(found.wait)} a step, up from {duration(found.usual_wait)}"
    text = f"communication is slow: every rank waits at least {waits}"
    evidence, culprit = "no rank works longer; `clusterd launch --check` can name the node", None
    for affected in job.live_pod_faults():
        if cause := _reported(job, affected.pod, cx.config.slowness.of_links, set()):
            evidence, culprit = f"the likely cause is that {cause}", affected.pod
            break
    ratio = found.wait / max(found.usual_wait, LEAST_EXCESS * step / 100)
    share = min(max(found.wait - found.usual_wait, 0) / step, 1)
    since = cx.now - WINDOWS[WINDOW] * step
    return Slowdown(
        SlowKind.COMMUNICATION, since, text, evidence, ratio=ratio, share=share
    ), culprit


def judge(cx: Context, job: Job, timings: Timings) -> Iterator[tuple[Slowdown, Pod | None]]:
    """Yields what slows the job now, each with the pod whose node is the cause."""
    yield from _of_ranks(cx, job, timings)
    if timings.communication.is_slow:
        yield _of_communication(cx, job, timings)
