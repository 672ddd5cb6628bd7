"""Runs Slurm's commands, with no shell."""

import os

from clusterd.platforms.base import PlatformError
from clusterd.programs import run_program

TIMEOUT = 30
# These would filter or reformat the output, or hand our secrets to a plugin.
_NOT_INHERITED = ("SQUEUE_", "SINFO_", "SCONTROL_", "SLURM_JSON", "SLURM_CLUSTERS", "CLUSTERD_")


class SlurmError(PlatformError):
    """A command failed or hung, so what it asked or did is not known."""


async def run(*words: str) -> bytes:
    name = " ".join(words[:3])
    variables = {k: v for k, v in os.environ.items() if not k.startswith(_NOT_INHERITED)}
    try:
        status, output, errors = await run_program(words, TIMEOUT, env=variables)
    except TimeoutError:
        raise SlurmError(f"`{name}` did not answer in {TIMEOUT} s") from None
    except OSError as error:
        raise SlurmError(f"{words[0]} cannot start: {error.strerror}") from None
    if status:
        said = (errors.strip() or output.strip()).decode(errors="replace").rpartition("\n")[2]
        raise SlurmError(f"`{name}` failed: {said or f'it exited with {status}'}")
    return output


async def scontrol(*words: str) -> str:
    return (await run("scontrol", *words)).decode(errors="replace")
