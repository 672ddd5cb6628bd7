from typing import Annotated

from typer import Argument, Option

from clusterd.cli import options, output


def why(
    subject: Annotated[
        str, Argument(metavar="NODE|JOB|INCIDENT", help="A name, or an incident's number.")
    ],
    kind: Annotated[
        str | None, Option(metavar="node|job|incident", help="If it could be several.")
    ] = None,
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Explain a node, a job or an incident in a few sentences."""
    from clusterd.cli.api import Api

    answer = Api(url).get("why", subject=subject, kind=kind and kind.lower())
    output.show(answer, as_json, *answer["sentences"])
