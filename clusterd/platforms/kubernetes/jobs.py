"""Jobs as events. A job is the owner of a PodGroup, or an object of a known kind that opts in."""

from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from clusterd.bounds import clamp_count, clean_name
from clusterd.core.model.events import Event, JobGone, JobSeen
from clusterd.core.model.pods import Controller, JobSpec
from clusterd.core.model.policy import Policy, Success
from clusterd.kubeclient.objects import Meta, Owner
from clusterd.mindcluster import annotations
from clusterd.platforms.kubernetes.cluster import Cluster
from clusterd.platforms.kubernetes.nodes import is_ascend_950
from clusterd.platforms.kubernetes.objects import GROUP_NAME, UID_LABELS, Pod, PodGroup
from clusterd.platforms.kubernetes.plugin import PluginWatch, was_bound_by_plugin
from clusterd.platforms.kubernetes.pods import PodWatch, shares_a_chip
from clusterd.workloads.kinds import KINDS, JobObject
from clusterd.workloads.policy import opts_in, parse_policy, whole_number

_ASCEND_950 = "huawei.com/npu"
_SERVICE_KINDS = {kind.resource.kind for kind in KINDS if kind.is_service}


class _FromPods(Struct, frozen=True):
    """Gathered pod by pod, so that an event costs the same in a job of any size."""

    first: Meta
    size: int = 0
    chips: int = 0
    ascend_950: bool = False
    on_volcano: bool = False
    bound_by_plugin: bool = False


_NO_PODS = _FromPods(Meta())


class JobWatch:
    def __init__(
        self,
        cluster: Cluster,
        post: Callable[[Event], None],
        pods: PodWatch,
        plugin: PluginWatch | None,
    ) -> None:
        """There is a `plugin` if jobs are to be left to it."""
        self._cluster, self._post = cluster, post
        self._pods, self._plugin = pods, plugin
        self._specs: dict[str, JobSpec] = {}
        self._from_pods: dict[str, _FromPods] = {}
        self._owned: dict[str, set[str]] = {}  # workloads, by the UID of their owner
        self._started = False
        self._due: dict[str, None] = {}  # at the start
        if plugin:
            plugin.on_change.append(self._update_all)

    def spec_of(self, job: str) -> JobSpec | None:
        return self._specs.get(job)

    async def start(self) -> None:
        """The pods are read first, so that no job is told of with half of its policy."""
        cluster = self._cluster
        await cluster.pods.follow(self._on_pod)
        await cluster.groups.follow(self._on_group)
        for informer in cluster.kinds.values():
            await informer.replay(self._on_workload)
        self._started = True
        # Only now, or each would be worked out for its PodGroup and again for its owner.
        for count, job in enumerate(self._due, 1):
            self._update(job)
            await cluster.pods.pace(count)
        self._due.clear()

    def _on_group(self, old: PodGroup | None, new: PodGroup | None) -> None:
        if old and not new:
            self._cluster.problems.set(_subject(old), "")
        for job in {group.job for group in (old, new) if group and group.job}:
            self._update(job)

    def _on_workload(self, old: JobObject | None, new: JobObject | None) -> None:
        found = new or old
        assert found
        uid = found.metadata.uid
        if old and (owner := old.metadata.controller):
            self._owned.get(owner.uid, set()).discard(uid)
            if not self._owned.get(owner.uid):
                self._owned.pop(owner.uid, None)
        if new and (owner := new.metadata.controller):
            self._owned.setdefault(owner.uid, set()).add(uid)
        for job in (uid, *self._owned.get(uid, ())):
            self._update(job)

    def _on_pod(self, old: Pod | None, pod: Pod | None) -> None:
        if old and (pod is None or pod.job != old.job):
            self._tidy(old.job)
        if pod is None or not pod.job:
            return
        known, meta = self._from_pods.get(pod.job), pod.metadata
        workload = self._cluster.workloads.get(pod.job)
        if workload and workload.metadata.namespace != meta.namespace:
            return  # a stranger must not set the job's policy
        before, limits = known or _FromPods(meta), pod.device_limits
        node = self._cluster.nodes.objects.get(pod.spec.node_name)
        size = whole_number(meta.annotations.get("huawei.com/schedule_minAvailable"))
        is_first_to_opt_in = _opts_in(meta) and not _opts_in(before.first)
        after = _FromPods(
            meta if is_first_to_opt_in else before.first,
            max(before.size, size or 0),
            max(before.chips, sum(whole_number(quantity) or 0 for _, quantity in limits)),
            before.ascend_950 or _ASCEND_950 in dict(limits) or bool(node and is_ascend_950(node)),
            before.on_volcano or pod.spec.scheduler_name == "volcano",
            before.bound_by_plugin or was_bound_by_plugin(pod),
        )
        if after != known:
            self._from_pods[pod.job] = after
            self._update(pod.job)

    def _tidy(self, job: str) -> None:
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
                self._post(JobGone(job))
            self._tidy(job)
        elif spec != self._specs.get(job):
            self._specs[job] = spec
            self._post(JobSeen(spec))
        self._pods.on_job(job, spec)

    def _spec(self, job: str) -> JobSpec | None:
        group, workload = self._cluster.group_of(job), self._cluster.workloads.get(job)
        pods = self._from_pods.get(job, _NO_PODS)
        if workload and pods is _NO_PODS and workload.metadata.labels.keys() & UID_LABELS:
            return None  # its pods belong to its owner
        if workload and group is None and not _stands_alone(workload, pods):
            return None
        parent = self._parent(workload)
        metas = [one.metadata for one in (parent, workload) if one]
        metas += [*(_templates(workload) if workload else ()), pods.first]
        metas += [group.metadata] if group else []
        if not (group or (workload and any(map(_opts_in, metas)))):
            return None
        if any(map(shares_a_chip, metas)):
            return None
        labels, notes = {"framework": pods.first.labels.get("app", "")}, dict[str, str]()
        for meta in metas:  # the later one wins
            labels |= meta.labels
            notes |= meta.annotations
        namespace, owner = _identity(group, parent or workload)
        service = clean_name(labels.get("jobID", ""))
        spec = JobSpec(
            id=job,
            namespace=namespace,
            name=owner.name,
            kind=owner.kind,
            size=clamp_count(_size(group, workload, pods)),
            policy=_policy(labels, notes, owner.kind, workload, pods.chips, group is not None),
            shares_memory=not pods.ascend_950,
            service=service,
            service_role=clean_name(labels.get("app", "")) if service else "",
            other_rescheduler=self._other_rescheduler(pods),
            controller=_controller(workload) if workload else Controller(),
        )
        return self._with_group(spec, group) if group else spec

    def _parent(self, workload: JobObject | None) -> JobObject | None:
        owner = workload.metadata.controller if workload else None
        parent = self._cluster.workloads.get(owner.uid) if owner else None
        return parent if parent and parent.is_only_an_owner else None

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
            shares_memory=spec.shares_memory and _ASCEND_950 not in group.spec.min_resources,
            steering=annotations.read_steering(notes, faults),
        )


def _opts_in(meta: Meta) -> bool:
    return opts_in(meta.labels, meta.annotations)


def _stands_alone(workload: JobObject, pods: _FromPods) -> bool:
    """Whether it can be a job without a PodGroup."""
    if workload.is_mindclusters:  # these come and go with their PodGroup, if they have one at all
        return pods is not _NO_PODS and GROUP_NAME not in pods.first.annotations
    return not workload.is_only_an_owner and workload.size() > 0


def _templates(workload: JobObject) -> list[Meta]:
    """They stand for the pods while there are none."""
    return [
        Meta(
            labels={key: str(value) for key, value in (marks.labels or {}).items()},
            annotations={key: str(value) for key, value in (marks.annotations or {}).items()},
        )
        for marks in (template.metadata for template in workload.templates())
    ]


def _identity(group: PodGroup | None, workload: JobObject | None) -> tuple[str, Owner]:
    if group and (owner := group.metadata.controller):
        return group.metadata.namespace, owner
    assert workload
    meta = workload.metadata
    return meta.namespace, Owner(kind=workload.resource.kind, name=meta.name)


def _size(group: PodGroup | None, workload: JobObject | None, pods: _FromPods) -> int:
    least = max(group.spec.min_member if group else 0, pods.size)
    # The PodGroup that Volcano makes for another controller's pods asks for only one of them.
    if workload is None or (group and workload.wants_ascend()):
        return least
    return max(least, workload.size())


def _policy(
    labels: dict[str, str],
    notes: dict[str, str],
    kind: str,
    workload: JobObject | None,
    chips: int,
    has_group: bool,
) -> Policy:
    policy = parse_policy(
        labels,
        notes,
        limit=workload.restart_limit() if workload else None,
        chips_per_pod=chips,
        strategy_turns_on=bool(workload and workload.strategy_turns_on) and not has_group,
    )
    if kind in _SERVICE_KINDS or (workload and workload.runs_in_waves()):
        policy = replace(policy, success=Success.NEVER)
    if workload is None:
        return policy
    return replace(
        policy,
        restart_limit_name=workload.limit_name,
        restarts_job_on_eviction=workload.restarts_on_eviction(),
    )


def _controller(workload: JobObject) -> Controller:
    halt, reason = workload.halt()
    habits = workload.habits()
    left = habits.deletions_left and clamp_count(habits.deletions_left)
    return replace(habits, halt=halt, reason=reason, deletions_left=left)


def _subject(group: PodGroup) -> str:
    return f"PodGroup {group.metadata.key} ProcessResultFault"
