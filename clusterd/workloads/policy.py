"""Turns a job's labels and annotations into the core's `Policy`.

Nothing here raises: a value that means nothing gives the default, as it does in MindCluster.
"""

import re
from collections.abc import Iterator, Mapping

from clusterd.bounds import clamp_count, clean_name
from clusterd.core.model.faults import Level
from clusterd.core.model.policy import Eviction, FaultFilter, Policy, Strategy, SubHealth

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

_OPT_IN_LABELS = (
    "fault-scheduling",
    "fault-retry-times",
    "pod-rescheduling",
    "process-recover-enable",
    "subHealthyStrategy",
)
_REPLACEMENT_TIMEOUTS = range(30, 271)
_BLOCK_SIZES = range(1, 20_001)  # chips
_MOST_FILTERS = 1024
_FILTER_SECONDS = range(86_401)
_DEFAULT_FILTER_SECONDS = 60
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


def parse_policy(
    labels: Mapping[str, str],
    annotations: Mapping[str, str],
    *,
    limit: int | None = None,
    chips_per_pod: int = 0,
    strategy_turns_on: bool = False,
) -> Policy:
    """`limit` is the controller's own limit on restarts.

    `strategy_turns_on` is for an AscendJob's own metadata: the operator has yet to derive
    `process-recover-enable` from its `recover-strategy`. A PodGroup already carries the result.
    """
    labels = {key: value.strip() for key, value in labels.items()}
    annotations = {key: value.strip() for key, value in annotations.items()}
    words = strategy_words(annotations)
    app = labels.get("app")
    mindie_server = bool(labels.get("jobID")) and app == "mindie-ms-server"
    timeout = whole_number(annotations.get("wait-reschedule-timeout"))
    block = whole_number(annotations.get("sp-block")) or 0
    is_block = block in _BLOCK_SIZES and chips_per_pod > 0
    return Policy(
        framework=clean_name(labels.get("framework", "")),
        process_recovery=labels.get("process-recover-enable") in ("on", "pause")
        or (strategy_turns_on and bool(words)),
        strategies=frozenset(STRATEGY_WORDS[word] for word in words if word in STRATEGY_WORDS),
        replacement_timeout=timeout if timeout and timeout in _REPLACEMENT_TIMEOUTS else 270,
        sub_health=next(
            (one for one in SubHealth if one == labels.get("subHealthyStrategy")), SubHealth.IGNORE
        ),
        platform_driven="ProcessRecoverStrategy" in annotations,
        filters=_filters(annotations, mindie_server),
        filters_need_subscriber=mindie_server,
        eviction=next(
            (one for one in Eviction if one == labels.get("fault-scheduling")), Eviction.OFF
        ),
        pod_rescheduling=labels.get("pod-rescheduling") == "on",
        never_widen=annotations.get("huawei.com/recover_policy_path") == "pod"
        or "ome.io/inferenceservice" in labels
        or app in ("mindie-ms-controller", "mindie-ms-coordinator"),
        retries=clamp_count(whole_number(labels.get("fault-retry-times")) or 0),
        restart_limit=clamp_count(limit or 0) or None,
        pods_per_super_pod=max(1, block // chips_per_pod) if is_block else 0,
        rack_blocks="ra-block" in annotations,
    )


def opts_in(labels: Mapping[str, str], annotations: Mapping[str, str]) -> bool:
    """Whether they say anything about recovery."""
    return "recover-strategy" in annotations or any(key in labels for key in _OPT_IN_LABELS)


def strategy_words(annotations: Mapping[str, str]) -> list[str]:
    """The words of `recover-strategy`, known or not."""
    words = (word.strip() for word in annotations.get("recover-strategy", "").split(","))
    return [word for word in words if word]


def whole_number(text: str | None) -> int | None:
    return int(text) if text and re.fullmatch(r"[+-]?[0-9]{1,18}", text.strip()) else None


def _filters(annotations: Mapping[str, str], mindie_server: bool) -> tuple[FaultFilter, ...]:
    """Codes come first, since they win over levels."""
    codes = dict(_filter_entries(annotations.get(CODE_FILTER, "")))
    levels = {
        _LEVELS[name]: seconds
        for name, seconds in _filter_entries(annotations.get(LEVEL_FILTER, ""))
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


def _filter_entries(text: str) -> Iterator[tuple[str, int]]:
    entries = _FILTER_ENTRY.findall("".join(text.translate(_FULL_WIDTH).split()))
    for entry in entries[:_MOST_FILTERS]:
        key, _, written = entry.partition(":")
        seconds = whole_number(written)
        if seconds is None or seconds not in _FILTER_SECONDS:
            seconds = _DEFAULT_FILTER_SECONDS
        if key:
            yield clean_name(key), seconds
