from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clusterd.cli import options, output
from clusterd.cli.exits import FAILURE

if TYPE_CHECKING:
    from clusterd.lint.report import Report


def lint(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Manifests; - is standard input.")
    ],
    grace_over_time: Annotated[
        float, options.duration(help="The cluster's value.", min=2, max=3600)
    ] = 900,
    as_json: options.Json = False,
) -> None:
    """Check job manifests, and say what will happen to each job on a fault.

    Exits 1 if there is an error. Warnings alone do not.
    """
    from clusterd.cli.answers import Linted, LintedJob, LintFinding
    from clusterd.cli.inputs import label, read_input
    from clusterd.lint.report import review
    from clusterd.workloads.documents import MAX_BYTES

    contents = {label(path): read_input(path, MAX_BYTES) for path in dict.fromkeys(files)}
    reports = review(contents, grace_over_time)
    findings = [
        LintFinding(report.file, one.line, one.rule, one.level, one.cause, one.fix, one.message)
        for report in reports
        for one in report.findings
    ]
    errors = sum(finding.level == "error" for finding in findings)
    if as_json:
        jobs = [LintedJob(**vars(job), file=each.file) for each in reports for job in each.jobs]
        output.print_json(Linted(findings, jobs))
    else:
        for report in reports:
            _print(report)
        counts = {"error": errors, "warning": len(findings) - errors}
        typer.echo(", ".join(f"{n} {noun}{'s' * (n != 1)}" for noun, n in counts.items()))
    raise typer.Exit(FAILURE if errors else 0)


def _print(report: "Report") -> None:
    lines = []
    for one in report.findings:
        place = f"{report.file}:{one.line}" if one.line else report.file
        lines.append(
            f"{place}: {one.level}: {one.message}" + f" [rule {one.rule}]" * (one.rule > 0)
        )
    for job in report.jobs:
        lines += [""] * bool(lines)
        if job.no_forecast:
            lines.append(f"{report.file}:{job.line}: no forecast for this job: {job.no_forecast}")
        else:
            lines.append(f"What will happen to {job.name}, if {', and '.join(job.assumes)}:")
        for forecast in job.forecast:
            lines.append(f"  {forecast.situation}: {forecast.summary}.")
            lines += [f"      {decision}" for decision in forecast.decisions]
    for line in (*lines, ""):
        # A manifest's text must not steer the terminal.
        typer.echo("".join(char if char.isprintable() else "?" for char in line))
