"""A database as a real server leaves it, in the middle of a recovery."""

from clusterd.core.model import events
from clusterd.core.model.config import RepeatPolicy, Rescheduling
from clusterd.core.model.faults import FaultType, Level, PublicFault
from clusterd.core.model.policy import Eviction
from tests.support.story import Story


def play(store):
    story = Story(rescheduling=Rescheduling.ON)
    story._store = store
    job = story.job("llm", 2, 2, "retry,recover,dump", eviction=Eviction.GRACE, retries=3).connect()
    job.report_fault(2, kind=FaultType.MEMORY)
    job.report_stop()
    job.offer()
    job.report_status()
    public = PublicFault(
        "CCAE", "fault-0001", "NPU", "220001001", Level.SEPARATE, ("7",), story.now
    )
    story.post(
        events.RepeatPolicySet(RepeatPolicy(3, 86400, None)),
        events.ProblemSeen("ConfigMap kube-system/x", "it is not JSON"),
        events.PublicFaultsSent((("node-0", events.Assertion.OCCUR, public),)),
        events.Isolate("ops", "new firmware", "node-0", seconds=3600),
    )
    story.acknowledges_writes = False
    story.fault("node-1", "1")
    job.report_fault(3)
    story.wait(1)
    job.report_stop()
    story.wait(1)
