"""Rules 10 to 18: whether the scheduler finds the job a place."""

import re
from collections.abc import Collection

from clusterd.lint.findings import Complaints, Rules, error, shown, use_one_of, warning
from clusterd.lint.subject import Job, Role
from clusterd.vendors import ascend
from clusterd.workloads.documents import either
from clusterd.workloads.kinds.ascend_job import AscendJob
from clusterd.workloads.policy import SCHEDULE_POLICY, quantity, whole_number
from clusterd.workloads.templates import accelerators_of
from clusterd.workloads.variables import CHECKS, PERF_DUMP, RUNTIME_VARIABLES

_EVEN = tuple(range(2, 17, 2))
_UP_TO_8 = tuple(range(1, 9))
# By accelerator-type or schedule policy: the chips that a pod may ask for in a job of several.
_TYPES: dict[str, tuple[int, ...]] = {
    "module": (1, 2, 4, 8),
    "half": (1, 2, 4),
    "card": (1, 2),
    "module-910b-8": _UP_TO_8,
    "module-910b-16": (*_UP_TO_8, 10, 12, 14, 16),
    "module-a3-16": _EVEN,
    "module-a3-16-super-pod": (16,),
    "module-a3-8-super-pod": (8,),
}
_POLICIES: dict[str, tuple[int, ...]] = {
    "chip4-node8": _UP_TO_8,
    "chip4-node4": _TYPES["half"],
    "chip1-node2": _TYPES["card"],
    "chip8-node8": _UP_TO_8,
    "chip8-node16": _TYPES["module-910b-16"],
    **dict.fromkeys(("chip2-node16", "chip2-node8", "module-a3-16"), _EVEN),
    "chip2-node16-sp": (16,),
    "chip2-node8-sp": (8,),
    # Any count passes for these.
    **dict.fromkeys(("chip8-node8-sp", "chip8-node8-ra64-sp", "chip4-node16", "chip1-node8"), ()),
    **dict.fromkeys(("chip1-node16", "chip1-softShareDev", "multilevel"), ()),
}
_VIRTUAL = re.compile(r"huawei\.com/(Ascend\w+-.+|npu-core)")
_ANNOTATION_PATH = re.compile(r"""metadata\.annotations\[['"]?(.*?)['"]?\]""")
_TOR_SCHEMAS = ("large-model-schema", "normal-schema", "null")


def _hardware(job: Job, role: Role) -> tuple[str, tuple[int, ...]]:
    """Returns what selects the hardware, and the chip counts that fit it, if they are known."""
    if policy := job.value(SCHEDULE_POLICY):
        return f"schedule policy {policy}", _POLICIES.get(policy, ())
    if kind := role.pod["nodeSelector"]["accelerator-type"].rendered():
        return f"accelerator-type {kind}", _TYPES.get("card" if "card" in kind else kind, ())
    if job.setting("sp-block").present:
        return "the A3 super pod that sp-block selects", (8, 16)
    if job.kind is not AscendJob and job.value("ring-controller.atlas") == "ascend-910b":
        return "an Atlas 800T A2", _UP_TO_8
    return "the default accelerator-type, module", _TYPES["module"]


def _requests(job: Job) -> Complaints:
    """NPU requests are whole and equal their limits, and whole and virtual chips do not mix."""
    for container in (one for role in job.roles for one in role.containers):
        requests, limits = container["resources"]["requests"], container["resources"]["limits"]
        for name in filter(ascend.VENDOR.owns, requests.entries | limits.entries):
            request, limit = requests[name], limits[name]
            counts = [(one, quantity(one.rendered())) for one in (request, limit)]
            if odd := [one for one, count in counts if one.present and count is None]:
                cause = f"{shown(odd[0].rendered())} is not a number of {name}"
                yield error(odd[0], cause, "Ask for a whole number")
            elif request.present and counts[0][1] != counts[1][1]:
                cause = (
                    f"The request for {name} is {request.rendered()},"
                    f" but its limit is {limit.rendered('missing')}"
                )
                yield error(request, cause, "Make them equal")
    npus = {name: at for role in job.roles for name, at in role.asked if ascend.VENDOR.owns(name)}
    virtual = [name for name in npus if _VIRTUAL.fullmatch(name)]
    if virtual and len(virtual) < len(npus):
        cause = f"The job asks for whole chips as well as the virtual {virtual[0]}"
        yield error(npus[virtual[0]], cause, "Ask for one sort only")


def _chips_fit(job: Job) -> Complaints:
    """A pod's chips fit the schedule policy or `accelerator-type`; 310 and 950 are not counted."""
    for role in job.roles_with_chips:
        resource, amount = role.asked[0]
        if resource == ascend.NPU and not job.value(SCHEDULE_POLICY):
            cause = f"{resource} comes without a schedule policy, so the job stays pending"
            yield error(amount, cause, f"Add the annotation {SCHEDULE_POLICY}")
            continue
        hardware, fitting = _hardware(job, role)
        if resource not in (ascend.VENDOR.resource, ascend.NPU) or not fitting:
            continue
        if job.pods_with_chips == 1 and 1 not in fitting:  # a lone pod may take part of an A3 node
            fitting = (1, *range(2, max(fitting) + 1, 2))
        if role.chips not in fitting:
            cause = f"{role.chips} chips a pod do not fit {hardware}, so the job stays pending"
            yield error(amount, cause, f"Ask for {either(fitting)}")


def _same_chips(job: Job) -> Complaints:
    """Roles have equally many chips in a pod, in an Ascend job or under `clusterd launch`."""
    # HCCL's rank tables, Ascend Operator and `clusterd launch` all take the pods to be equal.
    must_match = job.kind is AscendJob or job.manifest.job.wants_ascend() or job.is_launched
    for role in job.roles_with_chips[1:] if must_match else ():
        if role.chips != (first := job.roles_with_chips[0]).chips:
            cause = (
                f"Chips a pod are {role.chips} for {role.name} and {first.chips} for {first.name},"
                " so rank ids would overlap or skip"
            )
            yield error(role.asked[0][1], cause, "Give every role with chips the same number")


def _visible_devices(job: Job) -> Complaints:
    """`ASCEND_VISIBLE_DEVICES` reads the right annotation, and runtime variables are valid."""
    for container in (one for role in job.roles for one in role.containers):
        asked = [name for name in accelerators_of(container) if ascend.VENDOR.owns(name)]
        for entry in container["env"].items:
            name, path = entry["name"].text(), entry["valueFrom"]["fieldRef"]["fieldPath"]
            if name in PERF_DUMP:
                cause = f"{name} hides the value that the device plugin sets with -enableSlowNode"
                yield warning(entry["name"], cause, "Set it in kube-system/steptime-dtpgroup")
            if name not in RUNTIME_VARIABLES:
                continue
            source = _ANNOTATION_PATH.fullmatch(path.text().strip())
            if name == "ASCEND_VISIBLE_DEVICES" and source and asked and source[1] not in asked:
                cause = f"{name} reads annotation {shown(source[1])}, so no chip is mounted"
                fix = f"Read metadata.annotations['{asked[0]}']"
                yield error(path, cause, "Remove it" if _VIRTUAL.fullmatch(asked[0]) else fix)
            value = entry["value"].text()
            if "$(" not in value and (wrong := CHECKS[name](value)):
                yield error(entry["value"], f"{name} is {shown(value)}", f"It {wrong}")


def _known_names(job: Job) -> Complaints:
    """The schedule policy, `accelerator-type` and `host-arch` are known names."""
    places = [(SCHEDULE_POLICY, field) for field in job.everywhere(SCHEDULE_POLICY)]
    for key in ("accelerator-type", "host-arch"):
        places += [(key, role.pod["nodeSelector"][key]) for role in job.roles]
    known: dict[str, Collection[str]] = {
        SCHEDULE_POLICY: _POLICIES,
        "accelerator-type": _TYPES,
        "host-arch": ("huawei-arm", "huawei-x86"),
    }
    for key, field in places:
        name = field.rendered()
        if field.present and not (
            name in known[key] or (key == "accelerator-type" and "card" in name)
        ):
            yield warning(field, f"{shown(name)} is no known {key}", use_one_of(name, known[key]))


def _one_architecture(job: Job) -> Complaints:
    """All roles have the same `host-arch`."""
    chosen = [at for role in job.roles if (at := role.pod["nodeSelector"]["host-arch"]).present]
    for field in chosen[1:]:
        if field.rendered() != (first := chosen[0].rendered()):
            cause = f"host-arch is {shown(field.rendered())} here and {shown(first)} elsewhere"
            yield error(field, cause, "Select the same for every role")


def _node_chips(job: Job) -> int:
    role = job.roles_with_chips[0]
    if named := re.search(r"-node([1-9][0-9]?)\b", job.value(SCHEDULE_POLICY)):
        return int(named[1])
    fitting = _hardware(job, role)[1]
    return role.chips if fitting in ((), (8, 16)) else max(fitting)


def _blocks(job: Job) -> Complaints:
    """`sp-block` divides the job evenly, and `ra-block` is a power of two up to it and 64."""
    super_pod, rack = job.setting("sp-block"), job.setting("ra-block")
    size = whole_number(super_pod.rendered()) or 0
    total = sum(role.replicas * role.chips for role in job.roles_with_chips)
    cause = f"With sp-block {shown(super_pod.rendered())} the job stays pending"
    if super_pod.present and size <= 0:
        yield error(super_pod, cause, "Give the number of chips in a logical super pod")
    elif size and job.pods_with_chips == 1 and size != total:
        yield error(super_pod, cause, f"For a single pod, use its number of chips, {total}")
    elif size and job.pods_with_chips > 1 and (size % (node := _node_chips(job)) or total % size):
        fix = f"Use a multiple of a node's {node} chips that divides the job's {total}"
        yield error(super_pod, cause, fix)
    racks = [2**power for power in range(7) if size <= 0 or 2**power <= size]
    if rack.present and whole_number(rack.rendered()) not in racks:
        cause = f"With ra-block {shown(rack.rendered())} the job stays pending"
        yield error(rack, cause, f"Use {either(racks)}: a power of two, up to 64 and to sp-block")


def _tor_affinity(job: Job) -> Complaints:
    """`tor-affinity` is a known schema, and `null` with TensorFlow."""
    for field in job.everywhere("tor-affinity"):
        if (schema := field.rendered()) not in _TOR_SCHEMAS:
            cause = f"There is no tor-affinity {shown(schema)}"
            yield error(field, cause, use_one_of(schema, _TOR_SCHEMAS))
        elif schema != "null" and job.manifest.framework == "tensorflow":
            yield error(field, "TensorFlow jobs cannot be placed by switch", "Remove tor-affinity")


def _scheduler(job: Job) -> Complaints:
    """Volcano schedules an Ascend job, a Volcano Job or a labelled Deployment."""
    on_volcano = job.kind.from_mindcluster  # unless it says otherwise
    fields = [role.pod["schedulerName"] for role in job.roles]
    for field in [job.spec["schedulerName"], *fields] if on_volcano else fields:
        name = field.rendered() or ("volcano" if on_volcano else "default-scheduler")
        if name != "volcano" and job.uses_mindcluster:
            cause = f"The scheduler is {shown(name)}, which has neither gangs nor the Ascend plugin"
            yield warning(field, cause, "Set schedulerName: volcano")


RULES: Rules = {
    10: _requests,
    11: _chips_fit,
    12: _same_chips,
    13: _visible_devices,
    14: _known_names,
    15: _one_architecture,
    16: _blocks,
    17: _tor_affinity,
    18: _scheduler,
}
