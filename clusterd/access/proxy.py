"""Takes the word of an authenticating proxy for who a caller is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clusterd.access.addresses import Addresses
from clusterd.access.identity import Role

_ENTRY = re.compile(r"(?:(viewer|operator|team)|team\s*/\s*([\w.-]+))\s*=\s*(\S.*)", re.IGNORECASE)
_USER = "user:"


class Grant(NamedTuple):
    role: Role
    namespace: str  # a team's; without it, Kubernetes' RBAC decides
    holder: str  # a group, `user:NAME` or `*`

    @property
    def asks_rbac(self) -> bool:
        return self.role is Role.TEAM and not self.namespace


def read_grants(text: str) -> list[Grant]:
    grants = []
    for entry in filter(None, map(str.strip, re.split(r"[,\n]", text))):
        if not (parts := _ENTRY.fullmatch(entry)):
            forms = "viewer=GROUP, operator=GROUP, team/NAMESPACE=GROUP or team=GROUP"
            raise ValueError(f"{entry[:80]!r} is not {forms}")
        grants.append(Grant(Role((parts[1] or "team").lower()), parts[2] or "", parts[3]))
    if not grants:
        raise ValueError("it names no group")
    return grants


def check_header(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise ValueError("it must be the name of an HTTP header")


@dataclass(frozen=True)
class Proxy:
    addresses: Addresses  # its own are the trusted ones
    user_header: str
    groups_header: str
    grants: Sequence[Grant]

    def grants_of(self, user: str, groups: Sequence[str]) -> list[Grant]:
        # No group may pass for a person, nor a person for a group.
        held = {"*", _USER + user, *(group for group in groups if not group.startswith(_USER))}
        return [grant for grant in self.grants if grant.holder in held]
