"""Turns PodGroups and job objects into events.

A job is whatever owns a PodGroup or pods with accelerators, or has settings that mention recovery.
"""

import asyncio

from msgspec import Struct
from msgspec.structs import replace

from clusterd.bounds import clamp_count, clean_name
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.events import JobGone, JobSeen
from clusterd.core.model.pods import Controller, JobSpec
from clusterd.core.model.policy import Policy, Success
from clusterd.kubeclient.objects import Object, Owner
from clusterd.mindcluster import annotations
from clusterd.platforms.kubernetes.cluster import Cluster, is_known_kind, jobs_named_by
from clusterd.platforms.kubernetes.nodes import is_ascend_950
from clusterd.platforms.kubernetes.objects import (
    GROUP_NAME,
    UID_LABELS,
    Pod,
    PodGroup,
    ResourceClaim,
)
from clusterd.platforms.kubernetes.plugin import PluginWatch, was_bound_by_plugin
from clusterd.platforms.kubernetes.pods import SHARED_CHIP, PodWatch
from clusterd.vendors import ascend
from clusterd.workloads import policy
from clusterd.workloads.kinds import KINDS, JobObject
from clusterd.workloads.policy import NOTHING, Layer, consensus, layer_of, value_in, whole_number
from clusterd.workloads.roles import role_sizes, template_settings

_SERVICE_KINDS = {kind.resource.kind for kind in KINDS if kind.is_service}
# An owner of an unknown kind is seen only through its pods. It gets this long to make another.
_OWNER_WAIT = 60
_NAMESPACES = "Namespaces"
_NO_SUCCESSOR = {
    "Pod": "it is a bare pod, and nothing would make another",
    "Node": "it is a static pod, which is tied to its node",
    "DaemonSet": "a DaemonSet would put the next pod on the same node",
}


class _FromPods(Struct, frozen=True):
    """What all of a job's pods so far have shown. Their order does not matter.

    It is gathered pod by pod, so that an event costs the same in a job of any size. A pod that is
    deleted still counts, so the job keeps its policy while its pods are replaced.
    """

    settings: Layer = {}
    size: int = 0
    chips: int = 0  # gathered only while the job object is unknown
    ascend_950: bool = False
    on_volcano: bool = False
    bound_by_plugin: bool = False
    in_group: bool = False
    has_accelerators: bool = False
    namespace: str = ""
    owner: Owner | None = None  # gathered only while the job object is unknown


_NO_PODS = _FromPods()


class JobWatch:
    def __init__(
        self, cluster: Cluster, pods: PodWatch, plugin: PluginWatch | None, mode: Rescheduling
    ) -> None:
        """Pass a `plugin` to leave the jobs that Volcano's Ascend plugin reschedules to it."""
        self._cluster = cluster
        self._pods, self._plugin, self._mode = pods, plugin, mode
        # A server that only watches says what protection would do.
        self._default = policy.cluster_default(mode in (Rescheduling.OFF, Rescheduling.ALL))
        self._specs: dict[str, JobSpec] = {}
        self._from_pods: dict[str, _FromPods] = {}
        self._owned: dict[str, set[str]] = {}  # workloads, by the UID of their owner
        self._started = False
        self._due: dict[str, None] = {}  # jobs to build once the start is over
        if plugin:
            plugin.on_change.append(self._update_all)

    def spec_of(self, job: str) -> JobSpec | None:
        return self._specs.get(job)

    async def start(self) -> None:
        """Reads the pods first, so that no job is reported with half of its policy."""
        cluster = self._cluster
        await cluster.pods.follow(self._on_pod)
        await cluster.groups.follow(self._on_group)
        for informer in cluster.kinds.values():
            await informer.replay(self._on_workload)
        cluster.claims.listen(self._on_claim)
        cluster.namespaces.listen(self._on_namespace)
        if self._mode is Rescheduling.ALL and not cluster.namespaces.objects:
            why = "the server cannot list them, so only jobs that ask for it are protected"
            cluster.problems.set(_NAMESPACES, why)
        self._started = True
        # Waiting until now saves building each job twice: for its PodGroup and for its owner.
        for count, job in enumerate(self._due, 1):
            self._update(job)
            await cluster.pods.pace(count)
        self._due.clear()

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for pod in self._cluster.users_of(new) if new else ():
            self._on_pod(pod, pod)

    def _on_namespace(self, old: Object | None, new: Object | None) -> None:
        if new is None:
            return
        self._cluster.problems.set(_NAMESPACES, "")
        if old is None or old.metadata.labels != new.metadata.labels:
            for job in [s.id for s in self._specs.values() if s.namespace == new.metadata.name]:
                self._update(job)

    def _disown(self, job: str) -> None:
        """Keeps the pods that outlive a job's object from being taken for a job of their own."""
        if known := self._from_pods.get(job):
            self._from_pods[job] = replace(known, owner=None)

    def _on_group(self, old: PodGroup | None, new: PodGroup | None) -> None:
        if old and not new:
            self._disown(old.job)
            self._cluster.problems.set(_subject(old), "")
        for job in {group.job for group in (old, new) if group and group.job}:
            self._update(job)

    def _on_workload(self, old: JobObject | None, new: JobObject | None) -> None:
        found = new or old
        assert found
        uid = found.metadata.uid
        self._disown(uid)
        if old and (owner := old.metadata.controller):
            self._owned.get(owner.uid, set()).discard(uid)
            if not self._owned.get(owner.uid):
                self._owned.pop(owner.uid, None)
        if new and (owner := new.metadata.controller):
            self._owned.setdefault(owner.uid, set()).add(uid)
        for job in (uid, *self._owned.get(uid, ())):
            self._update(job)
        if (owner := found.metadata.controller) and owner.uid in self._specs:
            self._update(owner.uid)

    def _on_pod(self, old: Pod | None, pod: Pod | None) -> None:
        job = pod.job if pod else ""
        if old and old.job != job:
            self._on_pod_left(old, may_be_replaced=pod is None and old.job != old.metadata.uid)
        if pod is None or not job:
            return
        known, meta = self._from_pods.get(job), pod.metadata
        workload = self._cluster.workloads.get(job)
        home = workload or self._cluster.group_of(job)
        namespace = home.metadata.namespace if home else known.namespace if known else None
        if namespace not in (None, meta.namespace):
            return  # a pod in another namespace must not affect the job
        before, limits = known or _NO_PODS, pod.accelerator_limits
        chips = 0 if workload else sum(whole_number(quantity) or 0 for _, quantity in limits)
        node = self._cluster.nodes.objects.get(pod.spec.node_name)
        size = whole_number(meta.annotations.get(policy.LEAST_PODS))
        after = _FromPods(
            consensus((before.settings, layer_of(meta))),
            max(before.size, size or 0),
            max(before.chips, chips),
            before.ascend_950 or ascend.NPU in dict(limits) or bool(node and is_ascend_950(node)),
            before.on_volcano or pod.spec.scheduler_name == "volcano",
            before.bound_by_plugin or was_bound_by_plugin(pod),
            before.in_group or GROUP_NAME in meta.annotations,
            before.has_accelerators or bool(limits or self._cluster.claimed_by(pod)),
            meta.namespace,
            before.owner if known or home else meta.controller or Owner("v1", "Pod", meta.name),
        )
        if after != known:
            self._from_pods[job] = after
            self._update(job)

    def _on_pod_left(self, pod: Pod, may_be_replaced: bool) -> None:
        job, known = pod.job, self._from_pods.get(pod.job)
        if known is None or self._cluster.pods_of(job):
            return
        if known.owner and may_be_replaced:
            asyncio.get_running_loop().call_later(_OWNER_WAIT, self._on_pod_left, pod, False)
        elif not may_be_replaced and not self._cluster.group_of(job):
            del self._from_pods[job]
            self._update(job)
        else:
            self._forget_if_gone(job)

    def _forget_if_gone(self, job: str) -> None:
        cluster = self._cluster
        if not (cluster.pods_of(job) or cluster.group_of(job) or job in self._specs):
            self._from_pods.pop(job, None)

    def _update_all(self) -> None:
        for job in list(self._specs):
            self._update(job)

    def _update(self, job: str) -> None:
        if not self._started:
            self._due[job] = None
            return
        spec = self._spec(job)
        if spec is None:
            if self._specs.pop(job, None):
                self._cluster.post(JobGone(job))
            self._forget_if_gone(job)
        elif spec != self._specs.get(job):
            self._specs[job] = spec
            self._cluster.post(JobSeen(spec))
        self._pods.on_job(job, spec)

    def _spec(self, job: str) -> JobSpec | None:
        group, workload = self._cluster.group_of(job), self._cluster.workloads.get(job)
        pods = self._from_pods.get(job, _NO_PODS)
        parent = self._parent(workload)
        if not self._is_job(job, workload, parent, group, pods):
            return None
        roles = workload.roles() if workload else []
        of_group = layer_of(group.metadata) if group else NOTHING
        namespace, owner = _identity(group, parent or workload, pods)
        least = max(group.spec.min_member if group else 0, pods.size)
        chips = max((role.chips for role in roles), default=pods.chips)
        # Pods add only what is set nowhere else, such as a label from an admission webhook.
        settings = policy.resolve_policy(self._defaults(namespace), pods.settings)
        if workload:
            of_owner = layer_of(parent.metadata) if parent else NOTHING
            written = workload.settings(template_settings(roles), of_owner, of_group)
            settings = policy.resolve_policy(settings, written)
            is_helper = parent and any(role.chips for role in parent.declared_roles())
            has_asked = policy.opts_in(settings) and not is_helper  # as a RayJob's submitter is
            if not (group or chips or pods.has_accelerators or has_asked):
                return None
            size = workload.pods_needed(least, group is not None)
            wanted = workload.policy(settings, chips, has_group=bool(group) and least > 1)
            controller = self._controller(workload, parent)
        else:
            settings = policy.resolve_policy(settings, of_group)
            is_gang = bool(group) and (least > 1 or policy.opts_in(settings))
            size, wanted = least, policy.parse_policy(settings, chips, is_gang)
            if owner.kind in _SERVICE_KINDS:
                wanted = replace(wanted, success=Success.NEVER)
            controller = _unread_controller(owner, wanted, has_group=group is not None)
        if value_in(settings, policy.SCHEDULE_POLICY) == SHARED_CHIP:
            return None
        service = clean_name(value_in(settings, "jobID"))
        spec = JobSpec(
            id=job,
            namespace=namespace,
            name=owner.name,
            kind=owner.kind,
            size=clamp_count(size),
            policy=wanted,
            shares_memory=not pods.ascend_950,
            service=service,
            service_role=clean_name(value_in(settings, "app")) if service else "",
            other_rescheduler=self._other_rescheduler(pods),
            controller=controller,
            roles=role_sizes(roles),
        )
        return self._with_group(spec, group) if group else spec

    def _is_job(
        self,
        job: str,
        workload: JobObject | None,
        parent: JobObject | None,
        group: PodGroup | None,
        pods: _FromPods,
    ) -> bool:
        if workload is None and group is None:
            return pods.owner is not None and pods.has_accelerators
        if workload is None:
            assert group
            # LeaderWorkerSet's PodGroups belong to its leader pods.
            namespace, owner = _identity(group, None, pods)
            pod = self._cluster.pods.objects.get(f"{namespace}/{owner.name}")
            return not (pod and pod.metadata.uid == job and pod.job != job)
        meta = workload.metadata
        if self._cluster.holds_spares(meta):
            return False
        is_part = meta.labels.keys() & UID_LABELS or jobs_named_by(meta)
        may_be_part = meta.controller and not (parent or group)
        if workload.is_only_an_owner or (pods is _NO_PODS and (is_part or may_be_part)):
            return False  # its pods belong to its child, or to its owner
        if group is None and workload.from_mindcluster:  # these come and go with their PodGroup
            return pods is not _NO_PODS and not pods.in_group
        return group is not None or workload.size() > 0

    def _defaults(self, namespace: str) -> Layer:
        """A namespace that cannot be read may have refused protection."""
        found = self._cluster.namespaces.objects.get(namespace)
        if found is None:
            return policy.cluster_default(self._mode is Rescheduling.OFF)
        own = layer_of(found.metadata).get(policy.PROTECT)
        return {policy.PROTECT: own} if own else self._default

    def _parent(self, workload: JobObject | None) -> JobObject | None:
        owner = workload.metadata.controller if workload else None
        parent = self._cluster.workloads.get(owner.uid) if owner else None
        return parent if parent and parent.is_only_an_owner else None

    def _controller(self, workload: JobObject, parent: JobObject | None) -> Controller:
        halt, reason = parent.halt() if parent and parent.halt()[0] else workload.halt()
        owned = self._owned.get(workload.metadata.uid, ())
        children = [child for uid in owned if (child := self._cluster.workloads.get(uid))]
        behaviour = workload.controller_behaviour(children, parent)
        left = behaviour.deletions_left and clamp_count(behaviour.deletions_left)
        return replace(behaviour, halt=halt, reason=reason, deletions_left=left)

    def _other_rescheduler(self, pods: _FromPods) -> str:
        if self._plugin is None:
            return ""
        if pods.bound_by_plugin:
            return "Volcano's Ascend plugin has bound its pods"
        return self._plugin.sign if pods.on_volcano else ""

    def _with_group(self, spec: JobSpec, group: PodGroup) -> JobSpec:
        notes, faults = group.metadata.annotations, None
        with self._cluster.problems.reading(_subject(group)):
            if "ProcessResultFault" in notes:
                faults = annotations.read_rank_faults(notes["ProcessResultFault"])
        return replace(
            spec,
            group=group.metadata.name,
            scheduled=group.status.phase == "Running",
            shares_memory=spec.shares_memory and ascend.NPU not in group.spec.min_resources,
            steering=annotations.read_steering(notes, faults),
        )


def _identity(
    group: PodGroup | None, workload: JobObject | None, pods: _FromPods
) -> tuple[str, Owner]:
    if group and (owner := group.metadata.controller):
        return group.metadata.namespace, owner
    if workload is None:
        assert pods.owner
        return pods.namespace, pods.owner
    meta = workload.metadata
    return meta.namespace, Owner(kind=workload.resource.kind, name=meta.name)


def _unread_controller(owner: Owner, wanted: Policy, has_group: bool) -> Controller:
    """Returns what to expect of an owner whose object we do not have."""
    if has_group and wanted.protected is None:
        return Controller()
    why = _NO_SUCCESSOR.get(owner.kind)
    if is_known_kind(owner):
        why = f"the server cannot read its {owner.kind}, which may refuse that"
    has_owner = owner.kind != "Pod"
    objections = {"": why} if why else {}
    return Controller(judges_failures=has_owner, replaces_failed=has_owner, objections=objections)


def _subject(group: PodGroup) -> str:
    return f"PodGroup {group.metadata.key} ProcessResultFault"
