"""A bug of the server's own loses no deadline and no fault, and ends no job before its time."""

from contextlib import contextmanager
from unittest import mock

import pytest

from clusterd.core import errors, step
from clusterd.core.health import related
from clusterd.core.jobs import views
from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import DeletePod
from clusterd.core.model.policy import Eviction
from clusterd.core.nodes import history
from clusterd.core.nodes import reconcile as node_pass
from clusterd.drivers.mindcluster import mailbox, repairing
from tests.support.story import Story


@pytest.fixture
def story():
    story = Story(rescheduling=Rescheduling.ON)
    story.expects_errors = True
    return story


@contextmanager
def failing(module, name, *, times=None, after=False):
    """With `after`, the function first does all that it would."""
    real, calls = getattr(module, name), []

    def broken(*arguments):
        calls.append(arguments)
        fails = times is None or len(calls) <= times
        result = real(*arguments) if after or not fails else None
        if fails:
            raise KeyError(name)
        return result

    with mock.patch.object(module, name, broken):
        yield
    assert calls


def test_a_deadline_that_fell_in_a_spell_of_errors_is_kept(story):
    job = story.job(eviction=Eviction.GRACE)
    story.fault("node-1", "0")
    with failing(step, "reconcile_job"):
        story.wait(1000)
        assert job.incident.needs_person == errors.TEXT
        assert len(story.core.world.problems) == 1
    story.wait(60)
    assert job.writes(DeletePod)[-1].force
    assert (job.incident.needs_person, story.core.world.problems) == ("", {})
    story.wait(86400)
    assert "not replaced" in job.incident.needs_person


@pytest.mark.parametrize(("module", "name"), [(node_pass, "assess"), (history, "record")])
def test_a_node_that_cannot_be_judged_is_unknown_and_then_judged_once(story, module, name):
    story.node("n")
    story.clear("n")
    with failing(module, name, after=True):
        story.fault("n", "0")
        story.wait(1)
        assert (story.view("n").health, story.view("n").reason) == ("unknown", errors.TEXT)
        assert (story.core.world.isolated, story.incidents, story.journal) == (set(), [], [])
    story.wait(2)
    assert story.view("n").health == "faulty"
    assert [incident.id for incident in story.incidents] == [1]
    assert len(story.core.world.cluster.admissions) == 1


@pytest.mark.parametrize("where", [(related, "judge"), (mailbox, "deliver"), (views, "view")])
def test_one_error_in_a_recovery_costs_a_retry_and_no_signal_goes_twice(story, where):
    job = story.job(strategies="recover").connect()
    job.report_fault(9)
    job.heard()
    with failing(*where, times=1, after=True):
        job.report_stop()
        story.wait(1)
    assert job.heard() == ["global ranks=8-15 pods=1"]
    assert job.phase == "deciding"


def test_a_signal_is_stored_even_if_its_job_cannot_be_shown(story):
    job = story.job(strategies="recover").connect()
    with failing(views, "view"):
        job.report_fault(9)
    story.restart()
    assert job.phase == "stopping"


@pytest.mark.parametrize("paused", [False, True])
def test_a_flow_that_keeps_failing_ends_only_at_its_deadline_and_not_in_a_pause(story, paused):
    job = story.job(strategies="recover").connect()
    other = story.job("other", strategies="recover", first_node=5).connect()
    if paused:
        story.post(events.Pause("ops", "upgrade"))
    job.report_fault(9)
    job.report_stop()
    job.heard()
    with failing(repairing.strategy, "first"):
        job.offer()
        other.report_fault(9)
        assert other.heard() == ["stop ranks=9"]
        story.wait(890)
        assert (job.heard(), job.incident.needs_person) == ([], errors.TEXT)
        story.wait(100)
    assert ("kill" in job.heard()) is not paused


def test_an_order_that_meets_an_error_is_refused_and_leaves_nothing(story):
    story.node("n")
    with failing(step.Core, "_handle", after=True):
        for order in (events.Isolate("ops", "", "n"), events.Pause("ops", "")):
            assert story.post(order).status is events.Status.INVALID
    story.clear("n")
    assert (story.view("n").holds, story.core.world.cluster.operator_pause, story.journal) == (
        (),
        None,
        [],
    )


def test_a_job_that_could_not_be_judged_for_a_while_was_not_recovered(story):
    job = story.job()
    with failing(related, "judge"):
        job.update(0, restarts=1)
        story.wait(1)
        assert job.incident.needs_person == errors.TEXT
    story.wait(5)
    assert (job.incident.outcome, job.view.status) == ("cleared", "running")
