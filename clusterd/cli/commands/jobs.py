from operator import itemgetter
from typing import Annotated

from typer import Option

from clusterd.cli import options, output

_COLUMNS: output.Columns = {
    "JOB": lambda job: f"{job['namespace']}/{job['name']}",
    "STATUS": itemgetter("status"),
    "PODS": lambda job: f"{job['pods_up']}/{job['pod_count']}",
    "DEVICES": itemgetter("device_count"),
    "RESCHEDULED": itemgetter("reschedulings"),
    "REASON": itemgetter("reason"),
}


def jobs(
    status: Annotated[
        str | None, Option(metavar="STATE", help="Such as pending, running or failed.")
    ] = None,
    namespace: options.Namespace = None,
    search: options.Search = None,
    since: options.Since = None,
    until: options.Until = None,
    sort: options.Sort = None,
    limit: options.Limit = 100,
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """List jobs, newest first."""
    from clusterd.cli.api import Api

    page = Api(url).listed(
        "jobs",
        limit,
        sort=sort,
        status=status,
        namespace=namespace,
        search=search,
        since=since,
        until=until,
    )
    on_slurm = any(job["kind"].startswith("Slurm") for job in page["items"])
    columns = {"NODES" if on_slurm and key == "PODS" else key: of for key, of in _COLUMNS.items()}
    output.print_list(page, columns, "jobs", as_json)
