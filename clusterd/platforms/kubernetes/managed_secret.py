"""Fills the chart's empty Secret, so that no manifest holds a key and all replicas share one."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

import msgspec

from clusterd.access import private, self_signed, tokens
from clusterd.access.identity import Identity, Role
from clusterd.kubeclient.api import CONFIG_MAPS, Api, ApiError
from clusterd.kubeclient.informer import Selection
from clusterd.kubeclient.objects import Object, Resource
from clusterd.platforms.kubernetes.cluster import Cluster

log = logging.getLogger(__name__)

SECRETS, CERTIFICATE, KEY = FILES = "secrets", "tls.crt", "tls.key"
RETRY_WAIT = 1

_RESOURCE = Resource("Secret", "/api/v1", "secrets")
_METRICS_TOKEN = "metrics-token"
_SCRAPER = Identity(Role.VIEWER, "prometheus")


class _Secret(Object):
    data: dict[str, bytes] = {}


class ManagedSecret:
    """Its `FILES` are copied to `folder`. The ConfigMap of its name gets the certificate, since a
    node whose pod mounts one key of a Secret may read them all."""

    def __init__(self, key: str, folder: Path) -> None:
        self._namespace, _, self._name = key.partition("/")
        self.subject, self.folder = f"Secret {key}", folder
        self._changed = asyncio.Event()

    @property
    def is_copied(self) -> bool:
        return all((self.folder / name).exists() for name in FILES)

    async def sync(self, api: Api) -> str:
        """Returns what went wrong, if anything."""
        path = _RESOURCE.path(self._namespace, self._name)
        try:
            secret = await api.get(path, _Secret)
            data = self._completed(secret.data)
            if data != secret.data:
                # Of two replicas, the second gets a conflict, and then takes what the first made.
                version = {"resourceVersion": secret.metadata.resource_version}
                await api.request("PATCH", path, {"metadata": version, "data": data})
                if SECRETS not in secret.data:
                    log.warning(tokens.NEW_SECRET, self.subject)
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
            keyring = tokens.parse_keyring(data[SECRETS].decode(), self.subject)
            data[_METRICS_TOKEN] = keyring.issue(_SCRAPER).encode()
        return data

    def _copy(self, data: dict[str, bytes]) -> None:
        self.folder.mkdir(exist_ok=True)
        for name in FILES:
            path = self.folder / name
            if not path.exists() or path.read_bytes() != data[name]:
                private.write(path, data[name])

    def watch(self, cluster: Cluster) -> None:
        """Before the cluster runs."""
        for resource in (_RESOURCE, CONFIG_MAPS):
            informer = cluster.watch(Selection(resource, self._namespace, name=self._name), Object)
            informer.listen(lambda old, new: self._changed.set())

    async def follow(self, cluster: Cluster, api: Api) -> None:
        """`api` is not the cluster's, through which a standby may not write."""
        while True:
            await self._changed.wait()
            self._changed.clear()
            cause = await self.sync(api)
            cluster.problems.set(self.subject, cause)
            if cause:
                self._changed.set()
                await asyncio.sleep(RETRY_WAIT)
