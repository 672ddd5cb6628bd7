"""Finds the address and the interface by which other machines reach this one."""

import contextlib
import fcntl
import socket
from ipaddress import ip_address
from pathlib import Path

_SIOCGIFADDR = 0x8915


def address_towards(host: str | None, port: int | None) -> str:
    """Returns the local address that routes to the host. Connecting by UDP sends nothing."""
    family, kind, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def host_name_is_loopback() -> bool:
    """Gloo listens where the host name points, or on loopback if it points nowhere."""
    try:
        return ip_address(socket.getaddrinfo(socket.gethostname(), None)[0][4][0]).is_loopback
    except (OSError, ValueError):
        return True


def interface_towards(host: str, port: int) -> str:
    """Returns the interface's name, or nothing if unknown, as for a secondary IPv4 address."""
    with contextlib.suppress(OSError, ValueError):
        packed = ip_address(address_towards(host, port)).packed
        if len(packed) == 16:
            rows = map(str.split, Path("/proc/net/if_inet6").read_text().splitlines())
            return next((row[-1] for row in rows if row[0] == packed.hex()), "")
        for _, name in socket.if_nameindex():
            with socket.socket() as probe, contextlib.suppress(OSError):  # it has no address
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                if answer[20:24] == packed:
                    return name
    return ""
