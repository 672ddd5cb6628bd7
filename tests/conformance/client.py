"""One scenario's gRPC connection: calls, and streams that are read in the background."""

import queue
import threading
from typing import Any

import grpc
from google.protobuf.message import Message

from tests.conformance import wire
from tests.conformance.names import Names
from tests.conformance.pace import Pace, ticks
from tests.support.kubernetes_objects import Json

ENDED = {"stream": "ended"}
NOTHING = {"stream": "nothing arrived"}
# Clients only tell a refusal from success, so any status but these counts as one.
NOT_A_REFUSAL = {"UNIMPLEMENTED", "UNAVAILABLE", "DEADLINE_EXCEEDED"}
# Lists that span the cluster, and so hold other scenarios' items too.
SHARED_LISTS = ("nodeFaultInfo", "jobSummarySignals")


def open_channel(address: str) -> grpc.Channel:
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(address, options)


def _failure(error: Any) -> Json:
    status = error.code().name
    return {"grpc": status if status in NOT_A_REFUSAL else "refused"}


def _own_part(fields: Json, names: Names) -> Json:
    own: Json = {}
    for key, value in fields.items():
        if key not in SHARED_LISTS:
            own[key] = _own_part(value, names) if isinstance(value, dict) else value
        elif items := [item for item in value if names.owns(item)]:
            own[key] = items
    return own


def _plain(message: Message, names: Names) -> Json:
    fields = _own_part(wire.to_dict(message), names)
    return {"code": 0, **fields} if "code" in message.DESCRIPTOR.fields_by_name else fields


class Stream:
    """Keep-alives are dropped, and so is news of other scenarios if the stream is `shared`."""

    def __init__(self, call: Any, names: Names, shared: bool) -> None:
        self.call = call
        self.answered = threading.Event()
        self._inbox: queue.SimpleQueue[Json] = queue.SimpleQueue()
        self._latest: Json = NOTHING
        threading.Thread(target=self._read, args=(names, shared), daemon=True).start()

    def _read(self, names: Names, shared: bool) -> None:
        try:
            self.call.initial_metadata()
            self.answered.set()
            for message in self.call:
                fields = _plain(message, names)
                if fields.get("signalType") != "keep-alive" and (not shared or names.owns(fields)):
                    self._inbox.put(fields)
            self._inbox.put(ENDED)
        except grpc.RpcError as error:
            self._inbox.put(_failure(error))

    def next(self, timeout: float) -> Json:
        try:
            self._latest = self._inbox.get(timeout=timeout)
        except queue.Empty:
            return NOTHING
        return self._latest

    def latest(self) -> Json:
        while self.next(timeout=0) is not NOTHING:
            pass
        return self._latest


class Client:
    def __init__(self, address: str, names: Names, pace: Pace) -> None:
        self._channel, self._names, self._pace = open_channel(address), names, pace
        self._stubs = {service: wire.Stub(self._channel, service) for service in wire.SERVICES}
        self.streams: dict[str, Stream] = {}

    def close(self) -> None:
        self._channel.close()

    def call(self, method: str, fields: Json) -> Json:
        """`method` is `Service/Method`."""
        service, name = method.split("/")
        try:
            reply = self._stubs[service].call(name, fields, timeout=self._pace.deadline)
        except grpc.RpcError as error:
            return _failure(error)
        if client_id := getattr(reply, "clientId", ""):
            self._names.values["client"] = client_id
        return _plain(reply, self._names)

    def subscribe(self, alias: str, method: str, fields: Json, wait: float) -> Stream:
        """Opens a stream in place of `alias`; waits until the server answers, or `wait` is over."""
        service, name = method.split("/")
        if alias in self.streams:
            self.streams[alias].call.cancel()
        shared = service == "job.Job" or (service == "fault.Fault" and not fields.get("jobId"))
        stream = Stream(self._stubs[service].call(name, fields), self._names, shared)
        self.streams[alias] = stream
        stream.answered.wait(wait)
        return stream

    def connect(self, alias: str, job_id: str) -> str | None:
        """Init, Register and subscribe until it works, as TaskD does. Returns what went wrong."""
        fields, problem = {"jobId": job_id, "role": "taskd"}, None
        for _ in ticks(self._pace.deadline):
            if (reply := self.call("Recover/Init", fields)) != {**reply, "code": 0}:
                problem = f"Init answered {reply}"
            elif (reply := self.call("Recover/Register", fields)) != {**reply, "code": 0}:
                problem = f"Register answered {reply}"
            else:
                method = "Recover/SubscribeProcessManageSignal"
                stream = self.subscribe(alias, method, fields, self._pace.deadline)
                if not stream.answered.is_set():
                    return "the signal stream sent neither headers nor a keep-alive"
                if stream.call.is_active():
                    return None
                problem = "the signal stream ended at once"
        return problem
