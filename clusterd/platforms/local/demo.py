"""`clusterd demo`: runs the example job, breaks it twice, slows it, and tells what happens."""

import asyncio
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from clusterd.core.model.incidents import Entry, EntryKind, Incident, Outcome
from clusterd.platforms.local.cluster import Cluster, Options, local_cluster
from clusterd.platforms.local.daemons import RunError
from clusterd.platforms.local.running import Interruption, Narrator, print_json
from clusterd.platforms.local.showcase import STAGE_WAIT, Showcase, write_xid
from clusterd.platforms.local.summary import summary, verdict
from clusterd.workloads.model import Workload

_STEPS_BETWEEN = 10
_STEPS_TO_SETTLE = 50  # for the server to know the ranks' usual pace


async def run_demo(workload: Workload, once: bool, as_json: bool) -> int:
    """Returns the exit status. Raises `RunError`."""
    output = 2 if as_json else 1
    narrator = Narrator(output)
    interruption = Interruption()
    status = None

    def journal(entry: Entry) -> None:
        if entry.incident is not None or entry.kind is EntryKind.NODE:
            narrator.say(f"  {entry.kind}: {entry.text}")

    narrator.say("no wait is shortened: these are the timings of the default settings")
    with tempfile.TemporaryDirectory(prefix="clusterd-demo-") as work, interruption.allowed():
        options = Options(
            command=[sys.executable, "-P", *workload.roles[0].containers[0].args],
            variables={"EXAMPLE_FOLDER": work, "EXAMPLE_STEPS": str(10**9)},
            settings=["repair=on", "isolation_rate=2"],  # so small a fleet would get 1 in 10 min
            real_devices=False,
            stdout=output,
        )
        async with local_cluster(workload, options, narrator.say, journal) as cluster:
            await cluster.start()
            status = 0 if await _Story(cluster, Path(work), narrator).play() else 1
            if as_json:
                print_json(summary(cluster))
            if not once:
                await Showcase(cluster, narrator).play()
                narrator.write(f"\nStill serving at {cluster.url} (Ctrl-C stops it)")
                await cluster.until(lambda: False)
    return 128 + interruption.signal if status is None else status


class _Story:
    def __init__(self, cluster: Cluster, work: Path, narrator: Narrator) -> None:
        self._cluster = cluster
        self._work = work
        self._narrator = narrator
        self._victim = cluster.workload.replicas[-1]

    async def play(self) -> bool:
        await self._train()
        crash = await self._break("1. A process crashes", self._kill_process)
        await self._train()
        node = self._cluster.controller.pods[self._victim.name].state.node
        device = await self._break("2. A GPU falls off the bus", self._lose_device)
        is_back = await self._await_repair(node)
        await self._slow_down()
        self._narrator.write("\n4. The job is told to finish")
        (self._work / "finish").touch()
        await self._cluster.within(STAGE_WAIT, lambda: self._cluster.ending, "the job to end")
        self._narrator.say(verdict(self._cluster))
        recovered = crash.outcome is device.outcome is Outcome.RECOVERED
        return (
            recovered and is_back and bool(self._cluster.ending and self._cluster.ending.succeeded)
        )

    async def _break(self, title: str, harm: Callable[[], None]) -> Incident:
        incidents = self._cluster.incidents
        earlier = set(incidents)

        def closed() -> list[Incident]:
            return [one for key, one in incidents.items() if key not in earlier and one.closed]

        self._narrator.write(f"\n{title}")
        began = time.time()
        harm()
        await self._cluster.within(STAGE_WAIT, closed, "the recovery")
        incident = closed()[0]
        decided, ended = (incident.decided or began) - began, (incident.closed or began) - began
        self._narrator.say(
            f"=> {incident.action}: first decision {decided:.2f} s after the fault, "
            f"{incident.outcome} after {ended:.2f} s"
        )
        return incident

    async def _slow_down(self) -> None:
        await self._train(_STEPS_TO_SETTLE)
        self._narrator.write("\n3. A GPU slows down, and reports no fault")
        rank, incidents = len(self._progress()[1]) - 1, self._cluster.incidents
        self._narrator.say(f"rank {rank} now takes twice as long over its work")
        (self._work / f"slow-{rank}").touch()

        def found() -> list[Incident]:
            return [one for one in incidents.values() if one.slowed is not None and one.node]

        await self._cluster.within(STAGE_WAIT, found, "the slow node to be named")
        self._narrator.say(f"=> {found()[0].cause}")

    async def _await_repair(self, node: str) -> bool:
        views = self._cluster.views
        await self._cluster.within(STAGE_WAIT, lambda: views[node].repairs, f"{node}'s repair")
        repair = views[node].repairs[-1]
        seconds = (repair.ended or repair.began) - repair.began
        self._narrator.say(f"=> {repair.step} of {node}: {repair.outcome} after {seconds:.2f} s")
        return views[node].lifecycle.in_service

    def _kill_process(self) -> None:
        rank, pid = max(enumerate(self._progress()[1]))
        if os.getpgid(pid) not in self._cluster.controller.pods[self._victim.name].groups:
            raise RunError(f"process {pid} is not one of {self._victim.name}")
        self._narrator.say(f"sending SIGKILL to rank {rank} (process {pid}) in {self._victim.name}")
        os.kill(pid, signal.SIGKILL)

    def _lose_device(self) -> None:
        pod = self._cluster.controller.pods[self._victim.name].state
        text = "79, GPU has fallen off the bus."
        write_xid(self._cluster, self._narrator, pod.node, pod.devices[0], text)

    async def _train(self, steps: int = _STEPS_BETWEEN) -> None:
        """Lets the job take a few steps. They show only in its own file, so this polls."""
        goal = self._progress()[0] + steps
        deadline = time.monotonic() + STAGE_WAIT
        while self._progress()[0] < goal:
            if self._cluster.ending or time.monotonic() > deadline:
                raise RunError(f"the example job did not reach step {goal}")
            await asyncio.sleep(0.05)

    def _progress(self) -> tuple[int, list[int]]:
        """Returns the current step, and the process id of each rank."""
        try:
            progress = json.loads((self._work / "progress.json").read_text())
        except FileNotFoundError:
            return 0, []
        return progress["step"], progress["processes"]
