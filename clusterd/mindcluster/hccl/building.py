"""Makes a job's rank table from its pods."""

import ipaddress
import itertools
import re
from collections.abc import Iterable, Mapping, Sequence

from clusterd.core.model.values import Value
from clusterd.core.prose import listing
from clusterd.mindcluster import gojson
from clusterd.mindcluster.allocations import Allocation, allocation_key, read_allocation
from clusterd.mindcluster.hccl.table import Form, Server, Table, TableError

RANK_INDEX = "hccl/rankIndex"
MAX_PODS = 40_000

_SUPER_POD_POLICIES = ("chip2-node16-sp", "chip2-node8-sp", "multilevel")
_GROUP_KEYS = ("volcano.sh/task-spec", "deploy-name", "training.kubeflow.org/replica-type")


class IncompleteError(TableError):
    """The table cannot be built yet, though nothing is wrong."""


class Member(Value, frozen=True):
    """A pod that asks for chips."""

    name: str
    uid: str = ""
    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}
    node: str = ""
    host_ip: str = ""
    pod_ip: str = ""
    resource: str = ""
    accelerator: str = ""  # the accelerator-type that it selects
    is_live: bool = True  # neither failed nor being deleted

    @property
    def index(self) -> int | None:
        if (text := self.annotations.get(RANK_INDEX)) is None:
            return None
        if (index := number(text)) is None or index >= MAX_PODS:
            raise TableError(f"pod {self.name}: {RANK_INDEX} is {text[:40]!r}, not a rank")
        return index


def number(text: str) -> int | None:
    return int(text) if re.fullmatch(r"\s*[0-9]{1,10}\s*", text) else None


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def form_for(members: Sequence[Member], settings: Mapping[str, str]) -> Form:
    """Picks the form as the operator does. `settings` are the job's labels and annotations."""
    if any(member.resource == "huawei.com/npu" for member in members):
        return Form.OPERATOR_2_0
    if policy := settings.get("huawei.com/schedule_policy"):
        super_pod = policy in _SUPER_POD_POLICIES
    else:
        kinds = (member.accelerator for member in members)
        super_pod = "sp-block" in settings or any(kind.endswith("-super-pod") for kind in kinds)
    return Form.OPERATOR_1_2 if super_pod else Form.OPERATOR_1_0


def assign_ranks(members: Iterable[Member], size: int) -> list[Member]:
    """Returns the pods in rank order. Those with no rank take the lowest free ones, by name."""
    live = [member for member in members if member.is_live]
    by_rank: dict[int, Member] = {}
    for member in sorted(live, key=lambda member: (_is_backup(member), member.name)):
        if (index := member.index) is None:
            continue
        if index >= size:
            raise TableError(f"pod {member.name} has rank {index}, in a job of {size}")
        if by_rank.setdefault(index, member) is not member and not _is_backup(member):
            raise TableError(f"pods {by_rank[index].name} and {member.name} both have rank {index}")
    waiting = sorted((m for m in live if m.index is None and not _is_backup(m)), key=_by_name)
    free = [index for index in range(size) if index not in by_rank]
    if len(waiting) > len(free):
        raise IncompleteError(f"there are {len(by_rank) + len(waiting)} pods, in a job of {size}")
    if missing := free[len(waiting) :]:
        raise IncompleteError(f"there is no live pod for {listing('rank', missing)}")
    by_rank.update(zip(free, waiting, strict=True))
    return [by_rank[index] for index in range(size)]


def _is_backup(member: Member) -> bool:
    return member.annotations.get("podType") == "backup"


def _by_name(member: Member) -> list[str]:
    """Sorts worker-2 before worker-10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", member.name)]


def build(ranked: Sequence[Member], form: Form, settings: Mapping[str, str]) -> Table:
    """`ranked` is in the order of ranks. Raises `TableError`."""
    allocations = [_allocation(member) for member in ranked]
    per_pod = len(allocations[0].devices)
    apart = len({m.node or _host(m, a) for m, a in zip(ranked, allocations, strict=True)})
    block = max(1, (number(settings.get("sp-block", "")) or 0) // per_pod)
    inference = bool(settings.get("jobID") and settings.get("app"))
    servers = []
    for position, (member, allocation) in enumerate(zip(ranked, allocations, strict=True)):
        if len(allocation.devices) != per_pod:
            raise TableError(
                f"pod {member.name} has {len(allocation.devices)} chips and {ranked[0].name}"
                f" has {per_pod}, so rank ids would overlap or skip"
            )
        if not is_address(host := _host(member, allocation)):
            raise TableError(f"pod {member.name}: its host, {host[:60]!r}, is not an address")
        chips = sorted(allocation.devices, key=lambda chip: int(chip.device_id))
        own = {**member.labels, **member.annotations}
        servers.append(
            Server(
                id=host if apart == len(ranked) else member.uid or allocation.server_id,
                chips=list(zip(itertools.count(position * per_pod), chips)),
                host_ip=host,
                container_ip=member.pod_ip,
                pod=member.name,
                group=next((own[key] for key in _GROUP_KEYS if key in own), ""),
                super_pod=_annotated_super_pod(member, settings, inference)
                or str(position // block),
                hardware=own.get("hardware_type", "") if inference else "",
            )
        )
    _require_chip_addresses(servers, form)
    return Table(servers, settings.get("scaleout-type", "").strip().upper())


def _allocation(member: Member) -> Allocation:
    key = allocation_key(member.annotations)
    if key is None:
        raise IncompleteError(f"pod {member.name} has not been given its chips")
    try:
        allocation = read_allocation(member.annotations[key])
    except gojson.FormatError as error:
        raise TableError(f"pod {member.name}: annotation {key}: {error}") from None
    ids = [number(chip.device_id) for chip in allocation.devices]
    if not ids or None in ids or len(set(ids)) < len(ids):
        raise TableError(f"pod {member.name}: annotation {key} must list distinct, numeric chips")
    return allocation


def _host(member: Member, allocation: Allocation) -> str:
    # Old device plugins put the address in `server_id`.
    named = (allocation.host_ip, allocation.server_id, member.host_ip)
    return next(filter(is_address, named), allocation.host_ip or allocation.server_id)


def _annotated_super_pod(member: Member, settings: Mapping[str, str], inference: bool) -> str:
    if inference:
        return member.annotations.get("super-pod-id", "")
    soft = settings.get("super-pod-affinity") == "soft"
    return member.annotations.get("super-pod-rank", "") if soft else ""


def needs_chip_addresses(servers: Sequence[Server], form: Form) -> bool:
    """Chips need no address within one super pod, where they use the bus."""
    if form is Form.OPERATOR_1_2:
        return len({server.super_pod for server in servers}) > 1
    return form is not Form.OPERATOR_2_0


def _require_chip_addresses(servers: Sequence[Server], form: Form) -> None:
    for server in servers if needs_chip_addresses(servers, form) else ():
        for _, chip in server.chips:
            if not is_address(chip.device_ip):
                raise TableError(
                    f"pod {server.pod}: chip {chip.device_id} has device_ip"
                    f" {chip.device_ip[:60]!r}; give its port an address with hccn_tool"
                )
