"""A server, its agents and one job, on this machine."""

import asyncio
import contextlib
import socket
import tempfile
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import msgspec

from clusterd.core.model import effects, events
from clusterd.core.model.incidents import Entry, Incident
from clusterd.core.model.nodes import AgentState, NodeView
from clusterd.core.model.pods import Advice
from clusterd.core.model.repairs import Step
from clusterd.core.model.views import JobView
from clusterd.platforms.local import machines
from clusterd.platforms.local.controller import JobController
from clusterd.platforms.local.daemons import Daemon, RunError
from clusterd.platforms.local.launcher import Launcher
from clusterd.platforms.local.link import Applied, FromServer, Link
from clusterd.platforms.local.network import GRPC_PORT, Network, reserve_network
from clusterd.platforms.local.nodes import SPARE, THIS_MACHINE, LocalNode, may_have_devices
from clusterd.platforms.local.scheduler import usable_devices
from clusterd.workloads.model import Workload

LONGEST_FINAL_GRACE = 10
_KILL_WAIT = 10
_START_WAIT = 120
_FAILED_STARTS = 5
_KEPT_INCIDENTS = 1000


@dataclass(frozen=True)
class Options:
    command: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    settings: Sequence[str] = ()  # NAME=VALUE, for the server
    database: str | None = None
    http_port: int | None = None
    real_devices: bool = True
    stdout: int = 1  # the descriptor that gets the pods' standard output
    advice: tuple[Advice, ...] = ()  # for the job's page


@dataclass(eq=False)
class Cluster:
    """Runs the processes of one job. Its attributes hold the server's latest views."""

    workload: Workload
    options: Options
    network: Network
    folder: Path
    say: Callable[[str], None]
    journal: Callable[[Entry], None]

    def __post_init__(self) -> None:
        options, network = self.options, self.network
        self.url = f"http://{network.server}:{network.http_port}/"
        self.nodes: dict[str, LocalNode] = {}
        self.views: dict[str, NodeView] = {}
        self.incidents: dict[int, Incident] = {}
        self.job: JobView | None = None
        self.ending: effects.EndJob | None = None
        launcher = Launcher(
            self.workload,
            network,
            self.nodes,
            options.command,
            options.variables,
            options.stdout,
            self.folder / "hccl.json",
        )
        self.controller = JobController(launcher, self._post, self.say, options.advice)
        self._server = Daemon("the server", self.folder / "server.log", self.say)
        self._agents: dict[str, Daemon] = {}
        self._link: Link | None = None
        self._tasks: list[asyncio.Task[None]] = []
        self._change = asyncio.Event()
        self._closing = False

    async def start(self) -> None:
        """Returns once the job's pods are started."""
        self._supervise(self._server, self._run_server)
        needed = self.workload.size
        if self.options.real_devices and may_have_devices(self.workload):
            await self.add_nodes([THIS_MACHINE], virtual=False)
            usable = usable_devices(self.views[THIS_MACHINE], self.workload.resource, False) or []
            needed -= len(usable) // self.workload.chips_per_pod
        await self.add_nodes([*(f"virtual-{n}" for n in range(needed)), SPARE], virtual=True)
        self._announce()
        self.controller.submit()

    def submit_next(
        self, workload: Workload, command: Sequence[str], advice: tuple[Advice, ...]
    ) -> None:
        """Submits another job in place of one whose pods have ended."""
        uid, earlier = str(uuid.uuid4()), self.controller.launcher
        launcher = replace(earlier, workload=workload, command=command, job_uid=uid)
        self.workload, self.job, self.ending = workload, None, None
        self.controller = JobController(launcher, self._post, self.say, advice)
        self.controller.nodes_changed([self.views[name] for name in self.nodes])
        self.controller.submit()

    async def until(self, condition: Callable[[], object]) -> None:
        """Waits until the condition holds. Raises `RunError` if the run cannot go on."""
        while not condition():
            for task in self._tasks:
                if task.done():
                    task.result()
            if self._server.failed_starts >= _FAILED_STARTS and not self.controller.has_live_pods:
                raise RunError("no pod runs any more, and the server does not come back")
            await self._change.wait()

    async def within(self, seconds: float, condition: Callable[[], object], awaited: str) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self.until(condition)
        except TimeoutError:
            raise RunError(f"waited {seconds} s in vain for {awaited}") from None

    async def _stop_pods(self, longest_grace: float = LONGEST_FINAL_GRACE) -> None:
        self.controller.stop(longest_grace)
        with contextlib.suppress(TimeoutError):  # a process that is stuck in the kernel
            async with asyncio.timeout(longest_grace + _KILL_WAIT):
                while self.controller.has_live_pods:
                    await self._change.wait()

    async def close(self) -> None:
        if self.ending is None and self.controller.pods:
            self._post(events.JobGone(self.controller.id))
        self._closing = True  # so that the server takes no stopped pod for a fault
        try:
            await self._stop_pods()
        finally:
            await self._stop_pods(0)
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    def _changed(self) -> None:
        self._change.set()
        self._change = asyncio.Event()

    def _supervise(self, daemon: Daemon, life: Callable[[], Awaitable[None]]) -> None:
        self._tasks.append(asyncio.create_task(daemon.keep_alive(life)))
        self._tasks[-1].add_done_callback(lambda _: self._changed())

    async def add_nodes(self, names: list[str], virtual: bool) -> None:
        for name in names:
            address = self.network.node_address(len(self.nodes))
            self.nodes[name] = LocalNode(name, address, self.folder / name, virtual)
            self._post(self.nodes[name].seen)
        # Agents that found no server would back off, and so come later.
        await self.within(_START_WAIT, lambda: self._server.has_worked, "the server to start")
        for name in names:
            self._start_agent(self.nodes[name])
        await self.within(
            _START_WAIT + len(names), lambda: all(map(self._reports, names)), "the agents to report"
        )

    def _start_agent(self, node: LocalNode) -> None:
        machines.prepare(node)
        agent = Daemon(f"the agent of {node.name}", node.folder / "agent.log", self.say)
        self._agents[node.name] = agent
        server = f"{self.network.server}:{self.network.grpc_port}"
        arguments = node.agent_arguments(server, self.workload)
        self._supervise(agent, partial(machines.run_agent, node, agent, arguments, self.say))

    def _reports(self, name: str) -> bool:
        return name in self.views and self.views[name].agent is AgentState.REPORTING

    def _announce(self) -> None:
        network, workload = self.network, self.workload
        self.say(f"status at {self.url}, logs in {self.folder}")
        for node in self.nodes.values():
            kind = f"virtual, and its kernel log is {node.kernel_log}" if node.virtual else "real"
            self.say(f"node {node.name} is {kind}")
        if network.grpc_port != GRPC_PORT:
            self.say(f"port {GRPC_PORT} is taken, so only `clusterd.client` can find the server")
        if network.leader_port != workload.leader_port:
            self.say(f"port {workload.leader_port} is taken; the leader gets {network.leader_port}")
        if skipped := sorted({name for role in workload.roles for name in role.init_containers}):
            self.say(f"init containers are not run: {', '.join(skipped)}")

    async def _run_server(self) -> None:
        options, network = self.options, self.network
        ours, theirs = socket.socketpair()
        arguments = [
            *("serve", "--platform", "local", "--platform-fd", str(theirs.fileno())),
            *("--grpc-port", str(network.grpc_port), "--http-port", str(network.http_port)),
            *("--database", options.database or f"sqlite:///{self.folder}/clusterd.db"),
            *(f"--set={setting}" for setting in options.settings),
        ]
        variables = {"POD_IP": network.server}
        self._changed()
        with ours, theirs:
            async with self._server.running(arguments, variables, [theirs.fileno()]) as process:
                theirs.close()
                await self._talk_to_server(Link(ours))
                await process.wait()

    async def _talk_to_server(self, link: Link) -> None:
        nodes = [node.seen for node in self.nodes.values()]
        job = [] if self._closing else self.controller.snapshot()
        for event in (*nodes, *job, events.Synced()):
            link.send(event)
        self._link = link
        try:
            async for batch in link.batches(msgspec.msgpack.Decoder(list[FromServer])):
                for effect in batch:
                    self._take(effect)
                self._changed()
        finally:
            self._link = None

    def _post(self, event: events.Event) -> None:
        """Sends an event, or drops it if the server is down: the next server gets a snapshot."""
        if self._link and not self._closing:
            self._link.send(event)
        self._changed()

    def _concerns_us(self, record: Incident | Entry) -> bool:
        """A database that is used again also holds the jobs and nodes of earlier runs."""
        return record.job == self.controller.id if record.job else record.node in self.nodes

    def _take(self, effect: FromServer) -> None:
        job = self.controller.id
        match effect:
            case effects.CaughtUp():
                self._server.came_up()
            case effects.NodeChanged(node=view) if view.name in self.nodes:
                self.views[view.name] = view
                if view.agent is AgentState.REPORTING and view.name in self._agents:
                    self._agents[view.name].came_up()
                views = [self.views[name] for name in self.nodes if name in self.views]
                self.controller.nodes_changed(views)
            case effects.JobChanged(job=view) if view.spec.id == job:
                self.job = view
            case effects.IncidentChanged(incident=incident) if self._concerns_us(incident):
                self.incidents[incident.id] = incident
                if len(self.incidents) > _KEPT_INCIDENTS:
                    del self.incidents[min(self.incidents)]
            case effects.Journaled(entry=entry) if self._concerns_us(entry):
                self.journal(entry)
            case effects.RepairOrdered(node=name, order=order) if order.step is Step.DRAIN:
                # The job has left by now, and there are no other pods. Every step needs a drain.
                is_virtual = name in self.nodes and self.nodes[name].virtual
                error = "" if is_virtual else "`clusterd run` resets and reboots no real machine"
                self._post(events.RepairAnswered(name, order.id, error))
            case effects.DeletePod():
                self.controller.delete(effect)
                self._post(Applied(effect))
            case effects.EndJob():
                if effect.job.id == job:
                    self.ending = effect
                    self.controller.stop(LONGEST_FINAL_GRACE)
                self._post(Applied(effect))


@contextlib.asynccontextmanager
async def local_cluster(
    workload: Workload,
    options: Options,
    say: Callable[[str], None],
    journal: Callable[[Entry], None],
) -> AsyncIterator[Cluster]:
    """Yields a cluster, and then removes its processes and files."""
    with (
        tempfile.TemporaryDirectory(prefix="clusterd-run-", ignore_cleanup_errors=True) as folder,
        reserve_network(workload.leader_port, options.http_port) as network,
    ):
        cluster = Cluster(workload, options, network, Path(folder), say, journal)
        try:
            yield cluster
        finally:
            await cluster.close()
