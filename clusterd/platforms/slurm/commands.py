"""Runs Slurm's commands, with no shell."""

import asyncio
import os
import re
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


def field(text: str, name: str) -> str:
    """Returns a one-word value from `scontrol show`. The first line has a job's name."""
    found = re.search(rf" {name}=(\S*)", text.partition("\n")[2])
    return found[1] if found else ""


def seconds(config: str, name: str) -> int | None:
    """Returns a wait from `scontrol show config`."""
    number = line(config, name).partition(" ")[0]
    return int(number) if number.isdecimal() else None


def line(text: str, name: str) -> str:
    """Returns a value that has a line to itself, and may have spaces."""
    found = re.findall(rf"^ *{name} *= ?(.*)", text, re.M)
    return found[-1] if found else ""
