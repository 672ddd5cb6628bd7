"""Whether memory and open files stay flat while everything comes and goes.

python -m benchmarks.scale.churn [--nodes 2000] [--minutes 30] [--json]

Each second two jobs end and two begin, a client connects and takes its job through a recovery, an
agent reports a fault and another its end, five agents lose their connection, a node is replaced by
one of a new name, and a page of the dashboard is read.
"""

import argparse
import itertools
import json
import statistics
import time
from collections import deque

import httpx
import psutil

from benchmarks.scale import layout, rows
from benchmarks.scale.rig import assembled
from tests.support.waiting import until


class Churn:
    def __init__(self, rig):
        self._rig, self._numbers = rig, itertools.count(len(rig.layout.nodes))
        self._jobs, self._spare = deque(rig.layout.small), deque(rig.layout.spare)
        self._broken = deque()

    def _renew_job(self, has_client):
        rig, old = self._rig, self._jobs.popleft()
        has_client &= len(old.nodes) > 1
        self._jobs.append(job := layout.job(f"job-{next(self._numbers)}", old.nodes, has_client))
        rig.api.remove(rig.specimens.of_job(old))
        rig.api.put(rig.specimens.of_job(job))
        return job if has_client else None

    def _break_and_mend(self):
        self._broken.append(self._jobs[4].nodes[-1].name)  # its job ends in a moment
        self._rig.agents.report([self._broken[-1]], "SeparateNPU")
        if len(self._broken) > 3:
            self._rig.agents.report([self._broken.popleft()], "")

    def _renew_node(self):
        rig = self._rig
        self._spare.append(layout.node(next(self._numbers)))
        rig.api.remove(rig.specimens.of_node(self._spare.popleft()))
        rig.api.put(rig.specimens.of_node(self._spare[-1]))

    def second(self, count):
        rig, server = self._rig, self._rig.server
        self._renew_job(has_client=False)
        job = self._renew_job(has_client=True) or rig.layout.probes[count % layout.PROBES]
        self._break_and_mend()
        self._renew_node()
        rig.agents.hang_up(5)
        with server.client(job) as client:
            rows.recover(rig, job, client)
        page = ("", "jobs", "nodes", "incidents", f"jobs/{job.uid}", "metrics")[count % 6]
        httpx.get(f"{server.url}/{page}", trust_env=False, verify=False).raise_for_status()


def measure(rig, minutes):
    server, spare = rig.server, set(rig.layout.spare)
    server.start()
    rig.add_agents([node for node in rig.layout.nodes if node not in spare])
    server.time_to_decide(rig.layout.probes[0])
    until(rig.agents.last_greeted, "the agents")
    rig.settle()
    churn, process, began = Churn(rig), psutil.Process(server.process.pid), time.monotonic()
    for minute in range(minutes):
        samples = []
        for count in range(60 * minute, 60 * minute + 60):
            churn.second(count)
            # Without the pages of libraries, which the kernel drops when it likes.
            samples.append((server.mib("RssAnon"), process.num_fds()))
            time.sleep(max(0, began + count + 1 - time.monotonic()))
        server.news()  # shows its warnings
        mib, files = (round(statistics.median(column)) for column in zip(*samples, strict=True))
        yield {"minute": minute + 1, "mib": mib, "files": files, "threads": process.num_threads()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=2000)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--json", action="store_true")
    args = parser.parse_args()
    # Nodes come back from isolation within the run, as they would within a week.
    brief = {"probation": 10, "relapse_window": 10, "isolation_rate": "100%"}
    with assembled(args.nodes, isolation_rate_window=60, **brief) as rig:
        for row in measure(rig, args.minutes):
            text = json.dumps(row) if args.json else "  ".join(f"{k} {v}" for k, v in row.items())
            print(text, flush=True)


if __name__ == "__main__":
    main()
