"""Runs a program that answers quickly, with no shell."""

import asyncio
from collections.abc import Mapping, Sequence
from subprocess import DEVNULL, PIPE


async def run_program(
    words: Sequence[str], seconds: float, stdin: bytes = b"", env: Mapping[str, str] | None = None
) -> tuple[int, bytes, bytes]:
    """Returns its status, output and errors. Raises TimeoutError or another OSError."""
    process = await asyncio.create_subprocess_exec(
        *words, stdin=PIPE if stdin else DEVNULL, stdout=PIPE, stderr=PIPE, env=env
    )
    try:
        async with asyncio.timeout(seconds):
            output, errors = await process.communicate(stdin or None)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    return process.returncode or 0, output, errors
