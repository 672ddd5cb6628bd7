"""NodeD's half of slow-node and slow-network detection, with its habits at commit 22bb3d98."""

import itertools
import json

from tests.support import kubernetes_objects as make

LABELS = {"fd-ol-slow-node": "true"}
TUNING = (
    "normalNumber",
    "nSigma",
    "degradationPercentage",
    "nConsecAnomaliesSignifySlow",
    "nSecondsDoOneDetection",
    "clusterMeanDistance",
    "cardOneNode",
)
COLUMNS = (
    "pingTaskId,srcType,srcAddr,dstType,dstAddr,minDelay,maxDelay,avgDelay,"
    "minLossRate,maxLossRate,avgLossRate,timestamp\n"
)


def ask(admin, job, at="mindx-dl", **fields):
    """A user's request, with the manual's `SlowNode`."""
    text = json.dumps({"jobName": job.name, "jobNamespace": job.namespace, "SlowNode": 1} | fields)
    name = f"ras-feature-slownode-{job.namespace}-{job.name}"
    admin.put(make.config_map(at, name, {"FeatConf": text}, LABELS))
    return name


def order_of(admin, job):
    found = admin.items("ConfigMap", job.namespace, "fd-ol-slow-node=true")
    return next((m for m in found if m["metadata"]["name"] == f"slow-node-job-{job.uid}"), None)


class RankWatcher:
    """It deletes each report at once, and judges nothing if the order lacks any tuning."""

    def __init__(self, admin, job, node):
        self.admin, self.job, self.ip = admin, job, node.ip

    def ranks(self):
        found = order_of(self.admin, self.job)
        order = json.loads(found["data"]["NodeSlowNodeJob"]) if found else {"servers": []}
        own = [server["RankIds"] for server in order["servers"] if server["Ip"] == self.ip]
        if own and all(order.get(key) for key in TUNING) and order["jobId"] == self.job.uid:
            return own[-1]
        return None

    def profiled(self):
        groups = {"group_name_3": {"group_name": "tp", "global_ranks": [0, 1]}}
        fields = {"finishedInitialProfiling": True, "nodeIp": self.ip, "parallelGroupInfo": groups}
        self._report("data-profiling-result", "NodeDataProfilingResult", fields)

    def result(self, ranks=None, slow=True, **changes):
        """Every node of a slow job is slow, since it waits. Go writes no ranks as null."""
        fields = {
            "degradationLevel": "41.27%" if slow else "0.0%",
            "isSlow": int(slow),
            "slowCalculateRanks": ranks,
            "slowCommunicationDomains": None,
            "slowCommunicationRanks": None,
            "slowHostNodes": [],
            "slowIORanks": [],
            "nodeRank": self.ip,
        }
        self._report("slow-node-algo-result", "NodeSlowNodeAlgoResult", fields | changes)

    def restart(self):
        self.flash(f"node-restart-info-{self.ip}", {"nodeIp": self.ip})

    def flash(self, name, data):
        self.admin.put(make.config_map(self.job.namespace, name, data, LABELS))
        self.admin.delete("ConfigMap", self.job.namespace, name)

    def _report(self, kind, key, fields):
        job = self.job
        head = {"jobName": job.name, "jobId": job.uid, "namespace": job.namespace}
        self.flash(f"{kind}-{job.uid}-{self.ip}", {key: json.dumps(head | fields, indent=2)})


class Pinger:
    """It pings only what its list names, and starts a new file at every fifth collection."""

    def __init__(self, folder, index, clock=1_767_225_600_000):
        self.list = folder / f"ping_list_{index}.json"
        self.file = folder / f"ping_result_{index}.csv"
        self._stamps, self._rounds = itertools.count(clock, 10_000), itertools.count()

    def routes(self):
        (task,) = json.loads(self.list.read_text())
        return [(item["srcAddr"], item["dstAddr"]) for item in task["pingList"]]

    def collect(self, odd=None, cut=0):
        """`odd` has some routes' delay and loss. The last `cut` bytes are not written yet."""
        stamp, text = next(self._stamps), ""
        if next(self._rounds) % 5 == 0:
            text = COLUMNS
            if self.file.exists():
                self.file.replace(self.file.with_suffix(".csv-bak"))
        for route in self.routes():
            delay, loss = (odd or {}).get(route, (2000 + stamp % 70_000 // 100, "0.000"))
            figures = ",".join(map(str, [delay] * 3 + [loss] * 3))
            text += f"0,0,{route[0]},0,{route[1]},{figures},{stamp}\n"
        with self.file.open("a") as file:
            file.write(text[: len(text) - cut])
        return text[len(text) - cut :]
