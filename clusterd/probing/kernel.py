"""How a driver's lines in the kernel log are described.

A pattern must match from the start of the kernel's message, in any letter case: later parts may
quote a name that a user chose. For the same reason, keep `.*` away from lines that hold a name.
"""

import re
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import NamedTuple

from clusterd.probing.machine import Machine
from clusterd.probing.readings import ProbeEvent

PCI_ADDRESS = r"((?:[0-9a-f]{4,8}:)?[0-9a-f]{2}:[0-9a-f]{2})(?:\.[0-7])?"

# Any 15 bytes that its user likes. The kernel and syslog escape those that do not print.
PROCESS_NAME = r"(?>\\x[0-9a-f]{2}|#\d{3}|.){0,15}"

Found = re.Match[str]
Rule = Callable[[Found, str], Iterable[ProbeEvent]]  # takes the match, and the whole message


class MultiLine(NamedTuple):
    """A message whose lines are joined before the rules see it. The texts are patterns."""

    opening: str
    prefix: str  # of each further line
    ending: str
    most_lines: int


class Messages(NamedTuple):
    # Each has a lower-case word that is quick to search for, a pattern, and what a match means.
    # Of those with the same word, the first that matches is used.
    rules: tuple[tuple[str, str, Rule], ...]
    prefix: str  # a pattern that marks a line of a saved file as a kernel line
    fault_prefix: str  # a pattern that marks a cut-off last line as a possible fault
    multi_line: tuple[MultiLine, ...] = ()
    # Beginnings of messages that come in floods. Each must hold all that its rule decides by.
    floods: tuple[str, ...] = ()
    # Whether the driver's device at a PCI address is no accelerator, so its faults are dropped.
    ignores: Callable[[Machine, str], bool] = lambda machine, address: False


@lru_cache(256)
def pci_address(text: str) -> str:
    """Normalises a PCI address to the form `0000:9b:00`."""
    *domain, bus, device = (int(part, 16) for part in text.partition(".")[0].split(":"))
    return f"{domain[0] if domain else 0:04x}:{bus:02x}:{device:02x}"
