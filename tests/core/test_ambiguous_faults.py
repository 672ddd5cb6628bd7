"""Faults, such as Xid 109, that a program or a device may cause."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Fault, Level, Report
from tests.support.story import Story


@pytest.fixture
def story():
    return Story(rescheduling=Rescheduling.ON, heartbeat_loss=10**7)


def report(story, node, *faults, boot="first"):
    story.post(events.AgentReported(f"node-{node}", Report(faults, boot=boot)))


def fails(story, name, *nodes, device="0"):
    job = story.job(name, len(nodes), first_node=nodes[0])
    fault = Fault("109", Level.RESTART_BUSINESS, unit=device, since=story.now, ambiguous=True)
    for node in nodes:
        report(story, node, fault)
    story.wait(60)
    job.remove(*range(len(nodes)))
    story.post(events.JobGone(job.id))
    for node in nodes:
        report(story, node)
    story.wait(600)


def closed(story):
    return [name for name in story.core.world.nodes if story.view(name).closed]


@pytest.mark.parametrize("remedy", ["reboot", "release"])
def test_three_jobs_on_one_device_take_it_out_until_it_is_reset(story, remedy):
    fails(story, "a", 0)
    fails(story, "b", 0)
    story.restart()
    assert not closed(story)
    fails(story, "c", 0)
    story.wait(86400)
    assert "needs a reset" in story.view("node-0").reason
    assert closed(story) == ["node-0"]
    if remedy == "reboot":
        report(story, 0, boot="second")
    else:
        story.post(events.Release("ops", "", "node-0"))
    story.wait(7201)
    assert not closed(story)


def test_one_job_takes_its_bug_along(story):
    for _ in range(4):
        fails(story, "a", 0)
    fails(story, "large", *range(15))
    fails(story, "other", *range(15))
    assert not closed(story)


def test_a_sweep_of_one_faulty_program_blames_no_device(story):
    for number in range(24):
        fails(story, f"trial-{number}", 0, device=str(number % 4))
    assert not closed(story)
