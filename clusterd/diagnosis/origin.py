"""Reads a line's rank, node and time from the prefixes of launchers and libraries."""

import re
from contextlib import suppress
from datetime import UTC, datetime

_HOST = r"([A-Za-z][\w.-]{0,80})"
_ADDRESS = r"([A-Za-z0-9][\w.-]{0,80})"
_MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]
_CLOCK = r"(?P<hour>\d\d):(?P<minute>\d\d):(?P<second>\d\d(?:[.,]\d+)?)"
_YEAR = 2000  # many formats leave the year out, so all lose it; this one has a leap day


def _each(*patterns: str) -> list[re.Pattern[str]]:
    return [re.compile(pattern, re.ASCII) for pattern in patterns]


# Most reliable first: a prefix names the printer, while a message may name another rank.
_RANKS = _each(
    r"\[rank ?(\d{1,7})\]",
    r"\[(?:\d+,)?(\d{1,7})\]<std",  # mpirun --tag-output, horovodrun
    r"RankID:(\d{1,7})",
    r"[\[ ]Rank (\d{1,7})\]",
    r"\[(?:RANK |[Rr]ank[:=_-] ?)(\d{1,7})\]",
    r"\A ?\[(\d{1,7})\] ",  # mpiexec -prepend-rank
    r"\A {0,5}(\d{1,7}): ",  # srun --label
    r"\[default(\d{1,7})\]:",  # torchrun --tee
    r"\A(?:\S+ ){0,3}[Rr]ank[ =](\d{1,7})[:,]",
)
_NODES = _each(
    rf"\[{_ADDRESS}:\d+ *:\d+(?::\d+)?\]",  # UCX
    rf"(?<![\w.-]){_ADDRESS}:\d+:\d+ \[\d+\] ",  # NCCL
    rf"\d\d:\d\d:\d\d\S* {_HOST} kernel:",
    rf"\[{_HOST}:\d+\] ",  # Open MPI
    rf"srun: error: {_HOST}: task",
    rf"slurmstepd-{_HOST}:",
    rf"(?:STEP|JOB) \S+ ON {_HOST} ",
    r"pid=\d+, ip=([\d.]+)\)",  # Ray
    r"\A([a-z][a-z_.-]{0,40}\d[\w.-]{0,40}|\d+\.\d+\.\d+\.\d+): ",  # pdsh
)
_PEERS = _each(
    r"(?:from|by(?: remote)?) peer \[?([\w.:-]*\w)",
    r"(?:Read|Write) error \[([\w.:]+)\]",
    r"UD endpoint \S+ to ([\w.-]+):\d+",
    r"connect to \(([\w.:-]+),",
    r"remote rank:? ?\[(\d+)\]",
    r"Ranks? ([\d, ]*\d) failed to pass",
)
_PATH_RANKS = _each(
    r"(?i)(?<![a-z])rank[-_.]?(\d{1,7})(?!\d)[^/]*(?:/[^/]*)?\Z",
    r"attempt_\d+/(\d{1,7})/",
    r"workerlog\.(\d{1,7})",
)
_PATH_NODES = _each(r"(?:\A|/)((?:node|host)[-_]?[a-z]?\d+)(?:[/._-][^/]*)?\Z")
_TIMES = _each(
    rf"\d{{4}}[-/](?P<month>\d\d)[-/](?P<day>\d\d)[ T_-]{_CLOCK}(?P<zone>[+-]\d\d:?\d\d)?",
    rf"\b[IWEF](?P<month>\d\d?)(?P<day>\d\d) {_CLOCK}",
    rf"(?P<month>{'|'.join(_MONTHS)}) +(?P<day>\d\d?) {_CLOCK}",
    rf"\b(?P<month>\d\d)[-/](?P<day>\d\d) {_CLOCK}",
)
_EPOCH = re.compile(r"\[(1\d{9}\.\d+)\]", re.ASCII)
_FIRST_FAILURES = _each(
    r"(?s)Root Cause.*?host +: (?P<node>[\w.-]+).*?rank +: (?P<rank>\d{1,7})",
    r"process rank (?P<rank>\d{1,7}) with PID \d+ on\s+node (?P<node>[\w.-]+)",
    r"Process (?P<rank>\d{1,7}) terminated with(?P<node>)",
)


def rank_of(line: str) -> int | None:
    return int(rank) if (rank := _first(_RANKS, line)) else None


def node_of(line: str) -> str:
    return _first(_NODES, line)


def peer_of(line: str) -> str:
    return _first(_PEERS, line)


def of_path(path: str) -> tuple[str, int | None]:
    rank = _first(_PATH_RANKS, path)
    return _first(_PATH_NODES, path), int(rank) if rank else None


def first_failure(report: str) -> tuple[str, int] | None:
    """Returns the node and rank that a launcher saw end first."""
    for pattern in _FIRST_FAILURES:
        if found := pattern.search(report):
            return found["node"], int(found["rank"])
    return None


def time_of(line: str) -> float | None:
    """Returns seconds that serve only for comparing. A time without a zone counts as UTC."""
    for pattern in _TIMES:
        if found := pattern.search(line):
            with suppress(ValueError):
                return _seconds(found.groupdict())
    if found := _EPOCH.search(line):
        return datetime.fromtimestamp(float(found[1]), UTC).replace(year=_YEAR).timestamp()
    return None


def _seconds(parts: dict[str, str]) -> float:
    month = _MONTHS.index(parts["month"]) + 1 if parts["month"].isalpha() else int(parts["month"])
    day, hour, minute = (int(parts[name]) for name in ("day", "hour", "minute"))
    zone = datetime.strptime(parts["zone"], "%z").tzinfo if parts.get("zone") else UTC
    whole = datetime(_YEAR, month, day, hour, minute, tzinfo=zone)
    return whole.timestamp() + float(parts["second"].replace(",", "."))


def _first(patterns: list[re.Pattern[str]], text: str) -> str:
    return next((found[1] for pattern in patterns if (found := pattern.search(text))), "")
