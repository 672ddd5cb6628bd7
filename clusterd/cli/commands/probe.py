from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from clusterd.cli import options, output
from clusterd.cli.commands.noded import ConfigFile, HostRoot, KernelLog, KubeletSocket, StateDir
from clusterd.cli.exits import FAILURE, WRONG_USE, fail, failing_on

if TYPE_CHECKING:
    from clusterd.noded.one_shot import ProbeSummary


def probe(
    file: Annotated[
        Path | None, typer.Argument(help="A saved tool output or kernel log; - is standard input.")
    ] = None,
    config: ConfigFile = None,
    state_dir: StateDir = None,
    kernel_log: KernelLog = None,
    host_root: HostRoot = Path("/"),
    kubelet_socket: KubeletSocket = None,
    as_json: options.Json = False,
) -> None:
    """Show what the node agent sees on this machine, or reads in a file.

    Exits 1 if there is a fault, or a probe could not look.
    """
    from clusterd.noded import one_shot, setup
    from clusterd.noded.config import ConfigError
    from clusterd.noded.folder import Folder, FolderError, default_folder
    from clusterd.noded.state import SavedState
    from clusterd.probing.readings import ProbeError

    with failing_on(ConfigError, status=WRONG_USE):
        machine = setup.machine(config, host_root, kernel_log, kubelet_socket)
    if file is None:
        try:
            state, problem = Folder(state_dir or default_folder()).load(), []
        except FolderError as error:
            state, problem = SavedState(), [one_shot.ProbeStatus("state", "error", str(error))]
        found = one_shot.of_machine(machine, setup.kinds(machine), state)
        found.probes += problem
    else:
        source = Path("/dev/stdin") if str(file) == "-" else file
        try:
            found = one_shot.of_file(source, machine.config)
        except (OSError, ProbeError) as error:
            fail(f"cannot read {file}: {getattr(error, 'strerror', error)}", WRONG_USE)
    output.show(found, as_json, *_lines(found))
    if not found.is_clear:
        raise typer.Exit(FAILURE)


def _lines(found: "ProbeSummary") -> list[str]:
    lines = ["Probes"]
    width = max((len(status.probe) for status in found.probes), default=0)
    lines += [f"  {o.probe:{width}}  {o.state:6}  {o.reason}".rstrip() for o in found.probes]
    if found.devices:
        lines += ["", "Devices"]
        lines += [f"  {d.id:>2}  {d.model}  {d.bus}".rstrip() for d in found.devices]
    if found.holders:
        lines += ["", "Pods"]
        lines += [f"  {h.namespace}/{h.pod}: {', '.join(h.devices)}" for h in found.holders]
    if not found.faults:
        unsure = "No fault found, but not everything could be read."
        return [*lines, "", "No faults." if found.is_clear else unsure]
    lines += ["", "Faults"]
    for fault in found.faults:
        lines.append(f"  {fault.subject}: {fault.code} ({fault.level.meaning})")
        details = {"means": fault.meaning, "remedy": fault.remedy, "seen": fault.message}
        lines += [f"    {label + ':':7} {text}" for label, text in details.items() if text]
    return lines
