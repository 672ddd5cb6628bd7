"""The rules: those that ship, and a site's own."""

import re
import tomllib
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal

import msgspec
import re2

from clusterd import vendors

HEALTHY = "healthy"
UNKNOWN = "unknown"

_LARGEST_FILE = 1024 * 1024
_MATCHER_MEMORY = 32 * 1024 * 1024
_TOKEN = re.compile(r"\\.|\[(?:\\.|[^\]])+\]|\.\*\??")


class RulesError(Exception):
    """The message names the file and the fault."""


class Role(StrEnum):
    """How much a matching line counts, from most to least. See docs/reference/diagnosis.md."""

    CAUSE = "cause"
    EXCEPTION = "exception"
    LINK = "link"
    STOP = "stop"
    SYMPTOM = "symptom"
    ECHO = "echo"
    HINT = "hint"
    VAGUE = "vague"
    ENDING = "ending"
    SIGN = "sign"


class Possibility(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    cause: str
    applies_when: str
    remedy: str


class Cause(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    blames: Literal["infrastructure", "user", "undetermined", "none"]
    summary: str
    remedies: tuple[str, ...] = ()
    possibilities: tuple[Possibility, ...] = ()
    stopgap: str = ""


Patterns = str | tuple[str, ...]


class RuleText(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    match: Patterns
    cause: str = UNKNOWN
    role: Role = Role.CAUSE
    unless: Patterns = ()
    above: Patterns = ()
    unless_above: Patterns = ()
    cleared_by: str = "progress"
    summary: str = ""
    remedies: tuple[str, ...] = ()


class Rule:
    def __init__(self, name: str, text: RuleText) -> None:
        self.name, self.text = name, text
        self.role, self.cause = text.role, text.cause
        self.prefilter = _compile(text.match)  # fits all that `match` fits, and is quicker
        self.match = _compile(tuple(map(_bounded, _listed(text.match))))
        self.unless = _compile(text.unless)
        self.above = _compile(text.above)
        self.unless_above = _compile(text.unless_above)
        if self.match is None or self.match.search(b""):
            raise ValueError("`match` fits every line")


class Rules:
    """The compiled rules. Threads may share them."""

    def __init__(self, rules: Sequence[Rule], causes: dict[str, Cause], harmless: Any) -> None:
        self.causes = causes
        self.harmless = harmless
        self._rules = sorted(rules, key=lambda rule: list(Role).index(rule.role))
        self.precedence = {rule: index for index, rule in enumerate(self._rules)}
        self._all = re2.Set.SearchSet(_options(_MATCHER_MEMORY))
        for rule in self._rules:
            self._all.Add(rule.prefilter.pattern)
        self._all.Compile()

    def found_in(self, text: bytes) -> list[Rule]:
        """Returns the rules that may match, in one pass over the text."""
        return [self._rules[index] for index in sorted(self._all.Match(text) or ())]


def load_rules(site: Path | None = None) -> Rules:
    """A site's rules come before ours, and replace those of the same name."""
    if site is None:
        return _assemble({})
    try:
        with site.open("rb") as file:
            data = file.read(_LARGEST_FILE + 1)
        if len(data) > _LARGEST_FILE:
            raise ValueError("it is larger than 1 MiB")
        return _assemble(tomllib.loads(data.decode("utf-8-sig", "replace")))
    except (OSError, ValueError, RecursionError, re2.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise RulesError(f"cannot use the rules in {site}: {cause}") from None


class _File(msgspec.Struct, forbid_unknown_fields=True):
    harmless: Patterns = ()
    cause: dict[str, dict[str, Any]] = {}
    rule: dict[str, dict[str, Any]] = {}


def _shipped() -> _File:
    shared = (Path(__file__).with_name(name) for name in ("causes.toml", "rules.toml"))
    ours = msgspec.toml.decode(b"\n".join(path.read_bytes() for path in shared), type=_File)
    order = list(ours.rule)
    for path in vendors.files("diagnosis.toml"):
        theirs = msgspec.toml.decode(path.read_bytes(), type=_File)
        for name, fields in reversed(theirs.rule.items()):
            order.insert(order.index(fields.pop("after")) + 1 if "after" in fields else 0, name)
        ours.harmless = _listed(ours.harmless) + _listed(theirs.harmless)
        ours.cause |= theirs.cause
        ours.rule |= theirs.rule
    ours.rule = {name: ours.rule[name] for name in order}
    return ours


def _assemble(site_data: dict[str, Any]) -> Rules:
    site = msgspec.convert(site_data, _File)
    ours = _shipped()
    causes, rules = {}, []
    subject = "harmless"
    try:
        harmless = _compile(_listed(ours.harmless) + _listed(site.harmless))
        for name in ours.cause | site.cause:
            subject = f"cause {name}"
            fields = ours.cause.get(name, {}) | site.cause.get(name, {})
            causes[name] = msgspec.convert(fields, Cause)
        listed = site.rule | {name: r for name, r in ours.rule.items() if name not in site.rule}
        signs = [name for name, fields in listed.items() if fields.get("role") == Role.SIGN]
        for name, fields in listed.items():
            subject = f"rule {name}"
            text = msgspec.convert(fields, RuleText)
            if text.cause == HEALTHY:
                raise ValueError("list harmless lines under `harmless`")
            if text.cause not in causes:
                raise ValueError(f"its cause {text.cause!r} is none of {', '.join(causes)}")
            if text.cleared_by not in signs:
                raise ValueError(f"`cleared_by` is none of {', '.join(signs)}")
            rules.append(Rule(name, text))
    except (ValueError, msgspec.ValidationError) as error:
        raise ValueError(f"{subject}: {error}") from None
    return Rules(rules, causes, harmless)


def _listed(patterns: Patterns) -> tuple[str, ...]:
    return (patterns,) if isinstance(patterns, str) else patterns


def _bounded(pattern: str) -> str:
    """Limits `.*`, which would join distant lines in a log that has lost its line breaks."""
    gap = r"[^\r\n]{0,250}?"
    return _TOKEN.sub(lambda token: gap if token[0].startswith(".") else token[0], pattern)


def _options(memory: int = 2 * 1024 * 1024) -> Any:
    options = re2.Options()
    options.encoding = re2.Options.Encoding.LATIN1  # `.` is one byte, even of a cut character
    options.case_sensitive = False
    options.never_capture = True
    options.log_errors = False
    options.max_mem = memory
    return options


def _compile(patterns: Patterns) -> Any:
    if not _listed(patterns):
        return None
    either = "|".join(f"(?m:{pattern})" for pattern in _listed(patterns))
    try:
        return re2.compile(either.encode(), _options())
    except re2.error as error:
        cause = error.args[0]
        cause = cause.decode(errors="replace") if isinstance(cause, bytes) else cause
        raise ValueError(f"bad RE2 pattern: {cause}") from None
