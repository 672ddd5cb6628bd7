"""Fills a workload kind's struct from a manifest, and remembers where each part came from."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import inspect

from clusterd.workloads.documents import Field, ManifestError, either, read_documents
from clusterd.workloads.kinds import KINDS, JobObject
from clusterd.workloads.kinds.ascend_job import LEADERS, AscendJob
from clusterd.workloads.kinds.train_job import TrainJob
from clusterd.workloads.model import Restart, RunnableRole, Workload
from clusterd.workloads.policy import (
    LEAST_PODS,
    NOTHING,
    Layer,
    opts_in,
    resolve_policy,
    value_in,
    whole_number,
)
from clusterd.workloads.roles import Role, template_settings
from clusterd.workloads.runtimes import with_runtime
from clusterd.workloads.templates import (
    MAX_REPLICAS,
    ConfigMaps,
    read_annotations,
    read_choice,
    read_labels,
    read_name,
    read_role,
)

KNOWN_KINDS = either(sorted({kind.resource.kind for kind in KINDS}))
DEFAULT_LEADER_PORT = 2222

_type_of = cache(inspect.type_info)


class Manifest:
    """One job of a file, parsed into the same struct that the server decodes.

    A field that cannot be read keeps its default and adds to `errors`, so that lint can go on.
    """

    def __init__(self, kind: type[JobObject], document: Field, file: Sequence[Field]) -> None:
        self.errors: list[ManifestError] = []
        if kind is TrainJob:
            try:
                document = with_runtime(document, file)
            except ManifestError as error:
                self.errors.append(error)
        self.kind, self.document = kind, document
        self.metadata, self.spec = document["metadata"], document["spec"]
        self._fields: dict[int, tuple[object, Field]] = {}  # by the id of the struct, kept alive
        self.job: JobObject = self._read(_type_of(kind), document)
        self.roles = self.job.roles()
        self.settings = self.job.settings(template_settings(self.roles))

    def field_of(self, struct: object, absent: Field | None = None) -> Field:
        """Returns the place of one of the job's structs, or `absent` if the file lacks it."""
        return self._fields.get(id(struct), (None, absent or Field(None, self.document.line)))[1]

    @property
    def name(self) -> str:
        prefix = self.metadata["generateName"].rendered()
        return read_name(self.metadata["name"], prefix.rstrip("-"))

    @property
    def framework(self) -> str:
        """Only an AscendJob must carry the label. Other jobs often use a variable, or `app`."""
        pods = (self.field_of(role.template)["spec"] for role in self.roles)
        env = (
            entry for pod in pods for one in pod["containers"].items for entry in one["env"].items
        )
        hints = [self.job.framework, value_in(self.settings, "framework")]
        hints += [entry["value"].text() for entry in env if entry["name"].text() == "framework"]
        hints += [value_in(self.settings, "app")]
        names = ("tensorflow" if hint.lower() == "tf" else hint.lower() for hint in hints)
        return next((name for name in names if name in LEADERS), "")

    def restart_policy(self, role: Role) -> Field:
        if self.job.restart_policy_is_on_role:
            return self.field_of(role.spec)["restartPolicy"]
        return self.field_of(role.template)["spec"]["restartPolicy"]

    def _read(self, kind: inspect.Type, field: Field) -> Any:
        """Reads a field as the type that its struct declares, so `3` and `"3"` are the same."""
        match kind:
            case inspect.UnionType(types=(first, *_)):  # `X | None`
                return self._read(first, field)
            case inspect.StructType():
                struct = kind.cls(**dict(self._members(kind, field)))
                self._fields[id(struct)] = struct, field
                return struct
            case inspect.DictType(value_type=inspect.StrType() | inspect.AnyType()):
                return {key: one.spelling for key, one in field.entries.items()}
            case inspect.DictType():
                return {key: self._read(kind.value_type, one) for key, one in field.entries.items()}
            case inspect.VarTupleType() | inspect.ListType():
                return tuple(self._read(kind.item_type, one) for one in field.items)
            case inspect.AnyType():
                return field.spelling
            case inspect.IntType():
                return field.integer()
        return field.flag() if isinstance(kind, inspect.BoolType) else field.rendered()

    def _members(self, kind: inspect.StructType, field: Field) -> Iterable[tuple[str, Any]]:
        for member in kind.fields:
            nowhere = Field(None, field.line)
            try:
                # A saved job's status is left out, since it describes an earlier run.
                is_status = member.name == "status" and kind.cls is self.kind
                found = nowhere if is_status else field[member.encode_name]
                if found.present or isinstance(member.type, inspect.StructType):
                    yield member.name, self._read(member.type, found)
            except ManifestError as error:
                self.errors.append(error)
                if isinstance(member.type, inspect.StructType):
                    yield member.name, self._read(member.type, nowhere)

    def workload(self, neighbours: Iterable[Field] = (), defaults: Layer = NOTHING) -> Workload:
        """Raises `ManifestError` if the job cannot run.

        `neighbours` may hold its ConfigMaps, and `defaults` are the cluster's settings.
        """
        job, metadata, spec = self.job, self.metadata, self.spec
        if self.errors:
            raise self.errors[0]
        read_labels(metadata), read_annotations(metadata)  # these raise for a placeholder
        if isinstance(job, AscendJob):
            read_choice(metadata["labels"]["framework"], list(LEADERS), "")
            read_choice(spec["successPolicy"], ["AllWorkers", ""], "")
        for struct, key, cause, _ in job.validation_errors():
            raise ManifestError(cause, self.field_of(struct).at(key).line)
        maps = {
            one["metadata"]["name"].text(): one["data"]
            for one in neighbours
            if one["kind"].text() == "ConfigMap"
        }
        roles = [one for role in self.roles if (one := self._runnable(role, maps)).replicas]
        if not roles:
            raise spec.error("describes no pods")
        ports = (container.ports.get("ascendjob-port") for container in roles[0].containers)
        settings, least = resolve_policy(defaults, self.settings), self._least_pods(roles)
        has_group, chips = self._has_group(roles), max(role.chips for role in self.roles)
        return Workload(
            job=job,
            namespace=read_name(metadata["namespace"], "default"),
            name=self.name,
            settings=settings,
            policy=job.policy(settings, chips, has_group and least > 1),
            framework=self.framework,
            roles=tuple(roles),
            pods_needed=job.pods_needed(least, has_group),
            leader_port=next(filter(None, ports), DEFAULT_LEADER_PORT),
        )

    def _runnable(self, role: Role, maps: ConfigMaps) -> RunnableRole:
        declared, choices = self.field_of(role.spec), self.job.restart_policies
        default = self.job.default_restart_policy(role)
        if not 0 <= role.replicas <= MAX_REPLICAS:
            limit = f"must be from 0 to {MAX_REPLICAS:,}, not {role.replicas}"
            raise declared["replicas"].error(limit)
        read_name(declared["name"], role.name or self.name)
        if role is not next(one for one in self.roles if one.name == role.name):
            raise declared["name"].error(f"repeats {role.name!r}")
        restart = Restart(read_choice(self.restart_policy(role), list(choices), default))
        return read_role(role, self.field_of(role.template), restart, maps)

    def _has_group(self, roles: list[RunnableRole]) -> bool:
        schedulers = (self.field_of(role.template)["spec"]["schedulerName"] for role in roles)
        return self.job.from_mindcluster or any(one.text() == "volcano" for one in schedulers)

    def _least_pods(self, roles: list[RunnableRole]) -> int:
        """Returns how many pods its annotations, or the PodGroup that it would get, ask for."""
        job, gang = self.job, self.job.gang()
        asked = [whole_number(role.annotations.get(LEAST_PODS)) or 0 for role in roles]
        if self._has_group(roles):
            asked.append((gang.min_available or job.size()) if gang else 1)
        return max(asked)


def manifests_in(documents: Sequence[Field]) -> list[Manifest]:
    """Parses each document that is a job. The API group tells apart two kinds of one name."""
    found = []
    for document in documents:
        name = document["kind"].rendered().lower()
        kinds = [kind for kind in KINDS if kind.resource.kind.lower() == name]
        if len(kinds) > 1:
            group = document["apiVersion"].rendered().partition("/")[0]
            kinds = [kind for kind in kinds if kind.resource.group == group]
        found += [Manifest(kind, document, documents) for kind in kinds]
    return found


def load_workload(path: Path) -> Workload:
    """Reads the one job in a file. Raises `ManifestError`."""
    return workload_in(read_documents(path))


def workload_in(documents: list[Field]) -> Workload:
    jobs = manifests_in(documents)
    # A file may also hold helpers, such as a database or a Job that fetches data.
    jobs = [
        one
        for one in jobs
        if one.job.from_mindcluster or opts_in(one.settings) or any(r.chips for r in one.roles)
    ] or jobs
    if len(jobs) > 1:
        first, second = (one.document.line for one in jobs[:2])
        cause = f"a second job (the first is on line {first}); keep one job to a file"
        raise ManifestError(cause, second)
    if not jobs:
        kinds = dict.fromkeys(
            f"{one['apiVersion'].text()} {one['kind'].text('(no kind)')}".strip()
            for one in documents
        )
        found = f", only {', '.join(kinds)[:200]}" if kinds else ""
        raise ManifestError(f"holds no {KNOWN_KINDS}{found}")
    return jobs[0].workload(documents)
