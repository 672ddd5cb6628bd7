"""A client's token and TLS files, from the variables that all clients read."""

import os
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from clusterd.access import certificates, munge
from clusterd.access.watched import read_text

VARIABLES = tuple(
    f"CLUSTERD_{name}"
    for name in ("TOKEN", "TOKEN_FILE", "CA_FILE", "CERT_FILE", "KEY_FILE", "SERVER_NAME")
)
MAX_TOKEN = 4096


def without_credentials(environ: Mapping[str, str]) -> dict[str, str]:
    """Drops the user's credentials, for a process that talks to a server of its own."""
    foreign = (*VARIABLES, "CLUSTERD_TOKEN_SECRETS_FILE")
    return {name: value for name, value in environ.items() if name not in foreign}


@dataclass(frozen=True)
class Credentials:
    """Reads its files at each use, since they are rotated. The methods raise ValueError."""

    fixed_token: str = field(default="", repr=False)
    token_file: Path | None = None
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    server_name: str = ""
    claim: str = ""  # what to have MUNGE vouch for, if there is no token

    @classmethod
    def from_environment(cls, environ: Mapping[str, str] = os.environ) -> Self:
        token, *files, server_name = (environ.get(name, "").strip() for name in VARIABLES)
        token_file, ca, cert, key = (Path(name) if name else None for name in files)
        if token and token_file:
            raise ValueError("set CLUSTERD_TOKEN or CLUSTERD_TOKEN_FILE, not both")
        if bool(cert) != bool(key):
            raise ValueError("CLUSTERD_CERT_FILE and CLUSTERD_KEY_FILE go together")
        credentials = cls(token, token_file, ca, cert, key, server_name)
        credentials.token()
        if credentials.uses_tls:
            credentials.certificates()
        return credentials

    def vouched_for(self, claim: str) -> Self:
        """Raises ValueError if that needs MUNGE, and it does not work."""
        credentials = replace(self, claim=claim)
        credentials.token()
        return credentials

    @property
    def has_token(self) -> bool:
        return bool(self.fixed_token or self.token_file or self.claim)

    @property
    def uses_tls(self) -> bool:
        return bool(self.ca_file or self.cert_file)

    @property
    def default_grpc_port(self) -> int:
        return 8898 if self.uses_tls else 8899

    def token(self) -> str:
        if self.claim and not (self.fixed_token or self.token_file):
            return munge.encode(self.claim)
        token = read_text(self.token_file).strip() if self.token_file else self.fixed_token
        if len(token) > MAX_TOKEN or not (token.isascii() and token.isprintable()):
            raise ValueError(f"{self.token_file or 'CLUSTERD_TOKEN'} does not hold one token")
        return token

    def certificates(self) -> certificates.Certificates:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if not self.ca_file:
            context.load_default_certs()
        return certificates.load(context, self.cert_file, self.key_file, self.ca_file)
