"""Builds the machine from the command's flags, and chooses the probes to run on it."""

import re
from pathlib import Path

from clusterd import codes, vendors
from clusterd.noded import config, probes
from clusterd.probing.config import BUILT_IN
from clusterd.probing.machine import Machine


def machine(
    config_file: Path | None, root: Path, kernel_log: Path | None, kubelet_socket: Path | None
) -> Machine:
    site = config.load(config_file)
    for name in (*site.disable, *site.periods, *site.timeouts):
        if name not in probes.modules():
            known = ", ".join(probes.modules())
            raise config.ConfigError(f"{config_file}: {name!r} is not a probe; there are {known}")
    for code in site.codes:
        if not _is_code(code):
            raise config.ConfigError(
                f"{config_file}: {code!r} is not a fault code: use an Xid's number, "
                "8 or 9 hex digits, or a code of the agent such as mount-full"
            )
    if not root.is_dir():
        raise config.ConfigError(f"--host-root: {root} is not a folder")
    of_vendors = (folder for vendor in vendors.ALL for folder in vendor.tool_folders)
    tool_folders = ("/usr/local/sbin", "/usr/local/bin", *of_vendors, "/usr/sbin")
    return Machine(site, root, kernel_log, kubelet_socket, tool_folders)


def _is_code(code: str) -> bool:
    numeric = re.fullmatch(r"[0-9A-Fa-f]{8,9}|[1-9]\d{0,2}", code)
    listed = codes.lookup(codes.Family.AGENT, code)
    return bool(numeric or listed) or code.lower() in probes.own_codes()


def check_repair(machine: Machine, *, trusts_server: bool, virtual: bool) -> None:
    repair = machine.config.repair
    if (repair.reset or repair.reboot or repair.check) and not trusts_server:
        raise config.ConfigError(
            "`repair` needs TLS to a server beyond loopback, or anyone on the network could "
            "order a reboot: set CLUSTERD_CA_FILE"
        )
    if virtual and BUILT_IN in (repair.reset, repair.reboot):
        raise config.ConfigError(f"`repair`: a virtual node takes a command, and not `{BUILT_IN}`")


def kinds(machine: Machine, virtual: bool = False) -> list[str]:
    """Returns the probes to run. A virtual node reads only the sources that its flags name."""
    given = {"kernel-log": machine.kernel_log, "kubelet": machine.kubelet_socket}
    wanted = [kind for kind in given if given[kind]] if virtual else probes.modules()
    return [kind for kind in wanted if kind not in machine.config.disable]
