"""Finds what would keep a job from starting or recovering. See docs/reference/lint.md."""

from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from clusterd.bounds import clean_text
from clusterd.core.model.config import Waits
from clusterd.core.model.pods import Advice
from clusterd.lint import companions, placement, recovery, shape, spelling
from clusterd.lint.findings import UNREADABLE, Finding, Level
from clusterd.lint.subject import Job
from clusterd.workloads.documents import Field, ManifestError
from clusterd.workloads.manifests import kind_of

RULES = shape.RULES | placement.RULES | recovery.RULES | companions.RULES | spelling.RULES
GRACE_OVER_TIME = Waits().grace_over_time
MAX_ADVICE = 50

_NOWHERE = yaml.Mark("", 0, 0, 0, None, 0)


def unreadable(error: ManifestError) -> Finding:
    return Finding(error.line, UNREADABLE, Level.ERROR, error.cause)


def check(documents: Sequence[Field], grace_over_time: float = GRACE_OVER_TIME) -> list[Finding]:
    """The findings for every job in one file, in the order of their lines."""
    try:
        config_maps = [one for one in documents if one["kind"].rendered() == "ConfigMap"]
        kinds = [(kind, document) for document in documents if (kind := kind_of(document))]
        by_name: dict[str, list[Field]] = {}
        for config_map in config_maps:
            by_name.setdefault(config_map["metadata"]["name"].rendered(), []).append(config_map)
    except ManifestError as error:
        return [unreadable(error)]
    jobs = (
        Job(kind, document, by_name, () if position else config_maps, grace_over_time)
        for position, (kind, document) in enumerate(kinds)
    )
    return sorted({finding for job in jobs for finding in _apply(job)})


def _apply(job: Job) -> Iterator[Finding]:
    for number, rule in RULES.items():
        try:
            for one in rule(job):
                yield Finding(one.at.line, number, one.level, one.cause, one.fix)
        except ManifestError as error:  # the other rules may not need that field
            yield unreadable(error)


def advise(
    documents: Sequence[Field], grace_over_time: float = GRACE_OVER_TIME
) -> tuple[Advice, ...]:
    """For the job's page: errors first, and each message once."""
    found = sorted(check(documents, grace_over_time), key=lambda one: (one.level, one.rule))
    advice = {Advice(one.rule, one.level.value, clean_text(one.message)): None for one in found}
    return tuple(advice)[:MAX_ADVICE]


def document_of(value: Any) -> Field:
    """For an object that has been parsed from JSON already. It is all on line 1."""
    return Field(_node(value), 1)


def _node(value: Any) -> yaml.Node:
    tag = "tag:yaml.org,2002:"
    if isinstance(value, dict):
        pairs = [(_node(key), _node(item)) for key, item in value.items()]
        return yaml.MappingNode(f"{tag}map", pairs, _NOWHERE)
    if isinstance(value, list):
        return yaml.SequenceNode(f"{tag}seq", [_node(item) for item in value], _NOWHERE)
    kind = "null" if value is None else type(value).__name__  # str, int, float or bool
    return yaml.ScalarNode(tag + kind, str(value), _NOWHERE, style='"')
