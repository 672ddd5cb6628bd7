"""Things to look at in the status view, brought about through a real server."""

import grpc
import httpx
from msgspec.structs import asdict, replace

from clusterd.client import Client
from clusterd.core.model import events
from clusterd.core.model.faults import Fault, Level
from clusterd.core.model.pods import PodPhase
from clusterd.core.model.policy import Eviction, Policy, Strategy
from clusterd.wire.agent_pb2 import AgentMessage, AgentReport
from clusterd.wire.agent_pb2_grpc import NodeAgentsStub
from tests.support.fleet import DEVICES
from tests.support.waiting import until

# Markup, a formula, quotes, a line break and an order to the terminal.
NASTY = '=1+1<img src=x onerror="window.hacked=1">\',"\nforged\x1b[2J[bold]/?#%'
RESCHEDULED = Policy(eviction=Eviction.FORCE, pod_rescheduling=True, restart_limit=3)
RECOVERS = Policy(
    "pytorch", True, frozenset({Strategy.RETRY, Strategy.RECOVER}), eviction=Eviction.FORCE
)
SETTINGS = {
    "isolation_cap": "100%",
    "failure_settle": 0,
    "signal_spacing": 0,
    "heartbeat_loss": 3600,
}


def api(server, **options):
    return httpx.Client(base_url=f"{server.url}/api/v1", trust_env=False, timeout=30, **options)


def items(server, name, **query):
    return server.get(f"/api/v1/{name}", **query)["items"]


def send_report(channel, node, faults=(), probe_errors=()):
    """As the node's agent would."""
    named = ("code", "level", "part", "unit", "since", "message")
    told = AgentReport(
        devices=[asdict(device) for device in DEVICES],
        faults=[{name: getattr(fault, name) for name in named} for fault in faults],
        probe_errors=[{"probe": probe, "cause": cause} for probe, cause in probe_errors],
    )
    list(NodeAgentsStub(channel).Attend(iter([AgentMessage(node=node, report=told)]), timeout=60))


def channel_to(server):
    return grpc.insecure_channel(server.grpc, [("grpc.enable_http_proxy", 0)])


def report(server, node, *faults, probe_errors=()):
    """Returns once the store has it."""
    if node not in server.nodes:
        server.add_node(node)
    with channel_to(server) as channel:
        send_report(channel, node, faults, probe_errors)

    def stored():
        found = items(server, "nodes", first=node, last=node)
        return found and found[0]["device_count"] and found[0]["fault_count"] >= len(faults)

    until(stored, f"the report of {node}")


def lost_gpu(**fields):
    return Fault("79", Level.SEPARATE, unit="3", **fields)


def latest_incident(server, **query):
    return until(lambda: items(server, "incidents", **query), f"an incident with {query}")[0]


def reschedule(server, job, **fault):
    """A device fails under a new job, whose pod then moves. Returns the incident."""
    server.add_job(job, RESCHEDULED)
    report(server, f"{job}-n1", lost_gpu(**fault))
    latest_incident(server, job=job, action="reschedule-pod")
    server.place_pod(job, 1, f"{job}-spare")
    return latest_incident(server, job=job, outcome="recovered")


def fail_job(server, job):
    """A new job crashes and may not be tried again, so it needs a person."""
    server.add_job(job, Policy())
    crashed = replace(server.pods[job, 0].pod, phase=PodPhase.FAILED, exit_code=1)
    server.pods[job, 0] = events.PodSeen(crashed)
    server.tell(server.pods[job, 0])
    return latest_incident(server, job=job, needs_person=True)


def client_of(server, job, pods=2):
    server.add_job(job, RECOVERS, pods)
    return Client(server.grpc, job)
