"""A job as the rules see it: unlike a `Workload`, it may be wrong, and it keeps its lines."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from clusterd.workloads.documents import Field
from clusterd.workloads.kinds import ManifestJob
from clusterd.workloads.model import runs_launcher
from clusterd.workloads.policy import CODE_FILTER, LEVEL_FILTER, whole_number
from clusterd.workloads.templates import read_name

SCHEDULE_POLICY = "huawei.com/schedule_policy"
POLICY_LABELS = (
    "fault-scheduling",
    "fault-retry-times",
    "pod-rescheduling",
    "process-recover-enable",
    "subHealthyStrategy",
    "tor-affinity",
)
POLICY_ANNOTATIONS = (
    "recover-strategy",
    "wait-reschedule-timeout",
    "huawei.com/recover_policy_path",
    "ProcessRecoverStrategy",
    CODE_FILTER,
    LEVEL_FILTER,
    "sp-block",
    "ra-block",
    SCHEDULE_POLICY,
)
NPU = re.compile(r"huawei\.com/(Ascend|npu).*")


def quantity(field: Field) -> int | None:
    """None unless it is a whole number of devices."""
    number = re.fullmatch(r"\+?([0-9]{1,9})(\.0*|000m)?", field.rendered())
    return int(number[1]) if number else None


def asked_of(container: Field) -> dict[str, Field]:
    """The kinds of device that it asks for, with their amounts."""
    resources = container["resources"]
    return {
        name: amount
        for name, amount in (resources["requests"].entries | resources["limits"].entries).items()
        if (NPU.fullmatch(name) or name.endswith("/gpu")) and quantity(amount) != 0
    }


@dataclass(frozen=True)
class Role:
    name: str
    field: Field  # holds `replicas` and `template`

    @property
    def metadata(self) -> Field:
        return self.field["template"]["metadata"]

    @property
    def pod(self) -> Field:
        return self.field["template"]["spec"]

    @property
    def replicas(self) -> int:
        count = self.field["replicas"].integer()
        return 1 if count is None else count

    @cached_property
    def containers(self) -> list[Field]:
        return self.pod["containers"].items

    @cached_property
    def asked(self) -> list[tuple[str, Field]]:
        return [pair for container in self.containers for pair in asked_of(container).items()]

    @property
    def chips(self) -> int:
        return sum(quantity(amount) or 0 for _, amount in self.asked)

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
        """The name of each ConfigMap that it mounts."""
        for volume in self.pod["volumes"].items:
            for source in (volume, *volume["projected"]["sources"].items):
                if source["configMap"].present:
                    yield source["configMap"]["name"]


def namespace_of(document: Field) -> str:
    return document["metadata"]["namespace"].rendered() or "default"


@dataclass(frozen=True)
class Job:
    kind: type[ManifestJob]
    document: Field
    config_maps: Mapping[str, Sequence[Field]]  # those of its file, by name
    bystanders: Sequence[Field]  # ConfigMaps to check on this job's turn, whosever they are
    grace_over_time: float

    @property
    def metadata(self) -> Field:
        return self.document["metadata"]

    @property
    def spec(self) -> Field:
        return self.document["spec"]

    @property
    def name(self) -> str:
        return read_name(
            self.metadata["name"], self.metadata["generateName"].rendered().rstrip("-")
        )

    @cached_property
    def roles(self) -> list[Role]:
        roles = self.kind.roles_in(self.spec)
        return [Role(self.name if self.kind.is_service else name, field) for name, field in roles]

    @cached_property
    def roles_with_chips(self) -> list[Role]:
        return [role for role in self.roles if role.chips and role.replicas > 0]

    @cached_property
    def pods_with_chips(self) -> int:
        return sum(role.replicas for role in self.roles_with_chips)

    @property
    def total_chips(self) -> int:
        return sum(role.replicas * role.chips for role in self.roles_with_chips)

    @cached_property
    def metadatas(self) -> list[Field]:
        """The first that names a key counts."""
        pods = [role.metadata for role in self.roles]
        return [*pods, self.metadata] if self.kind.is_only_an_owner else [self.metadata, *pods]

    def everywhere(self, key: str) -> list[Field]:
        """Each place where a label or annotation is set, and is of the sort that is read."""
        section = "annotations" if key in POLICY_ANNOTATIONS else "labels"
        return [found for one in self.metadatas if (found := one[section][key]).present]

    def setting(self, key: str) -> Field:
        if key not in self._settings:
            self._settings[key] = next(iter(self.everywhere(key)), Field(None, self.metadata.line))
        return self._settings[key]

    @cached_property
    def _settings(self) -> dict[str, Field]:
        return {}

    def value(self, key: str) -> str:
        return self.setting(key).rendered()

    @property
    def is_launched(self) -> bool:
        return all(role.is_launched for role in self.roles)

    @property
    def retries(self) -> int:
        return max(whole_number(self.value("fault-retry-times")) or 0, 0)

    @property
    def reschedules(self) -> bool:
        return self.value("fault-scheduling") in ("grace", "force")

    @cached_property
    def framework(self) -> str:
        """Only an AscendJob must carry the label. The others use a variable, or `app`."""
        variables = (one["value"].text() for r in self.roles for one in r.variables("framework"))
        for hint in (self.value("framework"), *variables, self.value("app")):
            name = "tensorflow" if hint.lower() == "tf" else hint.lower()
            if name in ("pytorch", "mindspore", "tensorflow"):
                return name
        return ""

    def restart_policy(self, role: Role) -> tuple[Field, str]:
        field = self.kind.restart_in(role.field)
        return field, field.rendered() or self.kind.default_restart

    def config_map(self, name: str) -> Field | None:
        """The one in the job's namespace, if several have the name."""
        named = self.config_maps.get(name, ())
        home = namespace_of(self.document)
        return min(named, key=lambda one: namespace_of(one) != home, default=None)
