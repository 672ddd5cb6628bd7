from operator import itemgetter
from typing import Annotated, Any

from typer import Option

from clusterd.cli import options, output


def _outcome(incident: Any) -> str:
    state = "acknowledged" if incident["acknowledged_by"] else "needs a person"
    is_marked = incident["acknowledged_by"] or incident["needs_person"]
    return f"{incident['outcome']} ({state})" if is_marked else str(incident["outcome"])


_COLUMNS: output.Columns = {
    "ID": itemgetter("id"),
    "OPENED": lambda incident: output.utc(incident["opened"]),
    "JOB": itemgetter("job_name"),
    "ACTION": itemgetter("action"),
    "OUTCOME": _outcome,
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

    page = Api(url).listed(
        "incidents",
        limit,
        sort=sort,
        outcome=outcome,
        job=job,
        namespace=namespace,
        node=node,
        needs_person=needs_person or None,
        since=since,
        until=until,
    )
    output.print_list(page, _COLUMNS, "incidents", as_json)
