"""The options through which a command takes the server's settings."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from clusterd.cli.exits import WRONG_USE, complain, failing_on

if TYPE_CHECKING:
    from clusterd.settings import Chosen

Profile = Annotated[
    str | None,
    Option(metavar="none|default|high-throughput|parallel", help="Starting values. Default: none."),
]
File = Annotated[
    Path | None,
    Option("--config", envvar="CLUSTERD_CONFIG", metavar="FILE", help="Settings, in YAML."),
]
Assignments = Annotated[
    list[str] | None, Option("--set", metavar="NAME=VALUE", help="Any setting; repeatable.")
]
Database = Annotated[
    str | None,
    Option("--database", metavar="URL", help="SQLite or Postgres. Default: ./clusterd.db."),
]


def choose(file: Path | None, assignments: list[str] | None, **flags: object) -> "Chosen":
    """Resolves the settings and prints any warnings. A wrong setting ends the command."""
    from clusterd import settings

    with failing_on(settings.SettingsError, status=WRONG_USE):
        chosen = settings.choose(flags | settings.assignments(assignments or []), file)
    for warning in chosen.warnings:
        complain(f"warning: {warning}")
    return chosen
