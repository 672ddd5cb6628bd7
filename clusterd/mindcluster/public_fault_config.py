"""Parses the file that says who may send public faults, and the level of each code."""

from clusterd import codes
from clusterd.core.model.faults import Level
from clusterd.core.model.values import Value
from clusterd.mindcluster import gojson

_SENDERS = ("CCAE", "fd-online", "pingmesh", "Netmind", "dpcStorage", "dtfsStorage")
_LISTS = {  # mildest first, so that a code listed twice takes the worse level
    f"{level}Codes".lower(): level
    for level in (Level.NOT_HANDLE, Level.SUB_HEALTH, Level.PRE_SEPARATE, Level.SEPARATE)
}


class PublicFaultConfig(Value, frozen=True):
    senders: frozenset[str]
    levels: dict[str, Level]


class _File(gojson.Record, rename="camel"):
    public_fault_resource: list[str] = []
    public_fault_code: dict[str, list[object]] = {}


def built_in() -> PublicFaultConfig:
    levels = {code: entry.level for code, entry in codes.table(codes.Family.PUBLIC).items()}
    return PublicFaultConfig(frozenset(_SENDERS), levels)


def read_config(text: str) -> PublicFaultConfig:
    """Raises ValueError."""
    if not text.strip():
        raise ValueError("it is empty")
    found = gojson.decode(text, _File)
    lists = {name.lower(): listed for name, listed in found.public_fault_code.items()}
    levels = {_code(code): level for name, level in _LISTS.items() for code in lists.get(name, ())}
    if not found.public_fault_resource:
        raise ValueError("publicFaultResource lists no sender")
    if not levels:
        raise ValueError("publicFaultCode lists no code")
    return PublicFaultConfig(frozenset(map(str.strip, found.public_fault_resource)), levels)


def _code(listed: object) -> str:
    # A code written as a number has lost its leading zero.
    code = f"{listed:09}" if type(listed) is int else listed
    if not isinstance(code, str) or len(code.strip().encode()) != 9:
        raise ValueError(f"the code {listed!r} is not 9 characters long")
    return code.strip()
