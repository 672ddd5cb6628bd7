"""How long each kind of record stays in the status view, and in the database."""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, exists

from clusterd.core.model.views import JobStatus
from clusterd.store import tables


@dataclass(frozen=True)
class Retention:
    """Each value counts the seconds after a record's end."""

    finished_jobs: float
    succeeded_jobs: float  # no longer than the above
    incidents: float

    def is_live(self, now: float) -> ColumnElement[bool]:
        """Matches the jobs that have not ended long ago. Both halves are ranges of one index."""
        c = tables.jobs.c
        kept = (c.status != JobStatus.SUCCEEDED) | (c.finished > now - self.succeeded_jobs)
        return c.finished.is_(None) | ((c.finished > now - self.finished_jobs) & kept)

    def is_listed(self, now: float) -> ColumnElement[bool]:
        """A failed job stays for as long as it has an incident."""
        c = tables.jobs.c
        has_incident = exists().where(tables.incidents.c.job == c.id).correlate(tables.jobs)
        return self.is_live(now) | ((c.status == JobStatus.FAILED) & has_incident)
