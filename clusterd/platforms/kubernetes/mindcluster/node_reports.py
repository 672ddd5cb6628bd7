"""Turns the reports of MindCluster's device plugin and NodeD into events."""

from collections.abc import Callable
from functools import partial

from clusterd.core.model.events import FaultsReported, ReportUnreadable
from clusterd.core.model.faults import Report
from clusterd.mindcluster import device_info, node_info, switch_info
from clusterd.mindcluster.gojson import FormatError
from clusterd.platforms.kubernetes.cluster import MINDX_DL, Cluster
from clusterd.platforms.kubernetes.objects import ConfigMap


class ReportWatch:
    """Posts each report that changes. While one is unreadable, the last valid one stays."""

    def __init__(self, cluster: Cluster, heard: Callable[[str, int], None]) -> None:
        """`heard(node, time)` is called for every valid device report, changed or not."""
        self._problems, self._post, self._heard = cluster.problems, cluster.post, heard
        self._reports: dict[tuple[str, str], Report | None] = {}  # None: only the core has one

    def on_report(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        found = new or old
        assert found
        meta, data = found.metadata, new.data if new else None
        subject = f"ConfigMap {meta.key}"
        if meta.namespace == "kube-system" and meta.name.startswith(device_info.PREFIX):
            self._on_device_info(subject, meta.name.removeprefix(device_info.PREFIX), data)
        elif meta.namespace == MINDX_DL and meta.name.startswith(node_info.PREFIX):
            node = meta.name.removeprefix(node_info.PREFIX)
            self._take(subject, node, node_info.SOURCE, partial(_read_node_info, data))

    def _on_device_info(self, subject: str, node: str, data: dict[str, str] | None) -> None:
        def read_devices() -> Report | None:
            if data is None:
                return None
            report, time = device_info.read(_required(data, "DeviceInfoCfg"))
            self._heard(node, time)
            return report

        def read_switch() -> Report | None:
            text = (data or {}).get("SwitchInfoCfg")
            return switch_info.read(text) if text else None

        # The switch's part has no check code of its own.
        if self._take(subject, node, device_info.SOURCE, read_devices):
            self._take(f"{subject} SwitchInfoCfg", node, switch_info.SOURCE, read_switch)
        else:
            self._keep(node, switch_info.SOURCE)

    def _take(
        self, subject: str, node: str, source: str, read: Callable[[], Report | None]
    ) -> bool:
        try:
            report = read()
        except FormatError as error:
            self._problems.set(subject, f"{error}; the last good report stands")
            self._keep(node, source)
            return False
        self._problems.set(subject, "")
        key = node, source
        if report is None and key in self._reports:
            del self._reports[key]
            self._post(FaultsReported(node, source, None))
        elif report is not None and report != self._reports.get(key):
            self._reports[key] = report
            self._post(FaultsReported(node, source, report))
        return True

    def _keep(self, node: str, source: str) -> None:
        if (node, source) not in self._reports:
            self._reports[node, source] = None
            self._post(ReportUnreadable(node, source))


def _read_node_info(data: dict[str, str] | None) -> Report | None:
    if data is None:
        return None
    return node_info.read(_required(data, "NodeInfo"), data.get("updateTime", ""))


def _required(data: dict[str, str], key: str) -> str:
    if key not in data:
        raise FormatError(f"the data key {key} is missing")
    return data[key]
