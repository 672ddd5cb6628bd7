"""The exit statuses of a command that fails."""

from typing import NoReturn

import typer

FAILURE = 1
WRONG_USE = 2


def fail(message: object, status: int = FAILURE) -> NoReturn:
    typer.echo(f"clusterd: {message}", err=True)
    raise typer.Exit(status)
