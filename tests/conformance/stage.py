"""Steps that change the cluster. Each public method of `Stage` is a verb in a scenario."""

import threading
import time
from collections.abc import Sequence
from typing import Any

from tests.conformance.names import Names
from tests.conformance.pace import Pace, ticks
from tests.support import kubernetes_objects as make
from tests.support.kubernetes_admin import Admin
from tests.support.kubernetes_objects import Job, Json, Node

ISOLATION_MAP = ("cluster-system", "clusterd-manual-info-cm")
_isolation_lock = threading.Lock()
_server_writes_summaries = threading.Event()


def _with_time(fault: Json) -> Json:
    fields = dict(fault)
    return {"time_ms": make.now_ms() - 1000 * fields.pop("age", 0), **fields}


class Stage:
    def __init__(self, api: Admin, names: Names, pace: Pace) -> None:
        self.api, self.names, self.pace = api, names, pace
        self.jobs: dict[str, Job] = {}
        self._nodes: dict[int, Node] = {}
        api.create(make.namespace(names.namespace))

    def node(self, node: int, super_pod: int = -1) -> Node:
        """Node number `node`, with four chips. It joins the cluster when first mentioned."""
        if node not in self._nodes:
            name, ip = f"{self.names.namespace}-n{node}", f"{self.names.network}.{node + 1}"
            self._nodes[node] = Node(name, ip, chips=4, super_pod=super_pod)
            self.api.add_node(self._nodes[node])
        return self._nodes[node]

    def _let_server_notice(self, job: Job, running: bool) -> None:
        """Waits for the job's summary to agree. A server that writes none just gets a pause."""
        patience = time.monotonic() + self.pace.notice
        for _ in ticks(self.pace.deadline):
            summary = self.api.get("ConfigMap", job.namespace, f"job-summary-{job.name}")
            if summary:
                _server_writes_summaries.set()
            if ((summary or {}).get("data", {}).get("job_status") == "running") == running:
                return
            if time.monotonic() > patience and not _server_writes_summaries.is_set():
                return

    def job(
        self,
        nodes: list[int],
        name: str = "job",
        chips: int = 2,
        super_pod: int = -1,
        pending: bool = False,
        **settings: Any,
    ) -> None:
        """One pod on each of `nodes`. The job's uid becomes the variable $name."""
        hosts = [self.node(number, super_pod) for number in nodes]
        job = self.jobs[name] = Job(self.names.namespace, name, hosts, chips, **settings)
        self.names.values[name] = job.uid
        self.api.create(make.reset_config(job))
        self.api.create(make.pod_group(job, "Pending"))
        if not pending:
            self.schedule(name)

    def schedule(self, job: str = "job") -> None:
        found = self.jobs[job]
        for rank in range(len(found.nodes)):
            self.api.run_pod(found, rank)
        self.api.set_group_phase(found, "Running")
        self._let_server_notice(found, running=True)

    def delete_job(self, job: str = "job") -> None:
        self.api.delete_job(self.jobs[job])

    def pod_phase(self, ranks: list[int], phase: str, job: str = "job") -> None:
        found = self.jobs[job]
        for rank in ranks:
            status = make.pod_status(found.nodes[rank], phase)
            self.api.patch("Pod", found.namespace, f"{found.pod_name(rank)}/status", status)

    def delete_pod(self, rank: int, job: str = "job") -> None:
        """If the pod has a backup, the job's operator then makes that an ordinary pod."""
        space, name = self.names.namespace, self.jobs[job].pod_name(rank)
        self.api.delete("Pod", space, name)
        if self.api.get("Pod", space, f"{name}-hot"):
            promoted = {"podType": None, "backupSourcePodName": None}
            self.api.patch("Pod", space, f"{name}-hot", {"metadata": {"annotations": promoted}})

    def replace_pod(self, rank: int, node: int, job: str = "job") -> None:
        """As the scheduler would: the pod goes, and a moment later its successor runs."""
        found = self.jobs[job]
        found.nodes[rank] = self.node(node, found.nodes[rank].super_pod)
        self.delete_pod(rank, job)
        self._let_server_notice(found, running=False)
        self.api.run_pod(found, rank)
        self._let_server_notice(found, running=True)

    def backup_pod(self, rank: int, node: int, job: str = "job") -> None:
        """As the job's operator would in a hot switch: a twin named after the pod, plus -hot."""
        found = self.jobs[job]
        found.nodes[rank] = self.node(node, found.nodes[rank].super_pod)
        source = found.pod_name(rank)
        twin = make.pod(found, rank, name=f"{source}-hot")
        marks = {"inHotSwitchFlow": "true", "podType": "backup", "backupSourcePodName": source}
        twin["metadata"]["annotations"] |= marks
        answered = {"needOperatorOpe": None, "backupNewPodName": f"{source}-hot"}
        self.api.patch("Pod", found.namespace, source, {"metadata": {"annotations": answered}})
        self.api.run_pod(found, rank, twin)

    def device_faults(self, node: int, faults: list[Json], switch: Sequence[Json] = ()) -> None:
        """All that the node's device plugin reports from now on. `age` backdates a fault."""
        chips = [make.DeviceFault(**_with_time(fault)) for fault in faults]
        links = [make.SwitchFault(**_with_time(fault)) for fault in switch]
        self.api.put(make.device_info(self.node(node), chips, links))

    def node_faults(self, node: int, faults: list[Json]) -> None:
        """All that NodeD reports from now on. It withdraws the report of a healthy node."""
        report = make.node_info(self.node(node), [make.NodeFault(**f) for f in faults])
        if faults:
            self.api.put(report)
        else:
            self.api.delete("ConfigMap", "mindx-dl", report["metadata"]["name"])

    def node_ready(self, node: int, ready: bool) -> None:
        found = self.node(node)
        status = {"status": make.node_object(found, ready)["status"]}
        self.api.patch("Node", None, f"{found.name}/status", status)

    def configmap(self, name: str, data: Json, labels: dict[str, str], space: str = "") -> None:
        """Writes a ConfigMap, by default in the scenario's namespace. Values are stored as JSON."""
        text = {key: make.compact(value) for key, value in data.items()}
        self.api.put(make.config_map(space or self.names.namespace, name, text, labels))

    def isolate(self, node: int, chips: list[int], code: str) -> None:
        """Sets the node's entry in the ConfigMap of isolated chips, as an administrator would."""
        reason = {"FaultCode": code, "FaultLevel": "ManuallySeparateNPU"}
        detail = {
            f"{make.CHIP}-{chip}": [{**reason, "LastSeparateTime": make.now_ms()}] for chip in chips
        }
        entry = make.compact({"Total": list(detail), "Detail": detail})
        data = {self.node(node).name: entry if chips else None}
        with _isolation_lock:
            if self.api.get("ConfigMap", *ISOLATION_MAP) is None:
                self.api.create(make.config_map(*ISOLATION_MAP, {}))
            self.api.patch("ConfigMap", *ISOLATION_MAP, {"data": data})
