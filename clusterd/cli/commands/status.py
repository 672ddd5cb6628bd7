from collections.abc import Iterator
from typing import Any

import typer

from clusterd.cli import options, output
from clusterd.cli.exits import FAILURE


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {name}" for name, number in counts.items() if number) or "none"


def _lines(summary: Any) -> Iterator[str]:
    yield f"{summary['headline']}."
    if summary["server"]["reason"]:
        yield f"  server: {summary['server']['reason']}"
    for incident in summary["attention"]["incidents"]:
        where = incident["job_name"] or incident["node"]
        where = f"{len(incident['nodes']):,} nodes" if incident["nodes"] else where
        cause, need = incident["cause"], incident["needs_person"]
        told = need if cause in need else f"{cause}; {need}"
        yield f"  incident {incident['id']} ({where}): {told}"
    for node in summary["attention"]["nodes"]:
        yield f"  node {node['name']}: {node['needs_person']}"
    for incident in summary["slowdowns"]:
        yield f"  incident {incident['id']} ({incident['job_name']}): {incident['cause']}"
    if unseen := summary["nodes_unseen"]:
        yield f"  nodes: a fault on {unseen:,} would go unnoticed; see `clusterd nodes --unseen`"
    if pause := summary["pause"]:
        until = f" until {output.utc(pause['until'])}" if pause["until"] else ""
        yield f"Paused by {pause['who']}{until}: {pause['reason']}"
    if would_have := summary["would_have"]["text"]:
        yield would_have
    yield ""
    yield f"Nodes      {_counts(summary['nodes'])}"
    withheld = summary["nodes_withheld"] - summary["would_have"]["nodes"]
    yield f"Withheld   {withheld:,} of them, in whole or part"
    if planned := sum(summary["nodes_in_planned_work"].values()):
        yield f"Planned    {planned:,} of them, cordoned or in an ordered repair"
    if repairing := summary["nodes_in_repair"]:
        yield f"In repair  {repairing:,} of them"
    if any(summary["spares"].values()):
        yield f"Spares     {_counts(summary['spares'])}"
    yield f"Jobs       {_counts(summary['jobs'])}"
    yield f"Incidents  {summary['open_incidents']:,} open"
    yield f"Faults     {summary['open_faults']:,} open"
    for problem in summary["problems"]:
        yield f"Problem    {problem['subject']}: {problem['cause']}"


def status(url: options.Url = None, as_json: options.Json = False) -> None:
    """Say whether anything needs a person. The exit status is 1 if so."""
    from clusterd.cli.api import Api

    summary = Api(url).get("summary")
    output.show(summary, as_json, *_lines(summary))
    raise typer.Exit(FAILURE if summary["needs_person"] else 0)
