from typing import Annotated, Any, Literal

import typer
from typer.core import TyperGroup

from clusterd.cli import options, output
from clusterd.cli.exits import WRONG_USE, fail, failing_on


class _Abbreviating(TyperGroup):
    """Takes the start of one of torchrun's options for the whole, as its parser does."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        known = {name: one for one in self.params for name in one.opts if name.startswith("-")}
        words, at = list(args), 0
        while at < len(words) and words[at].startswith("-") and words[at] != "--":
            name, equals, value = words[at].partition("=")
            meant = {one for long, one in known.items() if one.envvar and long.startswith(name)}
            option = known.get(name) or (meant.pop() if len(meant) == 1 else None)
            if option:
                words[at] = (
                    f"{name if name in known and not equals else option.opts[0]}{equals}{value}"
                )
                at += not (equals or getattr(option, "is_flag", False))
            at += 1
        return super().parse_args(ctx, words)


# A group, because only then do the options end where the script's own arguments begin.
launch = typer.Typer(subcommand_metavar="", cls=_Abbreviating)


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
    command: Annotated[
        list[str] | None, typer.Argument(metavar="SCRIPT", help="And its arguments.")
    ] = None,
    nproc_per_node: Annotated[
        str | None, _torchrun("nproc-per-node", "Ranks in this pod.", "N|auto|gpu|cpu")
    ] = None,
    nnodes: Annotated[str | None, _torchrun("nnodes", "Pods in the job.", "N|MIN:MAX")] = None,
    node_rank: Annotated[int | None, _torchrun("node-rank", "This pod's rank.", "N", min=0)] = None,
    job: Annotated[
        str | None, _torchrun("rdzv-id", "The job's id, unless MINDX_TASK_ID is set.", "ID")
    ] = None,
    server: Annotated[
        str | None,
        typer.Option(metavar="HOST[:PORT]", help="Default: MINDX_SERVER_IP, or one of its own."),
    ] = None,
    rdzv_endpoint: Annotated[
        str, _torchrun("rdzv-endpoint", "With no server, where the pods meet.", "HOST[:PORT]")
    ] = "",
    rdzv_backend: Annotated[
        str, _torchrun("rdzv-backend", "With c10d, pods need no --node-rank.", "static|c10d")
    ] = "static",
    rdzv_conf: Annotated[
        str, _torchrun("rdzv-conf", "is_host and last_call_timeout.", "KEY=VALUE,...")
    ] = "",
    master_addr: Annotated[
        str, _torchrun("master-addr", "In place of --rdzv-endpoint: pod 0.", "HOST")
    ] = "127.0.0.1",
    master_port: Annotated[int, _torchrun("master-port", "And its port.", "PORT")] = 29500,
    standalone: Annotated[
        bool, _torchrun("standalone", "One pod, whatever the variables say.")
    ] = False,
    module: Annotated[bool, _torchrun("module", "SCRIPT is a module.", short="-m")] = False,
    run_path: Annotated[bool, _torchrun("run-path", "SCRIPT is a file, in any case.")] = False,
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
    duplicate_stdout_filters: Annotated[
        str, _torchrun("duplicate-stdout-filters", "Copy --tee's lines with these.", "TEXT,...")
    ] = "",
    duplicate_stderr_filters: Annotated[
        str, _torchrun("duplicate-stderr-filters", "The same for stderr.", "TEXT,...")
    ] = "",
    numa_binding: Annotated[
        str | None, _torchrun("numa-binding", "node, socket, exclusive or core-complex.", "MODE")
    ] = None,
    virtual_local_rank: Annotated[
        bool, _torchrun("virtual-local-rank", "Each rank sees only its own device.")
    ] = False,
    signals_to_handle: Annotated[
        str, _torchrun("signals-to-handle", "More signals that stop the pod.", "SIGNAL,...")
    ] = "SIGTERM,SIGINT,SIGHUP,SIGQUIT",
    shutdown_timeout: Annotated[
        int | None,
        _torchrun("shutdown-timeout", "From then to SIGKILL. Default: 30.", "SECONDS", min=0),
    ] = None,
    devices: Annotated[
        str | None, typer.Option(metavar="ID,...", help="The ranks' devices, if no platform knows.")
    ] = None,
    recover_strategy: Annotated[
        str, typer.Option(metavar="NAME,...", help="What may be tried, if no manifest says.")
    ] = "retry,recover-in-place,recover,dump",
    hang_timeout: Annotated[float, _timeout("The longest that a step may take.")] = 300,
    start_timeout: Annotated[float, _timeout("The same for start-up and checkpoints.")] = 1800,
    server_timeout: Annotated[float, _timeout("How long to wait for a server.")] = 600,
    spares: Annotated[
        int, typer.Option(metavar="N", min=0, help="Under srun, nodes that wait to take over.")
    ] = 0,
    check: Annotated[
        bool, typer.Option("--check", help="First test compute and links. It needs no SCRIPT.")
    ] = False,
    standby: Annotated[bool, typer.Option(help="Fork ranks from a process that has torch.")] = True,
    preload: Annotated[
        list[str] | None, typer.Option(metavar="MODULE", help="More for the standby to import.")
    ] = None,
    as_json: options.JsonAtEnd = False,
    monitor_interval: Annotated[str | None, _unused("monitor-interval")] = None,
    start_method: Annotated[str | None, _unused("start-method")] = None,
    event_log_handler: Annotated[str | None, _unused("event-log-handler")] = None,
    logs_specs: Annotated[str | None, _unused("logs-specs")] = None,
) -> None:
    """Run one pod's PyTorch ranks in place of torchrun, and recover them from faults."""
    import os
    from dataclasses import fields

    from clusterd.client.launch import plan
    from clusterd.client.launch.output import say
    from clusterd.client.launch.supervisor import Supervisor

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
