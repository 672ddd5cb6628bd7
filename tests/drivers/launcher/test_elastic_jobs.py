"""Launchers that name no pod rank, jobs whose size changes, and nodes that fall silent."""

import pytest
from msgspec.structs import replace

from clusterd.core.model import events
from clusterd.core.model.config import NO_PLATFORM
from clusterd.core.model.faults import Report
from clusterd.core.model.policy import Eviction
from clusterd.drivers.launcher.protocol import Rank, RankState
from tests.support.story import Story
from tests.support.story_launchers import ALL, Launchers, on_a_platform, parked


class Anywhere(Launchers):
    """Launchers that are known by their node's number, and get their pod ranks from the server."""

    def __init__(self, least, most, *nodes, story=None, **traits):
        super().__init__(story or Story(platform=NO_PLATFORM), most, start=False, **traits)
        self._range = (least, most) if least < most else None
        self.come(*nodes)

    def come(self, *nodes):
        for node in nodes:
            self.renew(node, any_rank=True, size_range=self._range)
            self.identities[node] = replace(self.identities[node], pod_rank=0)
            reply = self.rejoin(node)
        return nodes and reply

    @property
    def nodes(self):
        """In the order of their pod ranks."""
        members = self.orders.members
        assert sorted(members.values()) == list(range(len(members)))
        by_id = {launcher.id: node for node, launcher in self.identities.items()}
        return [by_id[one] for one in sorted(members, key=members.get)]

    def train(self):
        assert self.orders.kind == "run"
        rank, nodes, generation = Rank(RankState.TRAINING, 6, 6), self.nodes, self.orders.generation
        for pod_rank, node in enumerate(nodes):
            place = {"pod_rank": pod_rank, "pods": len(nodes)}
            self.identities[node] = replace(self.identities[node], **place)
            self.state(node, rank, rank, generation=generation, **self._traits)
        return nodes

    def park(self, *nodes):
        for node in nodes:
            self.state(node, parked(), parked())


def test_the_fewest_pods_wait_for_more_and_the_most_do_not():
    group = Anywhere(2, 4, 0)
    group.story.wait(100)
    group.come(1)
    group.story.wait(29)
    assert group.orders.kind == "wait"
    group.story.wait(1)
    assert (group.train(), group.view.status) == ([0, 1], "running")
    assert Anywhere(2, 3, 0, 1, 2).train() == [0, 1, 2]


def test_a_job_goes_on_without_a_lost_pod_and_grows_again():
    group = Anywhere(1, 4, 0, 1, 2, 3)
    group.train()
    group.leave(0)
    group.park(1, 2, 3)
    assert (group.train(), group.orders.keep_processes) == ([3, 1, 2], False)
    assert (group.orders.store[0], group.view.spec.size) == ("node-3", 3)
    assert (group.incident.action, group.incident.outcome) == ("downgrade", "recovered")
    group.story.restart()
    for node in (1, 2, 3):
        group.rejoin(node)
    group.come(4)
    group.park(1, 2, 3)
    assert group.train() == [3, 1, 2, 4]
    assert (group.incident.cause, group.incident.outcome) == (
        "more launchers have come",
        "recovered",
    )


def test_launchers_that_come_one_by_one_restart_the_job_once():
    group = Anywhere(1, 8, 0)
    group.story.wait(30)
    group.train()
    for node in (1, 2, 3):
        group.come(node)
        assert group.orders.kind == "run"
        group.story.wait(10)
    group.park(0)
    assert (group.train(), group.orders.generation) == ([0, 1, 2, 3], 2)


@pytest.mark.parametrize(("least", "sharded"), [(1, True), (3, False)])
def test_a_job_that_cannot_shrink_waits_for_a_replacement(least, sharded):
    group = Anywhere(least, 4, 0, 1, 2, sharded=sharded)
    group.story.wait(30)
    group.train()
    group.leave(1)
    group.park(0, 2)
    assert group.view.phase == "awaiting-pods"
    assert "start a launcher with the job's own command" in group.incident.needs_person
    group.come(3)
    assert group.train() == [0, 3, 2]
    group.come(4)
    assert group.orders.kind == ("run" if sharded else "halt")


def test_a_spare_takes_no_place_from_a_launcher_that_only_lost_its_stream():
    group = Anywhere(2, 2, 0, 1, 2)
    group.train()
    group.leave(1)
    group.story.wait(100)
    assert (group.orders.generation, group.orders.kind) == (1, "run")
    group.park(0)
    assert (group.train(), group.orders.keep_processes) == ([0, 2], True)


def test_a_launcher_on_faulty_hardware_stays_out_until_the_fault_clears():
    group = Anywhere(1, 2, 0, 1)
    group.train()
    group.story.fault("node-1", "0")
    group.park(0, 1)
    assert group.train() == [0]
    group.story.wait(40)
    assert (group.orders.kind, group.view.status) == ("run", "running")
    group.story.clear("node-1")
    group.story.wait(10)
    group.park(0)
    assert group.train() == [0, 1]
    group.story.fault("node-1", "1")
    assert group.orders.kind == "halt"


def test_under_a_server_that_knows_nothing_survivors_get_their_pod_ranks_back():
    group = Anywhere(3, 3, 0, 1, 2)
    group.train()
    group.park(0, 2)
    group.story = Story(platform=NO_PLATFORM)
    group.come(1)
    group.rejoin(2)
    group.rejoin(0)
    group.state(1, skipped=group.orders.generation)
    assert (group.train(), group.orders.keep_processes) == ([0, 1, 2], True)


def test_a_job_that_was_killed_whole_starts_again_with_new_launchers():
    group = Anywhere(2, 2, 0, 1)
    group.train()
    group.leave(0, 1)
    group.come(2, 3)
    group.story.wait(30)
    assert sorted(group.train()) == [2, 3]


def test_the_next_command_does_not_take_the_last_jobs_end_for_its_own():
    group = Anywhere(2, 2, 0, 1)
    for node in group.train():
        group.state(node, Rank(RankState.DONE), Rank(RankState.DONE))
    group.leave(1)
    group.come(2)
    assert group.orders.kind == "wait"


def test_on_a_platform_the_job_has_the_platforms_size():
    story = Story()
    story.job(pods=2, devices=2, strategies=ALL, eviction=Eviction.FORCE)
    assert "needs a --node-rank" in Anywhere(1, 4, story=story).come(0).text
    group = Launchers(story, pods=4, start=False)
    for pod_rank in (0, 1):
        group.join(pod_rank, size_range=(1, 4))
    assert (group.orders.kind, len(group.orders.members)) == ("run", 2)


@pytest.fixture(params=["no platform", "a platform"])
def running(request):
    if request.param == "a platform":
        return on_a_platform()[2]
    return Launchers(Story(platform=NO_PLATFORM))


def pass_time(story, seconds, *agents):
    for _ in range(seconds // 10):
        for node in agents:
            story.post(events.AgentReported(f"node-{node}", Report()))
        story.wait(10)


@pytest.mark.parametrize(("agents", "kind"), [((0,), "halt"), ((0, 1), "run")])
def test_a_lost_launcher_stops_its_peers_once_its_agent_is_silent_too(running, agents, kind):
    pass_time(running.story, 10, 0, 1)
    running.leave(1)
    pass_time(running.story, 50, *agents)
    assert running.orders.kind == kind


def test_a_launcher_that_is_back_outweighs_its_silent_agent(running):
    pass_time(running.story, 10, 0, 1)
    running.leave(1)
    running.rejoin(1)
    pass_time(running.story, 100, 0)
    assert running.orders.kind == "run"


def test_peers_are_told_of_an_absent_launcher_but_not_by_a_server_that_has_stalled(running):
    running.story.wait(100)
    running.leave(1)
    running.story.post(events.Stalled())
    running.story.wait(29)
    assert not running.orders.peer_is_absent
    running.story.wait(5)
    assert running.orders.peer_is_absent
    running.rejoin(1)
    assert not running.orders.peer_is_absent
