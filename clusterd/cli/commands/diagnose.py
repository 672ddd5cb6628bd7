from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clusterd.cli import options, output
from clusterd.cli.exits import FAILURE, WRONG_USE, failing_on

if TYPE_CHECKING:
    from clusterd.diagnosis.verdict import Evidence, Verdict


def diagnose(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...",
            help="One job's logs: files, folders, .gz, - for standard input, or a Slurm job id.",
        ),
    ],
    rules_file: Annotated[
        Path | None,
        typer.Option(
            envvar="CLUSTERD_DIAGNOSIS_RULES_FILE", metavar="FILE", help="Your site's own rules."
        ),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Name the probable cause of a failure in training or MPI logs.

    Exits 0 if they show no failure, and 1 if they do or it cannot tell.
    """
    from clusterd.diagnosis.files import NoLogsError, scan_paths
    from clusterd.diagnosis.rules import HEALTHY, RulesError, load_rules
    from clusterd.diagnosis.verdict import judge

    with failing_on(RulesError, NoLogsError, status=WRONG_USE):
        rules = load_rules(rules_file)
        verdict = judge(scan_paths([log for each in files for log in _logs(each)], rules), rules)
    if as_json:
        output.print_json(verdict)
    else:
        typer.echo("\n".join(_lines(verdict)))
    if verdict.cause != HEALTHY:
        raise typer.Exit(FAILURE)


def _logs(path: Path) -> list[Path]:
    """A number that is no file's name is taken for a job of Slurm's."""
    import asyncio
    import re
    import shutil

    if not re.fullmatch(r"[0-9]+(_[0-9]+)?", str(path)) or path.exists():
        return [path]
    if not shutil.which("scontrol"):
        return [path]
    from clusterd.platforms.slurm import commands, output

    with failing_on(commands.SlurmError, status=WRONG_USE, prefix="name the output file, since "):
        return [Path(one) for one in asyncio.run(output.paths(str(path)))] or [path]


def _lines(verdict: "Verdict") -> list[str]:
    facts = {
        "Cause": verdict.cause,
        "Blames": verdict.blames,
        "Confidence": verdict.confidence,
        "Node": verdict.node,
        "Rank": verdict.rank,
        "Peer": verdict.peer,
    }
    lines = [verdict.summary, ""]
    lines += [f"{name + ':':12}{value}" for name, value in facts.items() if value is not None]
    sections = {
        "Evidence": [_quote(line) for line in verdict.evidence],
        "Possible causes, in the order to check them": [
            f"{number}. {one.cause}\n     When: {one.applies_when}"
            for number, one in enumerate(verdict.possibilities, 1)
        ],
        "Remedies": [f"{number}. {text}" for number, text in enumerate(verdict.remedies, 1)],
        "Stopgap": [verdict.stopgap] if verdict.stopgap else [],
        "Also seen": [f"{line.cause} at {_quote(line)}" for line in verdict.also_seen],
        "Notes": list(verdict.notes),
    }
    for title, entries in sections.items():
        if entries:
            lines += ["", title, *(f"  {entry}" for entry in entries)]
    return lines


def _quote(line: "Evidence") -> str:
    return f"{line.file}:{line.line}: {line.text}"
