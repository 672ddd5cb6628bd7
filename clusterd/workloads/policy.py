"""Resolves a job's labels and annotations into the core's `Policy`.

Each place that can hold settings is a `Layer`. `resolve_policy` merges the layers, and
`parse_policy` reads the result. Nothing here raises: an invalid value gives the default, as it
does in MindCluster.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Protocol

from msgspec import Struct

from clusterd.bounds import clamp_count, clean_name
from clusterd.core.model.faults import Level
from clusterd.core.model.policy import Eviction, FaultFilter, Policy, Strategy, SubHealth
from clusterd.kubeclient.objects import Meta

STRATEGY_WORDS = {
    "retry": Strategy.RETRY,
    "recover-in-place": Strategy.IN_PLACE,
    "recover": Strategy.RECOVER,
    "elastic-training": Strategy.SCALE_IN,
    "dump": Strategy.DUMP,
    "exit": Strategy.EXIT,
}
CODE_FILTER = "huawei.com/schedule.filter.faultCode"
LEVEL_FILTER = "huawei.com/schedule.filter.faultLevel"
STRATEGY = "recover-strategy"
SCHEDULE_POLICY = "huawei.com/schedule_policy"
LEAST_PODS = "huawei.com/schedule_minAvailable"
PROTECT = "clusterd/protect"
# Its values that consent, and whether they make the job a gang. None leaves that to its kind.
PROTECTIONS = {"on": None, "true": None, "job": True, "pods": False}

RECOVERY_LABELS = (
    "fault-scheduling",
    "fault-retry-times",
    "pod-rescheduling",
    "process-recover-enable",
    "subHealthyStrategy",
)
POLICY_LABELS = (*RECOVERY_LABELS, "tor-affinity", PROTECT)
POLICY_ANNOTATIONS = (
    STRATEGY,
    "wait-reschedule-timeout",
    "huawei.com/recover_policy_path",
    "ProcessRecoverStrategy",
    CODE_FILTER,
    LEVEL_FILTER,
    "sp-block",
    "ra-block",
    SCHEDULE_POLICY,
)

# These say what the job is, and may differ between its roles.
_IDENTITY_LABELS = ("framework", "app", "jobID", "ome.io/inferenceservice", "ring-controller.atlas")
_LABELS = {*POLICY_LABELS, *_IDENTITY_LABELS}
_ANNOTATIONS = set(POLICY_ANNOTATIONS)
_REPLACEMENT_TIMEOUTS = range(30, 271)
_BLOCK_SIZES = range(1, 20_001)  # chips
_MOST_FILTERS = 1024
_FILTER_SECONDS = range(86_401)
_DEFAULT_FILTER_SECONDS = 60
_EVICTIONS = {one.value: one for one in Eviction}
_SUB_HEALTH = {one.value: one for one in SubHealth}
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]{1,18}")
_QUANTITY = re.compile(r"\+?([0-9]{1,9})(\.0*|000m)?")
_FILTER_ENTRY = re.compile(r"(?:\[[^\[\]]*\]|[^,])+")
_FULL_WIDTH = str.maketrans("\N{FULLWIDTH COMMA}\N{FULLWIDTH COLON}", ",:")

# A level's spelling, and whether only switches (True) or only devices (False) spell it so.
_LEVELS: dict[str, tuple[Level, bool | None]] = {
    **{level.value: (level, None) for level in Level},
    "NotHandleFault": (Level.NOT_HANDLE, False),
    "NotHandle": (Level.NOT_HANDLE, True),
    "RestartRequestFault": (Level.RESTART_REQUEST, None),
    **dict.fromkeys(("PreSeparate", "PreSeparateFault"), (Level.PRE_SEPARATE_NODE, True)),
    **dict.fromkeys(("Separate", "SeparateFault", "ResetFault"), (Level.SEPARATE_NODE, True)),
}


class Labelled(Protocol):
    @property
    def labels(self) -> Mapping[str, Any] | None: ...
    @property
    def annotations(self) -> Mapping[str, Any] | None: ...


class Setting(Struct, frozen=True, gc=False):
    value: str
    source: Labelled  # the metadata that holds it


Layer = Mapping[str, Setting]  # a key that is absent is unset, which is not the same as `off`
NOTHING: Layer = {}


def cluster_default(protects: bool) -> Layer:
    """Returns the lowest layer, which a namespace and then a job can override."""
    return {PROTECT: Setting("on" if protects else "off", Meta())}


def layer_of(meta: Labelled) -> Layer:
    """Picks the settings out of an object's labels and annotations."""
    return {
        key: Setting(str(section[key]).strip(), meta)
        for section, keys in ((meta.labels, _LABELS), (meta.annotations, _ANNOTATIONS))
        if section
        for key in section
        if key in keys
    }


def resolve_policy(*layers: Layer) -> Layer:
    """Merges layers. For each key, the last layer that sets it wins."""
    resolved: dict[str, Setting] = {}
    for layer in layers:
        resolved.update(layer)
    return resolved


def consensus(layers: Iterable[Layer]) -> Layer:
    """Merges the layers of a job's roles or pods. Their order does not affect the values.

    Where they disagree, the value is empty, which gives the default: nothing is evicted on one
    role's word against another's. Fault filters are joined instead, since they prevent evictions.
    """
    merged: dict[str, Setting] = {}
    for layer in layers:
        for key, setting in layer.items():
            if (known := merged.setdefault(key, setting)).value != setting.value:
                is_filter = key in (CODE_FILTER, LEVEL_FILTER)
                entries = _entries(f"{known.value},{setting.value}") if is_filter else []
                merged[key] = Setting(",".join(sorted(set(entries))[:_MOST_FILTERS]), known.source)
    return merged


def implied_by_strategy(settings: Layer) -> Layer:
    """Returns the label that Ascend Operator adds for a job with `recover-strategy`."""
    if (strategy := settings.get(STRATEGY)) and strategy_words(strategy.value):
        return {"process-recover-enable": Setting("on", strategy.source)}
    return NOTHING


def value_in(settings: Layer, key: str) -> str:
    return settings[key].value if key in settings else ""


def parse_policy(settings: Layer, chips_per_pod: int = 0, is_gang: bool = True) -> Policy:
    values = {key: setting.value for key, setting in settings.items()}
    words = strategy_words(values.get(STRATEGY, ""))
    app = values.get("app")
    mindie_server = bool(values.get("jobID")) and app == "mindie-ms-server"
    timeout = whole_number(values.get("wait-reschedule-timeout"))
    block = whole_number(values.get("sp-block")) or 0
    is_block = block in _BLOCK_SIZES and chips_per_pod > 0
    protection = values[PROTECT].lower() if PROTECT in values and not opts_in(settings) else None
    protected = None if protection is None else protection in PROTECTIONS
    eviction = _EVICTIONS.get(values.get("fault-scheduling", ""), Eviction.OFF)
    said_gang = PROTECTIONS.get(protection or "")
    return Policy(
        framework=clean_name(values.get("framework", app or "")),
        process_recovery=values.get("process-recover-enable") in ("on", "pause"),
        strategies=frozenset(STRATEGY_WORDS[word] for word in words if word in STRATEGY_WORDS),
        replacement_timeout=timeout if timeout and timeout in _REPLACEMENT_TIMEOUTS else 270,
        sub_health=_SUB_HEALTH.get(values.get("subHealthyStrategy", ""), SubHealth.IGNORE),
        platform_driven="ProcessRecoverStrategy" in values,
        filters=_filters(values, mindie_server),
        filters_need_subscriber=mindie_server,
        protected=protected,
        eviction=Eviction.GRACE if protected else eviction,
        is_gang=is_gang if said_gang is None else said_gang,
        pod_rescheduling=values.get("pod-rescheduling") == "on",
        never_widen=values.get("huawei.com/recover_policy_path") == "pod"
        or "ome.io/inferenceservice" in values
        or app in ("mindie-ms-controller", "mindie-ms-coordinator"),
        retries=clamp_count(whole_number(values.get("fault-retry-times")) or 0),
        pods_per_super_pod=max(1, block // chips_per_pod) if is_block else 0,
        rack_blocks="ra-block" in values,
    )


def opts_in(settings: Layer) -> bool:
    """Returns whether the settings have any of MindCluster's for recovery."""
    return STRATEGY in settings or not settings.keys().isdisjoint(RECOVERY_LABELS)


def strategy_words(text: str) -> list[str]:
    """Splits a value of `recover-strategy` into its words, known or not."""
    return [word.strip() for word in text.split(",") if word.strip()]


def quantity(amount: object) -> int | None:
    """Reads a resource's amount. Returns None unless it is a whole number of devices."""
    number = _QUANTITY.fullmatch(str(amount).strip())
    return int(number[1]) if number else None


def whole_number(text: str | None) -> int | None:
    return int(text) if text and _WHOLE_NUMBER.fullmatch(text.strip()) else None


def _filters(values: Mapping[str, str], mindie_server: bool) -> tuple[FaultFilter, ...]:
    """Codes come first, since they win over levels."""
    codes = dict(_filter_entries(values.get(CODE_FILTER, "")))
    levels = {
        _LEVELS[name]: seconds
        for name, seconds in _filter_entries(values.get(LEVEL_FILTER, ""))
        if name in _LEVELS
    }
    if mindie_server:
        levels.setdefault((Level.RESTART_REQUEST, None), _DEFAULT_FILTER_SECONDS)
    return (
        *(FaultFilter(seconds, code=code) for code, seconds in codes.items()),
        *(
            FaultFilter(seconds, level=level, of_switch=of_switch)
            for (level, of_switch), seconds in levels.items()
        ),
    )


def _entries(text: str) -> list[str]:
    return _FILTER_ENTRY.findall("".join(text.translate(_FULL_WIDTH).split())) if text else []


def _filter_entries(text: str) -> Iterator[tuple[str, int]]:
    for entry in _entries(text)[:_MOST_FILTERS]:
        key, _, written = entry.partition(":")
        seconds = whole_number(written)
        if seconds is None or seconds not in _FILTER_SECONDS:
            seconds = _DEFAULT_FILTER_SECONDS
        if key:
            yield clean_name(key), seconds
