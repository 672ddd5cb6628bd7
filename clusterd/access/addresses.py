"""Normalises and classifies callers' network addresses."""

import ipaddress
from collections.abc import Iterable
from functools import lru_cache

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


def read_networks(text: str) -> list[Network]:
    return [ipaddress.ip_network(each, strict=False) for each in text.replace(",", " ").split()]


@lru_cache(maxsize=65_536)
def canonical(address: str) -> str:
    """Normalises an IP address. Any other text is returned unchanged."""
    try:
        parsed = ipaddress.ip_address(address.strip("[]").partition("%")[0])
    except ValueError:
        return address
    return str(getattr(parsed, "ipv4_mapped", None) or parsed)


def join_host_port(address: str, port: int | str) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(canonical(address)).is_loopback


class Addresses:
    def __init__(self, own: str = "127.0.0.1", trusted: Iterable[Network] = ()) -> None:
        self._own = {own, "127.0.0.1", "::1"}
        self._trusted = tuple(trusted)

    def is_trusted(self, address: str) -> bool:
        try:
            return any(ipaddress.ip_address(address) in network for network in self._trusted)
        except ValueError:
            return False

    def is_shared(self, address: str) -> bool:
        """Returns whether many callers may share it, as behind a proxy. No limit counts by it."""
        return address in self._own or self.is_trusted(address)
