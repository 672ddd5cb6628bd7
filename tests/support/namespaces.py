"""Two new network namespaces, joined by a cable and to nothing else. It takes root."""

import ctypes
import os
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

_CLONE_NEWNET = 0x40000000


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def _enter(file):
    if ctypes.CDLL(None, use_errno=True).setns(file.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "cannot enter the namespace")


@contextmanager
def inside(name):
    """Sockets and processes that this thread makes meanwhile belong there for good."""
    with Path("/proc/thread-self/ns/net").open() as home, Path("/run/netns", name).open() as there:
        _enter(there)
        try:
            yield
        finally:
            _enter(home)


@contextmanager
def joined(*sides):
    """Each of the two sides is a list of addresses in one /24. Gives the namespaces' names."""
    near, far = names = [f"clusterd-{os.getpid()}-{side}" for side in ("near", "far")]
    with ExitStack() as stack:
        for name in names:
            _ip("netns", "add", name)
            stack.callback(_ip, "netns", "delete", name)
        _ip("-n", near, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", far)
        for name, addresses in zip(names, sides, strict=True):
            for address in addresses:
                _ip("-n", name, "address", "add", f"{address}/24", "dev", "cable")
            for link in ("lo", "cable"):
                _ip("-n", name, "link", "set", link, "up")
        yield names
