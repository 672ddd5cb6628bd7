from typing import Annotated

from typer import Argument, Option

from clusterd.cli import options, output


def isolate(
    node: Annotated[str, Argument(metavar="NODE", help="Its name.")],
    device: options.Device = None,
    evict: Annotated[bool, Option("--evict", help="The pods that are there go too.")] = False,
    seconds: options.For = None,
    reason: options.Reason = "",
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Keep new pods off a node or device."""
    from clusterd.cli.api import Api

    answer = Api(url).order(
        "isolate", reason, node=node, device=device, evict=evict, seconds=seconds
    )
    output.show(answer, as_json, answer["message"])
