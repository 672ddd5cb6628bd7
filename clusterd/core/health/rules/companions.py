"""A memory fault drags bus errors along. Those are hidden, so that only the cause is acted on."""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.faults import Finding, Veil
from clusterd.core.health.tenancy import holders, ranks_hit
from clusterd.core.signals import FaultType
from clusterd.core.state import Echo, Node

ORDER = 20
WINDOW = 5


def _is_explained(cx: Context, node: Node, finding: Finding) -> bool:
    fault = finding.fault
    times = [node.memory_faults[fault.unit]] if fault.unit in node.memory_faults else []
    for job, pod in holders(cx, node, fault):
        reports = job.record.retry_reports
        times += [reports[rank][1] for rank in ranks_hit(job, pod, fault) if rank in reports]
    return any(abs(time - finding.began) <= WINDOW for time in times)


def apply(cx: Context, node: Node, findings: list[Finding]) -> list[Finding]:
    codes = cx.config.codes
    for finding in findings:
        if codes.retryable.get(finding.fault.code) is FaultType.MEMORY:
            node.memory_faults[finding.fault.unit] = finding.began
    for key, echo in list(node.echoes.items()):
        if echo.finding.fault.code in codes.companions and _is_explained(cx, node, echo.finding):
            del node.echoes[key]
    earlier = node.view.findings if node.view else ()
    explained = {finding.fault.key for finding in earlier if finding.veil is Veil.COMPANION}
    judged = []
    for finding in findings:
        key = finding.fault.key
        if finding.veil is None and finding.fault.code in codes.companions:
            if key in explained or _is_explained(cx, node, finding):
                finding = replace(finding, veil=Veil.COMPANION)
            elif not cx.reached(finding.began + WINDOW):
                node.echoes[key] = Echo(finding, finding.began + WINDOW)
                finding = replace(finding, veil=Veil.AWAITING_CAUSE)
        judged.append(finding)
    return judged
