"""A stress test provokes certain faults. Its own result says what they mean."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.faults import Finding, Suppression
from clusterd.core.model.state import Node
from clusterd.drivers.mindcluster.state import MaintenanceFlow, Phase

ORDER = 50


def _is_under_test(cx: Context, node: Node) -> bool:
    jobs = (cx.world.jobs.get(pod.job) for pod in node.pods.values())
    flows = (job.record.flow for job in jobs if job)
    return any(
        isinstance(flow, MaintenanceFlow)
        and flow.phase is Phase.WORKING
        and node.name in flow.nodes
        for flow in flows
    )


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    provoked = cx.config.codes.stress_test
    return [
        replace(f, suppression=Suppression.STRESS_TEST)
        if f.fault.code in provoked and _is_under_test(cx, node)
        else f
        for f in findings
    ]
