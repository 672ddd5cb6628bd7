"""The templates, and what they may call. All that they print is escaped."""

from datetime import UTC, datetime
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined

from clusterd import __version__
from clusterd.web import costs, protection, teams, words

_TONES = {
    "good": "healthy running succeeded recovered cleared verified Running Succeeded",
    "warn": "degraded relapsed unknown",
    "bad": "faulty failed Failed",
    "busy": "open recovering pending Pending",
    "off": "cancelled released called-off deleted Gone",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}


def link(*path: object, **query: object) -> str:
    given = {name: value for name, value in query.items() if value is not None}
    address = "/" + "/".join(quote(str(part), safe="") for part in path)
    return f"{address}?{urlencode(given)}" if given else address


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, size in words.UNITS:
        if abs(seconds) >= (size if size == 60 else 2 * size):
            span = f"{round(abs(seconds) / size)} {unit}"
            return f"{span} ago" if seconds > 0 else f"in {span}"
    return "just now" if seconds > -1 else "in under a minute"


def _span(numbers: list[int]) -> str:
    return "\N{EN DASH}".join(map(str, dict.fromkeys(numbers[:1] + numbers[-1:])))


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals |= {
    "is_limited": teams.is_limited,
    "link": link,
    "version": __version__,
    "ACTIONS": words.ACTIONS,
    "BLAMES": words.BLAMES,
    "NO_NODE": costs.NO_NODE,
    "SWITCH": protection.SWITCH,
}
_templates.filters |= {
    "ago": _ago,
    "amount": words.amount,
    "duration": words.duration,
    "number": "{:,}".format,
    "of": words.count,
    "sentence": words.sentence,
    "share": words.share,
    "span": _span,
    "tone": lambda state: _TONE_OF.get(state, "unknown"),
    "utc": words.utc,
}


def fragment(template: str, **values: Any) -> object:
    """Renders a part that other templates may print as it is."""
    return _templates.get_template(f"{template}.html").make_module(values)


def render(template: str, **values: Any) -> str:
    return _templates.get_template(f"{template}.html").render(values)
