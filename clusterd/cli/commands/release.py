from typing import Annotated

from typer import Argument

from clusterd.cli import options, output


def release(
    node: Annotated[str, Argument(metavar="NODE", help="Its name.")],
    device: options.Device = None,
    seconds: options.For = None,
    reason: options.Reason = "",
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Let a node or device take pods again, in spite of the faults that are open now."""
    from clusterd.cli.api import Api

    answer = Api(url).order("release", reason, node=node, device=device, seconds=seconds)
    output.show(answer, as_json, answer["message"])
