"""Tokens that are derived from a secret, so that no list of them is kept.

A token is `clusterd.ROLE.NAME.EXPIRY.SIGNATURE`. NAME is base64url, EXPIRY is in Unix seconds or
0 for never, and SIGNATURE is the HMAC-SHA256 of all before its dot, in hex. In a team's token the
namespaces follow the name, each after a space.
"""

import base64
import hmac
import os
import re
from dataclasses import dataclass
from pathlib import Path

from clusterd.access import private
from clusterd.access.identity import Identity, Role, TokenError
from clusterd.access.watched import read_text

PREFIX = "clusterd."
MIN_SECRET = 32
MAX_SECRETS = 8
MAX_NAME = 320
MAX_CLAIMED = 4 * MAX_NAME  # bytes of the name and the namespaces
SIGN_IN, SIGN_OUT = "/sign-in", "/sign-out"
NEW_SECRET = "made a new secret in %s, so any earlier token is void"

_READER = "reader"  # in place of a role: an operator, with a viewer's rights
_TOKEN = re.compile(r"(clusterd\.([a-z]+)\.([\w-]{1,1710})\.(\d{1,12}))\.([0-9a-f]{64})", re.ASCII)


def _sign(secret: bytes, claims: str) -> str:
    return hmac.digest(secret, claims.encode(), "sha256").hex()


@dataclass(frozen=True, repr=False)
class Keyring:
    secrets: tuple[bytes, ...]  # the first signs, and all are honoured
    revoked: frozenset[Identity] = frozenset()

    def issue(self, identity: Identity, expiry: int = 0) -> str:
        name = identity.name
        if not (0 < len(name) <= MAX_NAME and name.isprintable() and " " not in name):
            raise ValueError(f"a name is 1 to {MAX_NAME} printable characters, with no space")
        if bool(identity.namespaces) != (identity.role is Role.TEAM):
            raise ValueError("a team's token takes one or more namespaces, and no other takes any")
        if not all(re.fullmatch(r"[\w.-]+", space) for space in identity.namespaces):
            raise ValueError("a namespace has only letters, digits, `-`, `_` and `.`")
        if len(claimed := " ".join((name, *identity.namespaces)).encode()) > MAX_CLAIMED:
            raise ValueError(f"the name and the namespaces take over {MAX_CLAIMED:,} bytes")
        if Identity(identity.role, name) in self.revoked:
            raise ValueError(f"{identity} is revoked")
        return self._signed(identity.role, claimed, expiry)

    def issue_reader(self, operator: Identity, expiry: int) -> str:
        """Returns a token that only reads, and that is revoked with the operator's."""
        return self._signed(_READER, (operator.name or "operator").encode(), expiry)

    def _signed(self, role: str, claimed: bytes, expiry: int) -> str:
        encoded = base64.urlsafe_b64encode(claimed).decode().rstrip("=")
        claims = f"{PREFIX}{role}.{encoded}.{expiry}"
        return f"{claims}.{_sign(self.secrets[0], claims)}"

    def verify(self, token: str, now: float) -> Identity:
        parts = _TOKEN.fullmatch(token)
        if not parts or not any(
            hmac.compare_digest(_sign(secret, parts[1]), parts[5]) for secret in self.secrets
        ):
            raise TokenError("the token is wrong")
        is_reader = parts[2] == _READER
        try:
            name, *namespaces = base64.urlsafe_b64decode(f"{parts[3]}==").decode().split(" ")
            identity = Identity(
                Role("operator" if is_reader else parts[2]), name, tuple(namespaces)
            )
        except ValueError:
            raise TokenError("the token is wrong") from None
        if 0 < int(parts[4]) <= now:
            raise TokenError(f"the token of {identity} has expired")
        if Identity(identity.role, name) in self.revoked:
            raise TokenError(f"the token of {identity} is revoked")
        return Identity(Role.VIEWER, name) if is_reader else identity


def expiry_of(token: str) -> int:
    """Returns 0 if it never expires, or is not of this kind."""
    return int(parts[4]) if (parts := _TOKEN.fullmatch(token)) else 0


def sign_in_link(url: str, viewer: str, operator: str = "") -> str:
    """Puts the operator's token in the fragment, which browsers send to no server or proxy."""
    return f"{url}{SIGN_IN}?token={viewer}" + (f"#token={operator}" if operator else "")


def new_secret() -> bytes:
    return f"{os.urandom(32).hex()}\n".encode()


def make_secrets_file(path: Path) -> bool:
    """Creates the file if it is missing, and returns whether it was. Raises ValueError."""
    try:
        if is_new := not path.exists():
            private.write(path, new_secret(), replace=False)
        if not private.is_ours(path):
            raise ValueError(f"{path} is another user's; name it in token_secrets_file to use it")
    except OSError as error:
        cause = f"cannot make {path}: {error.strerror}"
        raise ValueError(f"{cause}; token_secrets_file names a file of your own") from None
    return is_new


def read_keyring(path: Path) -> Keyring:
    return parse_keyring(read_text(path), str(path))


def parse_keyring(text: str, path: str) -> Keyring:
    """Parses a secrets file. Raises ValueError, which names a line but never quotes it."""
    secrets, revoked = [], set()
    for number, line in enumerate(text.splitlines(), 1):
        match re.sub(r"(^|\s)#.*", "", line).split():
            case []:
                pass
            case [verb, role, name] if verb.lower() == "revoke" and role.lower() in tuple(Role):
                revoked.add(Identity(Role(role.lower()), name))
            case [secret] if len(secret) >= MIN_SECRET:
                secrets.append(secret.encode())
            case _:
                raise ValueError(
                    f"{path}:{number}: a line is a secret of at least {MIN_SECRET} characters "
                    "with no space, or `revoke ROLE NAME`"
                )
    if not 0 < len(secrets) <= MAX_SECRETS:
        raise ValueError(f"{path} must hold 1 to {MAX_SECRETS} secrets")
    return Keyring(tuple(secrets), frozenset(revoked))
