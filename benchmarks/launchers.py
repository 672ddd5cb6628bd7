"""One large job under `clusterd launch`: its start, its recoveries, and restarts of the server.

python -m benchmarks.launchers [--pods 1024 4096 12500] [--rounds 3] [--json]

The server is a real process on SQLite. The launchers are simulated, each on its own connection and
loopback address, with a token, and obey at once. A job of two pods, in another process, recovers
meanwhile.
"""

import argparse
import asyncio
import ipaddress
import json
import os
import random
import resource
import statistics
import tempfile
import time
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks.scale import frames
from benchmarks.scale.keys import Keys
from benchmarks.scale.remote import Remote
from benchmarks.signals import percentiles
from clusterd.core.model.effects import IncidentChanged
from clusterd.core.model.policy import Policy, Strategy
from clusterd.wire.launch_pb2 import LauncherMessage, LauncherOrders, LauncherStatus
from tests.support.server import Server

RANKS = 8
POLICY = Policy("pytorch", True, frozenset({Strategy.IN_PLACE, Strategy.RECOVER}))
HEARTBEAT = frames.framed(LauncherMessage())


class Launcher:
    """Keeps the real launcher's timing."""

    def __init__(self, job, pod_rank):
        self.generation, self.stream, self.states = 0, None, []
        self._job, self._admit, self._id = job, pod_rank, uuid.uuid4().hex
        self._address = str(job.first_address + pod_rank)
        self._timer = None
        self.task = asyncio.create_task(self._attend())

    def _status(self):
        steps = 100 * self.generation
        return LauncherStatus(
            generation=self.generation,
            halted="training" not in self.states,
            port=1000,
            marks_steps=bool(self.states),
            first_step=steps,
            ranks=[
                LauncherStatus.Rank(
                    state=state,
                    finished_steps=steps,
                    begun_steps=steps,
                    holds_state=state == "parked",
                    exit_code=-9 * (state == "dead"),
                )
                for state in self.states
            ],
        )

    def _first(self):
        identity = {
            "job": self._job.name,
            "job_name": self._job.name,
            "launcher": self._id,
            "pod_rank": self._admit,
            "pods": self._job.pods,
            "ranks_per_pod": RANKS,
            "address": self._address,
            "node": f"{self._job.name}-n{self._admit}",
        }
        self._stated = self.states
        return self._job.opening + frames.framed(
            LauncherMessage(identity=identity, status=self._status())
        )

    async def _attend(self):
        connect, pause = asyncio.get_running_loop().create_connection, 0.1
        ends = {"host": "127.0.0.1", "port": self._job.port, "local_addr": (self._address, 0)}
        while True:
            with suppress(OSError):
                async with asyncio.timeout(20):  # gRPC's own limit
                    _, stream = await connect(
                        lambda: frames.Stream(self._first, self._obey), **ends
                    )
                self._send(stream, b"")
                try:
                    await stream.closed.wait()
                finally:
                    stream.transport.close()
                    self._timer.cancel()
                    if self.stream:
                        self.stream, pause = None, 0.1
                        self._job.connected -= 1
            await asyncio.sleep(pause * random.uniform(0.8, 1.2))
            pause = min(1.6 * pause, 1)

    def _send(self, stream, data):
        if self._timer:
            self._timer.cancel()
        stream.send(data)
        self._timer = asyncio.get_running_loop().call_later(5, self._send, stream, HEARTBEAT)

    def _obey(self, stream, message):
        orders, job = LauncherOrders.FromString(message), self._job
        job.connected += self.stream is None
        job.ordered(orders.kind)
        self.stream = stream
        if orders.kind == LauncherOrders.RUN and orders.generation > self.generation:
            self.generation, self.states = orders.generation, ["training"] * RANKS
            job.started(orders.generation)
        elif orders.kind == LauncherOrders.HALT:
            job.killed.update(orders.replace)
            self.states = [
                "stopped" if number in orders.replace else state.replace("training", "parked")
                for number, state in enumerate(self.states, self._admit * RANKS)
            ]
        self.state()

    def state(self):
        if self.stream and self.states != self._stated:
            self._stated, self._job.reported = self.states, time.perf_counter()
            self._send(self.stream, frames.framed(LauncherMessage(status=self._status())))


class Job:
    def __init__(self, name, pods, port, keys, first_address):
        self.name, self.pods, self.port = name, pods, port
        self.opening = frames.opening("/clusterd.v1.Launchers/Attend", keys.token("job", name))
        self.first_address = ipaddress.ip_address(first_address)
        self.connected = self._running = self._generation = 0
        self.killed, self._launchers, self._whole = set(), [], asyncio.Event()
        self._samples, self._sampling, self._kind, self.reported = [], None, None, 0

    def ordered(self, kind):
        if self._sampling and kind != self._kind:
            self._samples.append(time.perf_counter() - self.reported)
        self._kind = kind

    def started(self, generation):
        self._running = self._running * (generation == self._generation) + 1
        self._generation = generation
        if self._running == self.pods:
            self._whole.set()

    def launch(self):
        self._launchers = [Launcher(self, pod_rank) for pod_rank in range(self.pods)]

    def kill_a_rank(self):
        self._whole.clear()
        launcher = self._launchers[-1]
        launcher.states = [*launcher.states[:-1], "dead"]
        launcher.state()

    def replace_a_launcher(self):
        self._whole.clear()
        self._launchers.pop().task.cancel()
        self._launchers.append(Launcher(self, self.pods - 1))

    def facts(self):
        return {"back": self.connected, "runs": self._whole.is_set(), "killed": len(self.killed)}

    async def _sample(self):
        while True:
            self.kill_a_rank()
            await self._whole.wait()
            await asyncio.sleep(0.03)

    def recover_again_and_again(self):
        self._samples, self._sampling = [], asyncio.create_task(self._sample())

    async def samples(self):
        """From a report to the next order: a death to HALT, and the last halt to RUN."""
        await self._whole.wait()
        self._sampling.cancel()
        return self._samples


class Bench:
    def __init__(self, server, large, small, pods, limit):
        self.server, self.large, self.small = server, large, small
        self._pods, self._limit = pods, limit

    def _cpu(self):
        return sum(psutil.Process(self.server.process.pid).cpu_times()[:2])

    def _until(self, condition):
        deadline = time.monotonic() + self._limit
        while not condition():
            if time.monotonic() > deadline:
                raise TimeoutError(f"not done after {self._limit:g} s: {self.large.facts()}")
            time.sleep(0.01)

    def _runs(self):
        return self.large.facts()["runs"]

    def _are_back(self):
        return self.large.facts()["back"] == self._pods

    def _has_recovered(self):
        news = (e.incident for e in reversed(self.server.effects) if type(e) is IncidentChanged)
        latest = next((incident for incident in news if incident.job == "large"), None)
        return latest is None or latest.closed

    def _timed(self, action, condition):
        began, cpu = time.monotonic(), self._cpu()
        action()
        self._until(condition)
        return {"s": time.monotonic() - began, "cpu_s": self._cpu() - cpu}

    def _lose_a_pod(self):
        last = self._pods - 1
        self.server.place_pod("large", last, f"large-n{last}", RANKS)
        self._until(lambda: not self._has_recovered())
        self.large.replace_a_launcher()

    def _round(self, harm):
        to_run = self._timed(harm, self._runs)
        rest = self._timed(lambda: None, self._has_recovered)
        return to_run | {"cpu_s_to_the_end": to_run["cpu_s"] + rest["cpu_s"]}

    def _medians(self, measure, rounds):
        runs = [measure() for _ in range(rounds)]
        return {key: statistics.median(run[key] for run in runs) for key in runs[0]}

    def _meanwhile(self, work):
        self._until(lambda: self.small.facts()["back"] == 2)
        self.small.recover_again_and_again()
        work()
        samples = self.small.samples()
        return {"signals": len(samples), **percentiles(samples)}

    def _kill_the_server(self):
        self.server.kill()
        self._until(lambda: not (self.large.facts()["back"] or self.small.facts()["back"]))

    def _restart(self):
        self._kill_the_server()
        began = time.monotonic()
        self.server.start()
        started = self._cpu()
        self._until(self._are_back)
        return {"s": time.monotonic() - began, "cpu_s": self._cpu(), "cpu_s_to_start": started}

    def _restart_and_death(self, delay):
        self._kill_the_server()
        began = time.monotonic()
        self.server.start()
        time.sleep(max(0, began + delay - time.monotonic()))
        return self._round(self.large.kill_a_rank) | {"killed": self.large.facts()["killed"]}

    def rows(self, rounds):
        def deaths():
            return self._medians(lambda: self._round(self.large.kill_a_rank), rounds)

        def losses():
            return self._medians(lambda: self._round(self._lose_a_pod), rounds)

        self.small.launch()
        yield "first start", self._timed(self.large.launch, self._runs)
        time.sleep(2)
        yield "small job at rest", self._meanwhile(lambda: time.sleep(2))
        yield "a rank dies", deaths()
        yield "a pod is lost", losses()
        yield "small job during rounds", self._meanwhile(lambda: (deaths(), losses()))
        yield "restart", self._restart()
        yield "restart, and a rank dies 11 s later", self._restart_and_death(11)
        yield "restart, and a rank dies at once", self._restart_and_death(0)


def measure(pods, rounds, limit):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        keys = Keys(folder)
        server = Server(folder, **keys.tokens)
        server.add_job("large", POLICY, pods, RANKS)
        server.add_job("small", POLICY, 2, RANKS)
        stack.enter_context(server)
        port = server.settings["grpc_port"]
        large = stack.enter_context(Remote(Job, "large", pods, port, keys, "127.2.0.1"))
        small = stack.enter_context(Remote(Job, "small", 2, port, keys, "127.3.0.1"))
        try:
            yield from Bench(server, large, small, pods, limit).rows(rounds)
        except TimeoutError as error:
            yield "gave up", {"why": str(error)}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--pods", type=int, nargs="+", default=[1024, 4096, 12_500])
    parser.add_argument("--rounds", type=int, default=3, help="recoveries to take a median of")
    parser.add_argument("--limit", type=float, default=180, help="seconds for any one wait")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    for pods in options.pods:
        for what, figures in measure(pods, options.rounds, options.limit):
            row = figures | {"load": os.getloadavg()[0]}
            row = {k: round(v, 2) if isinstance(v, float) else v for k, v in row.items()}
            text = f"{pods} pods, {what}: " + ", ".join(f"{k} {v}" for k, v in row.items())
            print(json.dumps({"pods": pods, "what": what} | row) if options.json else text)


if __name__ == "__main__":
    main()
