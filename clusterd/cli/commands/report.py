from collections.abc import Iterator
from operator import itemgetter
from typing import Annotated, Any

from typer import Option

from clusterd.cli import options, output


def _summary(report: Any) -> Iterator[str]:
    from clusterd.web.words import amount, count, duration, share

    total, times = report["total"], report["reliability"]
    yield f"From {output.utc(report['since'])} to {output.utc(report['until'])}."
    if held := total["held_hours"]:
        yield f"Goodput: {share(total['goodput'])} of {amount(held)} accelerator-hours held."
    else:
        yield "No job held an accelerator."
    yield f"Lost: {amount(total['lost']['total'])} accelerator-hours."

    def told(noun: str, number: int, *parts: tuple[str, float | None]) -> str:
        known = (form.format(duration(seconds)) for form, seconds in parts if seconds is not None)
        return f"{noun}: {'; '.join((count(number, 'failure'), *known))}."

    yield told(
        "Jobs",
        times["job_failures"],
        ("one in {} of a job's running", times["seconds_between_job_failures"]),
        ("{} to recover (median)", times["recoveries"]["median_seconds"]),
    )
    if report["whole_cluster"]:
        yield told(
            "Nodes",
            times["node_failures"],
            ("one every {}", times["seconds_between_node_failures"]),
            ("every {} for each node", times["node_seconds_between_failures"]),
            ("{} to repair (mean)", times["seconds_to_repair"]),
        )


def _tables(report: Any) -> Iterator[tuple[list[Any], output.Columns]]:
    from clusterd.web.words import amount, duration, share

    def name(row: Any) -> Any:
        return f"{row['meaning']} ({row['label']})" if row["meaning"] else row["name"]

    def hours(kind: str) -> Any:
        return lambda row: amount(row["lost"][kind])

    kinds = ("stopped", "slowed", "benched") if report["whole_cluster"] else ("stopped", "slowed")
    lost = {"OUTAGES": itemgetter("outages"), **{kind.upper(): hours(kind) for kind in kinds}}
    goodput: output.Columns = {
        "GOODPUT": lambda row: None if row["goodput"] is None else share(row["goodput"]),
        "HOURS HELD": lambda row: amount(row["held_hours"] or 0),
    }
    for noun in ("cause", "team", "job", "node"):
        parts, more = report[f"by_{noun}"], goodput if noun in ("team", "job") else {}
        last = filter(None, (parts["rest"], parts["unassigned"], report["total"]))
        columns = {noun.upper(): name, **more, **lost, "HOURS LOST": hours("total")}
        yield parts["rows"] and [*parts["rows"], *last], columns
    yield (
        report["worst_nodes"],
        {
            "WORST NODE": itemgetter("name"),
            "NEW FAILURES": itemgetter("failures"),
            "FAULTY FOR": lambda node: duration(node["faulty_seconds"]),
        },
    )
    yield (
        report["changes"],
        {
            "CHANGED": lambda change: output.utc(change["at"]),
            "NODE": itemgetter("node"),
            "WHAT": itemgetter("text"),
        },
    )


def report(
    since: options.Since = None,
    until: options.Until = None,
    namespace: options.Namespace = None,
    job: options.Job = None,
    limit: Annotated[
        int, Option(min=1, max=10_000, metavar="N", help="The most rows of each table.")
    ] = 10,
    url: options.Url = None,
    as_json: options.Json = False,
) -> None:
    """Report goodput, hours lost, failures and what changed, by default in the last week."""
    from clusterd.cli.api import Api

    asked = {"since": since, "until": until, "namespace": namespace, "job": job, "limit": limit}
    answer = Api(url).get("report", **asked)
    output.show(answer, as_json, *_summary(answer))
    if as_json:
        return
    for rows, columns in _tables(answer):
        if rows:
            output.say("")
            output.print_table(rows, columns)
    if earlier := (answer["change_count"] or 0) - len(answer["changes"]):
        output.say(f"And {earlier:,} earlier; raise --limit.")
