"""Loads the API server's address and our credentials for it."""

import math
import os
import ssl
import time
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path

import yaml
from kubernetes.aio.client import Configuration
from kubernetes.aio.config import ConfigException, load_kube_config
from kubernetes.aio.config.incluster_config import InClusterConfigLoader

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_TOKEN_REREAD = 60

# The loaders index whatever the YAML holds, so a file of the wrong shape raises these.
_WRONG_SHAPE = (ValueError, TypeError, KeyError, AttributeError)
_UNUSABLE = (ConfigException, OSError, yaml.YAMLError, *_WRONG_SHAPE)


class CredentialsError(Exception):
    """The credentials are missing or unusable. The message is for the user."""


class Credentials:
    def __init__(self, config: Configuration, reload: Callable[[], Awaitable[None]]) -> None:
        self._config, self._reload = config, reload
        self._read_at = time.monotonic()
        self.server: str = config.host
        self.server_name: str | None = config.tls_server_name
        self.proxy: str | None = config.proxy
        self.tls = ssl.create_default_context(cafile=config.ssl_ca_cert)
        # The CA certificates of older clusters lack extensions that Python 3.13 began to insist on.
        self.tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if config.cert_file:
            self.tls.load_cert_chain(config.cert_file, config.key_file)
        if not config.verify_ssl:
            self.tls.check_hostname, self.tls.verify_mode = False, ssl.CERT_NONE

    async def headers(self) -> dict[str, str]:
        if time.monotonic() - self._read_at > _TOKEN_REREAD:
            self._read_at = time.monotonic()
            try:
                await self._reload()
            except _UNUSABLE as error:
                raise CredentialsError(f"cannot renew the token: {error}") from None
        token = self._config.api_key.get("BearerToken")
        return {"Authorization": token.strip()} if token else {}

    def rejected(self) -> None:
        """Makes the next request read the token again, since it may have been rotated."""
        self._read_at = -math.inf


async def load_credentials(
    environ: Mapping[str, str] = os.environ, account: Path = SERVICE_ACCOUNT
) -> Credentials:
    """Reads `KUBECONFIG`, or else the pod's service account.

    It never reads ~/.kube/config, so that a trial run cannot act on someone's real cluster.
    """
    config = Configuration()
    paths = environ.get("KUBECONFIG")
    if not paths and not environ.get("KUBERNETES_SERVICE_HOST"):
        raise CredentialsError("not in a Kubernetes pod, and KUBECONFIG is not set")
    if paths and not any(map(os.path.exists, map(os.path.expanduser, paths.split(os.pathsep)))):
        raise CredentialsError(f"KUBECONFIG names no file that exists: {paths}")

    async def load() -> None:
        if paths:
            await load_kube_config(paths, client_configuration=config, persist_config=False)  # type: ignore[no-untyped-call]
        else:
            token, authority = str(account / "token"), str(account / "ca.crt")
            InClusterConfigLoader(token, authority, False, environ).load_and_set(config)  # type: ignore[no-untyped-call]

    try:
        await load()
        return Credentials(config, load)
    except _UNUSABLE as error:
        origin = f"the kubeconfig {paths}" if paths else f"the service account in {account}"
        # A YAML error quotes the line at fault, which may hold a secret.
        cause = "it is not YAML" if isinstance(error, yaml.YAMLError) else error
        raise CredentialsError(f"cannot use {origin}: {cause}") from None
