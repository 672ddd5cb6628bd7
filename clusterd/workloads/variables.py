"""Checks the environment variables of MindCluster's components and of a training container."""

import ipaddress
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from clusterd.workloads.policy import whole_number

LEADER_PORTS = {"pytorch": range(65_521), "mindspore": range(1024, 65_536)}
RUNTIME_VARIABLES = ("ASCEND_VISIBLE_DEVICES", "ASCEND_RUNTIME_OPTIONS", "ASCEND_ALLOW_LINK")
PERF_DUMP = ("PERF_DUMP_PATH", "PERF_DUMP_CONFIG")  # from the device plugin, with -enableSlowNode

Check = Callable[[str], str]  # returns "must …" for a wrong value, and "" for a good one

_ANY = 2**31
_HIGHEST_IN_RANGE = 128
_DEVICE_NAME = re.compile(r"(Ascend910|Ascend310[PB]?|npu)-([0-9]{1,9})")
_DEVICE_IDS = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_DNS_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_DNS_NAME = re.compile(rf"(?![0-9.]+$)(?=.{{1,254}}$){_DNS_LABEL}(\.{_DNS_LABEL})*\.?")
_LOG_LEVELS = ("DEBUG", "INFO", "WARNING", "ERROR")


@dataclass(frozen=True)
class Problem:
    variable: str
    level: str  # `error` or `warning`
    message: str


def visible_devices(text: str) -> set[int]:
    """Returns the ids in a value of `ASCEND_VISIBLE_DEVICES`. Raises ValueError."""
    if text.strip() in ("", "void"):
        return set()
    ids: set[int] = set()
    sorts = set()
    for item in (item.strip() for item in text.split(",")):
        if name := _DEVICE_NAME.fullmatch(item):
            sorts.add(name[1])
            ids.add(int(name[2]))
        elif span := _DEVICE_IDS.fullmatch(item):
            first, last = int(span[1]), int(span[2] or span[1])
            if span[2] and not first <= last <= _HIGHEST_IN_RANGE:
                raise ValueError(f"must have ranges that rise, to {_HIGHEST_IN_RANGE} at most")
            sorts.add("ids")
            ids.update(range(first, last + 1))
        else:
            odd = repr(item[:40]) if item else "an empty item"
            raise ValueError(f"must list ids (0-2,5) or names (Ascend910-0), not {odd}")
    if len(sorts) > 1:
        raise ValueError(f"must not mix {' with '.join(sorted(sorts))}")
    return ids


def _devices(text: str) -> str:
    try:
        visible_devices(text)
    except ValueError as error:
        return str(error)
    return ""


def _parse_address(text: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return None if "%" in text else ipaddress.ip_address(text)
    except ValueError:
        return None


def _address(text: str) -> str:
    address = _parse_address(text)
    if address is None:
        return "must be an IPv4 or IPv6 address, with no brackets and no port"
    if address.is_unspecified or address.is_multicast or text == "255.255.255.255":
        return "must be the address of one host"
    return ""


def _name(text: str) -> str:
    return "" if _DNS_NAME.fullmatch(text) else "must be a DNS name"


def _filled(text: str) -> str:
    return "" if text.strip() else "must not be empty"


def _anything(text: str) -> str:
    return ""


def _number(allowed: range) -> Check:
    limit = "or more" if allowed.stop == _ANY else f"to {allowed[-1]}"
    demand = f"must be a whole number, {allowed[0]} {limit}"
    return lambda text: "" if re.fullmatch("[0-9]{1,10}", text) and int(text) in allowed else demand


def _one_of(*words: str) -> Check:
    demand = f"must be {' or '.join(word or 'empty' for word in words)}"
    return lambda text: "" if text in words else demand


def _matching(pattern: str, demand: str) -> Check:
    return lambda text: "" if re.fullmatch(pattern, text) else demand


def _list_of(item: str) -> str:
    return f"(?:{item})(?:,(?:{item}))*"


def _local_ranks(text: str) -> list[str]:
    return [item.strip() for item in re.sub(r"^\{(.*)\}$", r"\1", text).split(",")]


def _local_rank(text: str) -> str:
    ranks = _local_ranks(text)
    one = len(ranks) == 1 and not _COUNT(ranks[0])  # as a launcher sets it for each process
    counted = ranks == [str(rank) for rank in range(len(ranks))]
    return "" if one or counted or ranks == [""] else "must count up from 0, as 0,1,2,3 does"


_COUNT, _POSITIVE = _number(range(_ANY)), _number(range(1, _ANY))
_SIZES = ("WORLD_SIZE", "MS_WORKER_NUM", "MS_LOCAL_WORKER", "CM_LOCAL_WORKER")
_RANKS = ("RANK", "MS_NODE_RANK", "CM_RANK", "HCCL_LOGIC_SUPERPOD_ID")
_LEADERS = ("MASTER_ADDR", "MS_SCHED_HOST", "CM_CHIEF_IP")
_SWITCHES = ("MULTI_SCHEDULER_ENABLE", "PANIC_ON_ERROR", "NPU_POD", "HostNetwork")
_PATHS = ("HOME", "LD_LIBRARY_PATH", "ELASTIC_LOG_PATH", "TASKD_LOG_PATH")
_FREE = ("KUBECONFIG", "DEBUG_SOCKET_DIR", *PERF_DUMP)
CHECKS: dict[str, Check] = {
    **dict.fromkeys(("POD_IP", "HOST_IP", "CM_WORKER_IP", "MINDX_SERVER_IP", *_LEADERS), _address),
    **dict.fromkeys(("NODE_NAME", "SCHEDULER_POD_NAME", "MINDX_SERVER_DOMAIN"), _name),
    **dict.fromkeys(("HOSTNAME", "MINDX_TASK_ID", "APP_TYPE", "REPLICA_TYPE", *_PATHS), _filled),
    **dict.fromkeys(("ELASTIC_PROCESS_RECOVER_ENABLE", *_FREE), _anything),
    **dict.fromkeys(("BATCH_BIND_NUM", "SCHEDULER_NUM", "LOCAL_WORLD_SIZE", *_RANKS), _COUNT),
    **dict.fromkeys(_SIZES, _POSITIVE),
    **dict.fromkeys(_SWITCHES, _one_of("true", "false")),
    **dict.fromkeys(("MASTER_PORT", "CM_CHIEF_PORT"), _number(LEADER_PORTS["pytorch"])),
    **dict.fromkeys(("MS_SERVER_NUM", "CM_CHIEF_DEVICE"), _one_of("0")),
    **dict.fromkeys(("PROCESS_RECOVER", "ENABLE_RESTART_FAULT_PROCESS"), _one_of("on", "off")),
    **dict.fromkeys(("TASKD_FILE_LOG_LEVEL", "TASKD_STD_LOG_LEVEL"), _one_of(*_LOG_LEVELS)),
    "ASCEND_DOCKER_RUNTIME": _one_of("True", "true"),
    "KUBELET_PORT": _number(range(65_536)),
    "MS_SCHED_PORT": _number(LEADER_PORTS["mindspore"]),
    "CM_WORKER_SIZE": _number(range(32_769)),
    "LOCAL_RANK": _local_rank,
    "MS_ROLE": _one_of("MS_SCHED", "MS_WORKER"),
    "HIGH_AVAILABILITY": _matching(
        f"({_list_of('retry|recover|dump|elastic-training')})?",
        "must list retry, recover, dump or elastic-training, with commas alone between",
    ),
    "MS_ENABLE_TFT": _matching(
        rf"\{{({_list_of(' *[A-Z]+ *: *[0-9] *')})?\}}", "must have the form {ARF:1,TTP:1}"
    ),
    "ASCEND_VISIBLE_DEVICES": _devices,
    "ASCEND_RUNTIME_OPTIONS": _matching(
        f"(?=.{{0,128}}$)({_list_of(' *(?:NODRV|VIRTUAL) *')})?",
        "must be empty, or list NODRV and VIRTUAL in at most 128 characters",
    ),
    "ASCEND_ALLOW_LINK": _one_of("True", "False", ""),
    "TASKD_LOG_STDOUT": _one_of("True", "False"),
    "MINDIO_WAIT_MINDX_TIME": _number(range(1, 3601)),
}
# For each framework: chips in the job, chips in the pod, and the pod's rank.
_LAYOUTS = (
    ("WORLD_SIZE", "LOCAL_WORLD_SIZE", "RANK"),
    ("MS_WORKER_NUM", "MS_LOCAL_WORKER", "MS_NODE_RANK"),
    ("CM_WORKER_SIZE", "CM_LOCAL_WORKER", "CM_RANK"),
)


def check_environment(environ: Mapping[str, str]) -> list[Problem]:
    """Checks each variable, and then compares the valid ones with each other."""
    problems, sound = [], {}
    may_have_no_chips = "VIRTUAL" in environ.get("ASCEND_RUNTIME_OPTIONS", "") or (
        environ.get("NPU_POD") == "false"
    )
    for name in sorted(CHECKS.keys() & environ.keys()):
        value = environ[name]
        wrong = CHECKS[name](value)
        if not wrong or (name in _SIZES and value == "0" and may_have_no_chips):
            sound[name] = value
        elif name in (*_LEADERS, "MINDX_SERVER_IP") and not _name(value):
            problems.append(Problem(name, "warning", f"is the name {value}, not an address"))
        else:
            problems.append(Problem(name, "error", f"is {value[:60]!r}, but {wrong}"))
    for compare in (_layout, _roles, _addresses, _recovery, _perf_dump):
        problems += compare(sound)
    return problems


def _layout(found: Mapping[str, str]) -> Iterator[Problem]:
    ranks = _local_ranks(found.get("LOCAL_RANK", ""))
    chips = len(visible_devices(found.get("ASCEND_VISIBLE_DEVICES", "")))
    for names in _LAYOUTS:
        in_job, in_pod, rank_name = names
        total, local, rank = (whole_number(found.get(name)) for name in names)
        # A launcher gives each process one LOCAL_RANK, and makes RANK the process's.
        launched = rank_name == "RANK" and ranks != [""] and len(ranks) == 1
        if total and local and total % local:
            yield Problem(in_job, "error", f"is {total}, no multiple of {in_pod}, {local}")
        elif (
            total
            and rank is not None
            and rank >= (most := total // (1 if launched else local or 1))
        ):
            yield Problem(rank_name, "error", f"is {rank}, but the last rank is {most - 1}")
        if local and chips and local != chips:
            message = f"is {local}, but the count of ASCEND_VISIBLE_DEVICES is {chips}"
            yield Problem(in_pod, "warning" if launched and local < chips else "error", message)
        listed = rank_name == "RANK" and ranks != [""]
        if local and listed and (int(ranks[0]) >= local if launched else len(ranks) != local):
            message = f"is {found['LOCAL_RANK'][:60]}, which does not fit {in_pod}, {local}"
            yield Problem("LOCAL_RANK", "error", message)
        block = whole_number(found.get("HCCL_LOGIC_SUPERPOD_ID"))
        if block and rank is not None and block > rank:
            message = f"is {block}, but cannot be above {rank_name}, {rank}"
            yield Problem("HCCL_LOGIC_SUPERPOD_ID", "error", message)


def _roles(found: Mapping[str, str]) -> Iterator[Problem]:
    role = found.get("REPLICA_TYPE", "").lower()
    due = {"scheduler": "MS_SCHED", "worker": "MS_WORKER"}.get(role)
    if due and found.get("MS_ROLE", due) != due:
        yield Problem("MS_ROLE", "error", f"is {found['MS_ROLE']}, but REPLICA_TYPE is {role}")
    leads = role in ("scheduler", "chief") or found.get("MS_ROLE") == "MS_SCHED"
    ranks = ["MS_NODE_RANK", "CM_RANK"] if leads else []
    if role == "master" and len(_local_ranks(found.get("LOCAL_RANK", "0,1"))) > 1:
        ranks.append("RANK")
    for name in ranks:
        if whole_number(found.get(name)):
            yield Problem(name, "error", f"is {found[name]}, but the leader's rank is 0")
    if found.get("NPU_POD") == "false" and visible_devices(found.get("ASCEND_VISIBLE_DEVICES", "")):
        yield Problem("NPU_POD", "error", "is false, but ASCEND_VISIBLE_DEVICES names chips")


def _addresses(found: Mapping[str, str]) -> Iterator[Problem]:
    own = _parse_address(found.get("POD_IP", ""))
    if own is None:
        return
    twins = ["CM_WORKER_IP", *(["HOST_IP"] if found.get("HostNetwork") == "true" else [])]
    for name in twins:
        if _parse_address(found.get(name, "")) not in (None, own):
            yield Problem(name, "error", f"is {found[name]}, but the pod's own POD_IP is {own}")
    for name in (*_LEADERS, "MINDX_SERVER_IP"):
        if (other := _parse_address(found.get(name, ""))) and other.version != own.version:
            message = f"is IPv{other.version} and POD_IP is not, which needs a dual-stack cluster"
            yield Problem(name, "warning", message)


def _recovery(found: Mapping[str, str]) -> Iterator[Problem]:
    switch = "ELASTIC_PROCESS_RECOVER_ENABLE"
    features = set(found.get("HIGH_AVAILABILITY", "").split(",")) - {"", "elastic-training"}
    if features and found.get(switch, "1") != "1":
        yield Problem(switch, "error", "is not 1, so HIGH_AVAILABILITY has no agent to work with")
    elif found.get(switch, "0") not in ("0", "1", ""):
        yield Problem(switch, "warning", f"is {found[switch][:60]!r}, which is off; 1 turns it on")
    if found.get("ENABLE_RESTART_FAULT_PROCESS") == "on" and found.get("PROCESS_RECOVER") != "on":
        yield Problem("ENABLE_RESTART_FAULT_PROCESS", "error", "is on, but PROCESS_RECOVER is not")


def _perf_dump(found: Mapping[str, str]) -> Iterator[Problem]:
    path, config = PERF_DUMP
    if found.get(config) and not found.get(path):
        yield Problem(config, "warning", f"is set, but {path} names no place for the step times")
