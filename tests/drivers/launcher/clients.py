"""Plays this driver's clients for the contract test."""

from clusterd.drivers.launcher.protocol import Rank, RankState
from tests.support.story_launchers import Launchers, dead, parked


class Clients:
    def __init__(self, story, job):
        self._launchers = Launchers(story)

    def lose_rank(self):
        self._launchers.state(1, Rank(RankState.TRAINING, 5, 6), dead())

    def reconnect(self):
        for pod_rank in range(self._launchers.pods):
            self._launchers.rejoin(pod_rank)

    def recover(self):
        self._launchers.halt(parked(), parked(), parked(), dead())
        self._launchers.train(5)
