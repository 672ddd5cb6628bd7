"""Reads a job's manifest into a `Workload`. What differs by kind is in `kinds`."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from clusterd.core.model.policy import Success
from clusterd.workloads.documents import Field, ManifestError, either, read_documents
from clusterd.workloads.kinds import MANIFEST_KINDS, ManifestJob
from clusterd.workloads.model import LEADERS, Role, Workload
from clusterd.workloads.policy import parse_policy
from clusterd.workloads.templates import read_annotations, read_labels, read_name

KNOWN_KINDS = either([kind.title() for kind in MANIFEST_KINDS])
DEFAULT_LEADER_PORT = 2222


def load_workload(path: Path) -> Workload:
    """The one job in a file. Raises `ManifestError`."""
    return workload_in(read_documents(path))


def workload_in(documents: list[Field]) -> Workload:
    jobs = [document for document in documents if kind_of(document)]
    if len(jobs) > 1:
        raise ManifestError(
            f"a second job (the first is on line {jobs[0].line}); keep one job to a file",
            jobs[1].line,
        )
    if not jobs:
        kinds = dict.fromkeys(
            f"{one['apiVersion'].text()} {one['kind'].text('(no kind)')}".strip()
            for one in documents
        )
        found = f", only {', '.join(kinds)[:200]}" if kinds else ""
        raise ManifestError(f"holds no {KNOWN_KINDS}{found}")
    return read_workload(jobs[0], documents)


def kind_of(document: Field) -> type[ManifestJob] | None:
    return next((kind for kind in MANIFEST_KINDS if kind.describes(document)), None)


def read_workload(job: Field, neighbours: Iterable[Field] = ()) -> Workload:
    """`neighbours` are the file's objects, whose ConfigMaps may supply variables."""
    kind = kind_of(job)
    if kind is None:
        raise job["kind"].error(f"must be {KNOWN_KINDS}")
    metadata, spec = job["metadata"], job["spec"]
    name = read_name(metadata["name"], metadata["generateName"].rendered().rstrip("-"))
    config_maps = {
        one["metadata"]["name"].text(): one["data"]
        for one in neighbours
        if one["kind"].text() == "ConfigMap"
    }
    roles = [role for role in kind.read_roles(job, config_maps) if role.replicas]
    if not roles:
        raise spec.error("describes no pods")

    # The first to name a key wins: what a PodGroup is made from, then the other.
    sources = [(role.labels, role.annotations) for role in roles]
    own = (read_labels(metadata), read_annotations(metadata))
    sources.insert(len(sources) if kind.is_only_an_owner else 0, own)
    labels = {key: value for found, _ in reversed(sources) for key, value in found.items()}
    annotations = {key: value for _, found in reversed(sources) for key, value in found.items()}

    policy = parse_policy(
        labels,
        annotations,
        limit=kind.restart_limit_in(spec),
        chips_per_pod=max(role.chips for role in roles),
        strategy_turns_on=kind.strategy_turns_on,
    )
    policy = replace(
        policy,
        framework=_framework(labels, roles),
        restart_limit_name=kind.limit_name,
        success=Success.NEVER if kind.is_service else policy.success,
    )
    ports = (container.ports.get("ascendjob-port") for container in roles[0].containers)
    return Workload(
        kind=kind,
        namespace=read_name(metadata["namespace"], "default"),
        name=name,
        labels=labels,
        annotations=annotations,
        policy=kind.with_controller(policy, spec),
        roles=tuple(roles),
        leader_port=next(filter(None, ports), DEFAULT_LEADER_PORT),
    )


def _framework(labels: dict[str, str], roles: list[Role]) -> str:
    """Only an AscendJob must carry the label. The other kinds often use a variable, or `app`."""
    variables = (
        variable.value
        for role in roles
        for container in role.containers
        for variable in container.variables
        if variable.name == "framework"
    )
    hints = [labels.get("framework", ""), *variables, labels.get("app", "")]
    return next((hint.lower() for hint in hints if hint.lower() in LEADERS), "")
