"""Calls a job recovered only once it has trained again, or has run for a stated time.

Until then it is on trial: it counts as running, but its incident stays open.
"""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.jobs import crash_loops
from clusterd.core.model.incidents import Action, EntryKind, Incident, Outcome
from clusterd.core.model.records import Trial
from clusterd.core.model.state import Job
from clusterd.core.prose import duration

# After these, a client reports whether training went on.
_REPORTED = (Action.RETRY, Action.IN_PLACE, Action.RECOVER, Action.SCALE_IN, Action.HOT_SWITCH)


def begin(cx: Context, job: Job, incident: Incident) -> None:
    """Call it when all the pods of a job that had stopped run again."""
    crash_loops.note_restarted(cx, job, incident)
    is_loop = incident.relapses or incident.rule == crash_loops.LOOP
    length = max(cx.waits.recovery_wait, crash_loops.PROVEN_AFTER if is_loop else 0)
    if incident.counts_steps or (driver_status(cx, job).client and incident.action in _REPORTED):
        incident_log.conclude(cx, job, Outcome.RECOVERED, "training has gone on")
    elif not length or job.roster.succeeded:
        incident_log.conclude(cx, job, Outcome.RECOVERED, "the job runs again")
    else:
        text = f"the job runs again, and counts as recovered after {duration(length)}"
        cx.log(EntryKind.JOB, text, job)
        # Else a crash loop would page anew in each round.
        need = incident.needs_person if is_loop else ""
        incident_log.amend(cx, incident.id, resumed=incident.resumed or cx.now, needs_person=need)
        job.record.incident, job.record.trial = None, Trial(incident.id, cx.now, cx.now + length)
        job.attached_evidence.clear()
        cx.enqueue(job)


def follow(cx: Context, job: Job) -> None:
    """Ends a trial whose time is up. A job that fails again has ended it sooner."""
    trial = job.record.trial
    if trial is None or job.record.lost_worker or not cx.overdue(trial.until):
        return
    if job.is_back or job.roster.succeeded:
        text = f"the job has run for {duration(trial.until - trial.since)} without a failure"
        incident_log.conclude(cx, job, Outcome.RECOVERED, text)
    else:
        incident_log.conclude(cx, job, Outcome.RELAPSED, "the job's pods did not all stay up")
