"""Passes a job's steps to the detectors, and queues the job when they have news."""

from collections import Counter, defaultdict, deque
from itertools import islice
from statistics import median

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.effects import JobTimed
from clusterd.core.model.events import StepTimed
from clusterd.core.model.slowdowns import SlowKind
from clusterd.core.model.state import Job
from clusterd.core.slow import heat
from clusterd.core.slow.communication import SlowCommunication
from clusterd.core.slow.ranks import WINDOW, WINDOWS, SlowRanks

WARM_UP = 10  # steps after each start, which may compile and fill caches
UPDATE_PERIOD = 15  # seconds, at which the figures of an open slowdown are stored
_NAME = "timings"


class Timings:
    """What is known of a job's latest steps. A new server begins with the stored verdicts."""

    def __init__(self, job: Job, event: StepTimed) -> None:
        count, known = len(event.own), job.record.slowdowns
        self.ranks = SlowRanks(count, (rank for each in known.values() for rank in each.ranks))
        slow = known.get(SlowKind.COMMUNICATION)
        usual = slow.share * event.seconds / max(slow.ratio - 1, 1e-3) if slow else None
        self.communication, self.heat = SlowCommunication(usual), heat.Heat(count)
        self.ranks_per_pod = event.ranks_per_pod
        self.lengths: deque[float] = deque(maxlen=WINDOW)
        self.lost = defaultdict[int | None, float](float)  # seconds by rank, or by communication
        self.has_news, self.run, self.step = False, (-1, job.record.last_incident), 0
        self.warm_from: int | None = None

    @property
    def step_seconds(self) -> float:
        return median(self.lengths)

    @property
    def can_judge(self) -> bool:
        return self.ranks.steps >= WINDOW

    def restart(self) -> None:
        self.ranks.restart()
        self.communication.restart()
        self.warm_from = None

    def add(self, event: StepTimed, stands_for: int) -> None:
        ranks, communication = self.ranks, self.communication
        self.lengths.append(event.seconds)
        self.has_news |= ranks.add(event.seconds, event.own, event.stages)
        self.has_news |= communication.add(event.shortest_wait, ranks.usual)
        if ranks.slow:  # only the slowest holds the job up
            slowest = max(ranks.slow, key=event.own.__getitem__)
            self.lost[slowest] += max(event.own[slowest] - ranks.usual, 0) * stands_for
        if communication.is_slow:
            self.lost[None] += max(event.shortest_wait - communication.usual_wait, 0) * stands_for


def of(job: Job) -> Timings | None:
    found: Timings | None = job.connections.get(_NAME)
    return found


def timed(cx: Context, event: StepTimed) -> None:
    job = cx.world.jobs.get(event.job)
    if job is None or job.record.ending:
        return
    timings, record = of(job), job.record
    if not timings or timings.ranks.count != len(event.own):
        timings = job.connections[_NAME] = Timings(job, event)
    run, gap = (event.generation, record.last_incident), event.step - timings.step
    if run != timings.run or gap <= 0:
        timings.restart()
    timings.run, timings.step = run, event.step
    if timings.warm_from is None:
        timings.warm_from = event.step + WARM_UP
    if event.step < timings.warm_from:
        return
    timings.add(event, gap)  # a large or fast job sends only a sample of its steps
    steps = timings.ranks.steps
    if steps % heat.STEPS == 0:
        latest, seconds = list(islice(timings.ranks.ratios, heat.STEPS)), timings.step_seconds
        picture = timings.heat.add(cx.now - heat.STEPS * gap * seconds, seconds, latest)
        sizes = Counter(event.stages).values() if event.stages else [len(event.own)]
        cx.effects.append(JobTimed(job.id, replace(picture, alone=[*sizes].count(1))))
    is_due = any(cx.now >= each.updated + UPDATE_PERIOD for each in record.slowdowns.values())
    timings.has_news |= is_due or (steps in WINDOWS and bool(record.move or record.slowdowns))
    if timings.has_news and timings.can_judge:
        cx.enqueue(job)
