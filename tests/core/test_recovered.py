"""When a job counts as recovered, with the real `recovery_wait`."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Limits, NodeCount, Rescheduling, Waits
from clusterd.core.model.faults import FaultType
from clusterd.core.model.incidents import Diagnosis
from clusterd.core.model.policy import Eviction
from clusterd.store import derived
from tests.support.story import Story

WAIT = Waits().recovery_wait


@pytest.fixture
def story():
    return Story(rescheduling=Rescheduling.ON, recovery_wait=WAIT, limits=Limits(NodeCount(1)))


def job_of(story, retries=9):
    return story.job(pods=1, eviction=Eviction.FORCE, retries=retries)


def crash(story, job, then_runs_for):
    job.crash(0)
    story.wait(2)
    job.replace(0, "node-0")
    story.wait(then_runs_for)


def outcomes(job):
    return [incident.outcome for incident in job.incidents]


def test_a_job_is_recovered_once_it_has_run_and_its_cost_ends_when_it_ran(story):
    job = job_of(story)
    crash(story, job, then_runs_for=WAIT - 1)
    assert (outcomes(job), job.view.status) == (["open"], "running")
    assert job.view.reason == "it runs again, and counts as recovered once it has run for 5 min"
    story.restart()
    story.wait(30)
    times = derived.outage(job.incident)
    assert (outcomes(job), times.ended - times.began, job.view.reason) == (["recovered"], 2, "")


@pytest.mark.parametrize("runs_for", [0.1, WAIT - 1])
def test_a_crash_loop_is_one_incident_that_never_recovered(story, runs_for):
    job = job_of(story, retries=2)
    for _ in range(2):
        crash(story, job, runs_for)
    job.crash(0)
    story.wait(2)
    assert (outcomes(job), job.incident.relapses, job.incident.resumed) == (["failed"], 2, None)
    assert "its budget is spent" in job.incident.notes[-1]


def test_a_job_that_crashed_twice_must_run_for_longer(story):
    job = job_of(story)
    crash(story, job, 1)
    crash(story, job, 599)
    assert outcomes(job) == ["open"]
    story.wait(2)
    assert outcomes(job) == ["recovered"]


def test_hardware_is_not_charged_for_a_crash_nor_a_crash_for_hardware(story):
    job = job_of(story)
    crash(story, job, 5)
    story.fault("node-0", "3")
    job.replace(0, "node-1")
    story.wait(5)
    job.crash(0)
    assert outcomes(job) == ["relapsed", "relapsed", "open"]
    assert [incident.is_crash for incident in job.incidents] == [True, False, True]


def test_a_job_that_is_deleted_on_trial_leaves_no_incident_open(story):
    job = job_of(story)
    crash(story, job, 5)
    story.post(events.JobGone(job.id))
    assert outcomes(job) == ["cancelled"]


def test_a_client_that_reports_success_needs_no_trial(story):
    job = story.job(strategies="retry", eviction=Eviction.FORCE).connect()
    job.report_fault(1, kind=FaultType.MEMORY)
    for step in (job.report_stop, job.offer, job.report_status):
        story.wait(4)
        step()
    story.wait(4)
    assert (job.incident.action, job.incident.outcome) == ("retry", "recovered")


def test_a_job_that_ran_on_is_not_billed_for_an_earlier_rescheduling(story):
    job = job_of(story)
    story.fault("node-0", "3")
    job.replace(0, "node-1")
    story.wait(1)
    story.fault("node-1", "3", code="E2")
    assert "cap" in job.incident.needs_person
    story.wait(10)
    story.post(events.Release("ann", "", "node-1"))
    story.wait(WAIT)
    assert (job.incident.outcome, derived.stopped_job(job.incident)) == ("cleared", False)


def test_a_crash_is_called_by_its_diagnosis(story):
    job = job_of(story, retries=0)
    job.crash(0)
    story.wait(2)
    for cause, blames, summary in (
        ("peer_lost", "undetermined", "Another rank went away. This one only noticed."),
        ("host_oom", "user", "The host ran out of memory."),
    ):
        story.post(events.PodDiagnosed(job.id, Diagnosis("train-0", "", cause, blames, summary)))
    told = "the host ran out of memory: pod train-0 failed with exit code 1"
    assert job.incident.headline == told
    assert job.view.reason.startswith(told)
