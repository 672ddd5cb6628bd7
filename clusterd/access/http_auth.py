"""How the HTTP port authenticates and limits its callers."""

from dataclasses import dataclass, field

from clusterd.access.addresses import Addresses
from clusterd.access.authenticator import Authenticator
from clusterd.access.certificates import Certificates
from clusterd.access.proxy import Proxy
from clusterd.access.refusals import Refusals
from clusterd.access.watched import Watched

MAX_CONNECTIONS = 512
MAX_CONNECTIONS_OF_AN_ADDRESS = 128


@dataclass(frozen=True)
class HttpAuthConfig:
    authenticator: Authenticator
    addresses: Addresses
    certificates: Watched[Certificates] | None
    anonymous_view: bool
    refusals: Refusals = field(default_factory=Refusals)
    proxy: Proxy | None = None

    def is_shared(self, address: str) -> bool:
        is_proxy = self.proxy is not None and self.proxy.addresses.is_trusted(address)
        return is_proxy or self.addresses.is_shared(address)

    @property
    def wants_certificate(self) -> bool:
        return bool(self.certificates and self.certificates.value.authorities)

    @property
    def wants_token_to_read(self) -> bool:
        return self.authenticator.knows_every_role and not self.anonymous_view
