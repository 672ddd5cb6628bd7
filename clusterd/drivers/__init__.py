"""One folder per training-side protocol. Its module `driver` has a `DRIVER`."""

import importlib
import pkgutil
from functools import cache
from typing import Any, TypedDict

from msgspec import defstruct

from clusterd.core.driver import Driver
from clusterd.core.model.records import JobRecord


@cache
def find() -> tuple[Driver, ...]:
    folders = (entry.name for entry in pkgutil.iter_modules(__path__))
    return tuple(importlib.import_module(f"{__name__}.{name}.driver").DRIVER for name in folders)


@cache
def record_type() -> type[Any]:
    """Returns the type to decode a `JobRecord` with, which knows each driver's state."""
    states = {driver.name: driver.state_type for driver in find()}
    typed: Any = TypedDict("DriverStates", states, total=False)  # type: ignore[misc]
    return defstruct("JobRecord", [("drivers", typed, {})], bases=(JobRecord,))
