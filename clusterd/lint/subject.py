"""A job as the rules see it. Unlike a `Workload` it may be wrong, and it keeps its lines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from clusterd.workloads.documents import Field
from clusterd.workloads.kinds.deployment import Deployment
from clusterd.workloads.manifests import Manifest
from clusterd.workloads.model import runs_launcher
from clusterd.workloads.policy import (
    POLICY_ANNOTATIONS,
    PROTECT,
    PROTECTIONS,
    opts_in,
    value_in,
    whole_number,
)
from clusterd.workloads.roles import Role as ParsedRole
from clusterd.workloads.templates import accelerators_of


@dataclass(frozen=True)
class Role:
    """A parsed role, with the fields that it was read from."""

    name: str
    parsed: ParsedRole
    field: Field
    metadata: Field
    pod: Field

    @cached_property
    def containers(self) -> list[Field]:
        return self.pod["containers"].items

    @cached_property
    def asked(self) -> list[tuple[str, Field]]:
        return [pair for one in self.containers for pair in accelerators_of(one).items()]

    @property
    def chips(self) -> int:
        return self.parsed.chips

    @property
    def replicas(self) -> int:
        self.field["replicas"].integer()  # raises, so that no rule counts with a default instead
        return self.parsed.replicas

    @property
    def is_launched(self) -> bool:
        parts = (container[part] for container in self.containers for part in ("command", "args"))
        return runs_launcher(word.text() for part in parts for word in part.items)

    def variables(self, name: str) -> list[Field]:
        entries = (entry for container in self.containers for entry in container["env"].items)
        return [entry for entry in entries if entry["name"].text() == name]

    def ports(self) -> list[Field]:
        return [port for container in self.containers for port in container["ports"].items]

    def config_map_volumes(self) -> Iterator[Field]:
        """Yields the name of each ConfigMap that the role mounts."""
        for volume in self.pod["volumes"].items:
            for source in (volume, *volume["projected"]["sources"].items):
                if source["configMap"].present:
                    yield source["configMap"]["name"]


def namespace_of(document: Field) -> str:
    return document["metadata"]["namespace"].rendered() or "default"


def section_of(key: str) -> str:
    return "annotations" if key in POLICY_ANNOTATIONS else "labels"


@dataclass
class Job:
    manifest: Manifest
    config_maps: Mapping[str, Sequence[Field]]  # those of its file, by name
    bystanders: Sequence[Field]  # the file's ConfigMaps, which are checked with its first job
    grace_over_time: float

    def __post_init__(self) -> None:
        manifest = self.manifest
        self.kind, self.metadata, self.spec = manifest.kind, manifest.metadata, manifest.spec

    @cached_property
    def roles(self) -> list[Role]:
        """The roles in the file's order, so that a rule reports the later of two that disagree."""
        roles = []
        for role in self.manifest.roles:
            field, template = map(self.manifest.field_of, (role.spec, role.template))
            name = role.name or self.manifest.name
            roles.append(Role(name, role, field, template["metadata"], template["spec"]))
        if self.manifest.errors and not (roles and all(role.pod.present for role in roles)):
            raise self.manifest.errors[0]  # the rules would only report what follows from it
        return sorted(roles, key=lambda role: role.field.line)

    @cached_property
    def roles_with_chips(self) -> list[Role]:
        return [role for role in self.roles if role.chips and role.replicas > 0]

    @cached_property
    def pods_with_chips(self) -> int:
        return sum(role.replicas for role in self.roles_with_chips)

    @property
    def uses_mindcluster(self) -> bool:
        """Whether it asks for Ascend chips, or is a job of the sort that MindCluster documents."""
        manifest = self.manifest
        is_labelled = self.kind is Deployment and opts_in(manifest.settings)
        return self.kind.from_mindcluster or is_labelled or manifest.job.wants_ascend()

    @cached_property
    def metadatas(self) -> list[Field]:
        return [self.metadata, *(role.metadata for role in self.roles)]

    def everywhere(self, key: str) -> list[Field]:
        """Returns each place where a setting is written in the section that it is read from."""
        return [found for one in self.metadatas if (found := one[section_of(key)][key]).present]

    def setting(self, key: str) -> Field:
        """Returns the place that the setting's resolved value comes from."""
        if self.manifest.errors:
            self.everywhere(key)  # raises if the parser had to skip a place that may set it
        found = self.manifest.settings.get(key)
        source = self.manifest.field_of(found.source) if found else Field(None, self.metadata.line)
        return source[section_of(key)][key]

    def value(self, key: str) -> str:
        """Returns the resolved value of a setting that is written. Raises for a placeholder."""
        return self.setting(key).rendered() and value_in(self.manifest.settings, key)

    @property
    def is_launched(self) -> bool:
        return all(role.is_launched for role in self.roles)

    @property
    def retries(self) -> int:
        return max(whole_number(self.value("fault-retry-times")) or 0, 0)

    @property
    def reschedules(self) -> bool:
        return self.value("fault-scheduling") in ("grace", "force")

    @property
    def is_acted_on(self) -> bool:
        """Whether a server with `reschedule=all` would delete its faulty pods."""
        if self.manifest.errors:
            return False
        if opts_in(self.manifest.settings):
            return self.reschedules
        return (self.value(PROTECT) or "on").lower() in PROTECTIONS

    def config_map(self, name: str) -> Field | None:
        """Returns the ConfigMap of that name, preferring one in the job's namespace."""
        named = self.config_maps.get(name, ())
        home = namespace_of(self.manifest.document)
        return min(named, key=lambda one: namespace_of(one) != home, default=None)
