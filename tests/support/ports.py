"""Ports that stay free between being chosen and being bound."""

import random
import socket

# Below those that the kernel gives to outgoing connections and to port 0.
_PORTS = range(12_000, 29_000)


def free_port():
    """No other test is given the port while this process lives, so a server can restart on it."""
    while True:
        port, claim = random.SystemRandom().choice(_PORTS), socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0clusterd-tests-port-{port}")
            with socket.socket() as probe:
                probe.bind(("", port))
        except OSError:
            claim.close()
        else:
            claim.detach()
            return port
