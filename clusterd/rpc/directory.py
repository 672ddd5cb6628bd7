"""Indexes the core's jobs and nodes for the services' lookups."""

import asyncio
from typing import NamedTuple

import grpc

from clusterd.core.model import effects
from clusterd.rpc.subscriptions import Context

_LOADING_WAIT = 10


class Host(NamedTuple):
    address: str = ""
    serial: str = ""


async def until_loaded(loaded: asyncio.Event, context: Context) -> None:
    """Delays a call until the server has loaded, since it would be answered wrongly before."""
    try:
        async with asyncio.timeout(_LOADING_WAIT):
            await loaded.wait()
    except TimeoutError:
        await context.abort(grpc.StatusCode.UNAVAILABLE, "the server is still loading")


class Directory:
    def __init__(self) -> None:
        self.loaded = asyncio.Event()
        self.jobs: dict[str, str] = {}  # each job's inference service, or ""
        self.services: dict[str, dict[str, str]] = {}  # each member job's role
        self.hosts: dict[str, Host] = {}
        self.nodes_by_serial: dict[str, str] = {}

    def knows(self, job_or_service: str, role: str) -> bool:
        return job_or_service in self.jobs or role in self.services.get(job_or_service, {}).values()

    def hear(self, effect: effects.Effect) -> None:
        match effect:
            case effects.JobChanged(job=job):
                spec = job.spec
                self._drop_job(spec.id)
                self.jobs[spec.id] = spec.service
                if spec.service:
                    self.services.setdefault(spec.service, {})[spec.id] = spec.service_role
            case effects.JobForgotten(job=job_id):
                self._drop_job(job_id)
            # A deleted node keeps its last address for as long as a job's fault names it.
            case effects.NodeChanged(node=node) if node.facts:
                self._drop_node(node.name)
                self.hosts[node.name] = Host(node.facts.address, node.facts.serial)
                if node.facts.serial:
                    self.nodes_by_serial[node.facts.serial] = node.name
            case effects.NodeForgotten(name=name):
                self._drop_node(name)
            case effects.CaughtUp():
                self.loaded.set()

    def _drop_job(self, job: str) -> None:
        if service := self.jobs.pop(job, ""):
            del self.services[service][job]
            if not self.services[service]:
                del self.services[service]

    def _drop_node(self, name: str) -> None:
        serial = self.hosts.pop(name, Host()).serial
        if self.nodes_by_serial.get(serial) == name:
            del self.nodes_by_serial[serial]
