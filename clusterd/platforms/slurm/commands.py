"""Runs Slurm's commands, with no shell."""

import asyncio
import os
from subprocess import DEVNULL, PIPE

from clusterd.platforms.base import PlatformError

TIMEOUT = 30
# These would filter or reformat the output, or hand our secrets to a plugin.
_NOT_INHERITED = ("SQUEUE_", "SINFO_", "SCONTROL_", "SLURM_JSON", "SLURM_CLUSTERS", "CLUSTERD_")


class SlurmError(PlatformError):
    """A command failed or hung, so what it asked or did is not known."""


async def run(*words: str) -> bytes:
    name = " ".join(words[:3])
    variables = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
    try:
        process = await asyncio.create_subprocess_exec(
            *words, stdin=DEVNULL, stdout=PIPE, stderr=PIPE, env=variables
        )
    except OSError as error:
        raise SlurmError(f"{words[0]} cannot start: {error.strerror}") from None
    try:
        async with asyncio.timeout(TIMEOUT):
            output, errors = await process.communicate()
    except TimeoutError:
        raise SlurmError(f"`{name}` did not answer in {TIMEOUT} s") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    if process.returncode:
        said = (errors.strip() or output.strip()).decode(errors="replace").rpartition("\n")[2]
        raise SlurmError(f"`{name}` failed: {said or f'it exited with {process.returncode}'}")
    return output


async def scontrol(*words: str) -> str:
    return (await run("scontrol", *words)).decode(errors="replace")
