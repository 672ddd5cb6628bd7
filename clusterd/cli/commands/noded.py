from pathlib import Path
from typing import Annotated

import typer

from clusterd.cli import output
from clusterd.cli.exits import WRONG_USE, fail, failing_on
from clusterd.vendors import nvidia

ConfigFile = Annotated[
    Path | None,
    typer.Option(
        envvar="CLUSTERD_NODED_CONFIG",
        metavar="FILE",
        help="The site's levels, escalation, mounts, checks and repairs.",
    ),
]
HostRoot = Annotated[
    Path, typer.Option(metavar="FOLDER", help="Where the host's /sys, /proc and /dev are mounted.")
]
KernelLog = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE", help="A plain file is followed from its end.", show_default="/dev/kmsg"
    ),
]
StateDir = Annotated[
    Path | None,
    typer.Option(
        metavar="FOLDER",
        help="Keeps faults and the log's position across restarts.",
        show_default="/var/lib/clusterd-noded for root",
    ),
]
KubeletSocket = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="Tells which pod holds which device.",
        show_default="/var/lib/kubelet/pod-resources/kubelet.sock",
    ),
]


def noded(
    server: Annotated[
        str, typer.Option(envvar="MINDX_SERVER_IP", metavar="HOST[:PORT]", help="The server.")
    ] = "",
    node: Annotated[
        str,
        typer.Option(
            envvar="NODE_NAME", metavar="NAME", help="This node's name.", show_default="host name"
        ),
    ] = "",
    by_munge: Annotated[
        bool, typer.Option("--munge", help="On Slurm, run as root and need no token.")
    ] = False,
    config: ConfigFile = None,
    state_dir: StateDir = None,
    kernel_log: KernelLog = None,
    host_root: HostRoot = Path("/"),
    kubelet_socket: KubeletSocket = None,
    virtual_devices: Annotated[
        int | None,
        typer.Option(
            min=0, max=240, metavar="N", help="Report this many made-up devices; probe no hardware."
        ),
    ] = None,
    virtual_resource: Annotated[
        str, typer.Option(metavar="NAME", help="The resource name of those devices.")
    ] = nvidia.VENDOR.resource,
    release: Annotated[
        str | None,
        typer.Option(
            metavar="WHAT",
            help="Release the held faults of a device id, component or code, or 'all', and exit.",
        ),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="With --release, print one JSON object.")
    ] = False,
) -> None:
    """Watch this node's health and report it to the server."""
    import asyncio
    import logging
    import re
    import socket
    from dataclasses import replace

    from clusterd.access.credentials import Credentials
    from clusterd.noded import agent, link, setup
    from clusterd.noded.config import ConfigError
    from clusterd.noded.folder import Folder, FolderError, default_folder

    folder = Folder(state_dir or default_folder())
    try:
        machine = setup.machine(config, host_root, kernel_log, kubelet_socket)
        if release is not None:
            from clusterd.cli.answers import Released

            released = agent.release(machine, folder, release)
            if not released:
                fail(f"the agent holds no fault that matches {release!r}")
            output.show(Released(released), as_json, *(f"released {one}" for one in released))
            return
        if not server:
            fail("no server: pass --server or set MINDX_SERVER_IP", WRONG_USE)
        node = node.strip() or socket.gethostname().lower()
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,252}", node, re.ASCII):
            fail(f"{node!r} is not a node name: use letters, digits, '.', '_' and '-'", WRONG_USE)
        with failing_on(ValueError, status=WRONG_USE):
            credentials = Credentials.from_environment()
        if by_munge:  # it is not tried here, since munged may come later
            credentials = replace(credentials, claim=f"agent {node}")
        with failing_on(ValueError, status=WRONG_USE, prefix="the server "):
            address = link.target(server, credentials.default_grpc_port)
            stream = link.Link(address, node, credentials)
        is_virtual = virtual_devices is not None
        setup.check_repair(machine, trusts_server=stream.is_trusted, virtual=is_virtual)
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
        kinds = setup.kinds(machine, virtual=is_virtual)
        virtual = agent.virtual_devices(virtual_devices or 0, virtual_resource)
        asyncio.run(agent.Agent(machine, folder, stream, kinds, virtual).run())
    except ConfigError as error:
        fail(error, WRONG_USE)
    except FolderError as error:
        fail(error)
