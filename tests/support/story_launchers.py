"""The launchers of the job `train`, for a `Story`."""

from itertools import count

from msgspec.structs import replace

from clusterd.core.model import effects
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.policy import Eviction
from clusterd.drivers.launcher import protocol
from clusterd.drivers.launcher.protocol import Launcher, LauncherStatus, Rank, RankState
from tests.support.story import Story, strategies_in

ALL = "retry,recover-in-place,recover,dump"
_numbers = count(1)


def parked(steps=5, **fields):
    return Rank(RankState.PARKED, steps, steps + 1, holds_state=True, **fields)


def dead(steps=5):
    return Rank(RankState.DEAD, steps, steps + 1, exit_code=-9)


class Launchers:
    """Two ranks to a pod. Pod N is on `node-N`."""

    def __init__(self, story, pods=2, strategies=ALL, max_restarts=None, *, start=True, **traits):
        self.story, self.pods, self.streams = story, pods, {}
        self._common = Launcher("", 0, pods, 2, "", max_restarts, "train", "", ("0", "1"))
        self._common = replace(self._common, strategies=strategies_in(strategies))
        self._traits = {"marks_steps": True, "can_save": True} | traits
        self.identities, self.statuses = {}, {}
        if start:
            self.start()

    def start(self):
        for pod_rank in range(self.pods):
            self.join(pod_rank)
        self.train()

    def renew(self, pod_rank, node="", **fields):
        node = node or f"node-{pod_rank}"
        fields |= {
            "id": f"launcher-{next(_numbers)}",
            "pod_rank": pod_rank,
            "address": node,
            "node": node,
        }
        self.identities[pod_rank] = replace(self._common, **fields)
        self.statuses[pod_rank] = LauncherStatus(port=1000)

    def join(self, pod_rank, node="", **fields):
        self.renew(pod_rank, node, **fields)
        return self.rejoin(pod_rank)

    def joining(self, pod_rank):
        stream = self.streams[pod_rank] = next(_numbers)
        identity, status = self.identities[pod_rank], self.statuses[pod_rank]
        return protocol.LauncherJoined(
            "train", identity, status, stream, origin=f"10.0.0.{pod_rank}"
        )

    def rejoin(self, pod_rank):
        return self.story.post(self.joining(pod_rank))

    def leave(self, *pod_ranks):
        for pod_rank in pod_ranks:
            self.story.post(protocol.LauncherLeft("train", self.streams[pod_rank]))

    def state(self, pod_rank, *ranks, **fields):
        if ranks:
            halted = not {rank.state for rank in ranks} & {RankState.STARTED, RankState.TRAINING}
            fields |= {"ranks": ranks, "halted": halted}
        status = self.statuses[pod_rank] = replace(self.statuses[pod_rank], **fields)
        self.story.post(protocol.LauncherStated("train", status, self.streams[pod_rank]))

    def train(self, first_step=0, **fields):
        assert self.orders.kind == "run"
        rank = Rank(RankState.TRAINING, first_step + 1, first_step + 1)
        fields |= {"generation": self.orders.generation, "stalled_seconds": 0, **self._traits}
        for pod_rank in range(self.pods):
            self.state(pod_rank, rank, rank, first_step=first_step, **fields)

    def halt(self, *ranks):
        for pod_rank in range(self.pods):
            self.state(pod_rank, *ranks[2 * pod_rank : 2 * pod_rank + 2])

    @property
    def orders(self):
        return self.story.all(protocol.Ordered)[-1].orders

    @property
    def incident(self):
        return self.story.incidents[-1]

    @property
    def passed_over(self):
        return {passed.option: passed.why for passed in self.incident.passed_over}

    @property
    def view(self):
        return self.story.all(effects.JobChanged)[-1].job


def on_a_platform(strategies=ALL, pods=2, **fields):
    story = Story(rescheduling=Rescheduling.ON)
    job = story.job(pods=pods, devices=2, strategies=strategies, eviction=Eviction.FORCE, **fields)
    story.node("spare")
    return story, job, Launchers(story, pods)
