"""What a training job uses to take part in its own recovery. See docs/reference/client.md."""

from clusterd.client.connection import Client, ClientError, RecoveryDisabledError
from clusterd.client.messages import FaultType, Result, Signal, SignalType, Strategy

__all__ = [
    "Client",
    "ClientError",
    "FaultType",
    "RecoveryDisabledError",
    "Result",
    "Signal",
    "SignalType",
    "Strategy",
]
