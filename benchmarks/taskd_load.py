"""Runs the black-box load generator that measured ClusterD, with a client that acts as TaskD does.

python -m benchmarks.taskd_load LOADGEN.py [its options]

The generator is not part of this repository. Its own client answers every signal at once, and
repeats a report that a crash of the server has lost. This one does neither.
"""

import asyncio
import contextlib
import importlib.util
import os
import sys

import grpc

from tests.support.taskd import INTERVALS, Manager
from tests.support.tools import programs


def with_habits(loadgen):
    class TaskD(loadgen.Agent):
        _latest = None

        async def run(self):
            self._manager = Manager()
            self.bench.spawn(self._look())
            while True:
                if await self.call("Init", role="taskd") and await self.call(
                    "Register", role="taskd"
                ):
                    self.mark("registered")
                    self.holding = False  # its stop report was made to no server, and is lost
                    with contextlib.suppress(grpc.RpcError):
                        await self._listen()
                self.live = False
                await asyncio.sleep(loadgen.PAUSE)

        async def _listen(self):
            who = {"jobId": self.job.uid, "role": "taskd"}
            async for signal in self.stub.call("SubscribeProcessManageSignal", who):
                if signal.signalType == "keep-alive":
                    self.live = True
                    continue
                self.mark("signal")
                self.mark(signal.signalType)
                self._latest = signal
                self._manager.receive(signal)

        async def _look(self):
            while True:
                await asyncio.sleep(INTERVALS[0])
                if self._manager.look():
                    self.bench.spawn(self.answer(self._latest))

    return TaskD


def main():
    spec = importlib.util.spec_from_file_location("loadgen", sys.argv.pop(1))
    loadgen = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loadgen)
    loadgen.Agent = with_habits(loadgen)
    os.environ.setdefault("KUBE_BIN", str(programs("kubernetes-server", "etcd")))
    loadgen.main()


if __name__ == "__main__":
    main()
