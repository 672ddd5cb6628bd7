"""Holds the caches and the write queue that all parts of the Kubernetes platform share."""

import asyncio
import os
from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from clusterd.engine.port import Port
from clusterd.kubeclient.api import CONFIG_MAPS, NODES, PODS, Api
from clusterd.kubeclient.credentials import Credentials, CredentialsError, load_credentials
from clusterd.kubeclient.informer import Informer, Selection, T
from clusterd.kubeclient.objects import Meta, Object, Owner, Resource
from clusterd.kubeclient.problems import Problems
from clusterd.kubeclient.writer import Writer
from clusterd.mindcluster.allocations import CHIPS_IN_USE
from clusterd.platforms.base import PlatformError
from clusterd.platforms.kubernetes.objects import (
    GROUP_NAME,
    ConfigMap,
    Node,
    Pod,
    PodGroup,
    ResourceClaim,
)
from clusterd.settings import Settings
from clusterd.workloads.kinds import KINDS, JobObject

MINDX_DL = "mindx-dl"
CLUSTER_SYSTEM = "cluster-system"
VOLCANO_SYSTEM = "volcano-system"
POD_GROUPS = Resource("PodGroup", "/apis/scheduling.volcano.sh/v1beta1", "podgroups")
NAMESPACES = Resource("Namespace", "/api/v1", "namespaces")
CLAIMS = Resource("ResourceClaim", "/apis/resource.k8s.io/v1", "resourceclaims")

PLACEHOLDER = {"app.kubernetes.io/name": "clusterd", "app.kubernetes.io/component": "spare"}

# Nodes and reports are rewritten every few minutes, and are seconds old when they arrive.
_NODE_LAG, _REPORT_LAG = 1, 0.2
_JOB_APIS = tuple(f"{kind.resource.group}/" for kind in KINDS if kind.from_mindcluster)
_OWNERS = {(kind.resource.group, kind.resource.kind) for kind in KINDS}
_NAMED_KINDS = tuple(kind for kind in KINDS if "job_named_by" in vars(kind))


async def credentials_of(settings: Settings) -> Credentials:
    environ = {"KUBECONFIG": str(settings.kubeconfig)} if settings.kubeconfig else os.environ
    try:
        return await load_credentials(environ)
    except CredentialsError as error:
        raise PlatformError(str(error)) from None


class Cluster:
    def __init__(self, api: Api, engine: Port, write_rate: float, home: str = "") -> None:
        """`home` is the server's namespace. Only there can a pod make its node a spare."""
        self._home = home
        self.api, self.engine, self.post = api, engine, engine.post
        self.writer = Writer(api, write_rate, engine.is_flooded)
        self.problems = Problems(engine.post)
        self._informers: list[Informer[Any]] = []

        self.nodes = self.watch(Selection(NODES, may_lag=_NODE_LAG), Node)
        self.pods = self.watch(Selection(PODS), Pod, keep=self._keeps)
        self.groups = self.watch(Selection(POD_GROUPS), PodGroup)
        self.reports = self.watch(
            Selection(CONFIG_MAPS, labels="mx-consumer-cim=true", may_lag=_REPORT_LAG), ConfigMap
        )
        self.essential = (self.nodes, self.pods, self.groups, self.reports)

        self.placeholders: Informer[Pod] | None = None
        self._placeholders_by_node: dict[str, dict[str, Pod]] = {}
        if home:
            labels = ",".join(map("=".join, PLACEHOLDER.items()))
            self.placeholders = self.watch(Selection(PODS, home, labels), Pod)
            self._placeholders_by_node = self.placeholders.index(lambda pod: [pod.spec.node_name])

        self.kinds = {
            kind: self.watch(Selection(kind.resource, optional=not kind.from_mindcluster), kind)
            for kind in KINDS
        }
        self.claims = self.watch(
            Selection(CLAIMS, optional=True), ResourceClaim, keep=lambda c: bool(c.accelerators)
        )
        self.namespaces = self.watch(Selection(NAMESPACES, optional=True), Object)
        self.optional: tuple[Informer[Any], ...] = (
            *self.kinds.values(),
            self.claims,
            self.namespaces,
        )

        self.workloads: dict[str, JobObject] = {}  # by UID
        for informer in self.kinds.values():
            informer.listen(self._on_workload)
        self._pods_by_job = self.pods.index(lambda pod: [pod.job])
        self._pods_by_name = self.pods.index(
            lambda pod: (_name_key(kind, key) for kind, key in jobs_named_by(pod.metadata))
        )
        self._groups_by_job = self.groups.index(lambda group: [group.job])
        self._claims_by_pod = self.claims.index(lambda c: [p.uid for p in c.status.reserved_for])

    def watch(
        self, selection: Selection, kind: type[T], keep: Callable[[T], bool] | None = None
    ) -> Informer[T]:
        """Adds an informer. Like its listeners, it must be in place before `run`."""
        # Clients' reports are judged by the pods, so these must not lag behind agents.
        room = partial(self.engine.room, first=True)
        informer = Informer(self.api, selection, kind, self.problems, room, keep)
        self._informers.append(informer)
        return informer

    def watch_config_maps(
        self, namespace: str, labels: str = "", name: str = ""
    ) -> Informer[ConfigMap]:
        return self.watch(Selection(CONFIG_MAPS, namespace, labels, name), ConfigMap)

    async def list_config_maps(
        self, namespace: str = "", labels: str = "", name: str = ""
    ) -> list[ConfigMap]:
        """Lists them once, with no watch. It waits for as long as the API server is down."""
        selection, room = Selection(CONFIG_MAPS, namespace, labels, name), partial(asyncio.sleep, 0)
        informer = Informer(self.api, selection, ConfigMap, self.problems, room)
        listing = asyncio.create_task(informer.run())
        try:
            await informer.listed.wait()
        finally:
            listing.cancel()
        return list(informer.objects.values())

    async def config_map_data(self, namespace: str, name: str) -> dict[str, str]:
        found = await self.list_config_maps(namespace, name=name)
        return found[0].data if found else {}

    def pods_of(self, job: str) -> dict[str, Pod]:
        """Returns the job's pods by UID."""
        return self._pods_by_job.get(job, {})

    def holds_spares(self, meta: Meta) -> bool:
        """Returns whether it is a placeholder, or their Deployment or ReplicaSet."""
        return meta.namespace == self._home and PLACEHOLDER.items() <= meta.labels.items()

    def placeholders_on(self, node: str) -> list[Pod]:
        found = self._placeholders_by_node.get(node, {}).values()
        return [pod for pod in found if pod.status.phase in ("Pending", "Running")]

    def claimed_by(self, pod: Pod) -> list[str]:
        """Returns the resource of each accelerator that the pod has through a claim."""
        claims = self._claims_by_pod.get(pod.metadata.uid, {}).values()
        return [resource for claim in claims for resource in claim.accelerators]

    def users_of(self, claim: ResourceClaim) -> list[Pod]:
        keys = (f"{claim.metadata.namespace}/{user.name}" for user in claim.status.reserved_for)
        return [self.pods.objects[key] for key in keys if key in self.pods.objects]

    def group_of(self, job: str) -> PodGroup | None:
        """Returns the job's PodGroup, or the oldest if it has several."""
        groups = self._groups_by_job.get(job, {}).values()
        return min(groups, key=_age, default=None)

    async def listed(self) -> None:
        for informer in self.essential:
            await informer.listed.wait()

    async def run(self) -> None:
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.writer.run())
                for informer in self._informers:
                    if informer not in self.optional:
                        tasks.create_task(informer.run())
                # An API server that is starting refuses everyone, just as a narrow role does.
                await self.nodes.listed.wait()
                for informer in self.optional:
                    tasks.create_task(informer.run())
        finally:
            await self.api.aclose()

    def _on_workload(self, old: JobObject | None, new: JobObject | None) -> None:
        if new:
            self.workloads[new.metadata.uid] = new
        elif old:
            del self.workloads[old.metadata.uid]
        if new and not old:  # its pods may have come first
            named = self._pods_by_name.get(_name_key(type(new), new.metadata.key), {})
            for pod in [pod for pod in named.values() if not pod.named_job]:
                self.pods.amend(replace(pod, named_job=new.metadata.uid))

    def _keeps(self, pod: Pod) -> bool:
        """Finds the job that a pod names. It stays that job's, even if another takes the name."""
        if self.holds_spares(pod.metadata):
            return False
        for kind, key in jobs_named_by(pod.metadata):
            cached, job = self.pods.objects.get(pod.metadata.key), self.kinds[kind].objects.get(key)
            is_same = cached and cached.metadata.uid == pod.metadata.uid
            known = cached.named_job if cached and is_same else ""
            pod.named_job = known or (job.metadata.uid if job else "")
        return _may_concern_us(pod)


def jobs_named_by(meta: Meta) -> list[tuple[type[JobObject], str]]:
    """Returns the kind and the key of each job that an object's labels say it is part of."""
    names = ((kind, kind.job_named_by(meta)) for kind in _NAMED_KINDS)
    return [(kind, f"{meta.namespace}/{name}") for kind, name in names if name]


def _name_key(kind: type[JobObject], key: str) -> str:
    return f"{kind.resource.kind}/{key}"


def is_known_kind(owner: Owner) -> bool:
    return (owner.api_version.split("/")[0], owner.kind) in _OWNERS


def _may_concern_us(pod: Pod) -> bool:
    """Returns whether to cache a pod. Most belong to DaemonSets, and would only fill the memory."""
    owner = pod.metadata.controller
    return (owner is not None and is_known_kind(owner)) or concerns_us(pod)


def concerns_us(pod: Pod) -> bool:
    """Returns whether the core needs this pod even if its job has not opted in."""
    meta, owner = pod.metadata, pod.metadata.controller
    return (
        GROUP_NAME in meta.annotations
        or CHIPS_IN_USE in meta.annotations
        or "jobID" in meta.labels
        or bool(pod.accelerator_limits or pod.spec.resource_claims)
        or (owner is not None and owner.api_version.startswith(_JOB_APIS))
    )


def _age(group: PodGroup) -> tuple[str, str]:
    return group.metadata.creation_timestamp or "", group.metadata.name
