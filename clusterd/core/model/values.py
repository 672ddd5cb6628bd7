"""Base classes of the core's data. Field names are part of the stored format."""

from typing import Annotated

from msgspec import Struct

# Unix seconds by the server's clock, or 0 for never. `clock.shift` moves each field of this type.
Instant = Annotated[float, "instant"]


class Value(Struct, frozen=True, omit_defaults=True, gc=False):
    """Immutable, so it is in no cycle, and may be handed to adapters and the committing thread."""


class State(Struct, omit_defaults=True):
    """Changed in place, by the core alone."""
