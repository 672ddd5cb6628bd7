"""Formats amounts and the core's names for people."""

import re
from datetime import datetime

from clusterd.core.model.faults import Suppression
from clusterd.core.model.incidents import Action
from clusterd.times import DAY, HOUR, MINUTE

UNITS = ("d", DAY), ("h", HOUR), ("min", MINUTE)
ACTIONS = {
    Action.NONE: "No action",
    Action.RETRY: "Retry the step",
    Action.IN_PLACE: "Restart the process in place",
    Action.RECOVER: "Replace the pod while the rest wait",
    Action.SCALE_IN: "Go on with fewer ranks",
    Action.DUMP: "Save a checkpoint and restart",
    Action.EXIT: "End every process",
    Action.HOT_SWITCH: "Move to a backup pod",
    Action.RESCHEDULE_POD: "Reschedule the pod",
    Action.RESCHEDULE_JOB: "Reschedule the job",
}

# Why an open fault keeps no pod away.
SUPPRESSIONS = {
    Suppression.FILTER: "its job has asked to ignore it",
    Suppression.AWAITING_CAUSE: "another fault may yet explain it",
    Suppression.COMPANION: "it is a side effect of another fault",
    Suppression.RETRY: "its job is retrying the step",
    Suppression.IN_PLACE: "its job is restarting in place",
    Suppression.STRESS_TEST: "a stress test provokes it",
    Suppression.OVERRIDE: "an operator has overruled it",
    Suppression.LIMIT: "a limit on harm forbids the node's isolation",
}

BLAMES = {"user": "the job itself", "infrastructure": "the infrastructure"}


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def amount(number: float) -> str:
    if number >= 100 or not number:
        return f"{number:,.0f}"
    return "<0.001" if number < 0.001 else f"{round(number, 3):.3g}"


def duration(seconds: float) -> str:
    for unit, size in UNITS:
        if seconds >= 2 * size:
            return f"{amount(round(seconds / size, 1))} {unit}"
    if 0 < seconds < 0.9995:
        return f"{seconds * 1000:.0f} ms"
    return f"{amount(round(max(seconds, 0), 1))} s"


def share(part: float | None) -> str:
    """Formats a percentage. It rounds down, so that only the whole is 100%."""
    if part is None:
        return "\N{EN DASH}"
    return "100%" if part >= 1 else f"{int(part * 1000) / 10:.1f}%"


def utc(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S} UTC"


def _capital(text: str) -> str:
    """Capitalises a text, unless it starts with what may be a name."""
    return text[0].upper() + text[1:] if re.match(r"[a-z]+ (?!\()", text) else text


def sentence(text: str) -> str:
    text = _capital(text.strip())
    return text if not text or text[-1] in ".!?" else f"{text}."
