"""The launchers of the job `train`, for a `Story`."""

from itertools import count

from msgspec.structs import replace

from clusterd.core import effects, events
from clusterd.core.config import Rescheduling
from clusterd.core.gang.model import Launcher, Rank, RankState, Standing
from clusterd.core.policy import Eviction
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
        self.identities, self.standings = {}, {}
        if start:
            self.start()

    def start(self):
        for seat in range(self.pods):
            self.join(seat)
        self.train()

    def renew(self, seat, node="", **fields):
        node = node or f"node-{seat}"
        fields |= {"id": f"launcher-{next(_numbers)}", "seat": seat, "address": node, "node": node}
        self.identities[seat] = replace(self._common, **fields)
        self.standings[seat] = Standing(port=1000)

    def join(self, seat, node="", **fields):
        self.renew(seat, node, **fields)
        return self.rejoin(seat)

    def joining(self, seat):
        stream = self.streams[seat] = next(_numbers)
        identity, standing = self.identities[seat], self.standings[seat]
        return events.LauncherJoined("train", identity, standing, stream, origin=f"10.0.0.{seat}")

    def rejoin(self, seat):
        return self.story.post(self.joining(seat))

    def leave(self, *seats):
        for seat in seats:
            self.story.post(events.LauncherLeft("train", seat, self.streams[seat]))

    def state(self, seat, *ranks, **fields):
        if ranks:
            halted = not {rank.state for rank in ranks} & {RankState.STARTED, RankState.TRAINING}
            fields |= {"ranks": ranks, "halted": halted}
        standing = self.standings[seat] = replace(self.standings[seat], **fields)
        self.story.post(events.LauncherStated("train", seat, standing, self.streams[seat]))

    def train(self, first_step=0, **fields):
        assert self.orders.kind == "run"
        rank = Rank(RankState.TRAINING, first_step + 1, first_step + 1)
        fields |= {"generation": self.orders.generation, "stalled_seconds": 0, **self._traits}
        for seat in range(self.pods):
            self.state(seat, rank, rank, first_step=first_step, **fields)

    def halt(self, *ranks):
        for seat in range(self.pods):
            self.state(seat, *ranks[2 * seat : 2 * seat + 2])

    @property
    def orders(self):
        return self.story.all(effects.Ordered)[-1].orders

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
