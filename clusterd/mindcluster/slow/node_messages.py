"""The five ConfigMaps of slow-node detection."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from msgspec import structs

from clusterd.mindcluster import gojson
from clusterd.mindcluster.server_tables import ServerTable, address_of

LABELS = {"fd-ol-slow-node": "true"}
# The beginnings of their names.
REQUEST = "ras-feature-slownode"
ORDER = "slow-node-job-"
PROFILED = "data-profiling-result-"
RESULT = "slow-node-algo-result-"
RESTARTED = "node-restart-info-"

_ORDER_KEY, _PROGRESS_KEY = "NodeSlowNodeJob", "ClusterdProgress"
_MOST = 10**6


class Request(gojson.Record, rename="camel"):
    """The defaults are the manual's. NodeD has none, and judges nothing if a value is 0."""

    job_name: str = ""
    job_namespace: str = "default"
    slow_node: int = 0
    normal_number: int = 20
    n_sigma: int = 3
    degradation_percentage: float = 0.3
    n_consec_anomalies_signify_slow: int = 3
    n_seconds_do_one_detection: int = 30
    cluster_mean_distance: float = 1.3
    card_one_node: int = 16


class _Server(gojson.Record):
    Sn: str
    Ip: str
    RankIds: list[str]


class _Order(Request):
    job_id: str = ""
    servers: list[_Server] = []


class Progress(gojson.Record):
    """Our own key in the order, from which the next server goes on."""

    digest: str = ""  # of the order and the job's pods
    since: float = 0
    profiled: bool = False


class Profiled(gojson.Record, rename="camel"):
    job_id: str = ""
    node_ip: str = ""
    finished_initial_profiling: bool = False


class Result(gojson.Record, rename="camel"):
    job_id: str = ""
    node_rank: str = ""  # the node's address
    is_slow: int | None = None
    degradation_level: str = ""
    slow_calculate_ranks: list[int] = []


class Place(NamedTuple):
    address: str
    node: str
    serial: str
    chip: str


def places(table: ServerTable) -> dict[int, Place]:
    """Returns where each rank runs."""
    return {
        rank: Place(address_of(pod), pod.node, serial, chip.device_id)
        for first, pod, serial in table.servers
        for rank, chip in enumerate(pod.allocation.devices, first)
    }


def _text(data: Mapping[str, str], key: str) -> str:
    if key not in data:
        raise ValueError(f"it has no key {key}")
    return data[key].removeprefix("\ufeff")


def read_request(data: Mapping[str, str]) -> Request:
    """Raises ValueError, as the other readers do."""
    request = gojson.decode(_text(data, "FeatConf"), Request, strict=False)
    if not request.job_name:
        raise ValueError("jobName is missing")
    if request.slow_node not in (0, 1):
        raise ValueError("slowNode must be 0 or 1")
    for field in structs.fields(Request)[3:]:
        least = int(field.name == "cluster_mean_distance")
        if not least < getattr(request, field.name) <= _MOST:
            raise ValueError(f"{field.encode_name} must be above {least}, and at most {_MOST:,}")
    return request


def read_profiled(data: Mapping[str, str]) -> Profiled:
    return gojson.decode(_text(data, "NodeDataProfilingResult"), Profiled)


def read_result(data: Mapping[str, str]) -> Result:
    result = gojson.decode(_text(data, "NodeSlowNodeAlgoResult"), Result)
    if result.is_slow not in (0, 1):
        raise ValueError("isSlow is neither 0 nor 1")
    if result.is_slow and not 0 < float(result.degradation_level.removesuffix("%")) < math.inf:
        raise ValueError(f"degradationLevel is {result.degradation_level[:40]!r}")
    return result


def read_restarted(data: Mapping[str, str]) -> str:
    """Returns the address of the node whose NodeD has restarted."""
    return _text(data, "nodeIp")


def read_progress(data: Mapping[str, str]) -> Progress:
    return gojson.decode(_text(data, _PROGRESS_KEY), Progress)


def write_order(request: Request, job: str, ranks: Mapping[int, Place]) -> str:
    # NodeD takes only one entry, so two pods on a node must share it.
    servers: dict[str, _Server] = {}
    for rank, place in ranks.items():
        server = servers.setdefault(place.address, _Server(place.serial, place.address, []))
        server.RankIds.append(str(rank))
    order = _Order(**structs.asdict(request), job_id=job, servers=list(servers.values()))
    return gojson.encode(order)


def order_data(order: str, progress: Progress) -> dict[str, str]:
    return {_ORDER_KEY: order, _PROGRESS_KEY: gojson.encode(progress)}
