"""The exit statuses of a command that fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

FAILURE = 1
WRONG_USE = 2


def complain(message: object) -> None:
    typer.echo(f"clusterd: {message}", err=True)


def fail(message: object, status: int = FAILURE) -> NoReturn:
    complain(message)
    raise typer.Exit(status)


@contextmanager
def failing_on(*errors: type[Exception], status: int = FAILURE, prefix: str = "") -> Iterator[None]:
    """Ends the command with the message of any such error."""
    try:
        yield
    except errors as error:
        fail(f"{prefix}{error}", status)
