from operator import attrgetter
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from clusterd.bounds import MAX_NAME, MAX_TEXT
from clusterd.cli import options, output, setting_options
from clusterd.cli.exits import FAILURE, WRONG_USE, fail
from clusterd.times import moment, timestamp_in

# An earlier release stored texts of any length.
_COLUMNS: output.Columns = {
    "TIME": lambda record: output.utc(moment(record.at)),
    "TYPE": attrgetter("type"),
    "JOB": lambda record: (record.job_name or record.job)[:MAX_NAME],
    "NODE": lambda record: record.node[:MAX_NAME],
    "INCIDENT": attrgetter("incident"),
    "TEXT": lambda record: record.text[:MAX_TEXT],
}


def history(
    job: options.Job = None,
    node: options.Node = None,
    incident: Annotated[
        int | None, Option(metavar="N", min=1, max=10**15, help="Only it and its timeline.")
    ] = None,
    kinds: Annotated[
        list[str] | None,
        Option("--type", metavar="job|incident|entry|fault", help="Only these; repeatable."),
    ] = None,
    text: Annotated[str, Option("--search", metavar="TEXT", help="A part of the text.")] = "",
    since: options.Since = None,
    until: options.Until = None,
    limit: Annotated[int, Option(min=1, max=10**7, metavar="N", help="The newest N.")] = 100,
    database: setting_options.Database = None,
    job_dir: Annotated[Path | None, Option(metavar="FOLDER", help="The archives.")] = None,
    config: setting_options.File = None,
    as_json: options.Json = False,
) -> None:
    """Search the database and its archives, with or without a running server.

    Exits 1 if a part of them cannot be read.
    """
    from clusterd.cli.answers import History, HistoryRecord
    from clusterd.cli.records import search
    from clusterd.store.history import Kind
    from clusterd.store.search import Query

    try:
        wanted = tuple(dict.fromkeys(Kind(kind.lower()) for kind in kinds or Kind))
    except ValueError:
        fail(f"--type is one of {', '.join(Kind)}", WRONG_USE)
    period = {name: timestamp_in(at) for name, at in (("since", since), ("until", until)) if at}
    settings = setting_options.choose(config, None, database=database, job_dir=job_dir).settings
    found = search(settings, Query(wanted, job or None, node, incident, text, **period), limit + 1)
    records, more = found.records[-limit:], len(found.records) > limit
    if as_json:
        output.print_json(History([HistoryRecord.of(one) for one in records], more))
    else:
        output.print_list({"items": records, "next": more}, _COLUMNS, "records", False)
    if found.problems:
        raise typer.Exit(FAILURE)
