"""`managed_secret`: the secret and the certificate, which must be there before a port opens."""

import asyncio
import logging
from contextlib import suppress

from clusterd.access import private
from clusterd.cli.wiring import StartError, Wiring
from clusterd.cli.wiring.kubernetes import credentials_of
from clusterd.kubeclient.api import Api
from clusterd.platforms.kubernetes import managed_secret
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.managed_secret import CERTIFICATE, KEY, SECRETS, ManagedSecret
from clusterd.settings import Settings

log = logging.getLogger(__name__)


def _secret(settings: Settings) -> ManagedSecret:
    key = settings.managed_secret or ""
    try:
        return ManagedSecret(key, private.make_folder() / key.replace("/", "."))
    except ValueError as error:
        raise StartError(str(error)) from None


async def fetch(settings: Settings, stop: asyncio.Event) -> Settings:
    """Returns settings that name its files. A restarted container finds them, and does not wait."""
    secret, api, told = _secret(settings), Api(await credentials_of(settings)), ""
    try:
        while not (secret.is_copied or stop.is_set()) and (cause := await secret.sync(api)):
            if cause != told:
                log.warning("waiting for %s: %s", secret.subject, told := cause)
            with suppress(TimeoutError):
                await asyncio.wait_for(stop.wait(), managed_secret.RETRY_WAIT)
    finally:
        await api.close()
    files = {"token_secrets_file": SECRETS, "tls_cert_file": CERTIFICATE, "tls_key_file": KEY}
    paths = {name: getattr(settings, name) or secret.folder / file for name, file in files.items()}
    return settings.model_copy(update=paths)


async def attach(wiring: Wiring, cluster: Cluster) -> None:
    secret, credentials = _secret(wiring.settings), await credentials_of(wiring.settings)
    secret.watch(cluster)

    async def follow() -> None:
        api = Api(credentials)
        try:
            await secret.follow(cluster, api)
        finally:
            await api.close()

    wiring.standby_work.append(follow())
