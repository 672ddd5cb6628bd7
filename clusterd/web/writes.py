"""The operator's orders. The core carries them out, and journals who gave them and why."""

import asyncio
import time
from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from clusterd.core.model import events
from clusterd.core.model.repairs import Step
from clusterd.engine.port import UnavailableError
from clusterd.store import queries
from clusterd.times import moment
from clusterd.web import details, filters, targets
from clusterd.web.backend import Backend
from clusterd.web.errors import ApiError, Code, documented
from clusterd.web.targets import Targets, Whole
from clusterd.web.words import count, duration

Seconds = Annotated[float, Field(gt=0, le=366 * 86400, allow_inf_nan=False)]
DeviceId = (
    Annotated[str, Field(min_length=1, max_length=256)]
    | Annotated[int, Field(ge=0, le=10**6), Whole]
)

_REFUSALS = {
    events.Status.UNKNOWN_NODE: Code.NOT_FOUND,
    events.Status.UNKNOWN_JOB: Code.NOT_FOUND,
    events.Status.LOADING: Code.UNAVAILABLE,
}
_AT_ONCE = 200
_bearer = HTTPBearer(auto_error=False, description="An operator's token.")


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    who: str = Field(
        "",
        max_length=100,
        description="For the journal, which adds the token's name and the "
        "caller's address. It is not verified.",
    )
    reason: str = Field("", max_length=1000, description="For the journal.")


class TimedOrder(Order):
    seconds: Seconds | None = Field(default=None, description="After this long the order lapses.")

    @property
    def length(self) -> str:
        return "" if self.seconds is None else f" for {duration(self.seconds)}"


class NodesOrder(Order, Targets):
    dry_run: bool = Field(default=False, description="Only tell what would be done.")


class RepairOrder(NodesOrder):
    step: Literal["reset", "reboot", "power-cycle", "check"] | None = Field(
        default=None, description="Without it, what the node's faults need, or else a reboot."
    )
    evict: bool = Field(default=False, description="Protected jobs are moved, not waited for.")


class NodeOrder(NodesOrder, TimedOrder):
    device: DeviceId | None = Field(default=None, description="Without it, the whole node.")

    @property
    def device_id(self) -> str | None:
        return None if self.device is None else str(self.device)

    def done(self, node: str, verb: str) -> str:
        subject = f"Node {node}" if self.device is None else f"Device {self.device} of {node}"
        return f"{subject} is {verb}{self.length}."


class IsolateOrder(NodeOrder):
    evict: bool = Field(default=False, description="The pods that are there go too.")


class AcknowledgeOrder(Order):
    incident: Annotated[filters.Id, Whole]


class Done(BaseModel):
    message: str


class NodeDone(BaseModel):
    name: str
    refused: bool
    message: str
    jobs: list[str] = Field(description="Those that ran on it, as `namespace/name`.")


class NodesDone(Done):
    """An order for `node` is refused with an error. For several, look at each `refused`."""

    at: datetime = Field(description="When the order came.")
    nodes: list[NodeDone]


def _refusal(reply: events.Reply) -> ApiError:
    return ApiError(_REFUSALS.get(reply.status, Code.REFUSED), reply.text or reply.status)


async def _order_nodes(
    backend: Backend,
    order: NodesOrder,
    verb: str,
    request_for: Callable[[str, tuple[str, ...]], events.OperatorRequest],
) -> NodesDone:
    async def ask(name: str) -> NodeDone:
        try:
            reply = await backend.engine.ask(request_for(name, kinds))
        except UnavailableError as error:
            if order.node is not None:
                raise
            reply = events.Reply(events.Status.LOADING, str(error))
        refused = reply.status is not events.Status.OK
        if refused and order.node is not None:
            raise _refusal(reply)
        text = f"Node {name} is left as it is: {reply.text}" if refused else reply.text
        if not text and isinstance(order, NodeOrder):
            text = order.done(name, verb)
        text = text if text.endswith(".") else f"{text}."
        return NodeDone(name=name, refused=refused, message=text, jobs=jobs[name])

    at = moment(time.time())
    names, kinds = await targets.resolve(backend, order)
    jobs = await backend.read(lambda db: queries.jobs_on(db, names))
    done: list[NodeDone] = []
    for start in range(0, len(names), _AT_ONCE):
        done += await asyncio.gather(*map(ask, names[start : start + _AT_ONCE]))
    taken = sum(not node.refused for node in done)
    be = "would be" if order.dry_run else "is" if taken == 1 else "are"
    total = f"{taken:,} of {count(len(done), 'node')} {be} {verb}."
    return NodesDone(message=total if order.node is None else done[0].message, at=at, nodes=done)


def _signed(order: Order, request: Request) -> tuple[str, str]:
    who, peer, identity = order.who.strip(), request.client, request.state.identity
    # The token's name comes first, since only that is verified.
    name = (identity and identity.name) or who or "an operator"
    notes = [f"as {who}"] if who not in ("", name) else []
    notes += [peer.host] if peer else []
    signature = f"{name} ({', '.join(notes)})" if notes else name
    return signature, order.reason.strip() or "no reason given"


def routes(backend: Backend, asks_token: bool) -> APIRouter:
    async def ask(request: events.OperatorRequest, done: str) -> Done:
        reply = await backend.engine.ask(request)
        if reply.status is not events.Status.OK:
            raise _refusal(reply)
        return Done(message=reply.text or done)

    router = APIRouter(
        tags=["Orders"],
        # The document names the token only if this server asks for one.
        dependencies=[Depends(_bearer)] if asks_token else [],
        responses=documented(*(code for code in Code if code is not Code.WRONG_METHOD)),
    )

    @router.post("/isolate")
    async def isolate(order: IsolateOrder, request: Request) -> NodesDone:
        """Keeps new pods off nodes, or off a device."""
        who, why = _signed(order, request)
        how = order.device_id, order.evict, order.seconds, order.dry_run
        return await _order_nodes(
            backend, order, "isolated", lambda node, _: events.Isolate(who, why, node, *how)
        )

    @router.post("/release")
    async def release(order: NodeOrder, request: Request) -> NodesDone:
        """Lifts holds, isolations and probation, and overrules the faults that are open now."""
        who, why = _signed(order, request)
        how = order.device_id, order.seconds, order.dry_run
        return await _order_nodes(
            backend,
            order,
            "released",
            lambda node, kinds: events.Release(who, why, node, *how, kinds),
        )

    @router.post("/repair")
    async def repair(order: RepairOrder, request: Request) -> NodesDone:
        """Has nodes drained, repaired and verified, a few at a time. A release calls it off."""
        who, why = _signed(order, request)
        how = Step(order.step) if order.step else None, order.evict, order.dry_run
        return await _order_nodes(
            backend,
            order,
            "queued for repair",
            lambda node, _: events.RepairNode(who, why, node, *how),
        )

    @router.post("/pause")
    async def pause(order: TimedOrder, request: Request) -> Done:
        """The server goes on watching and signalling, but isolates and deletes nothing."""
        return await ask(
            events.Pause(*_signed(order, request), order.seconds),
            f"The server is paused{order.length}.",
        )

    @router.post("/resume")
    async def resume(order: Order, request: Request) -> Done:
        """Ends a pause."""
        return await ask(events.Resume(*_signed(order, request)), "The server is at work.")

    @router.post("/acknowledge")
    async def acknowledge(order: AcknowledgeOrder, request: Request) -> Done:
        """Says that someone has seen to an incident, which then stops asking for a person."""
        incident = await backend.read(lambda db: details.stored_incident(db, order.incident))
        return await ask(
            events.Acknowledge(*_signed(order, request), incident),
            f"Incident {incident.id} is acknowledged.",
        )

    return router
