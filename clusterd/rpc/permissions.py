"""Who may call which method. A method that is not listed here is refused to everyone."""

import asyncio
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

from grpc import StatusCode

from clusterd.access.addresses import Addresses
from clusterd.access.authenticator import Authenticator
from clusterd.access.identity import Identity, Role, UndecidedError
from clusterd.access.refusals import Remedy
from clusterd.rpc.scopes import Scopes

# A container may call before the kubelet reports its address, or before all pods have loaded.
POD_WAIT, LOADING_WAIT = 3, 10
MAX_WAITING_BYTES = 64 * 1024

NOT_ITS_POD = Remedy(
    "calls for a job",
    "Without a token, only a job's own pods may speak for it. List another client's address in "
    "trusted_callers, and give a launcher a token from `clusterd token job`.",
)
UNLISTED = Remedy(
    "gRPC calls", "List the address in trusted_callers, or use a token from `clusterd token`."
)
NO_TOKEN = Remedy(
    "callers without the right token",
    "Give each a token from `clusterd token`, of its role and for its node or job, in "
    "CLUSTERD_TOKEN or CLUSTERD_TOKEN_FILE.",
)


class RefusedError(Exception):
    def __init__(
        self, code: StatusCode, text: str, remedy: Remedy | None = None, subject: str = ""
    ) -> None:
        super().__init__(text)
        self.code, self.remedy, self.subject = code, remedy, subject


class Pods(Protocol):
    @property
    def is_current(self) -> bool: ...

    def jobs_at(self, address: str) -> Iterable[str]:
        """Returns the ids of the jobs that have a pod with this address."""

    def nodes_at(self, address: str) -> Iterable[str]:
        """Returns the nodes whose NodeD has this address."""

    async def changed(self, address: str) -> None:
        """Waits until the pods at this address change."""


@dataclass(frozen=True)
class Rule:
    roles: Set[Role] = frozenset()  # with none, anyone may call
    subject: str = ""  # the field of the first message that names a job or a node
    or_service: bool = False  # it may name the job's inference service instead
    urgent: bool = False  # a recovery waits for it
    registers: bool = False  # it leaves a registration, so it costs as much as a stream
    from_noded: bool = False  # MindCluster's NodeD may call it, about its own node


_ANYONE = Rule()
_READERS = Rule({Role.VIEWER, Role.OPERATOR})
_OPERATORS = Rule({Role.OPERATOR})
_CLIENT = Rule({Role.JOB}, subject="jobId")
_REPORT = Rule({Role.JOB}, subject="jobId", urgent=True)
# These end an earlier subscriber's stream, which is more than a viewer may do.
_FOLLOWER = Rule({Role.JOB, Role.OPERATOR}, subject="jobId", or_service=True, registers=True)

RULES = {
    "/grpc.health.v1.Health/Check": _ANYONE,
    "/grpc.health.v1.Health/Watch": _ANYONE,
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": _READERS,
    "/Recover/HealthCheck": _ANYONE,
    "/Recover/Init": _CLIENT,
    "/Recover/Register": _CLIENT,
    "/Recover/SubscribeProcessManageSignal": _CLIENT,
    "/Recover/SubscribeNotifySwitch": _CLIENT,
    "/Recover/SubscribeNotifyExecStressTest": _CLIENT,
    "/Recover/ReportProcessFault": _REPORT,
    "/Recover/ReportStopComplete": _REPORT,
    "/Recover/ReportRecoverStrategy": _REPORT,
    "/Recover/ReportRecoverStatus": _REPORT,
    "/Recover/ReplySwitchNicResult": _REPORT,
    "/Recover/ReplyStressTestResult": _REPORT,
    "/Recover/SwitchNicTrack": _OPERATORS,
    "/Recover/StressTest": _OPERATORS,
    "/Recover/SubscribeSwitchNicSignal": _READERS,
    "/Recover/SubscribeStressTestResponse": _READERS,
    "/PubFault/SendPublicFault": Rule({Role.OPERATOR}, from_noded=True),
    "/TrainingDataTrace/ModifyTrainingDataTraceSwitch": _OPERATORS,
    "/TrainingDataTrace/GetTrainingDataTraceSwitch": _READERS,
    "/TrainingDataTrace/SubscribeDataTraceSwitch": _CLIENT,
    "/fault.Fault/Register": _FOLLOWER,
    "/fault.Fault/SubscribeFaultMsgSignal": _FOLLOWER,
    "/fault.Fault/GetFaultMsgSignal": Rule(
        {Role.VIEWER, Role.OPERATOR, Role.JOB}, subject="jobId", or_service=True
    ),
    "/config.Config/Register": _FOLLOWER,
    "/config.Config/SubscribeRankTable": _FOLLOWER,
    "/job.Job/Register": Rule({Role.VIEWER, Role.OPERATOR}, registers=True),
    "/job.Job/SubscribeJobSummarySignal": _READERS,
    "/job.Job/SubscribeJobSummarySignalList": _READERS,
    "/clusterd.v1.NodeAgents/Attend": Rule({Role.AGENT}, subject="node"),
    "/clusterd.v1.Launchers/Attend": Rule({Role.JOB}, subject="identity.job", urgent=True),
    "/clusterd.v1.Launchers/ReportTimes": Rule({Role.JOB}, subject="job"),
}


def is_ours(method: str) -> bool:
    """Returns whether the method is clusterd's own. MindCluster's callers cannot authenticate."""
    return method.startswith("/clusterd.")


class Caller(NamedTuple):
    identity: Identity | None
    address: str
    over_tls: bool


def _needs(rule: Rule) -> str:
    return f"needs a token of the role {' or '.join(sorted(rule.roles))}"


def _denied(text: str, remedy: Remedy, subject: str = "") -> RefusedError:
    return RefusedError(StatusCode.PERMISSION_DENIED, text, remedy, subject)


@dataclass
class Policy:
    """Authorises calls. Both checks raise RefusedError."""

    authenticator: Authenticator
    addresses: Addresses
    scopes: Scopes
    pods_only: bool = False
    pods: Pods | None = None

    def check_method(self, method: str, caller: Caller) -> Rule:
        if (rule := RULES.get(method)) is None:
            raise RefusedError(StatusCode.UNIMPLEMENTED, "Method not found!")
        if caller.identity and rule.roles and caller.identity.role not in rule.roles:
            text = f"{caller.identity} may not call {method}, which {_needs(rule)}"
            raise _denied(text, NO_TOKEN)
        if caller.identity or self._is_open(method, rule, caller):
            return rule
        if self.pods and not caller.over_tls and (Role.JOB in rule.roles or rule.from_noded):
            return rule
        text = f"{method} {_needs(rule)}"
        if caller.over_tls or is_ours(method):
            raise RefusedError(StatusCode.UNAUTHENTICATED, f"{text}, in CLUSTERD_TOKEN", NO_TOKEN)
        text = f"{text}, or {caller.address} in trusted_callers"
        raise RefusedError(StatusCode.UNAUTHENTICATED, text, UNLISTED)

    async def check_request(self, method: str, caller: Caller, request: Any) -> str:
        """Returns the job or node that the request names. May also raise UndecidedError."""
        rule, identity = RULES[method], caller.identity
        subject: str = attrgetter(rule.subject)(request) if rule.subject else ""
        if identity is None:
            if not self._is_open(method, rule, caller):
                await self._check_pod(rule, caller.address, subject, request)
        elif rule.subject and not self._speaks_for(identity, subject, rule):
            raise _denied(f"{identity} may not speak for {subject[:128]!r}", NO_TOKEN, subject)
        if Role.AGENT in rule.roles and not self.scopes.introduce(subject):
            raise RefusedError(StatusCode.RESOURCE_EXHAUSTED, "the server knows too many nodes")
        return subject

    def _is_open(self, method: str, rule: Rule, caller: Caller) -> bool:
        """Returns whether this caller needs no token for the method, whatever the request names."""
        if not rule.roles:
            return True
        if self.authenticator.knows_every_role and (caller.over_tls or is_ours(method)):
            return False
        if not caller.over_tls and self.addresses.is_trusted(caller.address):
            return True
        if rule.roles == _OPERATORS.roles and self.authenticator.knows_operators:
            return False
        return caller.over_tls or not self.pods_only

    def _speaks_for(self, identity: Identity, subject: str, rule: Rule) -> bool:
        if identity.role is Role.JOB:
            return self.scopes.covers(identity.name, subject, rule.or_service)
        return identity.role is not Role.AGENT or identity.name == subject

    async def _check_pod(self, rule: Rule, address: str, subject: str, request: Any) -> None:
        pods = self.pods
        assert pods

        def is_of_the_job() -> bool:
            jobs = pods.jobs_at(address)
            return any(self.scopes.covers(job, subject, rule.or_service) for job in jobs)

        def is_on_the_node() -> bool:
            own = set(pods.nodes_at(address))
            named = (on.nodeName for fault in request.faults for on in fault.influence)
            return bool(own) and own.issuperset(named)

        holds = is_on_the_node if rule.from_noded else is_of_the_job
        if holds() or (
            request.ByteSize() <= MAX_WAITING_BYTES and await _wait_until(holds, pods, address)
        ):
            return
        if not pods.is_current:
            raise UndecidedError("the server cannot see the pods now; try again")
        if rule.from_noded:
            raise _denied(f"{address} is not that node's NodeD, nor in trusted_callers", UNLISTED)
        raise _denied(f"{address} is no pod of the job {subject[:128]!r}", NOT_ITS_POD, subject)


async def _wait_until(holds: Callable[[], bool], pods: Pods, address: str) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(POD_WAIT if pods.is_current else LOADING_WAIT):
            while not holds():
                await pods.changed(address)
    return holds()
