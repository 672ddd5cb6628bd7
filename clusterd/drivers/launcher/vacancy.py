"""Asks a person for a new launcher when there is no platform to replace a lost pod."""

from collections.abc import Collection

from clusterd.core import incident_log
from clusterd.core.context import Context
from clusterd.core.model.state import Job

from .index import GroupIndex, connections
from .state import GroupPhase, WorkerGroup

_START = "start a launcher "
# More are not named, or each launcher that comes would change the orders of all.
_NAMED = 8


def _broken(job: Job, index: GroupIndex) -> dict[int, str]:
    return {job.roster.pods[uid].rank or 0: text for uid, text in index.broken.items()}


def _time_of_day(moment: float) -> str:
    minutes, seconds = divmod(int(moment), 60)
    return f"{minutes // 60 % 24:02}:{minutes % 60:02}:{seconds:02} UTC"


def _deadline(cx: Context, job: Job, group: WorkerGroup) -> float | None:
    if group.stop is None:
        return group.entered + cx.waits.report_timeout
    since = group.stop.waiting_since
    return None if since is None else since + job.policy.replacement_timeout


def _which(job: Job, pod_ranks: Collection[int]) -> str:
    anyone = next(iter(connections(job).launchers.values()), None)
    if anyone and anyone.launcher.is_movable:
        return "with the job's own command, for each that is missing"
    if len(pod_ranks) > _NAMED:
        return "for each --node-rank that lacks one"
    return " and one ".join(f"with --node-rank {pod_rank}" for pod_rank in sorted(pod_ranks))


def _asked(cx: Context, job: Job) -> str:
    incident = incident_log.incident_of(cx, job)
    return incident.needs_person if incident and incident.needs_person.startswith(_START) else ""


def ask_for_person(cx: Context, job: Job, group: WorkerGroup, index: GroupIndex) -> None:
    broken = _broken(job, index)
    # Until every launcher has halted, one that is absent may only be dialling again.
    pod_ranks = index.vacant if group.stop and group.stop.strategy else broken.keys()
    if pod_ranks and index.unheard and _asked(cx, job):
        return
    if pod_ranks and (group.stop or group.phase is GroupPhase.GATHERING):
        where = " on another machine" if broken else ""
        deadline = _deadline(cx, job, group)
        when = f" by {_time_of_day(deadline)}" if deadline else ""
        incident_log.ask_for_person(cx, job, f"{_START}{_which(job, pod_ranks)}{where}{when}")
    elif _asked(cx, job):
        incident_log.ask_for_person(cx, job, "")


def reasons(cx: Context, job: Job, group: WorkerGroup) -> tuple[str, dict[str, str]]:
    """Returns what waiting launchers print: a text for all, and one for each that is faulty."""
    if not ((index := connections(job).index) and (asked := _asked(cx, job))):
        return group.reason, {}
    need = f"A person must {asked}."
    own = {
        group.launcher_ids[pod_rank]: f"This launcher's own hardware is faulty: {text}. {need}"
        for pod_rank, text in _broken(job, index).items()
        if pod_rank in group.launcher_ids
    }
    return f"{group.reason} {need}".lstrip(), own
