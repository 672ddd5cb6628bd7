"""`config.Config`: the global rank table of an inference service."""

from clusterd.mindcluster.service_tables import ServiceTables
from clusterd.rpc.subscriptions import LONGEST_NAME, Context, Subscribers, refuse
from clusterd.wire import config_pb2, config_pb2_grpc


class ConfigService(config_pb2_grpc.ConfigServicer):
    def __init__(self, tables: ServiceTables) -> None:
        self._tables = tables
        self._subscribers = Subscribers[str]()

    def changed(self, service: str) -> None:
        self._subscribers.publish((service,), service, service)

    async def Register(self, request: config_pb2.ClientInfo, context: Context) -> config_pb2.Status:
        if len(request.jobId) > LONGEST_NAME:
            await refuse(context, f"jobId is longer than {LONGEST_NAME} characters")
        if not self._subscribers.register(request.jobId):
            await refuse(context, f"jobId={request.jobId} out of max serve jobs")
        return config_pb2.Status(code=0, info="register success")

    async def SubscribeRankTable(  # type: ignore[override]
        self, request: config_pb2.ClientInfo, context: Context
    ) -> None:
        service = request.jobId
        if self._subscribers.registered_at(service) is None:
            await refuse(context, f"jobId={service} not registered, role={request.role}")
        with self._subscribers.open(service) as dirty:
            await context.send_initial_metadata(())
            dirty.put(service, service)
            async for _ in dirty.deliver(context):
                if table := self._tables.table(service):
                    await context.write(config_pb2.RankTableStream(jobId=service, rankTable=table))
