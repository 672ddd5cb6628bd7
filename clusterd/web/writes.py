"""The operator's orders. The core carries them out, and journals who gave them and why."""

from typing import Annotated

from fastapi import APIRouter, Depends, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from clusterd.core.model import events
from clusterd.web import details, filters
from clusterd.web.backend import Backend
from clusterd.web.errors import ApiError, Code, documented
from clusterd.web.words import duration

Seconds = Annotated[float, Field(gt=0, le=366 * 86400, allow_inf_nan=False)]
# JSON does not tell 3.0 from 3.
Whole = BeforeValidator(lambda n: int(n) if isinstance(n, float) and n.is_integer() else n)
DeviceId = (
    Annotated[str, Field(min_length=1, max_length=256)]
    | Annotated[int, Field(ge=0, le=10**6), Whole]
)

_REFUSALS = {
    events.Status.UNKNOWN_NODE: Code.NOT_FOUND,
    events.Status.UNKNOWN_JOB: Code.NOT_FOUND,
    events.Status.LOADING: Code.UNAVAILABLE,
}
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


class NodeOrder(TimedOrder):
    node: filters.Name
    device: DeviceId | None = Field(default=None, description="Without it, the whole node.")

    @property
    def device_id(self) -> str | None:
        return None if self.device is None else str(self.device)

    @property
    def subject(self) -> str:
        return (
            f"Node {self.node}" if self.device is None else f"Device {self.device} of {self.node}"
        )


class IsolateOrder(NodeOrder):
    evict: bool = Field(default=False, description="The pods that are there go too.")


class AcknowledgeOrder(Order):
    incident: Annotated[filters.Id, Whole]


class Done(BaseModel):
    message: str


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
            raise ApiError(_REFUSALS.get(reply.status, Code.REFUSED), reply.text or reply.status)
        return Done(message=reply.text or done)

    router = APIRouter(
        tags=["Orders"],
        # The document names the token only if this server asks for one.
        dependencies=[Depends(_bearer)] if asks_token else [],
        responses=documented(*(code for code in Code if code is not Code.WRONG_METHOD)),
    )

    @router.post("/isolate")
    async def isolate(order: IsolateOrder, request: Request) -> Done:
        """Keeps new pods off a node or device."""
        place = order.node, order.device_id
        return await ask(
            events.Isolate(*_signed(order, request), *place, order.evict, order.seconds),
            f"{order.subject} is isolated{order.length}.",
        )

    @router.post("/release")
    async def release(order: NodeOrder, request: Request) -> Done:
        """Lifts holds, isolations and probation, and overrules the faults that are open now."""
        place = order.node, order.device_id
        return await ask(
            events.Release(*_signed(order, request), *place, order.seconds),
            f"{order.subject} is released{order.length}.",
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
