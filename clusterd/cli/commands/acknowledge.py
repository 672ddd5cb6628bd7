from typing import Annotated

from typer import Argument

from clusterd.cli import options, output


def acknowledge(
    incident: Annotated[int, Argument(min=1, metavar="INCIDENT", help="Its number.")],
    reason: options.Reason = "",
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Say that someone has seen to an incident, which then stops asking for a person."""
    from clusterd.cli.api import Api

    answer = Api(url).order("acknowledge", reason, incident=incident)
    output.show(answer, as_json, answer["message"])
