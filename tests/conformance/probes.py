"""What the server's consumers read from Kubernetes. Each public method is a `see:` target."""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from tests.conformance.stage import ISOLATION_MAP, Stage
from tests.support.kubernetes_objects import Json

ABSENT = "absent"


def _marks(found: Json | None, keys: Sequence[str]) -> Any:
    if found is None:
        return ABSENT
    chosen = {
        part: {key: value for key, value in found["metadata"].get(part, {}).items() if key in keys}
        for part in ("labels", "annotations")
    }
    return {part: marks for part, marks in chosen.items() if marks}


class Probes:
    def __init__(self, stage: Stage) -> None:
        self._stage, self._api, self._space = stage, stage.api, stage.names.namespace

    def pod(self, name: str, keys: list[str]) -> Any:
        """Those of the pod's labels and annotations that `keys` names."""
        return _marks(self._api.get("Pod", self._space, name), keys)

    def pod_group(self, keys: list[str], job: str = "job") -> Any:
        name = self._stage.jobs[job].group_name
        return _marks(self._api.get("PodGroup", self._space, name), keys)

    def node(self, node: int, keys: list[str]) -> Any:
        return _marks(self._api.get("Node", None, self._stage.node(node).name), keys)

    def configmap(self, name: str, keys: Sequence[str] = ()) -> Any:
        """A ConfigMap of the scenario's namespace: its labels, and all its data or just `keys`."""
        found = self._api.get("ConfigMap", self._space, name)
        if found is None:
            return ABSENT
        data = {key: text for key, text in found.get("data", {}).items() if key in keys or not keys}
        return {"labels": found["metadata"].get("labels", {}), "data": data}

    def reset_config(self, job: str = "job") -> Any:
        """The file that training agents poll. Its check code is the SHA-256 of its text."""
        data = self.configmap(f"reset-config-{job}")["data"]
        text = data.get("reset.json", "{}")
        valid = data.get("checkCode") == hashlib.sha256(text.encode()).hexdigest()
        return {**json.loads(text), "checkCodeValid": valid}

    def cluster_info(self, kind: str, node: int) -> Any:
        """A node's `device`, `node` or `switch` entry, looked for as the scheduler does."""
        key = f"mindx-dl-{kind}info-{self._stage.node(node).name}"
        for found in self._api.items("ConfigMap", "mindx-dl", "mx-consumer-volcano=true"):
            name = found["metadata"]["name"]
            if name.startswith(f"cluster-info-{kind}-"):
                entries = json.loads(found.get("data", {}).get(name) or "{}")
                if key in entries:  # its readers cannot tell an empty list from null
                    return {k: v for k, v in entries[key].items() if v not in ([], {})}
        return ABSENT

    def public_faults(self, node: int) -> Any:
        """A node's entry in the statistics of public faults."""
        found = self._api.get("ConfigMap", "cluster-system", "statistic-fault-info") or {}
        entries = json.loads(found.get("data", {}).get("PublicFaults") or "{}")
        faults = entries.get(self._stage.node(node).name) or []
        return sorted(faults, key=lambda fault: str(fault.get("faultId"))) or ABSENT

    def fault_job_info(self, job: str = "job") -> Any:
        """What NodeD is told to release in the job's super pods."""
        found = self._api.get("ConfigMap", "cluster-system", "fault-job-info") or {}
        return found.get("data", {}).get(self._stage.jobs[job].uid, ABSENT)

    def isolated(self, node: int) -> Any:
        """A node's entry in the ConfigMap of isolated chips."""
        found = self._api.get("ConfigMap", *ISOLATION_MAP) or {}
        return found.get("data", {}).get(self._stage.node(node).name, ABSENT)
