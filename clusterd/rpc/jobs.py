"""`job.Job`: summaries of every job, for management platforms."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from clusterd.mindcluster.hccl.table import INITIALIZING
from clusterd.mindcluster.job_summaries import Summary
from clusterd.mindcluster.reported_jobs import Status
from clusterd.rpc.callers import BucketsByAddress
from clusterd.rpc.subscriptions import RATE_LIMITED, Context, Mailbox, Subscribers, refuse
from clusterd.wire import job_pb2, job_pb2_grpc

_ROLES = ("CCAgent", "DefaultUser1", "DefaultUser2", "FdAgent")
_STREAMS_PER_ROLE = 20
_MOST_CHIPS = 40_000  # in one message
_MOST_BYTES = 7 << 20  # in one message; the server sends at most 8 MiB
_BATCH_BYTES = 3 << 20  # clients take 4 MiB unless they say otherwise
_PENDING_IN_SNAPSHOT = '{"status":"","server_list":null,"server_count":"","total":0}'


class JobService(job_pb2_grpc.JobServicer):
    def __init__(self) -> None:
        self._subscribers = Subscribers[Summary]()
        self._subscribing = BucketsByAddress(rate=20, burst=20)
        self._jobs: dict[str, tuple[Summary, float]] = {}  # with the time of its last event
        self._loaded = asyncio.Event()

    def summarised(self, summary: Summary) -> None:
        before, changed = self._jobs.get(summary.job, (None, 0.0))
        # The table of a job that is down changes with every pod, and nobody can use it yet.
        if (
            before is None
            or _stage(before) != _stage(summary)
            or (summary.status is Status.RUNNING and summary != before)
        ):
            changed = time.monotonic()
            self._subscribers.publish(_ROLES, _stage(summary), summary)
        self._jobs[summary.job] = summary, changed

    def forgotten(self, job: str) -> None:
        self._jobs.pop(job, None)

    def caught_up(self) -> None:
        self._loaded.set()

    async def Register(self, request: job_pb2.ClientInfo, context: Context) -> job_pb2.Status:
        if request.role not in _ROLES:
            await refuse(context, f"role:{request.role} is not in whitelist")
        client = str(uuid.uuid4())
        if not self._subscribers.register(request.role, client):
            return job_pb2.Status(code=429, info="too many clients are registered")
        return job_pb2.Status(code=200, info="registration successful", clientId=client)

    async def SubscribeJobSummarySignal(  # type: ignore[override]
        self, request: job_pb2.ClientInfo, context: Context
    ) -> None:
        async with self._subscription(request, context) as events:
            since = self._subscribers.registered_at(request.role, request.clientId) or 0
            for summary, changed in self._jobs.values():
                if changed >= since:
                    events.put(_stage(summary), summary)
            await context.send_initial_metadata(())
            async for summary in events.deliver(context):
                await context.write(await _signal(summary))

    async def SubscribeJobSummarySignalList(  # type: ignore[override]
        self, request: job_pb2.ClientInfo, context: Context
    ) -> None:
        async with self._subscription(request, context) as events:
            await context.send_initial_metadata(())
            await self._loaded.wait()
            jobs = [summary for summary, _ in self._jobs.values() if not summary.gone]
            events.discard(_stage(summary) for summary in jobs)
            now = _milliseconds()
            async for batch in _batches(jobs):
                await context.write(_list(batch, now, len(jobs)))
            async for summary in events.deliver(context):
                await context.write(_list([await _signal(summary)], _milliseconds(), 1))

    @asynccontextmanager
    async def _subscription(
        self, request: job_pb2.ClientInfo, context: Context
    ) -> AsyncIterator[Mailbox[Summary]]:
        role, client = request.role, request.clientId
        roles = [r for r in _ROLES if self._subscribers.registered_at(r, client) is not None]
        if not roles:
            await refuse(context, f"invalid clientId: {client}, please register first")
        if role not in roles:
            await refuse(context, f"invalid role: {role}, please check role first")
        streams = self._subscribers.streams(role)
        if len(streams) >= _STREAMS_PER_ROLE and client not in streams:
            counts = f"current {len(streams)}, max {_STREAMS_PER_ROLE}"
            await refuse(context, f"role {role} exceeded max subscription limit: {counts}")
        if not self._subscribing.of(context).take():
            await refuse(context, RATE_LIMITED)
        with self._subscribers.open(role, client) as events:
            yield events


def _stage(summary: Summary) -> tuple[str, Status, bool]:
    return summary.job, summary.status, summary.gone


def _chips(summary: Summary) -> int:
    return summary.table.chips if summary.table else 0


async def _signal(summary: Summary, pending_table: str = INITIALIZING) -> job_pb2.JobSummarySignal:
    table, total = "", 1
    if found := summary.table:
        table, total = await asyncio.to_thread(found.whole) if found.is_large else found.whole()
    if summary.status is Status.PENDING:
        table = pending_table
    elif _chips(summary) > _MOST_CHIPS or len(table) > _MOST_BYTES:
        table = ""
    return job_pb2.JobSummarySignal(
        uuid=str(uuid.uuid4()),
        jobId=summary.job,
        jobName=summary.name,
        namespace=summary.namespace,
        frameWork=summary.framework,
        jobStatus=summary.status,
        time=str(summary.first_seen),
        cmIndex="0",
        total=str(total),
        HcclJson=table,
        deleteTime=str(summary.ended or ""),
        sharedTorIp=summary.shared_switches,
        masterAddr=summary.master_address,
        operator=summary.operator,
        sid=summary.sid,
    )


async def _batches(jobs: Iterable[Summary]) -> AsyncIterator[list[job_pb2.JobSummarySignal]]:
    batch: list[job_pb2.JobSummarySignal] = []
    chips = size = 0
    for summary in jobs:
        signal = await _signal(summary, _PENDING_IN_SNAPSHOT)
        chips, size = chips + _chips(summary), size + signal.ByteSize()
        if batch and (chips > _MOST_CHIPS or size > _BATCH_BYTES):
            yield batch
            batch, chips, size = [], _chips(summary), signal.ByteSize()
        batch.append(signal)
        await asyncio.sleep(0)  # thousands of tables must not hold up a recovery
    if batch:
        yield batch


def _list(
    signals: list[job_pb2.JobSummarySignal], now: str, total: int
) -> job_pb2.JobSummarySignalList:
    return job_pb2.JobSummarySignalList(
        jobSummarySignals=signals, ReportTime=now, JobTotalNum=total
    )


def _milliseconds() -> str:
    return str(int(time.time() * 1000))
