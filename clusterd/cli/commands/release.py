from typing import Annotated

from typer import Option

from clusterd.cli import options, orders


def release(
    nodes: orders.Nodes = None,
    selector: orders.Selector = None,
    incident: orders.Incident = None,
    device: options.Device = None,
    seconds: options.For = None,
    dry_run: orders.DryRun = False,
    wait: Annotated[bool, Option("--wait", help="First let their repairs end.")] = False,
    reason: options.Reason = "",
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Let nodes or a device take pods again, in spite of the faults that are open now."""
    from clusterd.cli.api import Api

    chosen, api = orders.targets(nodes, selector, incident), Api(url)
    if wait and not dry_run:
        names = nodes or [
            node["name"] for node in api.order("release", reason, **chosen, dry_run=True)["nodes"]
        ]
        orders.wait(api, names, orders.its_repair)
    answer = api.order("release", reason, **chosen, device=device, seconds=seconds, dry_run=dry_run)
    orders.show(answer, as_json)
    orders.end(answer)
