"""Launchers in a job that has all its nodes from the start."""

from msgspec.structs import replace

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.effects import DeletePod
from clusterd.core.model.faults import Level
from clusterd.core.model.pods import BATCH, Controller, JobSpec, Pod, PodPhase
from clusterd.core.model.policy import Policy
from tests.support.story import Story
from tests.support.story_launchers import Launchers, parked

POLICY = Policy(protected=False, restarts_job_on_eviction=True)
CONTROLLER = Controller(judges_failures=True, replaces_failed=True, restarts_peers=True)


class Allocated(Launchers):
    """Two nodes train, and any further one is a spare."""

    def __init__(self, nodes=3, mode=Rescheduling.ON, start=True):
        super().__init__(Story(rescheduling=mode), start=False)
        self.nodes, self.uids = nodes, []
        for place in range(nodes):
            self.story.node(f"node-{place}")
        self.allocate(0)
        if start:
            self.launch()
            self.train()

    def allocate(self, attempt):
        spec = JobSpec("train", "ada", "train", "", self.nodes, POLICY, controller=CONTROLLER)
        pods = [
            Pod(f"{attempt}/{n}", "train", "ada", f"node-{n}", n, f"node-{n}", PodPhase.RUNNING)
            for n in range(self.nodes)
        ]
        pods = [replace(pod, wants=2, devices_unnamed=True) for pod in pods]
        pods[0] = replace(pods[0], role=BATCH)
        gone = map(events.PodGone, self.uids)
        seen = events.JobSeen(replace(spec, attempt=attempt))
        self.story.post(seen, *gone, *map(events.PodSeen, pods))
        self.uids = [pod.uid for pod in pods]

    def come(self, place, step="0", attempt=0):
        self.renew(place, step=step, attempt=attempt, any_rank=True, is_spare=place >= 2)
        self.identities[place] = replace(self.identities[place], pod_rank=place % 2)
        return self.rejoin(place)

    def launch(self, **run):
        return [self.come(place, **run).text for place in reversed(range(self.nodes))]

    def lose(self, place):
        self.leave(place)
        self.state(1 - place, parked(), parked())

    @property
    def members(self):
        nodes = {each.id: each.node for each in self.identities.values()}
        return {rank: nodes[launcher] for launcher, rank in self.orders.members.items()}

    @property
    def requeues(self):
        return {write.pod.uid.partition("/")[0] for write in self.story.all(DeletePod)}


def test_a_spare_that_comes_first_takes_nobodys_place():
    assert Allocated().members == {0: "node-0", 1: "node-1"}


def test_a_fault_on_a_spare_leaves_the_job_alone_and_the_spare_unused():
    job = Allocated()
    job.story.fault("node-2", "0", Level.SEPARATE)
    job.story.wait(600)
    assert (job.view.status, job.orders.generation, job.requeues) == ("running", 1, set())
    job.lose(1)
    assert job.orders.kind == "save"


def test_the_places_outlast_a_restart_of_the_server():
    job = Allocated()
    job.lose(1)
    job.story.restart()
    pods = job.story.core.world.pods.values()
    assert {pod.node: pod.rank for pod in pods} == {"node-0": 0, "node-1": None, "node-2": 1}
    assert job.view.spec.size == 2


def test_no_spare_stands_in_for_the_batch_host():
    job = Allocated()
    job.lose(0)
    assert (job.orders.kind, job.orders.generation) == ("save", 1)


def test_a_lost_launcher_costs_one_requeue_after_the_save():
    job = Allocated(nodes=2)
    job.lose(1)
    job.story.wait(200)
    assert not job.requeues
    job.state(0, parked(save_error=""), parked())
    job.story.wait(5)
    assert job.requeues == {"0"}
    job.leave(0)
    queued = JobSpec("train", "ada", "train", "", 2, POLICY, scheduled=False, attempt=1)
    job.story.post(events.JobSeen(queued), *map(events.PodGone, job.uids))
    job.story.wait(86400)
    assert (job.view.status, job.incident.needs_person) == ("recovering", "")
    job.allocate(1)
    assert job.come(0).status == "not-registered"
    assert job.launch(attempt=1) == ["", ""]
    job.train()
    job.story.wait(3600)
    assert (job.requeues, job.view.reschedulings, job.view.status) == ({"0"}, 1, "running")


def test_a_server_that_only_watches_leaves_the_requeue_to_the_launchers():
    job = Allocated(nodes=2, mode=Rescheduling.OFF)
    job.lose(1)
    job.state(0, parked(save_error=""), parked())
    job.story.wait(100)
    assert (job.orders.kind, job.orders.requeue, job.requeues) == ("end", True, set())
    assert job.incident.reason.startswith("The job is left to its launchers to requeue")
    job.leave(0)
    queued = JobSpec("train", "ada", "train", "", 2, POLICY, scheduled=False, attempt=1)
    job.story.post(events.JobSeen(queued), *map(events.PodGone, job.uids))
    job.story.wait(86400)
    assert (job.view.status, job.view.finished) == ("pending", None)
    assert job.view.reason.startswith("it is requeued")
    job.allocate(1)
    assert job.launch(attempt=1) == ["", ""]
    job.train()
    assert job.view.status == "running"


def test_launchers_that_are_all_told_to_stop_cause_no_requeue():
    job = Allocated(nodes=2)
    for place in (0, 1):
        job.state(place, parked(), parked(), leaving=True, signal="SIGUSR1")
    job.leave(0, 1)
    job.story.wait(3600)
    assert (job.requeues, job.incident.outcome, job.view.status) == (set(), "cancelled", "running")


def test_a_job_that_outlives_its_launchers_is_only_watched_again():
    job = Allocated()
    assert "other launchers run" in job.come(2, step="1").text
    job.leave(0, 1)
    job.story.restart()
    job.story.wait(200)
    assert (job.view.spec.size, job.view.spec.policy, job.view.pods_up) == (3, POLICY, 3)
    job.story.fault("node-1", "0", Level.SEPARATE)
    assert (job.incident.rule, job.requeues) == ("not-protected", set())


def test_the_next_step_starts_at_once():
    job = Allocated()
    job.leave(0, 1, 2)
    assert job.launch(step="1") == ["", "", ""]
    assert (job.orders.kind, job.members) == ("run", {0: "node-0", 1: "node-1"})


def test_a_node_that_is_faulty_at_the_start_makes_way_for_a_spare():
    job = Allocated(start=False)
    job.story.fault("node-1", "0", Level.SEPARATE)
    job.launch()
    assert (job.members, job.requeues) == ({0: "node-0", 1: "node-2"}, set())
