"""Fills the chart's empty Secret, so that no manifest holds a key and all replicas share one."""

import asyncio
import logging
from contextlib import aclosing, suppress

import msgspec

from clusterd.access import private, self_signed, tokens
from clusterd.access.identity import Identity, Role
from clusterd.kubeclient.api import CONFIG_MAPS, Api, ApiError
from clusterd.kubeclient.informer import Selection
from clusterd.kubeclient.objects import Object, Resource
from clusterd.platforms.base import PlatformError
from clusterd.platforms.kubernetes.cluster import Cluster, credentials_of
from clusterd.settings import Settings

log = logging.getLogger(__name__)

SECRETS, CERTIFICATE, KEY = FILES = "secrets", "tls.crt", "tls.key"
_RETRY_WAIT = 1

_RESOURCE = Resource("Secret", "/api/v1", "secrets")
_METRICS_TOKEN = "metrics-token"
_SCRAPER = Identity(Role.VIEWER, "prometheus")


class _Secret(Object):
    data: dict[str, bytes] = {}


class ManagedSecret:
    """Copies the Secret's `FILES` to a private folder.

    The certificate also goes into a ConfigMap of the same name, because a node whose pod mounts
    one key of a Secret may read all its keys.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings, key = settings, settings.managed_secret or ""
        self._namespace, _, self._name = key.partition("/")
        self._subject = f"Secret {key}"
        self._changed = asyncio.Event()
        try:
            self._folder = private.make_folder() / key.replace("/", ".")
        except ValueError as error:
            raise PlatformError(str(error)) from None

    async def fetch(self, stop: asyncio.Event) -> Settings:
        """Returns settings that name the files. A restarted container finds them at once."""
        settings, logged = self._settings, ""
        async with aclosing(Api(await credentials_of(settings))) as api:
            while not (self._is_copied() or stop.is_set()) and (cause := await self._sync(api)):
                if cause != logged:
                    log.warning("waiting for %s: %s", self._subject, logged := cause)
                with suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_WAIT):
                        await stop.wait()
        files = {"token_secrets_file": SECRETS, "tls_cert_file": CERTIFICATE, "tls_key_file": KEY}
        paths = {name: getattr(settings, name) or self._folder / f for name, f in files.items()}
        return settings.model_copy(update=paths)

    def _is_copied(self) -> bool:
        return all((self._folder / name).exists() for name in FILES)

    async def _sync(self, api: Api) -> str:
        """Fills the Secret's missing keys and copies it. Returns what went wrong, if anything."""
        path = _RESOURCE.path(self._namespace, self._name)
        try:
            secret = await api.get(path, _Secret)
            data = self._completed(secret.data)
            if data != secret.data:
                # Of two replicas, the second gets a conflict, and then takes what the first made.
                version = {"resourceVersion": secret.metadata.resource_version}
                await api.request("PATCH", path, {"metadata": version, "data": data})
                if SECRETS not in secret.data:
                    log.warning(tokens.NEW_SECRET, self._subject)
            public = {"data": {"ca.crt": data[CERTIFICATE].decode(errors="replace")}}
            await api.request("PATCH", CONFIG_MAPS.path(self._namespace, self._name), public)
            self._copy(data)
        except (ApiError, OSError, msgspec.DecodeError) as error:
            return str(error)
        return ""

    def _completed(self, found: dict[str, bytes]) -> dict[str, bytes]:
        data = {SECRETS: tokens.new_secret()} | found
        if not (CERTIFICATE in data and KEY in data):
            service = f"clusterd-grpc-svc.{self._namespace}.svc"
            data[CERTIFICATE], data[KEY] = self_signed.make([service, f"{service}.cluster.local"])
        with suppress(ValueError):  # the reader of the copy says what is wrong with it
            keyring = tokens.parse_keyring(data[SECRETS].decode(), self._subject)
            data[_METRICS_TOKEN] = keyring.issue(_SCRAPER).encode()
        return data

    def _copy(self, data: dict[str, bytes]) -> None:
        self._folder.mkdir(exist_ok=True)
        for name in FILES:
            path = self._folder / name
            if not path.exists() or path.read_bytes() != data[name]:
                private.write(path, data[name])

    def watch(self, cluster: Cluster) -> None:
        """Must be called before the cluster runs."""
        for resource in (_RESOURCE, CONFIG_MAPS):
            informer = cluster.watch(Selection(resource, self._namespace, name=self._name), Object)
            informer.listen(lambda old, new: self._changed.set())

    async def follow(self, cluster: Cluster) -> None:
        """Syncs after each change. It connects anew, as a standby cannot write by `cluster.api`."""
        async with aclosing(Api(await credentials_of(self._settings))) as api:
            while True:
                await self._changed.wait()
                self._changed.clear()
                cause = await self._sync(api)
                cluster.problems.set(self._subject, cause)
                if cause:
                    self._changed.set()
                    await asyncio.sleep(_RETRY_WAIT)
