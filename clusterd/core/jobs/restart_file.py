"""Keeps the file that tells the training agent in each pod which ranks to restart."""

from collections.abc import Iterable

from clusterd.core.context import Context
from clusterd.core.model.effects import RestartFile
from clusterd.core.model.state import Job


def write(
    cx: Context, job: Job, ranks: Iterable[int] = (), *, restart: bool = False, **flags: bool
) -> None:
    """With no further arguments, clears the file."""
    last = job.record.restart_file or RestartFile(job.ref)
    wanted = RestartFile(job.ref, tuple(sorted(ranks)), restarts=last.restarts + restart, **flags)
    if wanted != last:
        job.record.restart_file = wanted
        cx.write(wanted)
