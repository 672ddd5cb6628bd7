"""`clusterd db`."""

from pathlib import Path
from typing import Annotated

import typer

from clusterd.cli import options, output, setting_options
from clusterd.cli.exits import WRONG_USE, fail

db = typer.Typer(help="Back up, restore or copy the database.", no_args_is_help=True)

Force = Annotated[bool, typer.Option("--force", help="Replace a target that is not empty.")]


def _configured(config: Path | None, database: str | None) -> str:
    return setting_options.choose(config, None, database=database).settings.database


def _copy(source: str, target: str, force: bool, as_json: bool) -> None:
    from clusterd.cli.answers import Copied
    from clusterd.engine.port import StoreError
    from clusterd.store import transfer
    from clusterd.store.database import describe, parse_url

    try:
        urls = parse_url(source), parse_url(target)
    except StoreError as error:
        fail(error, WRONG_USE)
    try:
        rows = sum(transfer.copy(*urls, overwrite=force).values())
    except transfer.NotEmptyError as error:
        fail(f"{error}; --force replaces it")
    except StoreError as error:
        fail(error)
    source, target = map(describe, urls)
    message = f"Copied {rows} rows from {source} to {target}."
    if as_json:
        output.print_json(Copied(source, target, rows, message))
    else:
        output.say(message)


@db.command()
def backup(
    file: Annotated[str, typer.Argument(help="The backup to write: a SQLite file.")],
    database: setting_options.Database = None,
    config: setting_options.File = None,
    force: Force = False,
    as_json: options.Json = False,
) -> None:
    """Save one moment of the database. The server may be running."""
    _copy(_configured(config, database), file, force, as_json)


@db.command()
def restore(
    file: Annotated[str, typer.Argument(help="A backup.")],
    database: setting_options.Database = None,
    config: setting_options.File = None,
    force: Force = False,
    as_json: options.Json = False,
) -> None:
    """Put a backup into the database. Stop the server first."""
    _copy(file, _configured(config, database), force, as_json)


@db.command()
def copy(
    source: Annotated[str, typer.Argument(help="A SQLite file, or a URL.")],
    target: Annotated[str, typer.Argument(help="Likewise, such as postgresql://db/clusterd.")],
    force: Force = False,
    as_json: options.Json = False,
) -> None:
    """Copy one database to another, such as SQLite to Postgres."""
    _copy(source, target, force, as_json)
