"""Finds what would keep a job from starting or recovering. See docs/reference/manifests.md."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from clusterd.bounds import clean_text
from clusterd.core.model.config import Waits
from clusterd.core.model.pods import Advice
from clusterd.lint import companions, controllers, placement, recovery, shape, spelling
from clusterd.lint.findings import UNREADABLE, Finding, Level
from clusterd.lint.subject import Job
from clusterd.workloads.documents import Field, ManifestError
from clusterd.workloads.manifests import manifests_in

RULES = shape.RULES | placement.RULES | recovery.RULES | companions.RULES | spelling.RULES
RULES |= controllers.RULES
GRACE_OVER_TIME = Waits().grace_over_time
MAX_ADVICE = 50


def unreadable(error: ManifestError) -> Finding:
    return Finding(error.line, UNREADABLE, Level.ERROR, error.cause)


def check(documents: Sequence[Field], grace_over_time: float = GRACE_OVER_TIME) -> list[Finding]:
    """Returns the findings for every job in one file, in the order of their lines."""
    try:
        config_maps = [one for one in documents if one["kind"].rendered() == "ConfigMap"]
        manifests = manifests_in(documents)
        by_name: dict[str, list[Field]] = {}
        for config_map in config_maps:
            by_name.setdefault(config_map["metadata"]["name"].rendered(), []).append(config_map)
    except ManifestError as error:
        return [unreadable(error)]
    jobs = (
        Job(manifest, by_name, () if position else config_maps, grace_over_time)
        for position, manifest in enumerate(manifests)
    )
    return sorted({finding for job in jobs for finding in _apply(job)})


def _apply(job: Job) -> Iterator[Finding]:
    yield from map(unreadable, job.manifest.errors)
    for number, rule in RULES.items():
        try:
            yield from (replace(finding, rule=number) for finding in rule(job))
        except ManifestError as error:  # the other rules may not need that field
            yield unreadable(error)


def advise(
    documents: Sequence[Field], grace_over_time: float = GRACE_OVER_TIME
) -> tuple[Advice, ...]:
    """Returns the findings for a job's page: errors first, and each message once."""
    found = sorted(check(documents, grace_over_time), key=lambda one: (one.level, one.rule))
    advice = {Advice(one.rule, one.level.value, clean_text(one.message)): None for one in found}
    return tuple(advice)[:MAX_ADVICE]
