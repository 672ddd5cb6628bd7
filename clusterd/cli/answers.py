"""What `--json` prints, where neither the REST API nor a library defines it.

The field names are public, and every field is always present.
"""

import json
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self

from clusterd.access.identity import Role
from clusterd.lint.findings import Level
from clusterd.lint.report import Outlook
from clusterd.mindcluster.hccl.table import Form
from clusterd.replay.savings import Savings
from clusterd.replay.simulation import Outcome
from clusterd.replay.totals import Totals
from clusterd.times import moment
from clusterd.workloads.variables import Problem

if TYPE_CHECKING:
    from clusterd.store.history import Record


@dataclass
class Copied:
    source: str
    target: str
    rows: int
    message: str


@dataclass
class EnvironmentChecked:
    checked: list[str]
    findings: list[Problem]


@dataclass
class HistoryRecord:
    type: str
    id: int | str
    at: datetime
    job: str | None
    job_name: str | None
    node: str | None
    incident: int | None
    text: str
    data: Any  # the stored record, for `replay`; its fields may change with the stored format

    @classmethod
    def of(cls, found: "Record") -> Self:
        names = found.job or None, found.job_name or None, found.node or None
        data = json.loads(bytes(found.data))
        return cls(found.type, found.id, moment(found.at), *names, found.incident, found.text, data)


@dataclass
class History:
    items: list[HistoryRecord]
    more: bool


@dataclass
class Launched:
    job: str
    status: Literal["succeeded", "failed"]
    reason: str
    generations: int


@dataclass
class LintFinding:
    file: str
    line: int
    rule: int
    level: Level
    cause: str
    fix: str
    message: str


@dataclass(frozen=True, kw_only=True)
class LintedJob(Outlook):
    file: str


@dataclass
class Linted:
    findings: list[LintFinding]
    jobs: list[LintedJob]


@dataclass
class Released:
    faults: list[str]


@dataclass(kw_only=True)
class ReplayedRun(Outcome):
    settings: dict[str, Any]


@dataclass(frozen=True)
class Replayed(Totals):
    nodes: int
    runs: list[ReplayedRun]
    savings: Savings
    assumptions: list[str]


@dataclass
class TableFinding:
    where: str
    message: str


@dataclass
class TableChecked:
    format: Form | None
    ranks: int
    findings: list[TableFinding]


@dataclass
class Link:
    url: str
    expires: datetime | None


@dataclass
class Token:
    role: Role
    name: str
    expires: datetime | None
    token: str
