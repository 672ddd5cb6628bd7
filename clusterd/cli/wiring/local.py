"""The platform `local`: the server as a child of `clusterd run`."""

import socket

from clusterd.cli.wiring import StartError, Wiring, diagnosis
from clusterd.platforms.local.link import ServerEnd


def attach(wiring: Wiring) -> None:
    descriptor = wiring.settings.platform_fd
    if descriptor is None:
        raise StartError("the platform `local` is started by `clusterd run MANIFEST`, not by hand")
    try:
        end = socket.socket(fileno=descriptor)
    except (OSError, ValueError) as error:
        raise StartError(f"--platform-fd {descriptor} is no open socket: {error}") from None
    wiring.spawn(ServerEnd(wiring.engine, end, diagnosis.attach(wiring)).serve())
