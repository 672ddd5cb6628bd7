"""A job that its own controller has ended or suspended needs no recovery."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.jobs import ending
from clusterd.core.model.incidents import Outcome
from clusterd.core.model.pods import Halt
from clusterd.core.model.state import Job
from clusterd.drivers.mindcluster.driver import cancel


def stand_down(cx: Context, job: Job) -> None:
    record, controller = job.record, job.spec.controller
    if controller.halt is not Halt.SUSPENDED:
        succeeded = controller.halt is Halt.SUCCEEDED
        if record.ending is None or record.ending.succeeded != succeeded:
            ending.end(cx, job, succeeded=succeeded, reason=controller.reason)
        return
    if record.flow or record.faults.pods:
        cancel(cx, job, controller.reason)
    record.attempt = record.failing_since = None
    if record.group and record.group.stop:
        record.group.stop.waiting_since = None
    if record.incident:
        incident_log.conclude(cx, job, Outcome.CANCELLED, controller.reason)
