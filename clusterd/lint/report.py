"""Builds the report of `clusterd lint`: each file's findings, and each job's forecast."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from clusterd.core.model.config import Waits
from clusterd.lint import check, unreadable
from clusterd.lint.findings import UNREADABLE, Finding, Level
from clusterd.lint.forecast import Forecast, assumptions, cluster_settings, forecast
from clusterd.workloads.documents import MalformedError, ManifestError, parse_documents
from clusterd.workloads.manifests import KNOWN_KINDS, manifests_in


@dataclass(frozen=True)
class Outlook:
    name: str
    line: int
    assumes: list[str]
    forecast: list[Forecast]
    no_forecast: str = ""  # why there is none


@dataclass(frozen=True)
class Report:
    file: str
    findings: list[Finding]
    jobs: list[Outlook] = field(default_factory=list)


def review(files: Mapping[str, bytes], grace_over_time: float) -> list[Report]:
    """A file without a job is an error only if no other has one, so that `*.yaml` can pass."""
    reports = [_review(name, data, grace_over_time) for name, data in files.items()]
    level = Level.WARNING if any(report.jobs for report in reports) else Level.ERROR
    for report in reports:
        if not (report.jobs or report.findings):
            cause = f"holds no {KNOWN_KINDS}"
            report.findings.append(Finding(0, UNREADABLE, level, cause))
    return reports


def _review(name: str, data: bytes, grace_over_time: float) -> Report:
    try:
        documents = parse_documents(data)
        jobs = manifests_in(documents)
    except ManifestError as error:
        return Report(name, [unreadable(error)])
    findings, waits = check(documents, grace_over_time), Waits(grace_over_time=grace_over_time)
    outlooks = []
    for job in jobs:
        try:
            workload = job.workload(documents, cluster_settings(job, documents))
        except ManifestError as error:
            outlooks.append(Outlook("", job.document.line, [], [], str(error)))
            told = any(one.line == error.line and one.level is Level.ERROR for one in findings)
            if isinstance(error, MalformedError) and not told:  # in a field that no rule reads
                findings = sorted([*findings, unreadable(error)])
        else:
            title, outcomes = f"{workload.namespace}/{workload.name}", forecast(workload, waits)
            assumes = assumptions(workload, job.document, documents)
            outlooks.append(Outlook(title, job.document.line, assumes, outcomes))
    return Report(name, findings, outlooks)
