"""MUNGE credentials, by which a process on a Slurm cluster proves its user.

Each holds a claim, such as `job 42 0`. That also makes it worthless to Slurm, whose own hold a
hash of their message.
"""

import re
import subprocess

from clusterd.access.identity import TokenError, UndecidedError
from clusterd.programs import run_program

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
        command = ["unmunge", "--numeric", "--keys=UID"]
        status, output, _ = await run_program(command, _TIMEOUT, credential.encode())
    except TimeoutError:
        raise UndecidedError("the server's munged does not answer") from None
    except OSError as error:
        raise UndecidedError(f"the server cannot run unmunge: {error.strerror}") from None
    if status and status < _FIRST_VERDICT:
        raise UndecidedError("the server cannot reach its munged")
    found = re.fullmatch(r"UID: +(\d+)\n\nclusterd (.*)", output.decode(errors="replace"))
    if status or not found:
        raise TokenError("the MUNGE credential is wrong, has expired, or was used before")
    return int(found[1]), found[2]
