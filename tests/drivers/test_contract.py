"""What the core counts on of every driver. `NAME/clients.py` beside this file plays its clients."""

import importlib
from unittest import mock

import msgspec
import pytest

from clusterd import drivers
from clusterd.core.model import effects, events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.pods import Controller, Halt
from clusterd.core.model.policy import Eviction
from tests.support.story import Story


@pytest.fixture(params=drivers.find(), ids=lambda driver: driver.name)
def driver(request):
    return request.param


@pytest.fixture
def story():
    return Story(rescheduling=Rescheduling.ON)


@pytest.fixture
def job(story):
    return story.job(pods=2, devices=2, strategies="recover-in-place", eviction=Eviction.FORCE)


@pytest.fixture
def clients(driver, story, job):
    return importlib.import_module(f"tests.drivers.{driver.name}.clients").Clients(story, job)


def held(story):
    return story.core.world.jobs["train"]


def record(story):
    return msgspec.to_builtins(held(story).record, order="deterministic")


def test_it_attaches_only_to_the_job_of_its_clients(driver, story, job, clients):
    other = story.job("other", first_node=2)
    assert list(held(story).record.drivers) == [driver.name]
    assert isinstance(held(story).record.drivers[driver.name], driver.state_type)
    assert story.core.world.jobs[other.id].record.drivers == {}
    status = driver.status(held(story))
    assert (status.attached, status.recovering, job.view.status) == (True, False, "running")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_lost_rank_is_one_incident_and_costs_no_pod(driver, story, job, clients, restarts):
    clients.lose_rank()
    before = driver.status(held(story))
    assert (before.recovering, job.view.status, job.view.phase) == (
        True,
        "recovering",
        before.phase,
    )
    if restarts:
        story.restart(1)
        assert driver.status(held(story)).phase == before.phase
        clients.reconnect()
    clients.recover()
    assert [incident.outcome for incident in job.incidents] == ["recovered"]
    assert (job.view.status, job.view.phase, job.deleted()) == ("running", "", [])


def test_a_second_pass_at_the_same_time_does_nothing(story, job, clients):
    clients.lose_rank()
    before, count = record(story), len(story.effects)
    job.change()
    assert (record(story), story.effects[count:]) == (before, [])


def test_a_pass_that_raises_is_undone_and_tried_again(driver, story, job, clients):
    clients.lose_rank()
    before, story.expects_errors = record(story), True

    def spoil(cx, held):
        driver.cancel(cx, held, "a bug")
        raise KeyError

    with mock.patch.object(driver, "reconcile", spoil):
        job.change()
    assert (record(story), held(story).failures) == (before, 1)
    story.wait(1)
    clients.recover()
    assert job.incident.outcome == "recovered"


@pytest.mark.parametrize("step", [-86400, 86400])
def test_setting_the_clock_changes_no_wait(story, job, clients, step):
    clients.lose_rank()
    began, phase = story.now + step, job.view.phase
    story.set_clock(step)
    story.wait(45)
    assert job.view.phase == phase
    while job.view.phase == phase and story.now < began + 3600:
        story.wait(60)
    assert job.view.phase != phase  # clients that say nothing are not waited for without end


@pytest.mark.parametrize("halt", [Halt.SUCCEEDED, Halt.FAILED])
def test_a_job_that_ends_stops_recovering(driver, story, job, clients, halt):
    clients.lose_rank()
    job.change(controller=Controller(halt, "its controller says so"))
    story.wait(86400)
    assert (driver.status(held(story)).recovering, job.view.phase, job.deleted()) == (False, "", [])


def test_a_job_that_is_deleted_leaves_nothing_behind(story, job, clients):
    clients.lose_rank()
    story.post(events.JobGone(job.id))
    count = len(story.effects)
    story.wait(86400)
    assert job.incident.outcome == "cancelled"
    assert (story.core.world.jobs, story.core.world.pending_writes) == ({}, {})
    assert not any(isinstance(effect, effects.Write) for effect in story.effects[count:])
