from typing import Annotated, Any, Literal

import typer

from clusterd.cli import options, output
from clusterd.cli.exits import WRONG_USE, fail, failing_on

# A group, because only then do the options end where the script's own arguments begin.
launch = typer.Typer(subcommand_metavar="")


def _torchrun(
    name: str, text: str = "", metavar: str | None = None, short: str = "", **more: Any
) -> Any:
    """One of torchrun's options, with both its spellings and its variable."""
    other = name.replace("-", "_")
    names = dict.fromkeys(filter(None, (f"--{name}", f"--{other}", short)))
    variable = f"PET_{other.upper()}"
    return typer.Option(
        *names, help=text, metavar=metavar, envvar=variable, show_envvar=False, **more
    )


def _unused(name: str) -> Any:
    return _torchrun(name, hidden=True)


def _timeout(text: str) -> Any:
    return options.duration(help=text, min=0.1, max=10**6)


@launch.callback(invoke_without_command=True)
def _launch(
    context: typer.Context,
    command: Annotated[list[str], typer.Argument(metavar="SCRIPT", help="And its arguments.")],
    nproc_per_node: Annotated[
        str | None, _torchrun("nproc-per-node", "Ranks in this pod.", "N|auto|gpu|cpu")
    ] = None,
    nnodes: Annotated[str | None, _torchrun("nnodes", "Pods in the job.", "N")] = None,
    node_rank: Annotated[int | None, _torchrun("node-rank", "This pod's rank.", "N", min=0)] = None,
    job: Annotated[
        str | None, _torchrun("rdzv-id", "The job's id, unless MINDX_TASK_ID is set.", "ID")
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Default: MINDX_SERVER_IP, or one of its own."),
    ] = None,
    standalone: Annotated[
        bool, _torchrun("standalone", "One pod, whatever the variables say.")
    ] = False,
    module: Annotated[bool, typer.Option("--module", "-m", help="SCRIPT is a module.")] = False,
    no_python: Annotated[bool, _torchrun("no-python", "SCRIPT is a program.")] = False,
    max_restarts: Annotated[
        int | None,
        _torchrun("max-restarts", "Default: the job's budget, or 3.", "N", min=0, max=10**6),
    ] = None,
    role: Annotated[str, _torchrun("role", "Becomes ROLE_NAME.", "NAME")] = "default",
    local_addr: Annotated[
        str | None, _torchrun("local-addr", "Where other pods reach this one.", "HOST")
    ] = None,
    log_dir: Annotated[
        str | None, _torchrun("log-dir", "For --redirects and --tee.", "FOLDER")
    ] = None,
    redirects: Annotated[
        str, _torchrun("redirects", "To files: 1 stdout, 2 stderr, 3 both.", "N|RANK:N,...", "-r")
    ] = "0",
    tee: Annotated[
        str, _torchrun("tee", "The same, and to the console too.", "N|RANK:N,...", "-t")
    ] = "0",
    local_ranks_filter: Annotated[
        str, _torchrun("local-ranks-filter", "Only these ranks reach the console.", "RANK,...")
    ] = "",
    devices: Annotated[
        str | None, typer.Option(metavar="ID,...", help="The ranks' devices, if no platform knows.")
    ] = None,
    recover_strategy: Annotated[
        str, typer.Option(metavar="NAME,...", help="What may be tried, if no manifest says.")
    ] = "retry,recover-in-place,recover,dump",
    hang_timeout: Annotated[float, _timeout("The longest that a step may take.")] = 300,
    start_timeout: Annotated[float, _timeout("The same for start-up and checkpoints.")] = 1800,
    server_timeout: Annotated[float, _timeout("How long to wait for a server.")] = 600,
    standby: Annotated[bool, typer.Option(help="Fork ranks from a process that has torch.")] = True,
    preload: Annotated[
        list[str] | None, typer.Option(metavar="MODULE", help="More for the standby to import.")
    ] = None,
    as_json: options.JsonAtEnd = False,
    master_addr: Annotated[str | None, _unused("master-addr")] = None,
    master_port: Annotated[str | None, _unused("master-port")] = None,
    rdzv_backend: Annotated[str | None, _unused("rdzv-backend")] = None,
    rdzv_endpoint: Annotated[str | None, _unused("rdzv-endpoint")] = None,
    rdzv_conf: Annotated[str | None, _unused("rdzv-conf")] = None,
    monitor_interval: Annotated[str | None, _unused("monitor-interval")] = None,
    start_method: Annotated[str | None, _unused("start-method")] = None,
) -> None:
    """Run one pod's PyTorch ranks in place of torchrun, and recover them from faults."""
    import os
    from dataclasses import fields

    from clusterd.client.launch import plan
    from clusterd.client.launch.supervisor import Supervisor, say

    flags = plan.Flags(**{flag.name: context.params[flag.name] for flag in fields(plan.Flags)})
    try:
        chosen = plan.make(flags, os.environ)
        supervisor = Supervisor(chosen, stdout=2 if as_json else 1)
    except (plan.UsageError, ValueError) as error:  # the latter for unusable credentials
        fail(error, WRONG_USE)
    with failing_on(OSError, prefix="cannot run the ranks here: "):
        outcome = supervisor.run()
    if outcome.status:
        say(outcome.reason)
    if as_json:
        from clusterd.cli.answers import Launched

        status: Literal["succeeded", "failed"] = "failed" if outcome.status else "succeeded"
        output.print_json(Launched(chosen.job, status, outcome.reason, supervisor.pod.generation))
    raise typer.Exit(outcome.status)
