"""Starts the server in a pod that still has MindCluster ClusterD's command line.

HCCL-Controller's flags may go with it, and have the server do that program's work too.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

_SWITCHES = ("useProxy", "enable-healthz", "version", "h")
_NUMBERS = {
    "logLevel": range(-1, 4),
    "maxAge": range(7, 701),
    "maxBackups": range(1, 181),
    "healthz-address": range(1025, 65536),
    "jobParallelism": range(1, 33),
    "podParallelism": range(1, 33),
}
_FILES = ("logFile", "tls-cert-file", "tls-private-key-file")
_CONTROLLER_FLAGS = {"json", "jobParallelism", "podParallelism", "kubeConfig"}
_CONTROLLER_BACKUPS = 30
FLAGS = {*_SWITCHES, *_NUMBERS, *_FILES, *_CONTROLLER_FLAGS}
_TRUE, _FALSE = ("1", "t", "true"), ("0", "f", "false")
_LOG_LEVELS = {"-1": "debug", "0": "info", "1": "warning", "2": "error", "3": "critical"}
_POD_VARIABLES = ("KUBERNETES_SERVICE_HOST", "POD_IP")

_LOG_FILE = "/var/log/mindx-dl/clusterd/clusterd.log"
_SITE_FOLDER = "/user1/mindx-dl/clusterd"
_HEALTH_PORT = "11251"
_DATABASE = "clusterd.db"


class FlagError(Exception):
    """The message is for the user."""


def translate(arguments: Sequence[str], environ: Mapping[str, str], interactive: bool) -> list[str]:
    """Translates MindCluster's flags into our command line. Other arguments pass through."""
    in_pod = [bool(environ.get(name)) for name in _POD_VARIABLES]
    if arguments:
        if _name(arguments[0]) not in FLAGS or _is_our_json_flag(arguments):
            return list(arguments)
    elif interactive or not all(in_pod):  # someone at a shell wants the help
        return []
    flags = dict(_parse(arguments))
    if flags.get("version"):
        return ["--version"]
    if flags.get("h"):
        return ["--help"]
    if not (any(in_pod) or flags.get("kubeConfig")):
        raise FlagError(
            "MindCluster's flags start the server only in a pod;"
            " elsewhere, run `clusterd serve --platform kubernetes`"
        )
    settings = (("--set", f"{name}={value}") for name, value in _settings(flags, environ).items())
    return ["serve", "--platform", "kubernetes", *(word for pair in settings for word in pair)]


def _is_our_json_flag(arguments: Sequence[str]) -> bool:
    """Tells our misplaced `--json`, as in `clusterd --json status`, from HCCL-Controller's."""
    return arguments[0] == "--json" and not (arguments[1:] and arguments[1] in ("v1", "v2"))


def _name(argument: str) -> str:
    dashes = len(argument) - len(argument.lstrip("-"))
    return argument[dashes:].partition("=")[0] if dashes in (1, 2) else ""


def _parse(arguments: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Parses flags as Go's `flag` package does. A switch that is off has the value ""."""
    rest = iter(arguments)
    for argument in rest:
        name, (_, equals, value) = _name(argument), argument.partition("=")
        if name not in FLAGS:
            raise FlagError(
                f"{argument!r} is not one of MindCluster's flags, and cannot go with them"
            )
        if name in _SWITCHES:
            if equals and value.lower() not in _TRUE + _FALSE:
                raise FlagError(f"-{name} is true or false, not {value!r}")
            yield name, "" if value.lower() in _FALSE else "true"
            continue
        given = value if equals else next(rest, None)
        if given is None:
            raise FlagError(f"-{name} needs a value")
        yield name, _number(name, given) if name in _NUMBERS else given


def _number(name: str, text: str) -> str:
    allowed = _NUMBERS[name]
    try:
        if int(text) in allowed:
            return str(int(text))
    except ValueError:
        pass
    raise FlagError(f"-{name} is a number from {allowed[0]} to {allowed[-1]}, not {text!r}")


def _settings(flags: dict[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    """Maps flags to settings. A flag outranks a variable, which outranks MindCluster's default."""
    certificate, key = flags.get("tls-cert-file", ""), flags.get("tls-private-key-file", "")
    if bool(certificate) != bool(key):
        raise FlagError("-tls-cert-file and -tls-private-key-file go together")
    log_file = flags.get("logFile") or environ.get("CLUSTERD_LOG_FILE") or _LOG_FILE
    settings = {
        "log_file": log_file,
        "log_level": _LOG_LEVELS.get(flags.get("logLevel", ""), ""),
        "log_retention": f"{flags['maxAge']}d" if "maxAge" in flags else "",
        "log_max_files": flags.get("maxBackups", ""),
        "address": "127.0.0.1" if flags.get("useProxy") else "",
    }
    if flags.get("enable-healthz"):
        settings["liveness_port"] = flags.get("healthz-address", _HEALTH_PORT)
        settings |= {"liveness_cert_file": certificate, "liveness_key_file": key}
    if flags.keys() & _CONTROLLER_FLAGS:
        settings |= _controller_settings(flags, environ)
    if not environ.get("CLUSTERD_DATABASE"):
        site = Path(environ.get("CLUSTERD_SITE_CONFIG_DIR") or _SITE_FOLDER)
        settings["database"] = f"sqlite:///{_database_path(site, Path(log_file).absolute().parent)}"
    return {name: value for name, value in settings.items() if value}


def _controller_settings(flags: dict[str, str], environ: Mapping[str, str]) -> dict[str, str]:
    if flags.get("json", "v2") not in ("v1", "v2"):
        raise FlagError(f"-json is v1 or v2, not {flags['json']!r}")
    if int(backups := flags.get("maxBackups", "1")) > _CONTROLLER_BACKUPS:
        limit = f"from 1 to {_CONTROLLER_BACKUPS} beside HCCL-Controller's flags"
        raise FlagError(f"-maxBackups is a number {limit}, not {backups!r}")
    return {
        "rank_tables": flags.get("json") or environ.get("CLUSTERD_RANK_TABLES") or "v2",
        "rank_table_job_parallelism": flags.get("jobParallelism", ""),
        "rank_table_pod_parallelism": flags.get("podParallelism", ""),
        "kubeconfig": flags.get("kubeConfig", ""),
    }


def _database_path(site: Path, logs: Path) -> Path:
    """Chooses one of two host folders for the database, since the pod's root is read-only."""
    # A database that is already beside the log is not left behind when `site` becomes writable.
    left_by_log = os.access(logs / _DATABASE, os.W_OK) and not os.access(site / _DATABASE, os.W_OK)
    if not left_by_log and os.access(site, os.W_OK | os.X_OK):
        return site / _DATABASE
    try:
        logs.mkdir(parents=True, exist_ok=True)
        if os.access(logs, os.W_OK | os.X_OK):
            return logs / _DATABASE
    except OSError:
        pass
    raise FlagError(
        f"there is no place for the database: neither {site} nor {logs} is writable."
        " Mount a volume at one of them, or set CLUSTERD_DATABASE"
    )
