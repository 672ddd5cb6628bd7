from pathlib import Path
from typing import Annotated

import typer

from clusterd.cli import interrupts, options, setting_options
from clusterd.cli.exits import FAILURE, WRONG_USE, fail, failing_on


@interrupts.abrupt()  # until it handles Ctrl-C itself
def run(
    manifest: Annotated[Path, typer.Argument(help="A job's manifest.")],
    command: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- COMMAND...]", help="Replaces the containers' command."),
    ] = None,
    settings: setting_options.Assignments = None,
    database: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where to keep the history. By default it is not kept."),
    ] = None,
    http_port: Annotated[
        int | None, typer.Option(min=1, max=65_535, metavar="PORT", help="The status view's port.")
    ] = None,
    as_json: options.JsonAtEnd = False,
) -> None:
    """Run a manifest's pods as processes on this machine, under a server of their own."""
    import asyncio
    import shutil

    from clusterd.lint import advise
    from clusterd.platforms.local.cluster import Options
    from clusterd.platforms.local.daemons import RunError
    from clusterd.platforms.local.launcher import check_runnable
    from clusterd.platforms.local.running import run_job
    from clusterd.workloads.documents import ManifestError, read_documents
    from clusterd.workloads.manifests import workload_in

    with failing_on(ManifestError, status=WRONG_USE, prefix=f"{manifest}: "):
        documents = read_documents(manifest)
        workload = workload_in(documents)
        check_runnable(workload, command or ())
    if command and not shutil.which(command[0]):
        fail(f"cannot run {command[0]!r}: no such program, or it is not executable", WRONG_USE)
    chosen = Options(
        command=command or (),
        settings=settings or (),
        database=database,
        http_port=http_port,
        stdout=2 if as_json else 1,
        advice=advise(documents),
    )
    try:
        raise typer.Exit(asyncio.run(run_job(workload, chosen, as_json)))
    except RunError as error:
        fail(error, WRONG_USE if error.wrong_use else FAILURE)
    except OSError as error:
        fail(f"cannot run the job here: {error}")
