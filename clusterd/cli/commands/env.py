from pathlib import Path
from typing import Annotated

import typer

from clusterd.cli import options, output
from clusterd.cli.exits import FAILURE, WRONG_USE, fail, failing_on


def env(
    manifest: Annotated[
        Path | None, typer.Argument(help="A job's manifest; - is standard input.")
    ] = None,
    pod: Annotated[
        str | None, typer.Option(metavar="RANK", help="The pod's rank, or its name. Default: 0.")
    ] = None,
    container: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the training container.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Check the variables that are set here.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Print the variables that a job's pod will get, or check those of this container.

    With --check, exits 1 if there is an error.
    """
    if check and (manifest or pod or container):
        fail("--check looks at this process's own variables, and takes no manifest", WRONG_USE)
    if check:
        _check(as_json)
    elif manifest:
        _preview(manifest, pod or "0", container, as_json)
    else:
        fail("give a manifest, or --check", WRONG_USE)


def _preview(manifest: Path, pod: str, container: str | None, as_json: bool) -> None:
    import shlex

    from clusterd.cli.inputs import label, read_input
    from clusterd.workloads.documents import MAX_BYTES, ManifestError, parse_documents
    from clusterd.workloads.manifests import workload_in
    from clusterd.workloads.preview import preview

    with failing_on(ManifestError, status=WRONG_USE, prefix=f"{label(manifest)}: "):
        workload = workload_in(parse_documents(read_input(manifest, MAX_BYTES)))
        found = preview(workload, pod, container)
    if as_json:
        output.print_json(found)
        return
    typer.echo(f"# container {found.container} of {found.pod}; <...> is known only once it runs")
    if not found.variables:
        typer.echo("# no variables")
    for name, value in found.variables.items():
        typer.echo(f"{shlex.quote(name)}={shlex.quote(value)}")


def _check(as_json: bool) -> None:
    import os

    from clusterd.cli.answers import EnvironmentChecked
    from clusterd.workloads.variables import CHECKS, check_environment

    problems, checked = check_environment(os.environ), sorted(CHECKS.keys() & os.environ.keys())
    errors = sum(problem.level == "error" for problem in problems)
    lines = [f"{problem.level}: {problem.variable} {problem.message}" for problem in problems]
    lines.append(f"checked: {len(checked)}, errors: {errors}, warnings: {len(problems) - errors}")
    output.show(EnvironmentChecked(checked, list(problems)), as_json, *lines)
    raise typer.Exit(FAILURE if errors else 0)
