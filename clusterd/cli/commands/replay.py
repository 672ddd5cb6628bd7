from operator import attrgetter, itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from clusterd.cli import options, output, setting_options
from clusterd.cli.exits import WRONG_USE, fail
from clusterd.cli.inputs import read_input
from clusterd.times import DAY

if TYPE_CHECKING:
    from clusterd.cli.answers import Replayed
    from clusterd.replay.savings import Savings
    from clusterd.replay.trace import Trace
    from clusterd.settings import Settings

MAX_NODES = 100_000


def _is_database(source: str) -> bool:
    return "://" in source or (
        Path(source).is_file() and read_input(Path(source), 15).startswith(b"SQLite format 3")
    )


def _read(source: str, settings: "Settings") -> "Trace":
    import msgspec

    from clusterd.core.model.incidents import FaultSpan
    from clusterd.replay import trace

    if not _is_database(source):
        return trace.parse(read_input(Path(source), trace.MAX_BYTES))

    from clusterd.cli.records import search
    from clusterd.store.history import Kind
    from clusterd.store.search import Query

    theirs = settings.model_copy(update={"database": source})
    found = search(theirs, Query((Kind.FAULT,)), trace.MAX_FAULTS + 1)
    if found.problems:
        fail("a part of the history cannot be read, so nothing was replayed")
    if len(found.records) > trace.MAX_FAULTS:
        raise trace.TraceError(f"it holds more than {trace.MAX_FAULTS:,} faults")
    return trace.from_spans(msgspec.json.decode(r.data, type=FaultSpan) for r in found.records)


def _print_savings(savings: "Savings") -> None:
    for what, rows in (("repair", savings.repair), ("spares", savings.spares)):
        if rows:
            output.say("")
            output.say(f"What {what} could have saved, of {savings.outages} outages:")
            columns = {name.replace("_", " ").upper(): attrgetter(name) for name in vars(rows[0])}
            output.print_table(rows, columns)


def _print(report: "Replayed") -> None:
    soon = ", ".join(f"{n} within {time}" for time, n in report.relapses_within.items())
    output.say(
        f"{report.faults} faults on {report.nodes_with_faults} nodes in {report.days:g} "
        f"days; at most {report.peak_nodes_faulty} nodes were faulty at once."
    )
    output.say(f"{report.faults_after_repair} came after an earlier repair: {soon}.")
    output.say("")
    runs = [{**run.settings, **vars(run)} for run in report.runs]
    rows = [
        (name.replace("_", " "), *(run[name] for run in runs))
        for name in runs[0]
        if name != "settings"
    ]
    titles = ("", "BASELINE", "AGAINST")[: len(runs) + 1]
    columns = {title: itemgetter(index) for index, title in enumerate(titles)}
    output.print_table(rows, columns)
    _print_savings(report.savings)
    for line in ("", "Assumed:", *(f"  {text}" for text in report.assumptions)):
        output.say(line)


def replay(
    source: Annotated[
        str,
        Argument(
            metavar="TRACE",
            help="An InfiniteHBD trace, the output of `history --json`, a database, or -.",
        ),
    ],
    profile: setting_options.Profile = None,
    config: setting_options.File = None,
    assignments: setting_options.Assignments = None,
    against: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="A second run, with this changed; repeatable."),
    ] = None,
    against_config: Annotated[
        Path | None, Option(metavar="FILE", help="A second run, with this for --config.")
    ] = None,
    nodes: Annotated[
        int | None,
        Option(min=1, max=MAX_NODES, metavar="N", help="The fleet. Default: the trace's nodes."),
    ] = None,
    job_size: Annotated[int, Option(min=1, metavar="N", help="Nodes in an invented job.")] = 8,
    release_after: Annotated[
        float,
        options.duration(
            help="Until an operator releases a healed flapping node.", min=0, max=3660 * DAY
        ),
    ] = DAY,
    repair_time: Annotated[
        float,
        options.duration(help="For a drain, a reboot and its check.", min=0, max=3660 * DAY),
    ] = 1800,
    node_wait: Annotated[
        float,
        options.duration(help="Until a node comes free without spares.", min=0, max=3660 * DAY),
    ] = 3600,
    as_json: options.Json = False,
) -> None:
    """Run recorded faults through the real core, and compare two sets of settings."""
    from clusterd.cli.answers import Replayed, ReplayedRun
    from clusterd.replay.savings import Guesses, savings
    from clusterd.replay.simulation import Scene, simulate
    from clusterd.replay.totals import totals
    from clusterd.replay.trace import TraceError
    from clusterd.settings.shown import printable

    sets = [setting_options.choose(config, assignments, profile=profile).settings]
    if against or against_config:
        changed = [*(assignments or []), *(against or [])]
        other = setting_options.choose(against_config or config, changed, profile=profile)
        sets.append(other.settings)
    try:
        trace = _read(source, sets[0])
    except TraceError as error:
        fail(f"{printable(source)}: {output.plain(error)}", WRONG_USE)
    fleet, assumptions = nodes or len(trace.nodes), list(trace.assumptions)
    if fleet < len(trace.nodes):
        fail(f"--nodes is below the {len(trace.nodes)} nodes that the trace names", WRONG_USE)
    if nodes is None:
        assumptions.append(f"The fleet is only the {fleet} nodes that had a fault; see --nodes.")
    if unended := sum(span.closed is None for span in trace.spans):
        assumptions.append(f"{unended} faults have no end, and last until the last event.")
    scene = Scene(fleet, min(job_size, fleet), release_after)
    shown = {"probation", "relapse_window", "flap_limit", "isolation_cap"}
    shown |= {name for name, value in sets[0] if value != getattr(sets[-1], name)}
    runs = [
        ReplayedRun(
            **vars(simulate(trace, each.core_config(), scene)),
            settings={name: printable(value) for name, value in each if name in shown},
        )
        for each in sets
    ]
    guesses = Guesses(repair_time, node_wait, scene.job_size)
    assumptions += scene.assumptions() + guesses.assumptions()
    saved = savings(trace, guesses)
    report = Replayed(
        **vars(totals(trace)), nodes=fleet, runs=runs, savings=saved, assumptions=assumptions
    )
    (output.print_json if as_json else _print)(report)
