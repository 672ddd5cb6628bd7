"""Keeps a server off a database that another Kubernetes cluster has written."""

import asyncio
import logging

import msgspec
import sqlalchemy

from clusterd.engine.port import StoreError
from clusterd.kubeclient.api import CONFIG_MAPS, Api, ApiError
from clusterd.kubeclient.objects import Object
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.store import ownership

log = logging.getLogger(__name__)

# Kubernetes makes these once and changes them in place, even when its authority's certificate
# changes. The stock role may read them, unlike the namespace itself.
_MARKED = ("extension-apiserver-authentication", "kube-root-ca.crt")
_RETRY = 1


async def _marks(api: Api) -> dict[str, str]:
    marks = {}
    for name in _MARKED:
        try:
            body = await api.request("GET", CONFIG_MAPS.path("kube-system", name))
            marks[f"kube-system/{name}"] = msgspec.json.decode(body, type=Object).metadata.uid
        except msgspec.DecodeError:
            continue
        except ApiError as error:
            if error.may_pass:
                raise
    return marks


async def claim(cluster: Cluster, database: sqlalchemy.Engine) -> None:
    """Returns once the cluster is known not to be another. Raises ForeignError."""
    # An API server that is starting refuses everyone, just as a narrow role does.
    await cluster.nodes.listed.wait()
    while True:
        try:
            marks = await _marks(cluster.api)
            return await asyncio.to_thread(ownership.claim, database, "kubernetes", marks)
        except ownership.ForeignError:
            raise
        except (ApiError, StoreError) as error:
            log.warning("cannot yet tell whether the database is this cluster's: %s", error)
            await asyncio.sleep(_RETRY)
