from operator import itemgetter
from typing import Annotated, Any

from typer import Option

from clusterd.cli import options, output


def _withheld(node: Any) -> str:
    if node["unenforced"]:
        return "would be"
    devices = ",".join(node["withheld_devices"])
    return (devices and f"device {devices}") if node["takes_pods"] else "all"


def _reason(node: Any) -> str:
    reason = ": ".join(filter(None, ("in planned work" * node["planned_work"], node["reason"])))
    until = f" (until {output.utc(node['deadline'])})" if node["deadline"] else ""
    repair = (node["repair_status"] or "").removesuffix(f": {node['reason']}")
    return "; ".join(filter(None, (reason, repair))) + until


_COLUMNS: output.Columns = {
    "NODE": itemgetter("name"),
    "HEALTH": itemgetter("health"),
    "DEVICES": itemgetter("device_count"),
    "WITHHELD": _withheld,
    "PHASE": lambda node: "in-service" if node["unenforced"] else node["phase"],
    "REASON": _reason,
}


def nodes(
    health: Annotated[
        str | None, Option(metavar="STATE", help="One of healthy, unknown, degraded and faulty.")
    ] = None,
    withheld: Annotated[
        bool, Option("--withheld", help="Only those that are, or would be, isolated.")
    ] = False,
    unseen: Annotated[
        bool, Option("--unseen", help="Only those whose faults would go unnoticed.")
    ] = False,
    search: options.Search = None,
    sort: options.Sort = None,
    limit: options.Limit = 1000,
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """List nodes and their health."""
    from clusterd.cli.api import Api

    page = Api(url).listed(
        "nodes",
        limit,
        sort=sort,
        health=health,
        withheld=withheld or None,
        unseen=unseen or None,
        search=search,
    )
    output.print_list(page, _COLUMNS, "nodes", as_json)
