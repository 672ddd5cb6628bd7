"""`fault.Fault`: the hardware faults of a job, of an inference service, or of the cluster."""

import re
import uuid
from collections import defaultdict
from collections.abc import Iterable

from clusterd.core.model import effects
from clusterd.core.model.events import ServiceWatched
from clusterd.core.model.faults import Fault
from clusterd.core.model.nodes import NodeView
from clusterd.core.model.views import JobFaults
from clusterd.engine.port import Port
from clusterd.mindcluster import fault_views
from clusterd.mindcluster.service_tables import CONTROLLER
from clusterd.rpc.callers import BucketsByAddress
from clusterd.rpc.directory import Directory, Host, until_loaded
from clusterd.rpc.subscriptions import LONGEST_NAME, RATE_LIMITED, Context, Subscribers, refuse
from clusterd.wire import fault_pb2, fault_pb2_grpc

_CLUSTER = "-1"
_NO_ROLE = "request is nil or role is empty"
_HAN = re.compile("[\u4e00-\u9fa5]")
_QUERY_WAIT = 5


class FaultService(fault_pb2_grpc.FaultServicer):
    """A change only marks a view as dirty. Each stream builds the view when its client is ready."""

    def __init__(self, engine: Port, directory: Directory) -> None:
        self._engine, self._directory = engine, directory
        self._subscribers = Subscribers[str]()  # each gets the ids whose views are dirty
        self._queries = BucketsByAddress(rate=10, burst=10)
        self._faulty_jobs: dict[str, JobFaults] = {}
        self._faulty_nodes: dict[str, NodeView] = {}
        self._node_views: dict[str, fault_pb2.NodeFaultInfo] = {}  # built at the first query

    def hear(self, effect: effects.Effect) -> None:
        """Marks views as dirty. Call it before the directory hears of the effect."""
        match effect:
            case effects.JobFaultsChanged(faults=faults):
                self._faulty_jobs.pop(faults.job, None)
                if any(faults.by_node.values()):
                    self._faulty_jobs[faults.job] = faults
                self._mark_dirty(faults.job)
            case effects.JobForgotten(job=job) if self._faulty_jobs.pop(job, None):
                self._mark_dirty(job)
            case effects.NodeChanged(node=node):
                self._node_changed(node)
            case effects.NodeForgotten(name=name):
                self._faulty_nodes.pop(name, None)
                self._node_views.pop(name, None)

    def _node_changed(self, node: NodeView) -> None:
        self._faulty_nodes.pop(node.name, None)
        self._node_views.pop(node.name, None)
        if node.reports and node.visible:
            self._faulty_nodes[node.name] = node
        if node.findings and node.facts and self._directory.loaded.is_set():
            host = Host(node.facts.address, node.facts.serial)
            if host != self._directory.hosts.get(node.name):
                for faults in self._faulty_jobs.values():
                    if node.name in faults.by_node:
                        self._mark_dirty(faults.job)

    def _mark_dirty(self, job: str) -> None:
        self._subscribers.publish((job, _CLUSTER), job, job)
        if service := self._directory.jobs.get(job):
            self._subscribers.publish((service,), service, service)

    async def Register(self, request: fault_pb2.ClientInfo, context: Context) -> fault_pb2.Status:
        topic, role = request.jobId or _CLUSTER, request.role
        if not role:
            await refuse(context, _NO_ROLE)
        if len(role) > LONGEST_NAME:
            await refuse(context, f"role is longer than {LONGEST_NAME} characters")
        if topic != _CLUSTER and self._subscribers.registered_at(topic, role) is None:
            await until_loaded(self._directory.loaded, context)
            if not self._directory.knows(topic, role):
                await refuse(context, f"jobId={topic} not exist and is not multi-instance")
        if not self._subscribers.register(topic, role):
            await refuse(context, f"jobId={topic} out of max serve jobs")
        return fault_pb2.Status(code=0, info="register success")

    async def SubscribeFaultMsgSignal(  # type: ignore[override]
        self, request: fault_pb2.ClientInfo, context: Context
    ) -> None:
        topic, role = request.jobId or _CLUSTER, request.role
        if not role:
            await refuse(context, _NO_ROLE)
        if self._subscribers.registered_at(topic, role) is None:
            await refuse(context, f"jobId={topic} not registered, role={role}")
        controls = role == CONTROLLER and topic in self._directory.services
        sent: dict[str, list[fault_pb2.NodeFaultInfo]] = {}
        try:
            with self._subscribers.open(topic, role) as dirty:
                if controls:
                    self._engine.post(ServiceWatched(topic, watched=True))
                await context.send_initial_metadata(())
                await self._directory.loaded.wait()
                for subject in self._faulty_jobs if topic == _CLUSTER else (topic,):
                    dirty.put(subject, subject)
                async for subject in dirty.deliver(context):
                    nodes = self._job_view(subject, with_filtered=True)
                    if nodes != sent.pop(subject, []):
                        await context.write(_signal(subject, nodes))
                    if nodes:
                        sent[subject] = nodes
        finally:
            if controls and role not in self._subscribers.streams(topic):
                self._engine.post(ServiceWatched(topic, watched=False))

    async def GetFaultMsgSignal(
        self, request: fault_pb2.ClientInfo, context: Context
    ) -> fault_pb2.FaultQueryResult:
        if not await self._queries.of(context).acquire(max_wait=_QUERY_WAIT):
            await refuse(context, RATE_LIMITED)
        job = request.jobId
        if job and (not 8 <= len(job.encode()) <= 128 or _HAN.search(job)):
            await refuse(context, f"job with jobId: {job} is invalid")
        await until_loaded(self._directory.loaded, context)
        if not job:
            info, signal = "Succeed", _signal(_CLUSTER, self._cluster_view())
        elif job in self._directory.jobs:
            info, signal = "all info returned", _signal(job, self._job_view(job, False))
        else:
            info, signal = f"job with jobId: {job} not found fault info", None
        return fault_pb2.FaultQueryResult(code=200, info=info, faultSignal=signal)

    def _job_view(self, subject: str, with_filtered: bool) -> list[fault_pb2.NodeFaultInfo]:
        # Keys, not a list: jobs of one service may share a node, and so its faults.
        by_node: defaultdict[str, dict[Fault, None]] = defaultdict(dict)
        for job in (subject, *self._directory.services.get(subject, ())):
            if faults := self._faulty_jobs.get(job):
                for node, findings in faults.by_node.items():
                    for fault in fault_views.shown_to_job(findings, with_filtered=with_filtered):
                        by_node[node][fault] = None
        return _by_address(
            self._named(node, fault_views.job_view(shown)) for node, shown in by_node.items()
        )

    def _cluster_view(self) -> list[fault_pb2.NodeFaultInfo]:
        for name in self._faulty_nodes.keys() - self._node_views.keys():
            view = fault_views.cluster_view(self._faulty_nodes[name])
            self._node_views[name] = self._named(name, view)
        return _by_address(self._node_views.values())

    def _named(self, name: str, view: fault_pb2.NodeFaultInfo) -> fault_pb2.NodeFaultInfo:
        view.nodeName = name
        view.nodeIP, view.nodeSN = self._directory.hosts.get(name, Host())
        return view


def _by_address(nodes: Iterable[fault_pb2.NodeFaultInfo]) -> list[fault_pb2.NodeFaultInfo]:
    return sorted(nodes, key=lambda node: (node.nodeIP, node.nodeName))


def _signal(subject: str, nodes: list[fault_pb2.NodeFaultInfo]) -> fault_pb2.FaultMsgSignal:
    return fault_pb2.FaultMsgSignal(
        uuid=str(uuid.uuid4()),
        jobId=subject,
        signalType="fault" if nodes else "normal",
        nodeFaultInfo=nodes,
    )
