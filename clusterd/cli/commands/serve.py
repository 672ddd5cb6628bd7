import gc
from typing import Annotated

from typer import Option

from clusterd.cli import interrupts, setting_options
from clusterd.cli.exits import fail


@interrupts.abrupt()  # until it handles Ctrl-C itself
def serve(
    platform: Annotated[
        str | None, Option(metavar="none|kubernetes|slurm", help="Where jobs run. Default: none.")
    ] = None,
    reschedule: Annotated[
        str | None,
        Option(metavar="off|auto|on|all", help="Delete pods and taint nodes itself. Default: off."),
    ] = None,
    database: setting_options.Database = None,
    grpc_port: Annotated[int | None, Option(metavar="PORT", help="Default: 8899.")] = None,
    http_port: Annotated[int | None, Option(metavar="PORT", help="Default: 8080.")] = None,
    profile: setting_options.Profile = None,
    config: setting_options.File = None,
    assignments: setting_options.Assignments = None,
    platform_fd: Annotated[int | None, Option(hidden=True)] = None,
) -> None:
    """Run the server: gRPC and HTTP on POD_IP, or on loopback without it."""
    flags: dict[str, object] = {
        "platform": platform,
        "reschedule": reschedule,
        "database": database,
        "grpc_port": grpc_port,
        "http_port": http_port,
        "profile": profile,
        "platform_fd": platform_fd,
    }
    chosen = setting_options.choose(config, assignments, **flags)

    gc.disable()  # loading makes no garbage, and collections would lengthen it by a sixth
    from clusterd.cli import server

    gc.freeze()
    gc.enable()
    if problem := server.run(chosen.settings):
        fail(problem)
