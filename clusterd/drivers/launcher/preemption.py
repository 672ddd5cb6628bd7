"""Lets a job save before its pods are taken from it, and says what came of that."""

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.model.state import Job

from .index import GroupIndex, connections
from .indexing import name_of
from .state import Stop, WorkerGroup


def may_save_first(group: WorkerGroup, stop: Stop, index: GroupIndex) -> bool:
    """Returns whether pods are only being taken away, and every rank is there to save its part."""
    has_fault = index.broken or stop.faulty_ranks or stop.late or stop.stalled_seconds
    able = len(index.saving_first)
    return bool(index.unfit and able) and not has_fault and able + len(index.unheard) >= group.pods


def note_outcome(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    pod_rank = next(iter(index.preempted_and_saved or index.preempted), None)
    if pod_rank is None:
        return
    status = connections(job).launchers[pod_rank].status
    if status.saved_step is not None:
        outcome = f"a checkpoint of step {status.saved_step} was saved"
    elif not group.marks_steps:
        outcome = "the script got the signal, and must save by itself"
    elif error := next((rank.save_error for rank in status.ranks if rank.save_error), ""):
        outcome = f"its ranks could not save: {error}"
    else:
        outcome = "its ranks could save nothing"
    text = f"{status.signal} stopped the launcher of pod {name_of(job, pod_rank)}, and {outcome}"
    if text != group.preemption:
        group.preemption = text
        incident_log.add_note(cx, job, text)
