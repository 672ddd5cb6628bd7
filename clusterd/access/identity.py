"""Roles, and the service accounts that hold them."""

import re
from enum import StrEnum
from typing import NamedTuple

_ACCOUNT = re.compile(r"\*|[a-z0-9-]+/(\*|[a-z0-9.-]+)")


class Role(StrEnum):
    VIEWER = "viewer"
    OPERATOR = "operator"
    AGENT = "agent"
    JOB = "job"
    TEAM = "team"  # reads the jobs of some namespaces


class Identity(NamedTuple):
    role: Role
    name: str  # an agent's node, a job's id or `namespace/name`, or a person
    namespaces: tuple[str, ...] = ()  # a team's

    def __str__(self) -> str:
        return f"{self.role} {self.name}".rstrip()


class TokenError(Exception):
    """The token is not valid. The message says why, and never quotes it."""


class UndecidedError(Exception):
    """The token cannot be checked now. The caller should try again."""


def as_job_name(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9.-]+", "-", text).strip(".-")[:60] or "job"


def read_accounts(text: str) -> dict[str, Role]:
    """Parses `ROLE=NAMESPACE/NAME,…`, where `*` stands for any name or for every account."""
    accounts = {}
    for entry in "=".join(map(str.strip, text.lower().split("="))).replace(",", " ").split():
        role, _, account = entry.partition("=")
        if role not in tuple(Role) or not _ACCOUNT.fullmatch(account):
            roles = ", ".join(Role)
            raise ValueError(f"{entry[:80]!r} is not ROLE=NAMESPACE/NAME; the roles are {roles}")
        if account in accounts:
            raise ValueError(f"{account} is listed twice")
        accounts[account] = Role(role)
    if not accounts:
        raise ValueError("it names no account")
    return accounts


def read_namespaces(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    if wrong := [name for name in names if not re.fullmatch(r"[a-z0-9-]{1,63}", name)]:
        raise ValueError(f"{wrong[0][:80]!r} is not the name of a namespace")
    return names
