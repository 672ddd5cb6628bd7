"""Reads pods and rank tables as people save them: from `kubectl get`, as JSON or as YAML."""

import json
import re
from collections.abc import Iterator
from typing import Any

from yaml import YAMLError
from yaml.constructor import SafeConstructor

from clusterd.core.prose import listing
from clusterd.mindcluster import gojson
from clusterd.mindcluster.allocations import ALLOCATIONS
from clusterd.mindcluster.hccl.building import MAX_PODS, Member, number
from clusterd.mindcluster.hccl.table import TableError
from clusterd.workloads.documents import ManifestError, parse_documents

MAX_BYTES = 128 * 2**20

_SPACE = re.compile(r"\s*")
_JOB_LABELS = ("volcano.sh/job-name", "job-name", "deploy-name")


class _Owner(gojson.Record):
    name: str = ""


class _Metadata(gojson.Record, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    labels: dict[str, Any] = {}
    annotations: dict[str, Any] = {}
    deletion_timestamp: Any = None
    owner_references: list[_Owner] = []


class _Container(gojson.Record):
    resources: dict[str, Any] = {}


class _Spec(gojson.Record, rename="camel"):
    node_name: str = ""
    node_selector: dict[str, Any] = {}
    containers: list[_Container] = []


class _Status(gojson.Record, rename={"host_ip": "hostIP", "pod_ip": "podIP"}):
    phase: str = ""
    host_ip: str = ""
    pod_ip: str = ""


def read_objects(data: bytes) -> list[dict[str, Any]]:
    """Returns the objects, with lists unpacked. Raises `TableError`."""
    if len(data) > MAX_BYTES:
        raise TableError(f"is larger than {MAX_BYTES // 2**20} MiB, the limit")
    text = data.decode("utf-8-sig", "replace")
    try:
        if re.match(r"\s*[{\[]", text):
            return [one for value in _json_values(text) for one in _unpacked(value)]
        construct = SafeConstructor().construct_document
        return [one for each in parse_documents(data) for one in _unpacked(construct(each.node))]
    except json.JSONDecodeError as error:
        raise TableError(f"line {error.lineno}: not valid JSON: {error.msg}") from None
    except RecursionError:
        raise TableError("is nested too deeply") from None
    except (ManifestError, YAMLError, ValueError) as error:
        raise TableError(" ".join(str(error).split())) from None


def _json_values(text: str) -> Iterator[object]:
    decoder, position = json.JSONDecoder(), 0
    while (space := _SPACE.match(text, position)) and space.end() < len(text):
        value, position = decoder.raw_decode(text, space.end())
        yield value


def _unpacked(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for item in value:
            yield from _unpacked(item)
    elif not isinstance(value, dict):
        raise TableError(f"holds {str(value)[:40]!r} where an object should be")
    elif "items" in value:
        yield from _unpacked(value["items"] or [])
    else:
        yield value


def read_pods(objects: list[dict[str, Any]]) -> tuple[list[Member], dict[str, str]]:
    """Returns one job's pods that use chips, and its labels and annotations.

    The job itself or its PodGroup may be among the objects, and then outranks its pods.
    """
    members: dict[str, Member] = {}
    jobs, of_pods, of_job = set(), dict[str, str](), dict[str, str]()
    for found in objects:
        kind = str(found.get("kind") or "Pod").strip().lower()
        if kind not in ("pod", "ascendjob", "job", "podgroup"):
            continue
        metadata = _part(found, "metadata", _Metadata)
        settings = _texts(metadata.labels | metadata.annotations)
        if kind != "pod":
            of_job |= settings
        elif member := _member(found, metadata):
            members[member.uid or member.name] = member
            of_pods = settings | of_pods
            names = [settings[key] for key in _JOB_LABELS if key in settings]
            names += [owner.name for owner in metadata.owner_references]
            jobs |= {f"{metadata.namespace or 'default'}/{name}" for name in names[:1]}
    if len(jobs) > 1:
        raise TableError(f"holds the pods of {listing('job', jobs)}; select one with kubectl's -l")
    if not members:
        raise TableError("holds no pod that uses Ascend chips")
    return list(members.values()), of_pods | of_job


def expected_size(members: list[Member], settings: dict[str, str]) -> int:
    """Returns the smallest size that fits the pods' ranks and annotations."""
    ranks = [member.index + 1 for member in members if member.index is not None]
    unranked = sum(member.is_live and member.index is None for member in members)
    taken = {member.index for member in members if member.is_live and member.index is not None}
    told = number(settings.get("huawei.com/schedule_minAvailable", "")) or 1
    return min(max(*ranks, len(taken) + unranked, told), MAX_PODS)


def _part(found: dict[str, Any], key: str, kind: type[gojson.T]) -> gojson.T:
    try:
        return gojson.convert(found.get(key), kind)
    except gojson.FormatError as error:
        raise TableError(f"an object's {key} cannot be read: {error}") from None


def _texts(values: dict[str, Any]) -> dict[str, str]:
    return {key: str(value) for key, value in values.items()}


def _member(pod: dict[str, Any], metadata: _Metadata) -> Member | None:
    spec, status = _part(pod, "spec", _Spec), _part(pod, "status", _Status)
    limits = [one.resources.get("limits") for one in spec.containers]
    resources = [
        name
        for amounts in limits
        if isinstance(amounts, dict)
        for name, amount in amounts.items()
        if str(name).startswith("huawei.com/") and str(amount) != "0"
    ]
    if not resources and not any(key in metadata.annotations for key in ALLOCATIONS):
        return None
    return Member(
        name=metadata.name,
        uid=metadata.uid,
        labels=_texts(metadata.labels),
        annotations=_texts(metadata.annotations),
        node=spec.node_name,
        host_ip=status.host_ip,
        pod_ip=status.pod_ip,
        resource=next(iter(resources), ""),
        accelerator=str(spec.node_selector.get("accelerator-type", "")),
        is_live=status.phase != "Failed" and not metadata.deletion_timestamp,
    )
