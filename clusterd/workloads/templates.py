"""Reads the parts of a pod template that only `env`, `run` and lint need."""

import re
from collections.abc import Iterator, Mapping

from msgspec.structs import astuple

from clusterd.workloads.documents import Field, MalformedError
from clusterd.workloads.model import Container, Restart, RunnableRole, Variable
from clusterd.workloads.policy import POLICY_ANNOTATIONS, quantity
from clusterd.workloads.roles import MAX_CHIPS, Role, vendor_of

MAX_REPLICAS = 20_000
DEFAULT_GRACE_PERIOD = 30

ConfigMaps = Mapping[str, Field]  # the `data` of each, by name

_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}")


def read_name(field: Field, default: str = "") -> str:
    name = field.rendered() or default
    if not name:
        raise field.error("is missing")
    if not _NAME.fullmatch(name):
        raise field.error(f"must be letters, digits, '.' and '-', not {name[:40]!r}")
    return name


def read_labels(metadata: Field) -> dict[str, str]:
    return {key: value.rendered() for key, value in metadata["labels"].entries.items()}


def read_annotations(metadata: Field) -> dict[str, str]:
    return {
        key: value.rendered() if key in POLICY_ANNOTATIONS else value.text()
        for key, value in metadata["annotations"].entries.items()
    }


def read_count(field: Field, default: int, most: int) -> int:
    count = field.integer()
    if count is not None and not 0 <= count <= most:
        raise field.error(f"must be from 0 to {most:,}, not {count}")
    return default if count is None else count


def read_choice(field: Field, choices: list[str], default: str) -> str:
    text = field.rendered() or default
    for choice in choices:
        if choice.lower() == text.lower():
            return choice
    found = f"not {text[:40]!r}" if text else "but is missing"
    raise field.error(f"must be {' or '.join(repr(str(one)) for one in choices)}, {found}")


def accelerators_of(container: Field) -> dict[str, Field]:
    """Returns the accelerators that a container asks for, with the field that has each amount."""
    resources = container["resources"]
    asked = resources["requests"].entries | resources["limits"].entries
    return {name: at for name, at in asked.items() if vendor_of(name) and quantity(at.text()) != 0}


def read_role(role: Role, template: Field, restart: Restart, maps: ConfigMaps) -> RunnableRole:
    metadata, spec = template["metadata"], template["spec"]
    if not spec["containers"].items:
        raise spec["containers"].error("is missing or empty")
    return RunnableRole(
        *astuple(role),
        restart=restart,
        grace_period=read_count(
            spec["terminationGracePeriodSeconds"], DEFAULT_GRACE_PERIOD, most=2**31
        ),
        host_network=spec["hostNetwork"].flag(),
        labels=read_labels(metadata),
        annotations=read_annotations(metadata),
        containers=tuple(_container(one, maps) for one in spec["containers"].items),
        init_containers=tuple(read_name(one["name"]) for one in spec["initContainers"].items),
    )


def _container(container: Field, config_maps: ConfigMaps) -> Container:
    chips = [
        name for name, at in accelerators_of(container).items() if read_count(at, 0, MAX_CHIPS)
    ]
    if len(chips) > 1:
        raise container["resources"].error(f"asks for several kinds of device: {', '.join(chips)}")
    return Container(
        name=read_name(container["name"]),
        line=container.line,
        command=tuple(_argument(word) for word in container["command"].items),
        args=tuple(_argument(word) for word in container["args"].items),
        variables=tuple(_variables(container, config_maps)),
        working_dir=_argument(container["workingDir"]),
        ports={
            port["name"].text(): read_count(port["containerPort"], 0, most=65_535)
            for port in container["ports"].items
        },
        has_chips=bool(chips),
    )


def _variables(container: Field, config_maps: ConfigMaps) -> Iterator[Variable]:
    for source in container["envFrom"].items:
        if data := config_maps.get(source["configMapRef"]["name"].text()):
            for key, value in data.entries.items():
                yield Variable(source["prefix"].text() + key, _argument(value), expands=False)
    for entry in container["env"].items:
        name = _argument(entry["name"])
        if not name or "=" in name:
            raise entry["name"].error("must be a variable's name, without '='", MalformedError)
        source = entry["valueFrom"]
        reference = source["configMapKeyRef"]
        if not source.present:
            yield Variable(name, _argument(entry["value"]))
        elif path := source["fieldRef"]["fieldPath"].text():
            yield Variable(name, field_path=path)
        elif data := config_maps.get(reference["name"].text()):
            value = data[reference["key"].text()]
            if value.present:
                yield Variable(name, _argument(value), expands=False)


def _argument(field: Field) -> str:
    if "\0" in field.text():
        raise field.error("holds a NUL character, which no process can be given")
    return field.text()
