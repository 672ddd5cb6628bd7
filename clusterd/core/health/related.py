"""Blames a place for faults that are harmless alone, but serious together.

For example, a dropped link and a communication error in the same job blame the link.
"""

from msgspec.structs import replace

from clusterd.core.context import Context
from clusterd.core.model.effects import Blame, BlamePod
from clusterd.core.model.faults import SERVER, Finding, Level, Part
from clusterd.core.model.pods import Pod
from clusterd.core.model.policy import Strategy
from clusterd.core.model.state import Job, PodFaults, ref


def _blame(cx: Context, job: Job, pod: Pod, related: Finding, separates: bool) -> None:
    level = Level.SEPARATE_NODE if separates else Level.SUB_HEALTH
    verdict = Finding(replace(related.fault, level=level), SERVER, cx.now, stops_jobs=separates)
    earlier = job.record.related_findings.get(pod.uid, ())
    if any(f.fault.key == verdict.fault.key and f.stops_jobs >= separates for f in earlier):
        return
    verdicts = job.record.related_findings[pod.uid] = (*earlier, verdict)
    blame = Blame.SEPARATE if any(f.stops_jobs for f in verdicts) else Blame.SUB_HEALTH
    cx.write(BlamePod(job.ref, ref(pod), blame))


def _visible(affected: PodFaults) -> list[Finding]:
    findings = [finding for finding in affected.findings if finding.known_to_job]
    switch_broken = any(f.fault.part is Part.SWITCH and f.stops_jobs for f in findings)
    return [] if switch_broken else findings


def _key(pod: Pod, finding: Finding) -> str:
    return f"{pod.uid}|{finding.fault.key}"


def _arm(cx: Context, job: Job, present: dict[str, tuple[Pod, Finding]]) -> None:
    codes = cx.config.codes
    related = {code for relation in codes.relations for code in relation.related}
    for key, (pod, finding) in present.items():
        code = finding.fault.code
        if code in related and cx.now < finding.received + codes.windows.get(code, 0):
            job.record.armed[key] = pod, finding


def _match(cx: Context, job: Job, present: dict[str, tuple[Pod, Finding]]) -> None:
    codes = cx.config.codes
    triggers = {finding.fault.code for _, finding in present.values()}
    for relation in codes.relations:
        if relation.trigger not in triggers:
            continue
        late = relation.trigger in codes.late_triggers
        # The retry rule withholds its codes, and the link may have come back in that time.
        late_ok = late or (relation.trigger in codes.retryable and job.policy.uses(Strategy.RETRY))
        places = {
            key: (pod, finding)
            for key, (pod, finding) in job.record.armed.items()
            if finding.fault.code in relation.related and (late_ok or key in present)
        }
        if {finding.fault.code for _, finding in places.values()} != set(relation.related):
            continue
        for key, (pod, finding) in places.items():
            if late and pod.super_pod is not None:
                job.record.deferred.add(key)
            else:
                _blame(cx, job, pod, finding, relation.separates)


def _expire(cx: Context, job: Job, present: dict[str, tuple[Pod, Finding]]) -> None:
    for key, (pod, finding) in list(job.record.armed.items()):
        window = cx.config.codes.windows.get(finding.fault.code, 0)
        if pod.uid in job.roster.pods and not cx.reached(finding.received + window):
            continue
        deferred = key in job.record.deferred
        del job.record.armed[key]
        job.record.deferred.discard(key)
        lasted = key in present and finding.received > (job.record.started or cx.now)
        if lasted and (deferred or finding.fault.part is Part.SWITCH):
            _blame(cx, job, pod, finding, separates=deferred)


def judge(cx: Context, job: Job) -> None:
    present = {
        _key(affected.pod, finding): (affected.pod, finding)
        for uid, affected in job.pod_faults.items()
        if uid in job.roster.pods
        for finding in _visible(affected)
    }
    is_down = any(f.fault.code in cx.config.codes.link_down for _, f in present.values())
    if job.record.link_is_down and not is_down:
        job.record.link_up_at = cx.now
    job.record.link_is_down = is_down
    if present or job.record.armed:
        _arm(cx, job, present)
        _expire(cx, job, present)
        _match(cx, job, present)
