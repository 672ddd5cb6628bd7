from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clusterd.cli import options, output
from clusterd.cli.exits import FAILURE, WRONG_USE, fail, failing_on
from clusterd.cli.inputs import label, read_input

if TYPE_CHECKING:
    from clusterd.mindcluster.hccl.table import Form

ranktable = typer.Typer(no_args_is_help=True, help="Build, check or convert an hccl.json.")

_FORMS = "v1|v2|1.0|1.2|2.0"
TableFile = Annotated[
    Path, typer.Argument(help="A rank table, or its ConfigMap; - is standard input.")
]
OneLine = Annotated[bool, typer.Option("--json", help="Print it on one line, as it is stored.")]


@ranktable.command()
def build(
    files: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="From `kubectl get pods -o json`; - is standard input."
        ),
    ],
    form: Annotated[
        str | None, typer.Option("--format", metavar=_FORMS, help="Default: the operator's choice.")
    ] = None,
    pods: Annotated[
        int | None,
        typer.Option(min=1, max=40_000, metavar="N", help="How many pods with chips the job has."),
    ] = None,
    as_json: OneLine = False,
) -> None:
    """Print the rank table of one job's pods."""
    from clusterd.mindcluster.hccl import building
    from clusterd.mindcluster.hccl.files import MAX_BYTES, expected_size, read_objects, read_pods
    from clusterd.mindcluster.hccl.table import render

    chosen, objects = _form(form) if form else None, []
    for path in files:
        with _errors_of(label(path)):
            objects += read_objects(read_input(path, MAX_BYTES))
    with _errors_of(label(files[0]) if len(files) == 1 else "the input"):
        members, settings = read_pods(objects)
        chosen = chosen or building.form_for(members, settings)
        ranked = building.assign_ranks(members, pods or expected_size(members, settings))
        _print(render(building.build(ranked, chosen, settings), chosen), as_json)


@ranktable.command()
def check(file: TableFile, as_json: options.Json = False) -> None:
    """Say what is wrong with a rank table. Exits 1 if anything is."""
    from clusterd.cli.answers import TableChecked, TableFinding
    from clusterd.mindcluster.hccl.checking import read_table
    from clusterd.mindcluster.hccl.files import MAX_BYTES

    with _errors_of(label(file)):
        found = read_table(read_input(file, MAX_BYTES))
    findings = [TableFinding(flaw.where, flaw.message) for flaw in found.flaws]
    sound = f"sound; format {found.form}, ranks 0 to {found.ranks - 1}"
    lines = [f"{flaw.where} {flaw.message}" for flaw in found.flaws] or [sound]
    checked = TableChecked(found.form, found.ranks, findings)
    output.show(checked, as_json, *(f"{label(file)}: {line}" for line in lines))
    raise typer.Exit(FAILURE if found.flaws else 0)


@ranktable.command()
def convert(
    file: TableFile,
    form: Annotated[str, typer.Option("--format", metavar=_FORMS, help="What to write.")],
    as_json: OneLine = False,
) -> None:
    """Print a rank table in another format."""
    from clusterd.mindcluster.hccl.checking import convert, read_table
    from clusterd.mindcluster.hccl.files import MAX_BYTES

    chosen = _form(form)
    with _errors_of(label(file)):
        _print(convert(read_table(read_input(file, MAX_BYTES)), chosen), as_json)


def _form(text: str) -> "Form":
    from clusterd.mindcluster.hccl.table import Form

    try:
        return Form(text.strip().lower())
    except ValueError:
        fail(f"--format is one of {', '.join(Form)}, not {text!r}", WRONG_USE)


def _errors_of(source: str) -> AbstractContextManager[None]:
    from clusterd.mindcluster.hccl.table import TableError

    return failing_on(TableError, prefix=f"{source}: ")


def _print(table: str, one_line: bool) -> None:
    import msgspec

    typer.echo(table if one_line else msgspec.json.format(table))
