"""Intercepts every gRPC call: authenticates the caller, limits its rate, and checks the policy.

Each method is served as client-streaming, which is the same on the wire. gRPC then reads no request
until the guard asks for it, so nothing from a refused caller is buffered or parsed.
"""

import asyncio
import inspect
import logging
import math
import random
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc import StatusCode

from clusterd.access.allowances import Allowance, Allowances, TokenBucket
from clusterd.access.identity import Identity, Role, TokenError, UndecidedError
from clusterd.access.refusals import Refusals
from clusterd.rpc.callers import address_of
from clusterd.rpc.permissions import NO_TOKEN, Caller, Policy, RefusedError, is_ours
from clusterd.rpc.subscriptions import Context

log = logging.getLogger(__name__)

FIRST_MESSAGE_WAIT = 30
STREAM_COST = 10
REVIEW_COST = 10
BYTES_PER_CALL = 4096
# A caller that is refused at once would call again at once. The spread breaks up its bursts.
REFUSAL_DELAY = 0.5, 2.5
MAX_DELAYED = 10_000
MAX_NAME = 128

_EOF: Any = grpc.aio.EOF
_SERVED_BY_A_STANDBY = ("/grpc.health.", "/grpc.reflection.")


class _TooManyError(Exception):
    """The caller is over its allowance."""


async def _pay(bucket: TokenBucket, cost: float) -> None:
    if not await bucket.acquire(cost):
        raise _TooManyError


def _token(context: Context) -> str:
    for key, value in context.invocation_metadata() or ():
        if key == "authorization" and isinstance(value, str):
            scheme, _, token = value.partition(" ")
            if scheme.lower() != "bearer":
                raise TokenError("authorization must be `Bearer TOKEN`")
            return token.strip()
    return ""


class _MeteredContext:
    """Wraps a call's context. It charges each message to the caller's bucket, then parses it."""

    def __init__(
        self,
        context: Context,
        parse: Callable[[bytes], Any],
        bucket: TokenBucket,
        identity: Identity | None,
    ) -> None:
        self.identity, self.write = identity, context.write
        self._context, self._parse, self._bucket = context, parse, bucket
        self._unread: list[Any] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._context, name)

    async def read(self, cost: float = 1) -> Any:
        if self._unread:
            return self._unread.pop()
        data = await self._context.read()
        if data is _EOF:
            return _EOF
        if wait := self._bucket.reserve(math.inf, cost + len(data) // BYTES_PER_CALL):
            await asyncio.sleep(wait)
        try:
            return self._parse(data)
        except DecodeError:
            raise RefusedError(StatusCode.INVALID_ARGUMENT, "the message is malformed") from None

    async def peek(self, turns: asyncio.Semaphore) -> Any:
        """Waits for the first message, which `read` then returns again."""
        try:
            async with asyncio.timeout(FIRST_MESSAGE_WAIT), turns:
                first = await self.read(cost=0)
        except TimeoutError:
            raise RefusedError(StatusCode.DEADLINE_EXCEEDED, "no request came") from None
        if first is _EOF:
            raise RefusedError(StatusCode.INVALID_ARGUMENT, "no request came")
        self._unread.append(first)
        return first

    async def __aiter__(self) -> AsyncIterator[Any]:
        while (message := await self.read()) is not _EOF:
            yield message


class Guard(grpc.aio.ServerInterceptor):
    def __init__(
        self, policy: Policy, refusals: Refusals, rate: float, max_connections: int, has_tls: bool
    ) -> None:
        self._policy, self._refusals, self._has_tls = policy, refusals, has_tls
        self.standing_by, self.calls = False, 0
        self._allowances = Allowances(rate)
        self._max_connections = max_connections  # of one address
        self._open_calls: dict[str, Counter[str]] = {}  # by address, then by connection
        self._streams: dict[asyncio.Timeout, str] = {}  # each with its token
        self._delays = asyncio.Semaphore(MAX_DELAYED)
        self._log_lines = TokenBucket(rate=0.2, burst=20)
        if keyring := policy.authenticator.keyring:
            keyring.listeners.append(self._end_revoked_streams)

    async def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Awaitable[Any]],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Any:
        handler, method = await continuation(handler_call_details), handler_call_details.method

        async def serve(_: object, context: Context) -> Any:
            return await self._serve(method, handler, context)

        streams = handler and handler.response_streaming
        make = grpc.stream_stream_rpc_method_handler
        make = make if streams else grpc.stream_unary_rpc_method_handler
        return make(serve, response_serializer=handler and handler.response_serializer)

    async def _serve(self, method: str, handler: Any, context: Context) -> Any:
        if self.standing_by and not method.startswith(_SERVED_BY_A_STANDBY):
            # Clients retry after this code, and so reach the leader.
            await context.abort(StatusCode.UNAVAILABLE, "this server stands by; another one leads")
        peer = context.peer()
        address = address_of(peer)
        try:
            with self._connection(peer, address):
                return await self._admit(method, handler, context, peer)
        except _TooManyError as error:
            if not self._delays.locked():
                async with self._delays:
                    await asyncio.sleep(random.uniform(*REFUSAL_DELAY))
            # MindCluster's clients know this text.
            code = StatusCode.RESOURCE_EXHAUSTED if is_ours(method) else StatusCode.UNKNOWN
            text = str(error) or f"qps exceeded, method={method}"
        except RefusedError as error:
            code, text = error.code, str(error)
            if error.remedy:
                about = error.subject[:MAX_NAME] or method
                # Which token is right depends on the call, and only the reason tells.
                detail = text if error.remedy is NO_TOKEN else method
                self._refusals.note(error.remedy, address, detail, about)
        except TokenError as error:
            code, text = StatusCode.UNAUTHENTICATED, str(error)
            self._refusals.note(NO_TOKEN, address, f"{text}, at {method}", method[:MAX_NAME])
        except UndecidedError as error:
            code, text = StatusCode.UNAVAILABLE, str(error)
        if code is not StatusCode.UNIMPLEMENTED and self._log_lines.take():
            log.warning("refused %s to %s: %s", method[:MAX_NAME], address, text[:600])
        return await context.abort(code, text[:600])

    @contextmanager
    def _connection(self, peer: str, address: str) -> Iterator[None]:
        """Limits the connections on which an address has calls open. gRPC reports no others."""
        calls = self._open_calls.setdefault(address, Counter())
        is_over = peer not in calls and len(calls) >= self._max_connections
        if is_over and not self._policy.addresses.is_shared(address):
            raise _TooManyError(f"max_connections_per_address is {self._max_connections}")
        calls[peer] += 1
        self.calls += 1
        try:
            yield
        finally:
            calls[peer] -= 1
            self.calls -= 1
            if not calls[peer]:
                del calls[peer]
            if not calls:
                del self._open_calls[address]

    @contextmanager
    def _allowance(self, identity: Identity | None, peer: str) -> Iterator[Allowance]:
        address = address_of(peer)
        shared = self._policy.addresses.is_shared(address)
        caller = identity, peer if shared else address
        with self._allowances.during_call(caller, shared) as allowance:
            if allowance.open > allowance.most_open:
                raise _TooManyError
            yield allowance

    async def _identify(self, context: Context, peer: str) -> tuple[Identity | None, str]:
        authenticator = self._policy.authenticator
        try:
            token = _token(context) if authenticator.knows_operators else ""
            identity = authenticator.recall(token) if token else None
        except TokenError:
            with self._allowance(None, peer) as allowance:
                await _pay(allowance.general, REVIEW_COST)
            raise
        if token and not identity:
            with self._allowance(None, peer) as allowance:
                await _pay(allowance.general, REVIEW_COST)
                identity = await authenticator.identify(token)
        return identity, token

    def _is_over_tls(self, context: Context) -> bool:
        return self._has_tls and b"ssl" in context.auth_context().get("transport_security_type", ())

    async def _admit(self, method: str, handler: Any, context: Context, peer: str) -> Any:
        identity, token = await self._identify(context, peer)
        caller = Caller(identity, address_of(peer), self._is_over_tls(context))
        with self._allowance(identity, peer) as allowance:
            try:
                rule = self._policy.check_method(method, caller)
                if handler is None:
                    raise RefusedError(StatusCode.UNIMPLEMENTED, "Method not found!")
            except RefusedError:
                await _pay(allowance.general, 1)
                raise
            bucket = allowance.urgent if rule.urgent else allowance.general
            await _pay(bucket, STREAM_COST if handler.response_streaming or rule.registers else 1)
            call = _MeteredContext(context, handler.request_deserializer, bucket, identity)
            first = await call.peek(allowance.turns)
            subject = await self._policy.check_request(method, caller, first)
            del first  # or it would be kept for as long as its stream
            self._refusals.withdraw(caller.address, method, subject[:MAX_NAME])
            if identity and rule.roles == {Role.OPERATOR}:
                log.info("%s (%s) called %s", identity, caller.address, method)
            if not handler.response_streaming:
                return await _invoke(handler, call)
            return await self._stream(handler, call, token)

    async def _stream(self, handler: Any, call: _MeteredContext, token: str) -> None:
        revocation = asyncio.timeout(None)
        try:
            async with revocation:
                if token:
                    self._streams[revocation] = token
                await _invoke(handler, call)
        except TimeoutError:
            if not revocation.expired():
                raise
            raise TokenError("the token is no longer valid") from None
        finally:
            self._streams.pop(revocation, None)

    def _end_revoked_streams(self, _: str) -> None:
        for revocation, token in list(self._streams.items()):
            try:
                self._policy.authenticator.recall(token)
            except TokenError:
                del self._streams[revocation]
                revocation.reschedule(0)


async def _invoke(handler: Any, call: _MeteredContext) -> Any:
    method = (
        handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
    )
    result = method(call if handler.request_streaming else await call.read(), call)
    if not inspect.isasyncgen(result):
        return await result
    async with aclosing(result):
        async for message in result:
            await call.write(message)
    return None
