"""`TrainingDataTrace`: turns a job's light profiling on and off."""

import itertools
import re

from msgspec.structs import asdict

from clusterd.mindcluster.profiling import Switches, SwitchStore, SwitchStoreError
from clusterd.rpc.directory import Directory, until_loaded
from clusterd.rpc.subscriptions import Context, Subscribers, refuse
from clusterd.wire import profiling_pb2 as wire
from clusterd.wire import profiling_pb2_grpc

_JOB_NAME = re.compile(r"([a-z0-9][a-z0-9-]{0,62})/([a-z0-9][a-z0-9.-]{0,252})")
_MALFORMED = "the format of jobNsName is not namespace/jobName"
_LONGEST_VALUE = 64
_MOST_WAITING = 1_000


class ProfilingService(profiling_pb2_grpc.TrainingDataTraceServicer):
    def __init__(self, directory: Directory, store: SwitchStore) -> None:
        self._directory, self._store = directory, store
        self._subscribers = Subscribers[Switches]()
        self._pushes = itertools.count()
        self._steered: dict[str, Switches] = {}

    def steer(self, job: str, switches: Switches | None) -> None:
        """Sets the switches, also for a client that subscribes later. None forgets the job."""
        if switches is None:
            self._steered.pop(job, None)
        else:
            self._steered[job] = switches
            self._push(job, switches)
            self._store.save_soon(job, switches)

    def _push(self, job: str, switches: Switches) -> None:
        # Keys repeat, so a client that does not read loses the oldest pushes only.
        self._subscribers.publish((job,), next(self._pushes) % _MOST_WAITING, switches)

    async def ModifyTrainingDataTraceSwitch(
        self, request: wire.DataTypeReq, context: Context
    ) -> wire.DataTypeRes:
        named = _JOB_NAME.fullmatch(request.jobNsName)
        if not named:
            await refuse(context, _MALFORMED)
        values = [getattr(request.profilingSwitch, name) for name in Switches.__struct_fields__]
        if not request.HasField("profilingSwitch") or max(map(len, values)) > _LONGEST_VALUE:
            await refuse(context, "profilingSwitch must be given, each switch as on or off")
        await until_loaded(self._store.loaded, context)
        job = self._store.find(named[1], named[2])
        if job is None:
            await refuse(context, f"notify subscribe err: there is no job {request.jobNsName}")
        switches = Switches(*values)
        heard = job.running and bool(self._subscribers.streams(job.id))
        if heard:
            self._push(job.id, switches)
        if job.reads_file:
            try:
                await self._store.save(job.id, switches)
            except SwitchStoreError as error:
                await refuse(context, str(error))
        elif not heard:
            cause = "has no subscriber" if job.running else "is not running"
            await refuse(context, f"notify subscribe err: job {request.jobNsName} {cause}")
        if job.id in self._steered:
            self._steered[job.id] = switches
        return wire.DataTypeRes(
            code=200, message="successfully changed profiling marker enable status"
        )

    async def GetTrainingDataTraceSwitch(
        self, request: wire.DataStatusReq, context: Context
    ) -> wire.DataStatusRes:
        if request.jobNsName.count("/") != 1:
            return wire.DataStatusRes(code=300, message=_MALFORMED)
        named = _JOB_NAME.fullmatch(request.jobNsName)
        if not named:
            await refuse(context, f"there is no job {request.jobNsName}")
        try:
            switches = await self._store.load(named[1], named[2])
        except SwitchStoreError as error:
            await refuse(context, str(error))
        if switches is None:
            return wire.DataStatusRes(code=404, message="the job's ConfigMap holds no switches")
        return _reply(f"successfully get the status of job[{request.jobNsName}]", switches)

    async def SubscribeDataTraceSwitch(  # type: ignore[override]
        self, request: wire.ProfilingClientInfo, context: Context
    ) -> None:
        job = request.jobId
        await until_loaded(self._directory.loaded, context)
        known = self._subscribers.streams(job) or self._directory.knows(job, request.role)
        if not known or not self._subscribers.register(job):
            await refuse(context, f"jobId={job} not registered, role={request.role}")
        with self._subscribers.open(job) as pushes:
            if job in self._steered:  # TaskD stops reading the file once it has subscribed
                self._push(job, self._steered[job])
            await context.send_initial_metadata(())
            async for switches in pushes.deliver(context):
                await context.write(_reply("update profiling switch", switches))


def _reply(message: str, switches: Switches) -> wire.DataStatusRes:
    return wire.DataStatusRes(
        code=200, message=message, profilingSwitch=wire.ProfilingSwitch(**asdict(switches))
    )
