"""Builds the ports' certificates, tokens and limits from the settings."""

import logging
import socket
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

from clusterd.access.addresses import Addresses, is_loopback, read_networks
from clusterd.access.authenticator import Authenticator
from clusterd.access.certificates import Certificates, watch_server
from clusterd.access.http_auth import HttpAuthConfig
from clusterd.access.identity import read_accounts
from clusterd.access.local_server import LocalServer, announced
from clusterd.access.own_secrets import OwnSecrets
from clusterd.access.proxy import Proxy, read_grants
from clusterd.access.refusals import Refusals
from clusterd.access.tokens import read_keyring
from clusterd.access.watched import Watched
from clusterd.cli.wiring import StartError, Wiring
from clusterd.core.model.events import ProblemSeen
from clusterd.rpc.guard import Guard
from clusterd.rpc.permissions import Policy
from clusterd.rpc.scopes import Scopes
from clusterd.settings import Settings

if TYPE_CHECKING:
    from clusterd.platforms.kubernetes.cluster import Cluster

log = logging.getLogger(__name__)


class Security:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        if settings.service_accounts and settings.platform != "kubernetes":
            raise StartError("service_accounts needs --platform kubernetes")
        self.certificates: Watched[Certificates] | None = None
        self.authenticator = Authenticator()
        try:
            self._read_files()
        except ValueError as error:
            raise StartError(str(error)) from None
        self.addresses = Addresses(settings.address, read_networks(settings.trusted_callers or ""))
        self._refusals, pods_only = Refusals(), settings.cleartext == "pods"
        scopes = Scopes(has_platform=settings.platform != "none")
        self._policy = Policy(self.authenticator, self.addresses, scopes, pods_only)
        self._is_closed = pods_only or self.authenticator.knows_every_role
        self.guard = Guard(
            self._policy,
            self._refusals,
            settings.call_rate,
            settings.max_connections_per_address,
            bool(self.certificates),
        )
        of_http = self.certificates if settings.http_tls else None
        self.http_auth = HttpAuthConfig(
            self.authenticator,
            self.addresses,
            of_http,
            settings.anonymous_view,
            self._refusals,
            _proxy(settings),
        )

    def _read_files(self) -> None:
        settings = self._settings
        if settings.tls_cert_file and settings.tls_key_file:
            files = settings.tls_cert_file, settings.tls_key_file, settings.tls_client_ca_file
            self.certificates = watch_server(*files)
        if given := settings.token_secrets_file:
            self.authenticator.keyring = Watched([given], lambda: read_keyring(given))
        elif settings.secrets_file:
            self.authenticator.keyring = OwnSecrets(settings.secrets_file)
        if settings.operator_token:
            # A secret that is read from a file often ends in a line break.
            self.authenticator.operator_token = settings.operator_token.get_secret_value().strip()

    def attach(self, wiring: Wiring) -> None:
        def show(subject: str, cause: str) -> None:
            if cause and not self.authenticator.keyring:
                cause += " This server takes such tokens once token_secrets_file is set."
            wiring.engine.post(ProblemSeen(subject, cause))

        wiring.engine.listen(self._policy.scopes.hear)
        if self._is_closed:
            self._refusals.listeners.append(show)
        for watched in (self.certificates, self.authenticator.keyring):
            if watched:
                _follow(wiring, watched)

    def attach_cluster(self, cluster: "Cluster") -> None:
        from clusterd.platforms.kubernetes.accounts import ServiceAccounts
        from clusterd.platforms.kubernetes.pod_addresses import PodAddresses
        from clusterd.platforms.kubernetes.rbac import Rbac

        self.authenticator.rights = Rbac(cluster)
        if accounts := self._settings.service_accounts:
            self.authenticator.accounts = ServiceAccounts(cluster, read_accounts(accounts))
        if self._is_closed and self._settings.cleartext != "off":
            self._policy.pods = PodAddresses(cluster)

    def keep_secret(self, until_the_end: ExitStack) -> None:
        """Rewrites the secrets file at shutdown, in case it was deleted just before."""
        if isinstance(keyring := self.authenticator.keyring, OwnSecrets):
            until_the_end.callback(keyring.refresh)

    def announce(self, listeners: list[socket.socket], until_the_end: ExitStack) -> None:
        """Tells this user's commands on this machine where the server's secret is."""
        if not (path := self._settings.secrets_file):
            return
        server = LocalServer(str(path.absolute()), bool(self.http_auth.certificates))
        try:
            for listener in listeners:
                until_the_end.enter_context(announced(server, *listener.getsockname()[:2]))
        except (OSError, ValueError) as error:
            log.warning("commands on this machine will need CLUSTERD_TOKEN: %s", error)

    def say_what_is_open(self) -> None:
        level = logging.INFO if is_loopback(self._settings.address) else logging.WARNING
        for line in (*self._open_over_grpc(), *self._open_over_http()):
            log.log(level, "open: %s", line)
        if path := self._settings.secrets_file:
            hint = "`clusterd dashboard` prints a link that signs in"
            log.info("tokens come from %s; %s", path.absolute(), hint)

    def _open_over_grpc(self) -> list[str]:
        settings, tokens, lines = self._settings, self.authenticator, []
        everything = "speak for any job or node, and read all"
        if not tokens.knows_operators:
            everything = "speak for any job or node, give an operator's orders, and read all"
        if settings.cleartext == "open":
            acts = "speak for any job, and read all" if tokens.knows_every_role else everything
            lines.append(f"on the cleartext gRPC port, anyone may {acts}")
        elif self._policy.pods:
            speakers = "a job's pods may speak for it, and NodeD for its node"
            lines.append(f"on the cleartext gRPC port, {speakers}")
        if settings.cleartext != "off" and settings.trusted_callers:
            trusted = f"{settings.trusted_callers} may call all of MindCluster's methods"
            lines.append(f"on the cleartext gRPC port, {trusted}")
        if self.certificates and not tokens.knows_every_role:
            lines.append(f"on the TLS gRPC port, {self._anyone(True)} may {everything}")
        return lines

    def _open_over_http(self) -> list[str]:
        tokens, encrypted, lines = self.authenticator, bool(self.http_auth.certificates), []
        if not self.http_auth.wants_token_to_read:
            changes = "" if tokens.knows_operators else ", and this machine may make changes"
            lines.append(f"over HTTP, {self._anyone(encrypted)} may read all{changes}")
        if proxies := self._settings.proxy_addresses:
            lines.append(f"over HTTP, {proxies} may speak for any user")
        if tokens.knows_operators and not encrypted:
            lines.append("HTTP is not encrypted, so the tokens sent over it can be overheard")
        return lines

    def _anyone(self, over_tls: bool) -> str:
        is_mutual = over_tls and self._settings.tls_client_ca_file
        return "anyone with a client certificate" if is_mutual else "anyone"


def _proxy(settings: Settings) -> Proxy | None:
    if not (settings.proxy_addresses and settings.proxy_roles):
        return None
    grants = read_grants(settings.proxy_roles)
    if settings.platform != "kubernetes" and any(grant.asks_rbac for grant in grants):
        raise StartError("proxy_roles: write team/NAMESPACE=GROUP; only Kubernetes can tell them")
    addresses = Addresses(trusted=read_networks(settings.proxy_addresses))
    return Proxy(addresses, settings.proxy_user_header, settings.proxy_groups_header, grants)


def _follow(wiring: Wiring, watched: Watched[Any]) -> None:
    subject = f"File {watched.paths[0]}"
    watched.listeners.append(lambda cause: wiring.engine.post(ProblemSeen(subject, cause)))
    wiring.standby_work.append(watched.run())
