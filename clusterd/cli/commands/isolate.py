from typing import Annotated, Any

from typer import Option

from clusterd.cli import options, orders


def isolate(
    nodes: orders.Nodes = None,
    selector: orders.Selector = None,
    incident: orders.Incident = None,
    device: options.Device = None,
    evict: Annotated[bool, Option("--evict", help="The pods that are there go too.")] = False,
    seconds: options.For = None,
    dry_run: orders.DryRun = False,
    wait: Annotated[bool, Option("--wait", help="Return when no job is left there.")] = False,
    reason: options.Reason = "",
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Keep new pods off nodes, or off a device."""
    from clusterd.cli.api import Api

    def its_jobs(node: Any) -> str:
        is_idle = any(one["id"] == device and not one["in_use"] for one in node["devices"])
        return f"it runs {', '.join(node['jobs'])}" if node["jobs"] and not is_idle else ""

    chosen, api = orders.targets(nodes, selector, incident), Api(url)
    answer = api.order(
        "isolate", reason, **chosen, device=device, evict=evict, seconds=seconds, dry_run=dry_run
    )
    orders.show(answer, as_json)
    if wait and not dry_run:
        orders.wait(api, orders.taken(answer), its_jobs)
    orders.end(answer)
