from operator import itemgetter
from typing import Annotated

from typer import Option

from clusterd.cli import options, output

_COLUMNS: output.Columns = {
    "ID": itemgetter("id"),
    "OPENED": lambda incident: output.utc(incident["opened"]),
    "JOB": itemgetter("job_name"),
    "ACTION": itemgetter("action"),
    "OUTCOME": itemgetter("outcome"),
    "SECONDS": lambda incident: f"{sum(incident['seconds'].values()):.1f}",
    "CAUSE": itemgetter("cause"),
}


def incidents(
    outcome: Annotated[
        str | None, Option(metavar="STATE", help="Such as open, recovered or failed.")
    ] = None,
    job: options.Job = None,
    namespace: options.Namespace = None,
    node: options.Node = None,
    needs_person: Annotated[
        bool, Option("--needs-person", help="Only those that wait for one.")
    ] = False,
    since: options.Since = None,
    until: options.Until = None,
    sort: options.Sort = None,
    limit: options.Limit = 50,
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """List incidents, newest first."""
    from clusterd.cli.api import Api

    api = Api(url)
    page = api.listed(
        "incidents",
        limit,
        sort=sort and sort.lower(),
        outcome=outcome and outcome.lower(),
        job=job,
        namespace=namespace,
        node=node,
        needs_person=needs_person or None,
        since=since,
        until=until,
    )
    for kind, name in (("job", job), ("node", node)):
        if name and not page["items"]:  # a typing error must not read as all clear
            api.get("why", subject=name, kind=kind)
    output.print_list(page, _COLUMNS, "incidents", as_json)
