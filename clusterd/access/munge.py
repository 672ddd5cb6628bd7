"""MUNGE credentials, by which a process on a Slurm cluster proves its user.

Each holds a claim, such as `job 42 0`. That also makes it worthless to Slurm, whose own hold a
hash of their message.
"""

import asyncio
import re
import subprocess
from subprocess import PIPE

from clusterd.access.identity import TokenError, UndecidedError

PREFIX = "MUNGE:"
_CREDENTIAL = re.compile(r"MUNGE:[A-Za-z0-9+/=]{1,2048}:")
_TIMEOUT = 10
_FIRST_VERDICT = 8  # lower statuses of `unmunge` are failures to reach munged


def encode(claim: str) -> str:
    """Raises ValueError."""
    try:
        command = ["munge", f"--string=clusterd {claim}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=_TIMEOUT)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ValueError(f"munge does not run: {error}") from None
    if done.returncode:
        raise ValueError(done.stderr.strip() or "munge has failed")
    return done.stdout.strip()


async def decode(credential: str) -> tuple[int, str]:
    """Returns the user's id and the claim. Raises TokenError or UndecidedError."""
    if not _CREDENTIAL.fullmatch(credential):
        raise TokenError("the token is wrong")
    try:
        process = await asyncio.create_subprocess_exec(
            "unmunge", "--numeric", "--keys=UID", stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
    except OSError as error:
        raise UndecidedError(f"the server cannot run unmunge: {error.strerror}") from None
    try:
        async with asyncio.timeout(_TIMEOUT):
            output, _ = await process.communicate(credential.encode())
    except TimeoutError:
        raise UndecidedError("the server's munged does not answer") from None
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    status = process.returncode or 0
    if status and status < _FIRST_VERDICT:
        raise UndecidedError("the server cannot reach its munged")
    found = re.fullmatch(r"UID: +(\d+)\n\nclusterd (.*)", output.decode(errors="replace"))
    if status or not found:
        raise TokenError("the MUNGE credential is wrong, has expired, or was used before")
    return int(found[1]), found[2]
