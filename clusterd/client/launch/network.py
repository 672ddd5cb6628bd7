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


def reserve_port() -> socket.socket:
    """Keeps a loopback port from being given to others. A server may still listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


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


def is_this_machine(host: str) -> bool:
    # A pod's own name may not resolve yet.
    if host == socket.gethostname() or host.startswith(f"{socket.gethostname()}."):
        return True
    with contextlib.suppress(OSError):
        for family, kind, _, _, address in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM):
            with contextlib.suppress(OSError), socket.socket(family, kind) as probe:
                probe.bind(address)
                return True
    return False


def address_to_serve(host: str) -> str:
    """A name may mean loopback here and another address elsewhere, so it gets every address."""
    if host == "localhost":
        return "127.0.0.1"
    with contextlib.suppress(ValueError):
        if ip_address(host) and is_this_machine(host):
            return host
    return "0.0.0.0"  # gRPC takes this for IPv6 too
