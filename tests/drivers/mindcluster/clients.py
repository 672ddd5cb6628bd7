"""Plays this driver's clients for the contract test."""


class Clients:
    def __init__(self, story, job):
        self._job = job.connect()

    def lose_rank(self):
        self._job.report_fault(3)

    def reconnect(self):
        self._job.connect()

    def recover(self):
        self._job.report_stop()
        self._job.story.wait(2)
        self._job.offer()
        self._job.report_status(strategy="recover")
