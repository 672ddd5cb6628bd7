"""Causes more faults after the demo's job has ended, so that each page has something to show."""

import sys
from pathlib import Path

import aiohttp

from clusterd.core.model.faults import Health
from clusterd.lint import advise
from clusterd.platforms.local.cluster import Cluster
from clusterd.platforms.local.daemons import RunError
from clusterd.platforms.local.running import Narrator
from clusterd.platforms.local.summary import verdict
from clusterd.workloads.documents import read_documents
from clusterd.workloads.manifests import workload_in

STAGE_WAIT = 90


def write_xid(cluster: Cluster, narrator: Narrator, node: str, device: str, text: str) -> None:
    bus = next(one.bus for one in cluster.views[node].devices if one.id == device)
    line = f"NVRM: Xid (PCI:{bus.partition('.')[0]}): {text}"
    narrator.say(f"writing to the kernel log of {node}: {line}")
    with cluster.nodes[node].kernel_log.open("a") as log:
        log.write(f"{line}\n")


class Showcase:
    def __init__(self, cluster: Cluster, narrator: Narrator) -> None:
        self._cluster = cluster
        self._narrator = narrator

    async def play(self) -> None:
        cluster, narrator = self._cluster, self._narrator
        size = cluster.workload.size
        harmed, worn, held, broken = added = [f"virtual-{size + n}" for n in range(4)]
        narrator.write("\nFour more nodes join, to give the dashboard more to show")
        await cluster.add_nodes(added, virtual=True)

        narrator.write("\n5. A harmless Xid")
        await self._xid(harmed, "13, Graphics Exception: ESR 0x504648=0x102000e")
        narrator.write("\n6. A GPU's memory wears out")
        await self._xid(worn, "92, High single-bit ECC error rate")
        narrator.write("\n7. An operator takes a node out for repair")
        await self._isolate(held, "a fan is being replaced")
        narrator.write("\n8. A second job asks for more memory than there is")
        await self._fail_job()
        narrator.write("\n9. Another GPU breaks, in a way that no reboot mends")
        await self._xid(broken, "64, Row remapper failed to record a remapping")

        narrator.write("\nTry these in another terminal:")
        narrator.write(f"  export CLUSTERD_URL={cluster.url}")
        for command in ("status", f"why {cluster.workload.name}", f"release {held}"):
            narrator.write(f"  clusterd {command}")

    async def _xid(self, node: str, text: str) -> None:
        views, code = self._cluster.views, text.partition(",")[0]
        write_xid(self._cluster, self._narrator, node, views[node].devices[0].id, text)
        await self._cluster.within(
            STAGE_WAIT,
            lambda: any(one.fault.code == code for one in views[node].findings),
            f"Xid {code} to be reported",
        )
        view = views[node]
        health = "stays healthy" if view.health is Health.HEALTHY else f"is {view.health}"
        status = view.repair_status
        person = ", and needs a person" if status and status.needs_person else ""
        self._narrator.say(f"=> {node} {health}{person}")

    async def _isolate(self, node: str, reason: str) -> None:
        url = f"{self._cluster.url}api/v1/isolate"
        order = {"node": node, "who": "demo", "reason": reason}
        self._narrator.say(f"POST {url} for {node}: {reason}")
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(STAGE_WAIT)) as session,
                session.post(url, json=order, raise_for_status=True) as response,
            ):
                self._narrator.say(f"=> {(await response.json())['message']}")
        except (aiohttp.ClientError, TimeoutError) as error:
            raise RunError(f"the server did not isolate {node}: {error!r}") from None

    async def _fail_job(self) -> None:
        cluster, documents = self._cluster, read_documents(Path(__file__).with_suffix(".yaml"))
        workload = workload_in(documents)
        command = [sys.executable, "-IS", *workload.roles[0].containers[0].args]
        await cluster.within(
            STAGE_WAIT, lambda: not cluster.controller.has_live_pods, "the first job's pods to end"
        )
        cluster.submit_next(workload, command, advise(documents))
        await cluster.within(STAGE_WAIT, lambda: cluster.ending, "the second job to fail")
        self._narrator.say(f"=> {verdict(cluster)}")
