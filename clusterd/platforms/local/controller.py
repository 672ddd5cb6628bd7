"""Plays the job's controller: it keeps one pod for each replica, and decides nothing."""

import asyncio
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from clusterd.core.model.effects import DeletePod
from clusterd.core.model.events import Event, JobSeen, PodGone, PodSeen
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.pods import Advice, Controller, Halt, JobSpec, Pod, PodPhase
from clusterd.core.model.policy import SubHealth
from clusterd.platforms.local.kubelet import LocalPod
from clusterd.platforms.local.launcher import Launcher
from clusterd.platforms.local.link import ContainerFailed
from clusterd.platforms.local.rank_table import write_rank_table
from clusterd.platforms.local.scheduler import place
from clusterd.workloads.model import Replica


@dataclass(eq=False)
class JobController:
    launcher: Launcher
    post: Callable[[Event], None]
    say: Callable[[str], None]
    advice: tuple[Advice, ...]

    def __post_init__(self) -> None:
        self.id = self.launcher.job_uid
        self.pods: dict[str, LocalPod] = {}
        self._past_runs: Counter[str] = Counter()
        self._workload = self.launcher.workload
        self._nodes: Sequence[NodeView] = ()
        self._homes: dict[str, str] = {}
        self._stuck = False
        self._stopping = False

    def snapshot(self) -> list[Event]:
        pods = [PodSeen(pod.state) for pod in self.pods.values()]
        return [JobSeen(self._spec()), *pods] if self._homes or pods else []

    def submit(self) -> None:
        self.post(JobSeen(self._spec()))
        for replica in self._workload.replicas:
            self._create(replica)
        self._schedule()

    def nodes_changed(self, nodes: Sequence[NodeView]) -> None:
        self._nodes = nodes
        self._schedule_soon()

    def delete(self, order: DeletePod) -> None:
        pod = self.pods.get(order.pod.name)
        if pod and pod.state.uid == order.pod.uid:
            pod.delete(0 if order.force else pod.replica.role.grace_period)

    def stop(self, longest_grace: float) -> None:
        """Deletes the pods that have not ended, and replaces none."""
        self._stopping = True
        for pod in list(self.pods.values()):
            if pod.state.is_live:
                pod.delete(min(pod.replica.role.grace_period, longest_grace))

    @property
    def runs(self) -> dict[str, int]:
        """The number of times that each pod has been started, as a successor or in place."""
        runs = self._past_runs + Counter({name: pod.runs for name, pod in self.pods.items()})
        return {replica.name: runs[replica.name] for replica in self._workload.replicas}

    @property
    def has_live_pods(self) -> bool:
        return any(pod.state.is_live for pod in self.pods.values())

    def _spec(self) -> JobSpec:
        spec = self._workload.spec(self.id, self._workload.size)
        if self._launcher_has_succeeded():
            ended = Controller(halt=Halt.SUCCEEDED, reason="its launcher succeeded")
            spec = replace(spec, controller=ended)
        return replace(spec, scheduled=bool(self._homes), advice=self.advice)

    def _launcher_has_succeeded(self) -> bool:
        """Pods that only host a launcher's processes never end by themselves."""
        workload = self._workload
        others = [one.name for one in workload.replicas if not workload.only_hosts(one.role)]
        return len(others) < workload.size and all(
            name in self.pods and self.pods[name].state.phase is PodPhase.SUCCEEDED
            for name in others
        )

    def _create(self, replica: Replica) -> None:
        state = replace(
            self._workload.new_pod(replica, str(uuid.uuid4()), self.id),
            client_patience=self.launcher.client_patience(replica),
        )
        self.pods[replica.name] = LocalPod(replica, state, self._changed, self.say, self._failed)
        self.post(PodSeen(state))

    def _failed(self, pod: Pod, output: bytes) -> None:
        self.post(ContainerFailed(pod.job, pod.name, pod.node, output))

    def _changed(self, pod: LocalPod) -> None:
        if pod.state.phase is not PodPhase.GONE:
            self.post(PodSeen(pod.state))
            if pod.state.phase is PodPhase.SUCCEEDED and self._launcher_has_succeeded():
                self.post(JobSeen(self._spec()))
            return
        del self.pods[pod.state.name]
        self._past_runs[pod.state.name] += pod.runs
        self.post(PodGone(pod.state.uid))
        if not self._stopping:
            write_rank_table(self.launcher, {})
            self._create(pod.replica)
            self._schedule_soon()

    def _schedule_soon(self) -> None:
        """Waits for the rest of the server's batch, which may delete more of the gang."""
        asyncio.get_running_loop().call_soon(self._schedule)

    def _schedule(self) -> None:
        states = [self.pods[r.name].state for r in self._workload.replicas if r.name in self.pods]
        gang = [pod for pod in states if pod.phase is PodPhase.PENDING]
        if not gang or self._stopping or any(pod.terminating for pod in states):
            return
        running = [pod for pod in states if pod.phase is PodPhase.RUNNING]
        avoid_sub_health = self._workload.policy.sub_health is not SubHealth.IGNORE
        places = place(gang, running, self._nodes, self._homes, avoid_sub_health)
        if places is None and not self._stuck:
            names = ", ".join(pod.name for pod in gang)
            self.say(f"too few nodes are fit for {names}; waiting for a fault to clear")
        self._stuck = places is None
        if places is None:
            return
        first = not self._homes
        placed = {pod.name: (pod.node, pod.devices) for pod in states if pod.node}
        write_rank_table(self.launcher, placed | places)
        for name, (node, devices) in places.items():
            pod = self.pods[name]
            self._homes[name] = node
            self.say(f"{name} starts on {node}")
            launches = self.launcher.launches(pod.replica, pod.state.uid, node, devices)
            pod.start(node, devices, launches)
        if first:
            self.post(JobSeen(self._spec()))
