"""Reads the settings of a repair's executors. Each function raises ValueError."""

import re
import shlex

from yarl import URL

_NODE_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9.-]*")


def fill_node(text: str, node: str) -> str:
    """Puts in the node's name for `{node}`, and what precedes its first dot for `{host}`."""
    filled = text.replace("{host}", node.partition(".")[0]).replace("{node}", node)
    if filled != text and not _NODE_NAME.fullmatch(node):
        raise ValueError(f"{node!r} is not a host's name")
    return filled


def read_command(text: str) -> list[str]:
    if not (words := shlex.split(text)):
        raise ValueError("it is blank")
    return words


def read_bmc_url(text: str) -> URL:
    url = URL(text)
    if url.scheme != "https" or not (url.host and url.port) or url.user or url.password:
        raise ValueError("it must be an https URL with no user or password")
    return url


def check_bmc_template(text: str) -> None:
    filled = fill_node(text, "node")
    if filled == text or "{" in filled:
        raise ValueError("it must have {node} or {host}, and no other braces")
    read_bmc_url(filled)
