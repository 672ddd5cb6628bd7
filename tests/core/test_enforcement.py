"""The server claims an isolation or an eviction only where there is one."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Fault, Level, Report
from clusterd.core.model.pods import Pod, PodPhase
from clusterd.core.model.policy import Eviction
from tests.support.story import PLUGIN, Story

XID_79 = events.AgentReported("node-1", Report((Fault("79", Level.SEPARATE, unit="3"),)))
CAUSE = "device 3 of node-1 has fault 79 (needs repair)"
WATCHES = "this server only watches"


def isolate(story, device=None, evict=False):
    return story.post(events.Isolate("ops", "", "node-1", device, evict)).text


@pytest.mark.parametrize(
    ("mode", "has_plugin", "is_published", "why"),
    [
        (Rescheduling.OFF, False, False, WATCHES),
        (Rescheduling.OFF, True, True, ""),
        (Rescheduling.ON, True, False, ""),
        (Rescheduling.ALL, False, False, ""),
        (Rescheduling.AUTO, True, True, ""),
        (Rescheduling.AUTO, True, False, "this server leaves it to the scheduler's plugin"),
    ],
)
def test_a_node_is_isolated_only_if_something_keeps_pods_off(mode, has_plugin, is_published, why):
    story = Story(rescheduling=mode)
    story.node("node-1")
    story.post(events.PluginSeen(has_plugin))
    if is_published:
        story.post(events.FaultsReported("node-1", PLUGIN, Report(original="{}")))
    assert story.view("node-1").unenforced == ""
    story.post(XID_79)
    assert story.view("node-1").unenforced.partition(",")[0] == why
    assert f"it {'would be' if why else 'is'} isolated: {CAUSE}" in story.journal
    story.post(events.AgentReported("node-1", Report()))
    assert story.view("node-1").unenforced == ""
    assert ("it would be back in service" in story.journal) == bool(why)


def test_a_node_that_a_limit_spares_is_not_withheld():
    story = Story(rescheduling=Rescheduling.ON)
    story.node("node-1")
    story.post(events.Pause("ops", ""), XID_79)
    assert story.view("node-1").unenforced == "ops has paused the server"


def test_a_dead_node_would_be_isolated_and_a_blip_or_a_new_node_would_not():
    story = Story()
    story.node("node-1")
    for name in ("node-1", "new"):
        story.node(name, ready=False)
    assert story.view("node-1").unenforced == ""
    story.wait(30)
    assert (story.view("node-1").unenforced, story.view("new").unenforced) == (WATCHES, "")


def test_while_watching_a_hold_works_on_a_whole_node_and_not_on_a_device():
    story = Story()
    story.job()
    assert isolate(story, "3") == f"Device 3 of node-1 would be isolated, but {WATCHES}."
    assert story.journal[-1] == "ops asked to isolate device 3"
    assert (isolate(story), story.view("node-1").unenforced) == ("", "")
    assert story.journal[-1] == "ops isolated the node"


def test_an_order_to_evict_names_what_stays():
    story = Story(rescheduling=Rescheduling.ON)
    goes, stays = story.job("goes", eviction=Eviction.FORCE), story.job("stays")
    stray = Pod("uid", "", "default", "stray", node="node-1", phase=PodPhase.RUNNING, wants=1)
    story.post(events.PodSeen(stray))
    assert isolate(story) == ""
    assert isolate(story, evict=True) == (
        f"Node node-1 is isolated. Job default/stays is not evicted. {stays.incident.reason} "
        "Pod default/stray is not evicted: it belongs to no known job."
    )
    assert stays.incident.reason.startswith("No pod is replaced, because")
    assert (len(goes.deleted()), stays.deleted()) == (2, [])


def test_an_order_to_evict_says_that_a_server_that_watches_evicts_nothing():
    story = Story()
    story.job(eviction=Eviction.FORCE)
    assert "Job default/train is not evicted. This server deletes no pod" in isolate(
        story, evict=True
    )
