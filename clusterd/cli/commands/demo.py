from typing import Annotated

import typer

from clusterd.cli import interrupts, options
from clusterd.cli.exits import fail


@interrupts.abrupt()  # until it handles Ctrl-C itself
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit when the job ends.")] = False,
    as_json: options.JsonAtEnd = False,
) -> None:
    """Run an example job, break it twice, and watch it recover and its node be repaired."""
    import asyncio
    from pathlib import Path

    from clusterd.client import example
    from clusterd.platforms.local.daemons import RunError
    from clusterd.platforms.local.demo import run_demo
    from clusterd.workloads.manifests import load_workload

    workload = load_workload(Path(example.__file__).with_name("job.yaml"))
    try:
        raise typer.Exit(asyncio.run(run_demo(workload, once, as_json)))
    except (RunError, OSError) as error:
        fail(error)
