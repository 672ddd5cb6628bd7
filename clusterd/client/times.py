"""Sends the times of a job's steps in the background, so that training never waits for that."""

import contextlib
import threading
from collections import deque
from collections.abc import Sequence

import grpc

from clusterd.client.sampling import is_sampled
from clusterd.wire import launch_pb2 as wire
from clusterd.wire.launch_pb2_grpc import LaunchersStub

_PERIOD = 1
_MOST = 64  # steps that wait


class TimesSender:
    def __init__(self, channel: grpc.Channel, job: str, closed: threading.Event) -> None:
        self._stub, self._job, self._closed = LaunchersStub(channel), job, closed
        self._unsent: deque[wire.StepTimes] = deque(maxlen=_MOST)
        self._started = threading.Lock()  # taken for good by the first step

    def add(
        self, step: int, seconds: float, own: Sequence[float], per_pod: int, stages: Sequence[int]
    ) -> None:
        if len(stages) not in (0, len(own)) or not 0 < per_pod <= len(own):
            raise ValueError("give each rank a time, and each or none a stage")
        if is_sampled(step, seconds, len(own)):
            times = wire.StepTimes(world_size=len(own), ranks_per_pod=per_pod, steps=[step])
            times.stages.extend(stages or [0] * len(own))
            times.own.extend(own)
            times.waits.extend(max(seconds - each, 0) for each in own)
            self._unsent.append(times)
            if self._started.acquire(blocking=False):
                threading.Thread(target=self._send, name="clusterd-times", daemon=True).start()

    def _send(self) -> None:
        while not self._closed.wait(_PERIOD):
            if not self._unsent:
                continue
            times = self._unsent.popleft()
            while self._unsent and self._unsent[0].world_size == times.world_size:
                more = self._unsent.popleft()
                times.MergeFrom(wire.StepTimes(steps=more.steps, own=more.own, waits=more.waits))
            with contextlib.suppress(grpc.RpcError, ValueError):  # the latter once it is closed
                self._stub.ReportTimes(wire.JobTimes(job=self._job, times=times), timeout=10)
