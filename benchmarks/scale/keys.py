"""A certificate and a secret, so that a server on loopback is as closed as one in a cluster."""

import ssl

from clusterd.access import self_signed
from clusterd.access.identity import Identity, Role
from clusterd.access.tokens import new_secret, read_keyring

SERVER_NAME = "clusterd"


class Keys:
    def __init__(self, folder):
        self.certificate, key, secrets = (
            folder / name for name in ("tls.crt", "tls.key", "secret")
        )
        contents = *self_signed.make([SERVER_NAME]), new_secret()
        for path, content in zip((self.certificate, key, secrets), contents, strict=True):
            path.write_bytes(content)
        self._keyring = read_keyring(secrets)
        self.tokens = {"token_secrets_file": secrets, "anonymous_view": True}
        self.tls = {"tls_cert_file": self.certificate, "tls_key_file": key, "http_tls": False}

    def token(self, role, name):
        return self._keyring.issue(Identity(Role(role), name))

    def dialling(self):
        """The arguments that make `create_connection` use TLS."""
        context = ssl.create_default_context(cafile=self.certificate)
        context.set_alpn_protocols(["h2"])
        return {"ssl": context, "server_hostname": SERVER_NAME}
