from pathlib import Path
from typing import Annotated, TypedDict

import typer

from clusterd.cli import options, output, setting_options
from clusterd.cli.exits import WRONG_USE, fail, failing_on

db = typer.Typer(help="Back up, restore, copy or hand over the database.", no_args_is_help=True)

Force = Annotated[bool, typer.Option("--force", help="Replace a target that is not empty.")]


class HandedOver(TypedDict):
    message: str


def _configured(config: Path | None, database: str | None) -> str:
    return setting_options.choose(config, None, database=database).settings.database


def _copy(source: str, target: str, force: bool, as_json: bool) -> None:
    from clusterd.cli.answers import Copied
    from clusterd.engine.port import StoreError
    from clusterd.store import transfer
    from clusterd.store.database import describe, parse_url

    with failing_on(StoreError, status=WRONG_USE):
        urls = parse_url(source), parse_url(target)
    try:
        rows = sum(transfer.copy(*urls, overwrite=force).values())
    except transfer.NotEmptyError as error:
        fail(f"{error}; --force replaces it")
    except StoreError as error:
        fail(error)
    source, target = map(describe, urls)
    message = f"Copied {rows} rows from {source} to {target}."
    output.show(Copied(source, target, rows, message), as_json, message)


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


@db.command("hand-over")
def hand_over(
    platform: Annotated[
        str, typer.Argument(metavar="none|kubernetes|slurm", help="Its next server's.")
    ],
    database: setting_options.Database = None,
    config: setting_options.File = None,
    as_json: options.Json = False,
) -> None:
    """Let a server of another platform or cluster use the database. Stop the server first.

    That server takes the nodes and jobs that it does not find for deleted.
    """
    from clusterd.engine.port import StoreError
    from clusterd.store import ownership
    from clusterd.store.database import (
        describe,
        open_database,
        parse_url,
        read_only,
        require_format,
    )

    settings = setting_options.choose(config, None, database=database, platform=platform).settings
    with failing_on(StoreError):
        url = parse_url(settings.database)
        with read_only(url) as connection:
            require_format(connection, url)
        with open_database(settings.database, ownership.check_unused) as opened:
            ownership.hand_over(opened, settings.platform)
    message = f"{describe(url)} now belongs to the next server of the platform {settings.platform}."
    output.show(HandedOver(message=message), as_json, message)
