"""Diagnoses failed pods while their job recovers. The platform supplies the logs."""

import asyncio
import io
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from clusterd.core.model.events import Event, PodDiagnosed
from clusterd.core.model.incidents import Diagnosis
from clusterd.diagnosis.rules import HEALTHY, UNKNOWN, Rules
from clusterd.diagnosis.scan import scan
from clusterd.diagnosis.verdict import judge

log = logging.getLogger(__name__)

TAIL_BYTES = 256 * 1024
_READERS = 4
_MOST_WAITING = 64
_MOST_PER_JOB = 16  # in a period; when a large job fails, its first pods say the most
_PERIOD = 60


@dataclass(frozen=True)
class FailedPod:
    job: str
    name: str
    node: str
    read: Callable[[], Awaitable[bytes]]  # the end of its log; empty if there is none to be had


class Diagnoser:
    def __init__(self, rules: Rules, post: Callable[[Event], None]) -> None:
        self._rules, self._post = rules, post
        self._waiting: asyncio.Queue[FailedPod] = asyncio.Queue(_MOST_WAITING)
        self._recent: Counter[str] = Counter()

    def submit(self, pod: FailedPod) -> None:
        """Never waits: past a limit, the pod goes without a diagnosis."""
        if self._waiting.full() or self._recent[pod.job] >= _MOST_PER_JOB:
            log.debug("too many pods have failed to read the log of %s", pod.name)
            return
        if not self._recent[pod.job]:
            asyncio.get_running_loop().call_later(_PERIOD, self._recent.pop, pod.job)
        self._recent[pod.job] += 1
        self._waiting.put_nowait(pod)

    async def run(self) -> None:
        # A thread of its own, so that no commit ever queues behind a diagnosis.
        with ThreadPoolExecutor(1, "diagnosis") as thread:
            await asyncio.gather(*(self._work(thread) for _ in range(_READERS)))

    async def _work(self, thread: ThreadPoolExecutor) -> None:
        loop = asyncio.get_running_loop()
        while True:
            pod = await self._waiting.get()
            try:
                if text := (await pod.read())[-TAIL_BYTES:]:
                    diagnosis = await loop.run_in_executor(thread, self._diagnose, pod, text)
                    self._post(PodDiagnosed(pod.job, diagnosis))
            except Exception:  # a bad log must not stop the server
                log.exception("cannot diagnose %s", pod.name)

    def _diagnose(self, pod: FailedPod, text: bytes) -> Diagnosis:
        # The blank line keeps a tail that was cut anywhere from passing for an archive.
        found = scan(io.BytesIO(b"\n" + text), "", self._rules)
        verdict = judge([found], self._rules, failed=True)
        if verdict.cause == HEALTHY:
            summary = "The pod failed, but the end of its log does not say why."
            cause = self._rules.causes[UNKNOWN]
            return Diagnosis(pod.name, pod.node, UNKNOWN, cause.blames, summary, (), cause.remedies)
        checks = (f"{p.cause} When: {p.applies_when} {p.remedy}" for p in verdict.possibilities)
        remedies = (*checks, *verdict.remedies[len(verdict.possibilities) :], verdict.stopgap)
        return Diagnosis(
            pod=pod.name,
            node=pod.node,
            cause=verdict.cause,
            blames=verdict.blames,
            summary=verdict.summary,
            lines=tuple(line.text for line in verdict.evidence),
            remedies=tuple(filter(None, remedies)),
        )
