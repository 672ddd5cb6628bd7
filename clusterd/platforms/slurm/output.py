"""Finds and reads a job's output."""

import asyncio
import os
import stat
from contextlib import suppress

from clusterd import slurm_text
from clusterd.diagnosis.live import TAIL_BYTES
from clusterd.platforms.slurm import commands
from clusterd.platforms.slurm.commands import SlurmError


async def paths(job: str) -> list[str]:
    """Raises SlurmError. The JSON of 22.05 lacks the default path, and expands no `%j`."""
    text = await commands.scontrol("--all", "show", "job", job)
    found = (slurm_text.line(text, name) for name in ("StdOut", "StdErr"))
    return [*dict.fromkeys(filter(None, found))]


def _tail(path: str, owner: int) -> bytes:
    """The user chose the path, and must not have us show a file that is someone else's."""
    with suppress(OSError):
        # This descriptor opens no device or pipe, and pins the file that is checked.
        pinned = os.open(path, os.O_PATH)
        try:
            found = os.fstat(pinned)
            if stat.S_ISREG(found.st_mode) and found.st_uid == owner:
                with open(f"/proc/self/fd/{pinned}", "rb") as file:  # noqa: PTH123
                    file.seek(max(0, found.st_size - TAIL_BYTES // 2))
                    return file.read(TAIL_BYTES // 2)
        finally:
            os.close(pinned)
    return b""


async def read(job: str, owner: int) -> bytes:
    """Returns the end of each output file that this server may read."""
    with suppress(SlurmError):
        return b"".join([await asyncio.to_thread(_tail, one, owner) for one in await paths(job)])
    return b""
