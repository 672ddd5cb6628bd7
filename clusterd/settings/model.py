"""Every setting, with its type and default. meanings.toml says what each is for."""

import ipaddress
import pkgutil
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr
from yarl import URL

from clusterd import codes
from clusterd.access.addresses import is_loopback, read_networks
from clusterd.access.identity import read_accounts, read_namespaces
from clusterd.access.proxy import check_header, read_grants
from clusterd.codes.wording import wording
from clusterd.core.model import config
from clusterd.core.model.config import Limits, NodeCount, RepairMode, Repairs, Rescheduling, Waits
from clusterd.core.model.repairs import Executor, Step
from clusterd.mindcluster.code_rules import BUILT_IN
from clusterd.settings.executors import check_bmc_template, read_command
from clusterd.settings.node_conditions import read_conditions
from clusterd.settings.profiles import PROFILES
from clusterd.times import DAY, seconds_in

_LIMITS = Limits()
# Platforms import the settings, so their folders are listed without importing them.
_FOLDERS = pkgutil.iter_modules([str(Path(__file__).parents[1] / "platforms")])
PLATFORMS = tuple(folder.name for folder in _FOLDERS if folder.ispkg)
_CHOICES = (
    "platform",
    "cleartext",
    "reschedule",
    "repair",
    "rank_tables",
    "log_level",
    "log_format",
)

Cleartext = Literal["open", "pods", "off"]
Port = Annotated[int, Field(ge=0, le=65535)]
Seconds = Annotated[float, Field(ge=0, le=3660 * DAY), BeforeValidator(seconds_in)]
Period = Annotated[float, Field(gt=0, le=3660 * DAY), BeforeValidator(seconds_in)]


def _checked_by(read: Callable[[str], object]) -> AfterValidator:
    def check(text: str) -> str:
        read(text)
        return text

    return AfterValidator(check)


def _object_key(text: str) -> None:
    if not re.fullmatch(r"[a-z0-9-]+/[a-z0-9.-]+", text):
        raise ValueError("it must be NAMESPACE/NAME")


def _is_private(address: str, platform: str) -> bool:
    """A machine of a Slurm cluster has many users."""
    return is_loopback(address) and platform != "slurm"


def _cleartext_at(earlier: dict[str, Any]) -> Cleartext:
    is_private = _is_private(earlier.get("address", "127.0.0.1"), earlier.get("platform", ""))
    return "open" if is_private else "pods"


def _node_count(text: str) -> NodeCount:
    return NodeCount(float(text.rstrip("%")), percent=text.endswith("%"))


class Settings(pydantic.BaseModel, frozen=True, extra="forbid"):
    """The fixed settings. `AllSettings` adds the core's waits and the choice of platforms."""

    platform: str = "none"
    platform_fd: int | None = None  # with `local`, how `clusterd run` starts its own server
    address: str = "127.0.0.1"
    grpc_port: Port = 8899
    http_port: Port = 8080
    database: str = "sqlite:///clusterd.db"
    lease: Annotated[Seconds, Field(ge=1)] = 10
    profile: str = "none"
    heartbeat_period: Period = 30
    journal_max_finished_jobs: int = Field(1000, ge=0, le=10**9)
    journal_min_rotation_period: Seconds = 0
    finished_job_retention: Period = 3600
    succeeded_job_retention: Period = 3600
    incident_retention: Period = 90 * DAY
    pending_reason_period: Period = 30
    job_dir: Path | None = None
    job_dir_shards: int = Field(0, ge=0, le=10_000)
    job_cache_mb: int = Field(1024, ge=0, le=10**9)
    log_level: Literal["debug", "info", "warning", "error", "critical"] = "info"
    log_format: Literal["text", "json"] = "text"
    log_file: Path | None = None
    log_retention: Period = 7 * DAY
    log_max_files: int = Field(30, ge=1)
    liveness_port: Port | None = None
    liveness_cert_file: Path | None = None
    liveness_key_file: Path | None = None
    site_config_dir: Path = Path("/user1/mindx-dl/clusterd")
    image_config_dir: Path = Path("/home/hwMindX")
    slurm_poll_period: Period = 10
    kubernetes_write_rate: float = Field(200, gt=0)
    node_conditions: Annotated[str, _checked_by(read_conditions)] | None = None
    reschedule: Rescheduling = Rescheduling.OFF
    isolation_cap: str = "10%"
    isolation_rate: str | None = None
    isolation_rate_window: Seconds = _LIMITS.rate_window
    probation: Seconds = _LIMITS.probation
    relapse_window: Seconds = _LIMITS.relapse_window
    flap_limit: int = Field(_LIMITS.flap_limit, ge=1, le=20)
    slow_nodes: Literal["report", "move"] = "report"
    repair: RepairMode = RepairMode.OFF
    repair_cap: str = "1%"
    reboot_command: Annotated[str, _checked_by(read_command)] | None = None
    reboot_by_janitor: bool = False
    power_command: Annotated[str, _checked_by(read_command)] | None = None
    redfish_url: Annotated[str, _checked_by(check_bmc_template)] | None = None
    redfish_networks: Annotated[str, _checked_by(read_networks)] | None = None
    redfish_credentials_file: Path | None = None
    redfish_ca_file: Path | None = None
    redfish_verify: bool = True
    ascend_hot_reset: bool = True
    kubeconfig: Path | None = None
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tls_client_ca_file: Path | None = None
    grpc_tls_port: Port = 8898
    http_tls: bool = True
    cleartext: Cleartext = Field(default_factory=_cleartext_at)
    trusted_callers: Annotated[str, _checked_by(read_networks)] | None = None
    report_namespaces: Annotated[str, _checked_by(read_namespaces)] | None = None
    token_secrets_file: Path | None = None
    service_accounts: Annotated[str, _checked_by(read_accounts)] | None = None
    managed_secret: Annotated[str, _checked_by(_object_key)] | None = None
    anonymous_view: bool = False
    proxy_addresses: Annotated[str, _checked_by(read_networks)] | None = None
    proxy_roles: Annotated[str, _checked_by(read_grants)] | None = None
    proxy_user_header: Annotated[str, _checked_by(check_header)] = "X-Forwarded-User"
    proxy_groups_header: Annotated[str, _checked_by(check_header)] = "X-Forwarded-Groups"
    max_connections: int = Field(50_000, ge=1, le=10**7)
    max_connections_per_address: int = Field(512, ge=1, le=10**7)
    call_rate: float = Field(200, ge=1, le=10**6)
    operator_token: SecretStr | None = None
    webhook_url: SecretStr | None = None
    diagnosis_rules_file: Path | None = None
    rank_tables: Literal["off", "v1", "v2"] = "off"
    rank_table_job_parallelism: int = Field(1, ge=1, le=32)
    rank_table_pod_parallelism: int = Field(1, ge=1, le=32)

    @pydantic.field_validator("isolation_cap", "isolation_rate", "repair_cap", mode="before")
    @classmethod
    def _count_or_share(cls, value: object) -> str | None:
        text = str(value).replace(" ", "")
        if value is not None and not re.fullmatch(r"[1-9][0-9]{0,8}|[0-9]{1,3}(\.[0-9]+)?%", text):
            raise ValueError("it must be a number of nodes above 0, or a share such as 10%")
        return None if value is None else text

    @pydantic.field_validator("node_conditions", mode="before")
    @classmethod
    def _bare_off(cls, value: object) -> object:
        return "off" if value is False else value

    @pydantic.field_validator(*_CHOICES, mode="before")
    @classmethod
    def _any_case(cls, value: object) -> object:
        if isinstance(value, bool):  # how YAML reads a bare `on` or `off`
            return "on" if value else "off"
        return value.strip().lower() if isinstance(value, str) else value

    @pydantic.field_validator("profile")
    @classmethod
    def _known_profile(cls, text: str) -> str:
        name = re.sub(r"[_ ]", "-", text.strip().lower())
        if name not in PROFILES:
            raise ValueError(f"there is no profile {text!r}; choose from {', '.join(PROFILES)}")
        return name

    @pydantic.field_validator("database")
    @classmethod
    def _known_database(cls, text: str) -> str:
        scheme, is_url, _ = text.lower().partition("://")
        if is_url and scheme.partition("+")[0] not in ("sqlite", "postgres", "postgresql"):
            raise ValueError("it must be a file, or a sqlite or postgresql URL")
        return text

    @pydantic.field_validator("webhook_url")
    @classmethod
    def _web_address(cls, secret: SecretStr | None) -> SecretStr | None:
        if not (text := secret.get_secret_value().strip() if secret else ""):
            return secret
        with suppress(ValueError):  # its message would show the secret
            url = URL(text)
            if url.scheme in ("http", "https") and url.host and url.port:
                return secret
        raise ValueError("it must be an http or https URL")

    @pydantic.field_validator("address")
    @classmethod
    def _one_address(cls, text: str) -> str:
        address = ipaddress.ip_address(text.strip().strip("[]"))
        if address.is_unspecified or address.is_multicast or str(address) == "255.255.255.255":
            raise ValueError("it must be an address of this pod or machine")
        return str(address)

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.liveness_cert_file is None) != (self.liveness_key_file is None):
            raise ValueError("liveness_cert_file and liveness_key_file go together")
        if (self.tls_cert_file is None) != (self.tls_key_file is None):
            raise ValueError("tls_cert_file and tls_key_file go together")
        if self.tls_cert_file is None and self.tls_client_ca_file:
            raise ValueError("tls_client_ca_file needs tls_cert_file")
        if not (self.tls_cert_file or self.managed_secret) and self.cleartext == "off":
            raise ValueError("with cleartext off and no tls_cert_file, gRPC would have no port")
        if self.managed_secret and self.platform != "kubernetes":
            raise ValueError("managed_secret needs --platform kubernetes")
        if self.operator_token and not self.operator_token.get_secret_value().strip():
            raise ValueError("operator_token is blank")
        if bool(self.proxy_addresses) != bool(self.proxy_roles):
            raise ValueError("proxy_addresses and proxy_roles go together")
        if self.proxy_addresses and self.anonymous_view:
            raise ValueError("choose proxy_addresses or anonymous_view")
        return self

    @pydantic.model_validator(mode="after")
    def _one_executor_a_step(self) -> Self:
        if self.reboot_command and self.reboot_by_janitor:
            raise ValueError("choose reboot_command or reboot_by_janitor")
        if bool(self.redfish_url or self.redfish_networks) != bool(self.redfish_credentials_file):
            raise ValueError("redfish_credentials_file goes with redfish_url or redfish_networks")
        if self.power_command and self.redfish_credentials_file:
            raise ValueError("choose power_command or Redfish")
        if self.redfish_ca_file and not self.redfish_verify:
            raise ValueError("redfish_ca_file has no use without redfish_verify")
        return self

    @property
    def executors(self) -> dict[Step, Executor]:
        """Returns what carries out a step of a repair in the agent's place."""
        given = (
            (self.platform == "slurm", Step.REBOOT, Executor.PLATFORM),
            (self.reboot_command, Step.REBOOT, Executor.COMMAND),
            (self.reboot_by_janitor, Step.REBOOT, Executor.REBOOT_NODE),
            (self.power_command, Step.POWER_CYCLE, Executor.COMMAND),
            (self.redfish_credentials_file, Step.POWER_CYCLE, Executor.REDFISH),
        )
        return {step: executor for value, step, executor in given if value}

    @property
    def waits(self) -> Waits:
        return msgspec.convert(self.model_dump(), Waits)

    @property
    def secrets_file(self) -> Path | None:
        """Returns `token_secrets_file`, or else the file to create. None leaves tokens off."""
        has_roles = self.service_accounts or self.proxy_addresses
        is_private = _is_private(self.address, self.platform)
        if self.token_secrets_file or (is_private and not has_roles):
            return self.token_secrets_file
        return self._data_folder / "clusterd.secrets"

    @property
    def archive_folder(self) -> Path:
        return self.job_dir or self._data_folder / "info"

    @property
    def _data_folder(self) -> Path:
        """Returns the folder of the SQLite file, or else of the log."""
        scheme, is_url, rest = self.database.partition("://")
        if not is_url:
            neighbour = Path(self.database)
        elif scheme.lower().startswith("sqlite"):
            neighbour = Path(rest[1:].partition("?")[0])
        else:
            neighbour = self.log_file or Path()
        return neighbour.parent

    def core_config(self, platform: config.Capabilities = config.NO_PLATFORM) -> config.Config:
        """If jobs have no controller, only we can reschedule them, so `reschedule` is ignored."""
        return config.Config(
            self.waits,
            BUILT_IN,
            self.reschedule if platform.has_controllers else Rescheduling.ON,
            platform=platform,
            wording=wording,
            limits=Limits(
                _node_count(self.isolation_cap),
                _node_count(self.isolation_rate) if self.isolation_rate else None,
                self.isolation_rate_window,
                self.probation,
                self.relapse_window,
                self.flap_limit,
            ),
            slowness=config.Slowness(
                self.slow_nodes == "move",
                codes.slowing("work"),
                codes.slowing("links"),
                frozenset({codes.SLOW_NODE}),
            ),
            repairs=Repairs(
                self.repair, _node_count(self.repair_cap), codes.first_steps(), self.executors
            ),
        )


# These waits follow from the core's own bookkeeping, and no site has a reason to change them.
_FIXED = ("running_distrust", "original_pod_delay")
_DERIVED: dict[str, Any] = {
    wait.name: (Seconds, wait.default)
    for wait in msgspec.structs.fields(Waits)
    if wait.name not in _FIXED
}
_DERIVED["heartbeat_loss"] = Period, Waits().heartbeat_loss
_DERIVED["platform"] = Literal[("none", *PLATFORMS)], "none"
AllSettings = pydantic.create_model("AllSettings", __base__=Settings, **_DERIVED)
# What users may give and are shown.
NAMES = tuple(name for name in AllSettings.model_fields if name != "platform_fd")
