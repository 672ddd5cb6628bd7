"""Turns pods into events."""

from msgspec.structs import replace

from clusterd.bounds import MAX_COUNT, clamp_count
from clusterd.core.model import pods as model
from clusterd.core.model.events import PodGone, PodSeen
from clusterd.kubeclient.objects import Meta
from clusterd.mindcluster import allocations
from clusterd.mindcluster.gojson import FormatError
from clusterd.mindcluster.hccl.building import RANK_INDEX
from clusterd.mindcluster.levels import MAX_DEVICES, chip_ids
from clusterd.platforms.kubernetes.cluster import Cluster, concerns_us
from clusterd.platforms.kubernetes.objects import GROUP_NAME, Pod, ResourceClaim
from clusterd.sharing import shared_name
from clusterd.vendors import ascend
from clusterd.workloads.kinds import JobObject
from clusterd.workloads.policy import SCHEDULE_POLICY, whole_number

SHARED_CHIP = "chip1-softShareDev"  # a schedule policy

_TRAINING_CHIPS = (ascend.VENDOR.resource, ascend.NPU)  # other pods get no rank
_PHASES = {phase.value: phase for phase in model.PodPhase}


def shares_a_chip(meta: Meta) -> bool:
    """Returns whether the job shares chips with others. Such a job is not tracked."""
    return meta.annotations.get(SCHEDULE_POLICY) == SHARED_CHIP


class PodWatch:
    """Reports pods. If an annotation breaks or goes missing, its last good value stays."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._pods: dict[str, model.Pod] = {}
        self._jobs: dict[str, tuple[str, object]] = {}  # the namespace, and what ranks depend on
        self._by_rank: dict[tuple[str, int], dict[str, Pod]] = {}  # by job and rank
        self._rank_of: dict[str, tuple[str, int]] = {}
        self._superseded: set[str] = set()
        self._started = False

    def told(self, uid: str) -> model.Pod | None:
        return self._pods.get(uid)

    async def start(self) -> None:
        self._started = True
        self._cluster.claims.listen(self._on_claim)
        await self._cluster.pods.follow(self._on_pod)

    def on_job(self, job: str, spec: model.JobSpec | None) -> None:
        has_workload = job in self._cluster.workloads
        basis = (
            (spec.namespace, (has_workload, spec.group, spec.size, spec.roles)) if spec else None
        )
        if basis == self._jobs.get(job):
            return
        if basis:
            self._jobs[job] = basis
        else:
            del self._jobs[job]
        for pod in list(self._cluster.pods_of(job).values()) if self._started else ():
            self._on_pod(pod, pod)

    def _on_claim(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        for pod in self._cluster.users_of(new) if new else ():
            self._on_pod(pod, pod)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if new is None:
            assert old
            self._unindex(old.metadata.uid)
            self._superseded.discard(old.metadata.uid)
            self._withdraw(old)
        elif new.job in self._jobs or concerns_us(new):
            for pod in (new, *self._supersede(new)):
                self._report(pod)
        else:
            self._withdraw(new)

    def _withdraw(self, pod: Pod) -> None:
        self._cluster.problems.set(f"Pod {pod.metadata.key}", "")
        if self._pods.pop(pod.metadata.uid, None):
            self._cluster.post(PodGone(pod.metadata.uid))

    def _report(self, found: Pod) -> None:
        workload, meta = self._cluster.workloads.get(found.job), found.metadata
        if workload and not workload.is_member(meta):
            self._withdraw(found)
            return
        known, is_leftover = self._pods.get(meta.uid), self._is_leftover(found, workload)
        if is_leftover and not (
            known and known.is_live
        ):  # else the core is first told how it ended
            self._withdraw(found)
            return
        problems: list[str] = []
        pod = _translate(found, known, problems)
        if found.spec.resource_claims and not pod.wants:
            pod = _with_claims(pod, known, self._cluster.claimed_by(found))
        # A rank by convention changes with the pod's job, and as that job is scaled.
        is_numbered = RANK_INDEX not in meta.annotations
        if workload and (pod.rank is None or (is_numbered and not workload.wants_ascend())):
            pod = replace(pod, rank=_rank_by_convention(found, workload))
        if workload:
            role = shared_name(workload.locate(meta)[0].lower())
            pod = replace(pod, never_leads=workload.never_leads(role), role=role)
        # A label can name any job, but must not reach into another namespace.
        if pod.job in self._jobs and self._jobs[pod.job][0] != meta.namespace:
            pod = replace(pod, job="")
        self._cluster.problems.set(f"Pod {meta.key}", "; ".join(problems))
        if pod != known:
            self._pods[pod.uid] = pod
            self._cluster.post(PodSeen(pod))
        if is_leftover:
            self._withdraw(found)

    def _is_leftover(self, pod: Pod, workload: JobObject | None) -> bool:
        """Returns whether the pod has ended, and its controller has moved on and left it."""
        if workload is None:
            has_owner = pod.metadata.controller is not None
            return (
                pod.status.phase == "Failed" and has_owner and not self._cluster.group_of(pod.job)
            )
        if pod.status.phase == "Failed" and workload.keeps_failed_pods:
            return pod.metadata.uid in self._superseded or workload.rank(pod.metadata) is None
        return pod.status.phase == "Succeeded" and workload.runs_in_waves()

    def _supersede(self, pod: Pod) -> list[Pod]:
        """Marks and returns the failed pods of this pod's rank that now have a successor."""
        job, uid = pod.job, pod.metadata.uid
        workload = self._cluster.workloads.get(job)
        self._unindex(uid)
        rank = workload.rank(pod.metadata) if workload and workload.keeps_failed_pods else None
        if rank is None:
            return []
        self._rank_of[uid] = job, rank
        same_rank = self._by_rank.setdefault((job, rank), {})
        same_rank[uid] = pod
        *earlier, _ = sorted(same_rank.values(), key=_succession)
        found = [
            one
            for one in earlier
            if one.status.phase == "Failed" and one.metadata.uid not in self._superseded
        ]
        self._superseded.update(one.metadata.uid for one in found)
        return found

    def _unindex(self, uid: str) -> None:
        if key := self._rank_of.pop(uid, None):
            del self._by_rank[key][uid]
            if not self._by_rank[key]:
                del self._by_rank[key]


def _succession(pod: Pod) -> tuple[str, bool]:
    return pod.metadata.creation_timestamp or "", pod.status.phase != "Failed"


def _rank_by_convention(pod: Pod, workload: JobObject) -> int | None:
    if GROUP_NAME in pod.metadata.annotations and workload.wants_ascend():
        return None  # the plugin has an order of its own, and will annotate the pod
    rank = workload.rank(pod.metadata)
    return rank if rank is not None and 0 <= rank <= MAX_COUNT else None


def _translate(pod: Pod, known: model.Pod | None, problems: list[str]) -> model.Pod:
    meta, limits = pod.metadata, pod.accelerator_limits
    containers = pod.main_statuses
    ends = [end for c in containers if (end := c.state.terminated or c.last_state.terminated)]
    # By now the scheduler, the job's controller and the device plugin have all annotated it.
    trains = GROUP_NAME in meta.annotations and any(name in _TRAINING_CHIPS for name, _ in limits)
    settled = trains and pod.status.phase == "Running"
    chips, super_pod = _allocation(meta, known, settled, problems)
    patience = whole_number(pod.variable("MINDIO_WAIT_MINDX_TIME"))
    return model.Pod(
        uid=meta.uid,
        job="" if shares_a_chip(meta) else pod.job,
        namespace=meta.namespace,
        name=meta.name,
        rank=_rank(meta, known, settled, problems),
        node=pod.spec.node_name,
        phase=_PHASES.get(pod.status.phase, model.PodPhase.PENDING),
        devices=chips,
        wants=_wants(limits, problems),
        resource=limits[0][0] if limits else "",
        devices_unnamed=bool(limits) and not (chips or pod.is_volcanos_ascend_pod),
        restarts=sum(container.restart_count for container in containers),
        exit_code=max((end.exit_code for end in ends), key=abs, default=None),
        backing_off=any(c.state.waiting and c.last_state.terminated for c in containers),
        terminating=meta.deletion_timestamp is not None,
        never_leads=meta.labels.get("training.kubeflow.org/replica-type") == "worker",
        backup=meta.annotations.get("podType") == "backup",
        returned_in_place=meta.annotations.get("reschedule-in-place") == "true",
        super_pod=super_pod,
        client_patience=patience and clamp_count(patience),
        tied_to_node=bool(meta.controller and meta.controller.kind in ("DaemonSet", "Node")),
        disruption=next((_disruption(one.reason) for one in pod.status.conditions), ""),
        unschedulable=pod.is_unschedulable,
    )


def _disruption(reason: str) -> str:
    return "preempted" if reason.startswith("Preemption") else "evicted"


def _with_claims(pod: model.Pod, known: model.Pod | None, claimed: list[str]) -> model.Pod:
    """A claim is released when its pod ends, and the pod then keeps its size."""
    pod = replace(pod, devices_unnamed=not pod.devices)
    if known and known.wants > len(claimed):
        return replace(pod, wants=known.wants, resource=known.resource)
    return replace(pod, wants=min(len(claimed), MAX_DEVICES), resource=min(claimed, default=""))


def _wants(limits: list[tuple[str, str]], problems: list[str]) -> int:
    wants = sum(max(whole_number(quantity) or 1, 1) for _, quantity in limits)
    if wants <= MAX_DEVICES:
        return wants
    problems.append(f"it asks for {wants} devices, which is over {MAX_DEVICES}, so it counts as 1")
    return 1


def _rank(meta: Meta, known: model.Pod | None, settled: bool, problems: list[str]) -> int | None:
    text = meta.annotations.get(RANK_INDEX)
    rank = whole_number(text)
    if rank is not None and 0 <= rank <= MAX_COUNT:
        return rank
    if text is not None:
        problems.append(f"annotation {RANK_INDEX} is {text[:40]!r}, not a rank")
    elif settled:
        problems.append(f"annotation {RANK_INDEX} is missing")
    return known.rank if known else None


def _allocation(
    meta: Meta, known: model.Pod | None, settled: bool, problems: list[str]
) -> tuple[tuple[str, ...], int | None]:
    """Returns the pod's chips and its super pod."""
    if key := allocations.allocation_key(meta.annotations):
        try:
            found = allocations.read_allocation(meta.annotations[key])
            return tuple(chip.device_id for chip in found.devices), found.super_pod
        except FormatError as error:
            problems.append(f"annotation {key}: {error}")
    elif settled:
        problems.append(f"annotation {allocations.ALLOCATIONS[0]} is missing")
    if known and known.devices:
        return known.devices, known.super_pod
    try:
        listed = meta.annotations.get(allocations.CHIPS_IN_USE)
        return tuple(chip_ids(listed)) if listed else (), None
    except FormatError as error:
        problems.append(f"annotation {allocations.CHIPS_IN_USE}: {error}")
        return (), None
