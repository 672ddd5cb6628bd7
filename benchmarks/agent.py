"""The node agent: a kernel log line to the server's decision, and what an idle agent costs.

A real agent process follows a log file and reports over gRPC to the real engine and SQLite store.
Each line is an Xid 79 on a device that a job holds; the clock stops when the committed decision
to delete that job's pod is released. The idle agent runs every probe that this machine has.

The agent with NVML has TLS, a token, and a made-up host with 8 GPUs of the tests' stand-in library,
which needs a C compiler. So its figures leave out the real library's memory, start and calls.
"""

import argparse
import asyncio
import json
import os
import random
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import grpc
import psutil

from clusterd.access import self_signed
from clusterd.core.model.config import Config, Rescheduling
from clusterd.core.model.effects import DeletePod, Effect, NodeChanged
from clusterd.core.model.events import JobSeen, NodeSeen, PodSeen, Synced
from clusterd.core.model.nodes import AgentState, NodeFacts
from clusterd.core.model.pods import JobSpec, Pod, PodPhase
from clusterd.core.model.policy import Eviction, Policy
from clusterd.engine.loop import Engine
from clusterd.noded.agent import FIRST_VIRTUAL_BUS
from clusterd.rpc.agents import AgentService
from clusterd.rpc.server import make_server
from clusterd.store.database import open_database
from clusterd.store.sql import SqlStore
from tests.support.machines import build_driver
from tests.support.process import clean_environment

HEARTBEAT = 7
NODE = "node-0"
MIB = 2**20


@asynccontextmanager
async def server(
    folder: Path, tls: grpc.ServerCredentials | None = None
) -> AsyncIterator[tuple[Engine, str]]:
    with open_database(f"sqlite:///{folder}/clusterd.db") as database:
        engine = Engine(Config(rescheduling=Rescheduling.ON), SqlStore(database))
        listener = make_server()
        AgentService(engine, HEARTBEAT).add_to(listener)
        local = "127.0.0.1:0"
        port = listener.add_secure_port(local, tls) if tls else listener.add_insecure_port(local)
        writer = asyncio.create_task(engine.run())
        await engine.started.wait()
        await listener.start()
        engine.post(NodeSeen(NODE, NodeFacts()))
        engine.post(Synced())
        try:
            yield engine, f"127.0.0.1:{port}"
        finally:
            engine.close()
            await writer
            await listener.stop(None)


@contextmanager
def agent(address: str, folder: Path, *flags: object, **variables: str) -> Iterator[psutil.Process]:
    command = [sys.executable, "-m", "clusterd", "noded", "--server", address, "--node", NODE]
    command += ["--state-dir", str(folder / "state"), *map(str, flags)]
    env = clean_environment(**variables)
    with subprocess.Popen(command, env=env, stderr=subprocess.DEVNULL) as process:
        try:
            yield psutil.Process(process.pid)
        finally:
            process.terminate()


async def reporting(engine: Engine) -> None:
    heard = asyncio.Event()

    def listen(effect: Effect) -> None:
        if isinstance(effect, NodeChanged) and effect.node.agent is AgentState.REPORTING:
            heard.set()

    engine.listen(listen)
    async with asyncio.timeout(60):
        await heard.wait()


async def latencies(folder: Path, lines: int) -> list[float]:
    log = folder / "kern.log"
    log.touch()
    decided: asyncio.Queue[tuple[str, float]] = asyncio.Queue()

    def listen(effect: Effect) -> None:
        if isinstance(effect, DeletePod):
            decided.put_nowait((effect.job.id, time.perf_counter()))

    samples = []
    async with server(folder) as (engine, address):
        engine.listen(listen)
        with (
            agent(address, folder, "--virtual-devices", lines, "--kernel-log", log),
            log.open("ab", buffering=0) as kernel,
        ):
            await reporting(engine)
            for device in range(lines):
                job = f"job-{device}"
                engine.post(
                    JobSeen(JobSpec(job, "ml", job, "Job", 1, Policy(eviction=Eviction.FORCE)))
                )
                pod = Pod(job, job, "ml", job, 0, NODE, PodPhase.RUNNING, (str(device),), wants=1)
                engine.post(PodSeen(pod))
                await asyncio.sleep(random.uniform(0.1, 0.2))
                line = f"NVRM: Xid (PCI:0000:{FIRST_VIRTUAL_BUS + device:02x}:00): 79, gone\n"
                began = time.perf_counter()
                kernel.write(line.encode())
                async with asyncio.timeout(30):
                    while (decision := await decided.get())[0] != job:
                        pass
                samples.append(1000 * (decision[1] - began))
    return samples


async def percent_of_a_core(process: psutil.Process, seconds: float) -> float:
    await asyncio.sleep(2)
    before = sum(process.cpu_times()[:4])  # its children's time too
    await asyncio.sleep(seconds)
    return round(100 * (sum(process.cpu_times()[:4]) - before) / seconds, 3)


async def idle(folder: Path, seconds: float) -> dict[str, float]:
    async with server(folder) as (engine, address):
        with agent(address, folder, "--kubelet-socket", folder / "no-kubelet") as process:
            await reporting(engine)
            return {
                "idle_percent_of_a_core": await percent_of_a_core(process, seconds),
                "idle_rss_mib": round(process.memory_info().rss / MIB, 1),
            }


def peaks(process: psutil.Process, seconds: float) -> dict[str, float]:
    """The sum of RSS counts shared pages twice. The child's USS is what it alone maps."""
    seen = []
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for child in process.children():
            with suppress(psutil.Error):
                # Until its exec, a child shows the agent's memory.
                while any(word.endswith("_nvml_process.py") for word in child.cmdline()):
                    seen.append((process.memory_full_info(), child.memory_full_info()))
        time.sleep(0.005)
    sizes = {
        "nvml_peak_sum_of_rss_mib": max(own.rss + other.rss for own, other in seen),
        "nvml_peak_rss_and_child_uss_mib": max(own.rss + other.uss for own, other in seen),
    }
    return {name: round(size / MIB, 1) for name, size in sizes.items()}


async def idle_with_nvml(folder: Path, seconds: float) -> dict[str, float]:
    certificate, key = self_signed.make(["localhost"])
    files = {
        "ca.pem": certificate,
        "dev/kmsg": b"",
        "proc/driver/nvidia/version": b"",
        "proc/1/mountinfo": b"",
        "knobs/gpus.0": b"8",
    }
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    build_driver("nvml", folder / "libnvidia-ml.so.1")
    variables = {
        "CLUSTERD_CA_FILE": str(folder / "ca.pem"),
        "CLUSTERD_SERVER_NAME": "localhost",
        "CLUSTERD_TOKEN": secrets.token_urlsafe(),  # it is sent, but this server checks none
        "KNOBS": str(folder / "knobs"),
        "LD_LIBRARY_PATH": str(folder),
        "PATH": str(folder),
    }
    tls = grpc.ssl_server_credentials([(key, certificate)])
    async with server(folder, tls) as (engine, address):
        with agent(address, folder, "--host-root", folder, **variables) as process:
            await reporting(engine)
            return {
                "nvml_percent_of_a_core": await percent_of_a_core(process, seconds),
                "nvml_rest_rss_mib": round(process.memory_info().rss / MIB, 1),
                **await asyncio.to_thread(peaks, process, 30),
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=60, choices=range(2, 241), metavar="2..240")
    parser.add_argument("--idle-seconds", type=float, default=65)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as root:
        first, second, third = (Path(tempfile.mkdtemp(dir=root)) for _ in range(3))
        samples = asyncio.run(latencies(first, options.lines))
        figures = {
            "line_to_decision_median_ms": round(statistics.median(samples), 1),
            "line_to_decision_max_ms": round(max(samples), 1),
            **asyncio.run(idle(second, options.idle_seconds)),
            **asyncio.run(idle_with_nvml(third, options.idle_seconds)),
            "load_average": round(os.getloadavg()[0], 2),
        }
    plain = "\n".join(f"{name:32} {value}" for name, value in figures.items())
    print(json.dumps(figures) if options.json else plain)


if __name__ == "__main__":
    main()
