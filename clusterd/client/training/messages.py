"""What a rank tells the user, and its launcher."""

import os
import sys
import traceback

from clusterd.client.training.group import is_peer_failure

_STACK_LINES = 60
_LINE_LENGTH = 300


def say(text: str) -> None:
    print(f"clusterd: {text}\n", end="", file=sys.stderr, flush=True)


def printable(text: str) -> str:
    return text[:_LINE_LENGTH].encode(errors="replace").decode()


def describe(failure: Exception, where: str = "") -> tuple[str, tuple[str, ...]]:
    """Returns the error and its stack. If it is the script's own, it is printed too."""
    lines, error = "".join(traceback.format_exception(failure)).splitlines()[-_STACK_LINES:], ""
    if not is_peer_failure(failure):
        error = f"{type(failure).__name__}: {failure}".partition("\n")[0]
        say("\n".join([f"rank {os.environ['RANK']} raised{where}:", *lines]))
    traceback.clear_frames(failure.__traceback__)
    return printable(error), tuple(map(printable, lines))
