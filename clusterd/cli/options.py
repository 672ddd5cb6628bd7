"""Options that several commands take."""

from dataclasses import dataclass
from typing import Annotated, Any

from typer import BadParameter, Option

from clusterd.times import DAY, seconds_in, timestamp_in


@dataclass(frozen=True)
class Duration:
    """Reads an option as seconds."""

    min: float
    max: float
    __name__ = "duration"

    def __call__(self, value: object) -> float:
        try:
            seconds = seconds_in(value)
        except ValueError as error:
            raise BadParameter(str(error)) from None
        if not self.min <= seconds <= self.max:
            raise BadParameter(f"it must be from {self.min:,} to {self.max:,} seconds")
        return seconds


def duration(*names: str, help: str, min: float, max: float) -> Any:
    return Option(*names, parser=Duration(min, max), metavar="DURATION", help=help)


def _checked_time(text: str | None) -> str | None:
    """Validates a time but keeps it as text, so that `24h` goes by the server's clock."""
    try:
        if text is not None:
            timestamp_in(text)
    except ValueError as error:
        raise BadParameter(str(error)) from None
    return text


def _time(help: str) -> Any:
    return Option(metavar="TIME", callback=_checked_time, help=help)


Url = Annotated[
    str | None,
    Option(
        "--url",
        envvar="CLUSTERD_URL",
        metavar="URL",
        help="The server. Default: port 8080 of this machine.",
    ),
]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
JsonAtEnd = Annotated[
    bool, Option("--json", help="End with one JSON object; all else goes to stderr.")
]
Limit = Annotated[int, Option(min=1, metavar="N", help="The most rows to print.")]
Search = Annotated[str | None, Option(metavar="TEXT", help="A part of the name.")]
Sort = Annotated[
    str | None,
    Option(metavar="KEY", parser=str.lower, help="A column to sort by. `--sort=-KEY` reverses it."),
]
Job = Annotated[
    str | None,
    Option("--job", metavar="JOB", help="Only this job's: a name, namespace/name or id."),
]
Namespace = Annotated[
    str | None, Option("--namespace", "-n", metavar="NAME", help="Only this namespace's.")
]
Node = Annotated[str | None, Option("--node", metavar="NODE", help="Only this node's.")]
Since = Annotated[str | None, _time("Only from then on, such as 24h or 2026-03-01.")]
Until = Annotated[str | None, _time("Only before then.")]
Reason = Annotated[str, Option(metavar="TEXT", help="For the journal.")]
Device = Annotated[str | None, Option(metavar="ID", help="One device, not the whole node.")]
For = Annotated[
    float | None, duration("--for", help="Lapse after this long.", min=0.001, max=366 * DAY)
]
