from operator import itemgetter
from typing import Annotated, Any

from typer import Option

from clusterd.cli import options, output


def _failed_jobs(lemon: Any) -> str:
    if not lemon["beyond_chance"]:
        return str(lemon["failed_jobs"])
    odds = f"{lemon['expected_jobs']:.2g} expected, p = {lemon['p_value']:.1g}"
    return f"{lemon['failed_jobs']}, more than chance explains ({odds})"


_COLUMNS: output.Columns = {
    "NODE": itemgetter("node"),
    "FAULTS": itemgetter("faults"),
    "REPAIRS": itemgetter("repairs"),
    "FAILED JOBS": _failed_jobs,
}


def lemons(
    since: options.Since = None,
    limit: Annotated[int, Option(min=1, max=500, metavar="N", help="At most this many.")] = 20,
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Rank nodes by their faults, repairs and failed jobs, by default in the last 30 days."""
    from clusterd.cli.api import Api

    ranking = Api(url).get("lemons", since=since, limit=limit)
    page = ranking if as_json else ranking | {"next": ranking["count"] > limit}
    output.print_list(page, _COLUMNS, "nodes with faults", as_json)
