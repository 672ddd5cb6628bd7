from operator import itemgetter
from typing import Annotated

from typer import Option

from clusterd.cli import options, output

_COLUMNS: output.Columns = {
    "OPENED": lambda fault: output.utc(fault["opened"]),
    "CLEARED": lambda fault: fault["closed"] and output.utc(fault["closed"]),
    "NODE": itemgetter("node"),
    "PART": itemgetter("subject"),
    "FAULT": itemgetter("name"),
    "LEVEL": itemgetter("need"),
    "MEANING": lambda fault: fault["meaning"] or fault["message"],
}


def faults(
    open: Annotated[
        bool | None, Option("--open/--closed", help="Only those that last, or have cleared.")
    ] = None,
    node: options.Node = None,
    search: Annotated[
        str | None, Option(metavar="TEXT", help="A code, or words of its meaning.")
    ] = None,
    since: options.Since = None,
    until: options.Until = None,
    limit: options.Limit = 50,
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """List open and past faults, newest first."""
    from clusterd.cli.api import Api

    page = Api(url).listed(
        "faults", limit, open=open, node=node, search=search, since=since, until=until
    )
    output.print_list(page, _COLUMNS, "faults", as_json)
