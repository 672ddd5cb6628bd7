"""A synchronous client of the `Recover` service."""

import logging
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

import grpc

from clusterd.client.channel import open_channel, server_at
from clusterd.client.messages import FaultType, Result, Signal, read_signal
from clusterd.client.times import TimesSender
from clusterd.wire import recover_pb2 as wire
from clusterd.wire.recover_pb2_grpc import RecoverStub

logger = logging.getLogger(__name__)

_PAUSE = 0.1
_LONGEST_PAUSE = 1.0
_CALL_TIMEOUT = 10.0
_NOT_REGISTERED = 400
_DISABLED = 403
_NOT_YET = (402, 408, 500, 502)  # the server is loading, or has not seen the job so far


class ClientError(Exception):
    """The server could not be reached in time, or refused."""


class RecoveryDisabledError(ClientError):
    """The job's manifest does not turn process-level recovery on."""


class _NotYetError(Exception):
    """The server is not ready for the call, so it is retried."""


class Client:
    """A job's one connection to the server, which belongs in pod rank 0.

    Creating it registers the job. Every call keeps trying for `server_timeout` seconds while the
    server is away, and then raises `ClientError`. Any thread may call any method.
    """

    def __init__(self, server: str = "", job: str = "", *, server_timeout: float = 60) -> None:
        try:
            self._server = server or server_at(_required("MINDX_SERVER_IP"))
            self._job = job or _required("MINDX_TASK_ID")
            self._channel = open_channel(self._server)
        except ValueError as error:
            raise ClientError(str(error)) from None
        self._server_timeout = server_timeout
        self._identity = wire.ClientInfo(jobId=self._job, role="sdk")
        self._stub = RecoverStub(self._channel)
        self._closed = threading.Event()
        self._times = TimesSender(self._channel, self._job, self._closed)
        self._signals: queue.SimpleQueue[Signal | None] = queue.SimpleQueue()
        try:
            self._retry(self._register)
        except BaseException:
            self.close()
            raise
        threading.Thread(target=self._listen, name="clusterd-signals", daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Signal]:
        """Yields every signal, once and in order, until `close`."""
        return iter(self.receive, None)

    def receive(self, timeout: float | None = None) -> Signal | None:
        """Returns the next signal, or None if `timeout` passes or the client is closed."""
        try:
            signal = self._signals.get(timeout=timeout)
        except queue.Empty:
            return None
        if signal is None:
            self._signals.put(None)  # for the next caller
        return signal

    def report_fault(self, ranks: Mapping[int, FaultType] | Iterable[int]) -> None:
        """Starts a recovery, or adds to the one under way. Plain ranks are of type `OTHER`."""
        types = ranks if isinstance(ranks, Mapping) else dict.fromkeys(ranks, FaultType.OTHER)
        faults = [wire.FaultRank(rankId=str(rank), faultType=types[rank]) for rank in types]
        request = wire.ProcessFaultRequest(jobId=self._job, faultRanks=faults)
        self._report(self._stub.ReportProcessFault, request)

    def report_stopped(self, result: Result = Result.OK) -> None:
        """Answers `STOP`."""
        request = wire.StopCompleteRequest(jobId=self._job, status=wire.Status(code=result))
        self._report(self._stub.ReportStopComplete, request)

    def offer(self, strategies: Iterable[str]) -> None:
        """Answers `GLOBAL_FAULT` with what the job is able to do."""
        request = wire.RecoverStrategyRequest(jobId=self._job, strategies=list(strategies))
        self._report(self._stub.ReportRecoverStrategy, request)

    def report_result(self, strategy: str, result: Result = Result.OK) -> None:
        """Answers `STRATEGY`, other than `exit`, and `SAVE_AND_EXIT`."""
        status = wire.Status(code=result)
        request = wire.RecoverStatusRequest(jobId=self._job, status=status, strategy=strategy)
        self._report(self._stub.ReportRecoverStatus, request)

    def report_step(
        self,
        step: int,
        seconds: float,
        own: Sequence[float],
        ranks_per_pod: int,
        stages: Sequence[int] = (),
    ) -> None:
        """`own` has each rank's seconds outside collectives. This never waits, and may be lost."""
        self._times.add(step, seconds, own, ranks_per_pod, stages)

    def close(self) -> None:
        self._closed.set()
        self._channel.close()
        self._signals.put(None)

    def _report(self, method: Callable[..., wire.Status], request: Any) -> None:
        def attempt() -> None:
            status = method(request, timeout=_CALL_TIMEOUT)
            if status.code == _NOT_REGISTERED:
                self._register()
                status = method(request, timeout=_CALL_TIMEOUT)
            self._check(status)

        self._retry(attempt)

    def _register(self) -> None:
        self._check(self._stub.Init(self._identity, timeout=_CALL_TIMEOUT))
        self._check(self._stub.Register(self._identity, timeout=_CALL_TIMEOUT))

    def _check(self, status: wire.Status) -> None:
        answer = f"{status.info} (code {status.code})".strip()
        if status.code == _DISABLED:
            raise RecoveryDisabledError(f"job {self._job} has no `recover-strategy`: {answer}")
        if status.code in _NOT_YET:
            raise _NotYetError(answer)
        if status.code:
            raise ClientError(f"the server refused: {answer}")

    def _retry(self, attempt: Callable[[], None]) -> None:
        deadline = time.monotonic() + self._server_timeout
        pause = _PAUSE
        while not self._closed.is_set():
            try:
                return attempt()
            except (grpc.RpcError, _NotYetError, ValueError) as error:
                if isinstance(error, ValueError) and not self._closed.is_set():
                    raise  # a closed channel raises this too
                if time.monotonic() + pause > deadline:
                    raise ClientError(
                        f"the server at {self._server} did not take job {self._job}'s call "
                        f"within {self._server_timeout:g} s: {_cause(error)}"
                    ) from None
            self._closed.wait(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        raise ClientError("the client is closed")

    def _listen(self) -> None:
        delivered: deque[tuple[object, ...]] = deque(maxlen=16)
        while not self._closed.is_set():
            try:
                self._retry(self._register)
                self._follow(delivered)
            except (grpc.RpcError, ClientError, ValueError) as error:
                if not self._closed.is_set():
                    logger.info("lost the signal stream, and will reconnect: %s", _cause(error))
            self._closed.wait(_PAUSE)

    def _follow(self, delivered: deque[tuple[object, ...]]) -> None:
        # A new stream may open with the last unanswered signal, less the pods replaced since.
        may_repeat = True
        for message in self._stub.SubscribeProcessManageSignal(self._identity):
            if message.signalType == "keep-alive":
                continue
            signal = read_signal(message)
            key = (signal.id, signal.type, signal.strategy, signal.extra)
            if not (may_repeat and key in delivered):
                delivered.append(key)
                self._signals.put(signal)
            may_repeat = False


def _cause(error: Exception) -> str:
    return (error.details() or "") if isinstance(error, grpc.RpcError) else str(error)


def _required(variable: str) -> str:
    if value := os.environ.get(variable, "").strip():
        return value
    raise ClientError(f"{variable} is not set; Ascend Operator and `clusterd run` set it in a pod")
