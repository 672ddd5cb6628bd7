"""What all Kubernetes objects share. The decoder skips the fields that are not named here."""

from dataclasses import dataclass
from urllib.parse import quote

from msgspec import Struct

from clusterd.bounds import clean_name, clean_text
from clusterd.sharing import shared_name

DISRUPTION_TARGET = "DisruptionTarget"

_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"


@dataclass(frozen=True)
class Resource:
    kind: str
    prefix: str
    plural: str

    @property
    def group(self) -> str:
        return self.prefix.split("/")[2] if self.prefix.startswith("/apis/") else ""

    def path(self, namespace: str = "", name: str = "") -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        return f"{self.prefix}{scope}/{self.plural}/{quote(name, safe='')}".rstrip("/")


class Slim(Struct, rename="camel", gc=False):
    """Part of a Kubernetes object, with camelCase keys. Listeners share it, so never change it."""


class Owner(Slim):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None

    def __post_init__(self) -> None:
        # The API server takes any text for these.
        self.kind, self.name, self.uid = map(clean_name, (self.kind, self.name, self.uid))


class Meta(Slim):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: int | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Owner, ...] = ()

    def __post_init__(self) -> None:
        # Labels repeat across thousands of objects.
        self.labels = {shared_name(key): shared_name(value) for key, value in self.labels.items()}
        self.annotations = {
            shared_name(key): text for key, text in self.annotations.items() if key != _LAST_APPLIED
        }

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> Owner | None:
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class Object(Slim):
    metadata: Meta


class Condition(Slim):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""

    def __post_init__(self) -> None:
        self.reason, self.message = clean_text(self.reason), clean_text(self.message)
