"""When each job ran, failed and stopped: the content of `current-job-statistic`."""

import math
from collections.abc import Iterable
from operator import attrgetter

from msgspec import field

from clusterd.mindcluster import gojson
from clusterd.mindcluster.job_summaries import Summary
from clusterd.mindcluster.reported_jobs import Status

_MOST_JOBS = 10_000


class Statistic(gojson.Record, omit_defaults=True):
    id: str = ""
    custom_id: str = field(default="", name="customID")
    chips: int = field(default=0, name="cardNum")
    first_run: int = field(default=0, name="podFirstRunTime")
    stopped: int = field(default=0, name="stopTime")
    last_run: int = field(default=0, name="podLastRunTime")
    last_fault: int = field(default=0, name="podLastFaultTime")
    faults: int = field(default=0, name="podFaultTimes")

    def follow(self, summary: Summary, now: int) -> None:
        """Updates the times and counts. A repeat changes nothing, even after a restart."""
        ran = max(self.first_run, self.last_run)
        down = self.last_fault > ran
        if summary.status is Status.RUNNING:
            self.stopped = 0
            if not self.first_run:
                self.first_run = max(now, self.last_fault)
                self.chips = summary.table.chips if summary.table else 0
            elif down:
                self.last_run = max(now, self.last_fault)
        elif summary.status is Status.FAILED and not down:
            self.last_fault, self.faults = max(now, ran + 1), self.faults + 1
        if summary.gone or summary.status is Status.COMPLETE:
            self.stopped = self.stopped or now


def read_statistics(text: str) -> list[Statistic]:
    """Raises ValueError."""
    return gojson.decode(text or "[]", list[Statistic])


def write_statistics(statistics: Iterable[Statistic]) -> dict[str, str]:
    """If not all fit, those that stopped longest ago are left out. `totalJob` counts them too."""
    ordered = sorted(statistics, key=attrgetter("id"))
    ordered.sort(key=lambda one: -one.stopped or -math.inf)
    text, _ = gojson.truncated(ordered[:_MOST_JOBS], gojson.encode)
    return {"data": text, "totalJob": str(len(ordered))}
