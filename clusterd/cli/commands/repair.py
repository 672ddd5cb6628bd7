from datetime import datetime
from typing import Annotated, Any

from typer import Option

from clusterd.cli import options, orders, output


def _is_verified(node: Any, ordered: datetime) -> bool:
    """A repair that is called off before it begins leaves no record."""
    last = node["repairs"][0] if node["repairs"] else None
    outcome = (
        last["outcome"]
        if last and datetime.fromisoformat(last["ended"]) >= ordered
        else "called-off"
    )
    output.say(f"{node['name']}: its repair has ended as {outcome}", err=True)
    return bool(outcome == "verified")


def repair(
    nodes: orders.Nodes = None,
    selector: orders.Selector = None,
    incident: orders.Incident = None,
    step: Annotated[
        str | None,
        Option(
            metavar="reset|reboot|power-cycle|check",
            help="Default: what their faults need, or else a reboot.",
        ),
    ] = None,
    evict: Annotated[
        bool, Option("--evict", help="Move protected jobs, and do not wait for them to end.")
    ] = False,
    dry_run: orders.DryRun = False,
    wait: Annotated[
        bool,
        Option("--wait", help="Return when the repairs end, and fail unless all are verified."),
    ] = False,
    reason: options.Reason = "",
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Drain nodes, repair and verify them, and return them to service."""
    from clusterd.cli.api import Api

    chosen, api = orders.targets(nodes, selector, incident), Api(url)
    answer = api.order("repair", reason, **chosen, step=step, evict=evict, dry_run=dry_run)
    orders.show(answer, as_json)
    waited = (
        orders.wait(api, orders.taken(answer), orders.its_repair) if wait and not dry_run else []
    )
    verified = [_is_verified(node, datetime.fromisoformat(answer["at"])) for node in waited]
    orders.end(answer, failed=not all(verified))
