"""The server is killed in each phase of a recovery, and the recovery finishes all the same."""

import signal
from contextlib import ExitStack

import pytest

from clusterd.client import Client, FaultType, Result
from clusterd.core.model.effects import JobChanged
from clusterd.core.model.policy import Policy, Strategy
from tests.support.server import Server
from tests.support.waiting import until

EVERYTHING = Policy(
    process_recovery=True,
    strategies=frozenset({Strategy.RETRY, Strategy.RECOVER, Strategy.DUMP}),
)


class Job:
    def __init__(self, server, name):
        server.add_job(name, EVERYTHING)
        self.server, self.name, self.client = server, name, Client(server.grpc, name)

    def expect(self, signal_type, strategy=""):
        got = self.client.receive(60)
        assert got and (got.type, got.strategy) == (signal_type, strategy)

    def wait_for(self, phase):
        def present():
            views = (e.job for e in reversed(self.server.effects) if isinstance(e, JobChanged))
            return next(view.phase for view in views if view.spec.id == self.name)

        until(lambda: present() == phase, f"{self.name} to be {phase or 'idle'}")

    def story(self):
        """A recovery that takes every turn: a failed retry, a failed replacement, a dump."""
        client = self.client
        client.report_fault({9: FaultType.NETWORK})
        self.expect("stopTrain")
        yield "stop"
        client.report_stopped()
        self.expect("globalFault")
        yield "offers"
        client.offer(["retry", "recover", "dump", "exit"])
        yield "routes"
        self.expect("changeStrategy", "retry")
        yield "retry"
        client.report_result("retry", Result.CAN_RECOVER)
        yield "settling"
        self.expect("globalFault")
        client.offer(["recover", "dump", "exit"])
        self.expect("changeStrategy", "recover")
        yield "recover"
        client.report_result("recover", Result.CAN_DUMP)
        self.expect("changeStrategy", "dump")
        yield "dump"
        client.report_result("dump")
        self.expect("changeStrategy", "exit")
        yield "exit"
        self.server.place_pod(self.name, 1, f"{self.name}-spare")
        self.wait_for("")
        yield "the end"


def test_sigkill_in_every_phase(tmp_path, database_url):
    """Each job stands at another point of the same story when the server dies."""
    points = ["stop", "offers", "routes", "retry", "settling", "recover", "dump", "exit"]
    with Server(tmp_path, database_url, route_convergence=0) as server, ExitStack() as clients:
        jobs = {point: Job(server, point) for point in points}
        stories = {point: job.story() for point, job in jobs.items()}
        for job in jobs.values():
            clients.enter_context(job.client)

        def play(point, until_point):
            assert until_point in stories[point]

        # These two wait on a timer, so they get there under a server whose timers are long.
        before_timer = {"routes": "offers", "settling": "retry"}
        for point in points:
            play(point, before_timer.get(point, point))
        server.settings |= {"route_convergence": 600, "settle_window": 600}
        server.restart()
        for point in before_timer:
            play(point, point)
        phases = ["stopping", "deciding", "preparing", "repairing", "assessing"]
        phases += ["repairing", "repairing", "restarting"]
        for point, phase in zip(points, phases, strict=True):
            jobs[point].wait_for(phase)

        server.settings |= {"route_convergence": 0, "settle_window": 0}
        server.restart()
        for point, job in jobs.items():
            play(point, "the end")
            assert job.client.receive(0) is None
        incidents = server.get("/api/v1/incidents")["items"]
        assert [(i["action"], i["outcome"]) for i in incidents] == [("dump", "recovered")] * 8


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_pod_replaced_while_the_server_is_away_is_not_told_to_exit(tmp_path, how):
    with Server(tmp_path) as server:
        job = Job(server, "llm")
        with job.client as client:
            client.report_fault([9])
            job.expect("stopTrain")
            assert server.kill(how) == (0 if how is signal.SIGTERM else -how)
            server.place_pod("llm", 1, "spare")
            server.start()
            client.report_stopped()
            told = client.receive(60)
            assert (told.type, sorted(told.ranks), told.pods) == (
                "globalFault",
                [*range(8, 16)],
                (),
            )
            client.offer(["recover", "exit"])
            job.expect("changeStrategy", "recover")
            client.report_result("recover")
        (incident,) = server.get("/api/v1/incidents")["items"]
        assert (incident["action"], incident["outcome"]) == ("recover", "recovered")
