"""Who is blamed for a slow job, what that costs, and when the job is moved."""

import pytest

from clusterd import codes
from clusterd.core.model import events
from clusterd.core.model.config import Limits, NodeCount, Rescheduling, Slowness
from clusterd.core.model.faults import Health, Level, Part
from clusterd.core.model.policy import Eviction, SubHealth
from clusterd.settings.model import Settings
from tests.support.story import Story
from tests.support.stragglers import trace

CODES = {"of_work": codes.slowing("work"), "of_links": codes.slowing("links")}
MOVES = {"eviction": Eviction.GRACE, "sub_health": SubHealth.GRACE_EXIT, "pod_rescheduling": True}


def acting(**settings):
    return Story(rescheduling=Rescheduling.ON, slow_node_wait=0, **settings)


class Run:
    """Four pods of two ranks. A step takes a second, and a tenth more for its collectives."""

    def __init__(self, story=None, name="train", pods=4, first_node=0, **policy):
        self.story = story or acting(slowness=Slowness(**CODES))
        self.job = self.story.job(name, pods, 2, first_node=first_node, **policy)
        self.ranks, self.step = 2 * pods, 0
        for node in range(20):
            self.story.node(f"node-{node}")

    def train(self, steps, slow=(), by=1.5, wait=0.1):
        for _ in range(steps):
            ranks = slow(self.step) if callable(slow) else slow
            self.take([by if rank in ranks else 1 for rank in range(self.ranks)], wait)
        return self

    def take(self, own, wait=0.1, stages=()):
        self.step += 1
        self.story.wait(seconds := max(own) + wait)
        self.story.post(events.StepTimed(self.job.id, 1, self.step, 2, seconds, wait, own, stages))

    def move(self, rank, node):
        assert self.job.deleted() == [f"train-{rank}"]
        assert not self.story.view(self.job.pods[rank].node).takes_pods
        self.job.replace(rank, node)

    @property
    def found(self):
        return [(each.kind, each.node, each.ranks) for each in self.open]

    @property
    def open(self):
        return [each for each in self.job.view.slowdowns if each.ended is None]

    @property
    def blamed(self):
        nodes = self.story.core.world.nodes.values()
        return {
            node.name: [f.fault.unit for f in node.view.findings]
            for node in nodes
            if node.record.slow
        }


def test_a_rank_that_turns_slow_is_named_with_its_device_and_its_cost_and_nothing_moves():
    run = Run().train(40)
    began = run.story.now
    run.train(20, [5])
    assert (run.found, run.blamed) == ([("node", "node-2", (5,))], {"node-2": ["1"]})
    assert run.open[0].text == "rank 5 on node-2 takes 1.50 times as long as its peers"
    assert run.open[0].since == pytest.approx(began, abs=2)
    assert run.story.view("node-2").health is Health.DEGRADED
    assert run.story.view("node-2").takes_pods
    assert (run.job.view.status, run.job.deleted()) == ("running", [])
    assert "subHealthyStrategy" in run.job.incident.reason
    run.train(180, [5]).train(20)
    assert (run.found, run.blamed, run.job.incident.outcome) == ([], {}, "cleared")
    assert run.job.view.slowed_seconds == pytest.approx(200 * 0.5, rel=0.03)
    incident = run.job.incident
    assert incident.slowed * (incident.closed - incident.began) == pytest.approx(8 * 100, rel=0.03)


@pytest.mark.parametrize("steps", range(20, 32))
def test_a_slowdown_that_has_cleared_says_how_slow_it_was(steps):
    (past,) = Run().train(40).train(steps, [5]).train(20).job.view.slowdowns
    assert past.ended
    assert past.ratio > 1.2


def test_if_all_of_a_pods_ranks_are_slow_the_host_is_blamed():
    assert Run().train(40).train(20, [2, 3]).blamed == {"node-1": [""]}


@pytest.mark.parametrize(
    ("slow", "by"),
    [
        pytest.param(lambda step: [step % 8], 2, id="rotating laggard"),
        pytest.param(lambda step: [step * 3 % 8] * (step % 4 == 0), 10, id="pauses"),
        pytest.param(lambda step: [0] * (step % 10 == 0), 10, id="rank 0 saves"),
        pytest.param(lambda step: [3] * (step < 22), 5, id="slow start"),
        pytest.param(lambda step: range(8 * (step > 50)), 3, id="all slow"),
    ],
)
def test_these_habits_of_programs_are_no_slowdown(slow, by):
    run = Run(**MOVES).train(200, slow, by)
    assert (run.job.view.slowdowns, run.job.incidents, run.blamed) == ((), [], {})


@pytest.mark.parametrize(
    "slow",
    [
        pytest.param([0], id="rank 0 always"),
        pytest.param(lambda step: [0] * (step > 50), id="rank 0 later"),
        pytest.param([6, 7], id="a heavy last stage"),
        pytest.param(lambda step: [1, 3, 5] * (step > 50), id="ranks on many nodes at once"),
    ],
)
def test_these_are_imbalance_and_move_nothing(slow):
    run = Run(**MOVES).train(400, slow)
    assert [each.kind for each in run.job.view.slowdowns] == ["imbalance"]
    assert run.open[0].share == pytest.approx(0.5 / 1.6)
    assert (run.job.incidents, run.blamed, run.job.deleted()) == ([], {}, [])


def test_a_throttled_clock_on_the_ranks_own_device_is_named_as_the_cause():
    run = Run().train(40, [0])
    run.story.fault("node-0", "1", Level.SUB_HEALTH, "gpu-slowdown")
    assert run.found == [("imbalance", "", (0,))]
    run.story.fault("node-0", "0", Level.SUB_HEALTH, "gpu-slowdown")
    assert run.found == [("node", "node-0", (0,))]
    assert "keeps the GPU's clocks down (gpu-slowdown, on device 0 of" in run.open[0].evidence


@pytest.mark.parametrize(("first_node", "slow", "kind"), [(0, [4], "imbalance"), (1, [2], "node")])
def test_a_node_is_blamed_if_it_was_slow_under_another_part_of_a_job(first_node, slow, kind):
    first = Run().train(40, [4])
    first.story.post(events.JobGone("train"))
    second = Run(first.story, "next", first_node=first_node).train(40, slow)
    assert [each.kind for each in second.open] == [kind]


def test_a_failed_check_is_evidence():
    run = Run()
    run.story.post(events.CheckFailed("train", 1, "its matrix products failed"))
    assert (
        run.train(30, [2]).open[0].evidence.endswith("failed a check: its matrix products failed")
    )


def test_slow_communication_blames_no_rank_and_names_a_port_that_the_agent_reports():
    run = Run(**MOVES).train(50).train(20, wait=0.6)
    assert (run.found, run.blamed) == ([("communication", "", ())], {})
    assert run.open[0].share == pytest.approx(0.5 / 1.6)
    run.story.fault("node-3", None, Level.NOT_HANDLE, "port-errors", part=Part.HOST)
    assert (run.job.incident.node, run.job.deleted()) == ("node-3", [])
    run.story.restart()
    assert run.train(100, wait=0.6).found == [("communication", "node-3", ())]
    assert (run.train(20).found, len(run.job.incidents)) == ([], 1)


def test_a_move_that_helps_keeps_the_node_out_until_it_is_released():
    run = Run(**MOVES).train(40).train(16, [5])
    run.move(2, "node-9")
    run.train(60)
    assert any("the move has helped rank 5: a step took 1.6 s" in s for s in run.story.journal)
    run.story.restart(downtime=86400)
    assert (run.blamed, run.job.deleted()) == ({"node-2": ["1"]}, [])
    assert not run.story.view("node-2").takes_pods
    run.story.post(events.Release("ann", "reseated", "node-2"))
    run.story.post()
    assert run.story.view("node-2").takes_pods
    assert run.blamed == {}


def test_a_job_is_not_moved_for_under_a_minute_of_slowness():
    run = Run(Story(rescheduling=Rescheduling.ON), **MOVES).train(40).train(20, [5]).train(40)
    assert (len(run.job.incidents), run.job.deleted()) == (1, [])
    assert run.train(60, [5]).job.deleted() == ["train-2"]


def test_a_move_that_does_not_help_clears_the_node_and_is_the_last():
    run = Run(**MOVES).train(40).train(16, [5])
    run.move(2, "node-9")
    run.train(60, [5])
    assert (run.found, run.blamed) == ([("imbalance", "", (5,))], {})
    assert run.story.view("node-2").takes_pods
    slowed, stopped = run.job.incidents
    assert (slowed.node, slowed.action) == ("", "reschedule-pod")
    assert "the move has not helped" in slowed.reason
    assert (stopped.began, any(piece.fault for piece in stopped.evidence)) == (None, False)
    assert (run.train(40).train(40, [3]).blamed, run.job.deleted()) == ({}, [])


def test_two_slow_nodes_are_left_one_after_the_other():
    run = Run(pods=40, **MOVES).train(40).train(16, [5, 9])
    assert len(run.blamed) == 2
    run.move(2, "new-1")
    assert (run.train(35, [9]).job.deleted(), run.story.view("node-4").takes_pods) == ([], True)
    run.train(10, [9]).move(4, "new-2")
    run.train(45)
    assert [run.story.view(node).takes_pods for node in ("node-2", "node-4")] == [False, False]


def test_the_clusters_policy_moves_a_protected_job_but_not_one_that_is_only_watched():
    for protected, deleted in ((True, 4), (False, 0)):
        story = acting(slowness=Slowness(moves=True))
        eviction = Eviction.GRACE if protected else Eviction.OFF
        run = Run(story, protected=protected, eviction=eviction).train(40).train(16, [5])
        assert len(run.job.deleted()) == deleted


@pytest.mark.parametrize(
    ("policy", "code", "deleted"),
    [("move", codes.SLOW_NODE, 4), ("move", "E1", 0), ("report", codes.SLOW_NODE, 0)],
)
def test_the_clusters_policy_also_moves_a_job_whose_node_is_reported_slow(policy, code, deleted):
    slowness = Settings(slow_nodes=policy).core_config().slowness
    run = Run(acting(slowness=slowness), eviction=Eviction.GRACE)
    run.story.fault("node-2", "1", Level.SUB_HEALTH, code)
    run.story.wait(60)
    assert len(run.job.deleted()) == deleted


def test_at_the_cap_the_job_runs_on_and_moves_once_there_is_room():
    story = acting(limits=Limits(NodeCount(1), NodeCount(9)))
    run = Run(story, **MOVES)
    story.fault("node-19")
    run.train(40).train(40, [5])
    assert (run.job.deleted(), run.job.view.status) == ([], "running")
    assert "the cap on isolated nodes (1) is reached" in run.job.incident.reason
    story.post(events.NodeGone("node-19"))
    assert run.train(30, [5]).job.deleted() == ["train-2"]


def test_another_job_on_the_slow_node_stays():
    run = Run()
    other = run.story.job("other", 1, 2, first_node=2, **MOVES)
    run.train(40).train(20, [4, 5])
    assert (other.deleted(), other.incidents, run.story.view("node-2").takes_pods) == ([], [], True)


@pytest.mark.parametrize("after", [5, 15, 16, 30])
def test_a_server_that_is_killed_in_mid_window_gives_one_verdict_at_most(after):
    run = Run().train(40).train(after, [5])
    run.story.restart(downtime=5)
    run.story.set_clock(-3600)
    run.train(100, [5])
    assert [each.ranks for each in run.job.view.slowdowns] == [(5,)]
    assert len(run.job.incidents) == (after >= 16)
    assert (run.train(20).found, run.blamed) == ([], {})


@pytest.mark.parametrize("end", ["deleted", "silent", "replaced"])
def test_a_slowdown_does_not_outlive_its_evidence(end):
    run = Run().train(40).train(20, [5])
    if end == "deleted":
        run.story.post(events.JobGone("train"))
    elif end == "silent":
        run.story.wait(3700)
    else:
        run.job.replace(2)
    assert (run.found, run.blamed) == ([], {})
    assert run.job.incidents[0].outcome == "cancelled"


@pytest.mark.shared
@pytest.mark.parametrize(("name", "found"), [("AR", [(0,)]), ("SE", []), ("ST", [])])
def test_the_public_traces_through_the_core(name, found):
    stages, steps = trace(name)
    run = Run(pods=len(stages) // 2, **MOVES)
    for seconds, own in steps:
        run.take(own, seconds - max(own), stages)
    assert ([each.ranks for each in run.job.view.slowdowns], run.job.deleted()) == (found, [])
