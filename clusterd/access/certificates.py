"""Loads a certificate, its key, and the authorities that it trusts."""

import ssl
from dataclasses import dataclass
from pathlib import Path

from clusterd.access.watched import Watched, read_file, read_text


@dataclass(frozen=True, repr=False)
class Certificates:
    """Holds the files in PEM for gRPC, and as an SSL context for HTTP."""

    chain: bytes | None
    key: bytes | None
    authorities: bytes | None
    context: ssl.SSLContext


def _cause(error: Exception) -> str:
    mismatch = getattr(error, "reason", "") in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED")
    if mismatch:
        return "the key is another certificate's"
    return "they must be a certificate and its key, in PEM, with no passphrase"


def load(
    context: ssl.SSLContext, cert: Path | None, key: Path | None, authority: Path | None
) -> Certificates:
    """Loads the files into `context`. Raises ValueError."""
    pair: tuple[bytes | None, bytes | None] = None, None
    authorities = None
    if cert and key:
        pair = read_file(cert), read_file(key)
        try:
            # With no password given, OpenSSL would ask for one on the terminal.
            context.load_cert_chain(cert, key, password="")
        except (OSError, ValueError) as error:
            raise ValueError(f"cannot use {cert} and {key}: {_cause(error)}") from None
        if pair != (read_file(cert), read_file(key)):
            raise ValueError(f"{cert} or {key} changed while it was read")
    if authority:
        # Bundles name their authorities in comments, in any alphabet.
        authorities = read_text(authority).encode("ascii", "ignore")
        try:
            context.load_verify_locations(cadata=authorities.decode())
        except (OSError, ValueError):
            raise ValueError(f"{authority} must hold certificates in PEM") from None
    return Certificates(*pair, authorities, context)


def watch_server(cert: Path, key: Path, client_ca: Path | None) -> Watched[Certificates]:
    def load_server() -> Certificates:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        # A resumed session would outlive the authority that vouched for it.
        context.options |= ssl.OP_NO_TICKET
        context.num_tickets = 0
        if client_ca:
            # The kubelet's probes have no certificate, so it is the routes that insist on one.
            context.verify_mode = ssl.CERT_OPTIONAL
        return load(context, cert, key, client_ca)

    return Watched([path for path in (cert, key, client_ca) if path], load_server)


def following(watched: Watched[Certificates]) -> ssl.SSLContext:
    """Returns a server context that uses the newest certificates for each handshake."""

    def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        connection.context = watched.value.context

    watched.value.context.sni_callback = choose
    return watched.value.context
