"""Resolves any kind of token to an identity."""

import hmac
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from clusterd.access.identity import Identity, Role, TokenError
from clusterd.access.tokens import PREFIX, Keyring
from clusterd.access.watched import Watched


class Accounts(Protocol):
    """Checks tokens that the platform issued. Both methods raise TokenError."""

    def recall(self, token: str) -> Identity | None:
        """Returns a cached identity, or None if the platform must be asked."""

    async def review(self, token: str) -> Identity:
        """Asks the platform. May raise UndecidedError."""


class Rights(Protocol):
    async def namespaces(
        self, user: str, groups: Sequence[str], among: Callable[[], Awaitable[list[str]]]
    ) -> tuple[str, ...]:
        """Returns those that the platform lets its user read. May raise UndecidedError."""


@dataclass
class Authenticator:
    operator_token: str | None = field(default=None, repr=False)
    keyring: Watched[Keyring] | None = None
    accounts: Accounts | None = None
    rights: Rights | None = None

    @property
    def knows_every_role(self) -> bool:
        return bool(self.keyring or self.accounts)

    @property
    def knows_operators(self) -> bool:
        return bool(self.operator_token) or self.knows_every_role

    def recall(self, token: str) -> Identity | None:
        """Checks a token without I/O. Returns None if that needs `identify`. Raises TokenError."""
        offered = token.encode(errors="replace")
        if self.operator_token and hmac.compare_digest(offered, self.operator_token.encode()):
            return Identity(Role.OPERATOR, "")
        if self.keyring and token.startswith(PREFIX):
            return self.keyring.value.verify(token, time.time())
        if self.accounts:
            return self.accounts.recall(token)
        raise TokenError("the token is wrong")

    async def identify(self, token: str) -> Identity:
        if identity := self.recall(token):
            return identity
        assert self.accounts
        return await self.accounts.review(token)
