"""Suppresses the faults that a running stress test provokes. The test reports its own result."""

from clusterd.core.context import Context
from clusterd.core.driver import driver_status
from clusterd.core.model.faults import Finding, Suppression
from clusterd.core.model.state import Node

ORDER = 50


def _is_under_test(cx: Context, node: Node) -> bool:
    jobs = (cx.world.jobs.get(pod.job) for pod in node.pods.values())
    return any(node.name in driver_status(cx, job).nodes_under_test for job in jobs if job)


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    provoked = cx.config.codes.stress_test
    return [
        f.suppressed(Suppression.STRESS_TEST)
        if f.fault.code in provoked and _is_under_test(cx, node)
        else f
        for f in findings
    ]
