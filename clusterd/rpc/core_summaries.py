"""Builds job summaries from the core's views, on platforms that have no PodGroups."""

import time

from msgspec.structs import replace

from clusterd.core.model.effects import CaughtUp, Effect, JobChanged, JobForgotten
from clusterd.core.model.views import JobStatus, JobView
from clusterd.mindcluster.job_summaries import Summary, SummaryListener, summarise_view


class CoreSummaries:
    def __init__(self, listener: SummaryListener) -> None:
        self._listener = listener
        self._jobs: dict[str, tuple[JobView, Summary]] = {}

    def hear(self, effect: Effect) -> None:
        match effect:
            case JobChanged(job=view):
                self._follow(view)
            case JobForgotten(job=job) if job in self._jobs:
                self._follow(replace(self._jobs[job][0], status=JobStatus.DELETED))
                del self._jobs[job]
                self._listener.forgotten(job)
            case CaughtUp():
                self._listener.caught_up()

    def _follow(self, view: JobView) -> None:
        _, before = self._jobs.get(view.spec.id, (None, None))
        summary = summarise_view(view, before, time.time())
        self._jobs[view.spec.id] = view, summary
        if summary != before:
            self._listener.summarised(summary)
