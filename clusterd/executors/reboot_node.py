"""Has NVSentinel's janitor reboot a node, through a `RebootNode` object."""

import asyncio
import hashlib
from contextlib import suppress
from http import HTTPStatus

import msgspec
from msgspec import field

from clusterd.core.model.repairs import RepairOrder
from clusterd.executors.base import Attempt, StepError, StepExecutor
from clusterd.kubeclient.api import Api, ApiError, NotFoundError
from clusterd.kubeclient.objects import Condition, Resource, Slim

_VERSION = "janitor.dgxc.nvidia.com/v1alpha1"
REBOOT_NODES = Resource("RebootNode", f"/apis/{_VERSION}", "rebootnodes")
_DENIED = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_DENIALS = 5  # an API server that is starting refuses everyone


class _Status(Slim):
    completion_time: str | None = None
    conditions: tuple[Condition, ...] = ()

    def holds(self, kind: str) -> bool:
        return any((one.type, one.status) == (kind, "True") for one in self.conditions)


class _RebootNode(Slim):
    status: _Status = field(default_factory=_Status)


def _name_for(node: str, order: RepairOrder) -> str:
    """The same for a repeated order. It fits a label's value, however long the node's name is."""
    digest = hashlib.sha256(node.encode()).hexdigest()[:12]
    return f"clusterd-{digest}-{order.id}"


class RebootNode(StepExecutor):
    def __init__(self, api: Api, period: float = 2) -> None:
        self._api, self._period = api, period

    async def carry_out(self, attempt: Attempt) -> None:
        name, exists, denials = _name_for(attempt.node, attempt.order), False, 0
        while True:
            try:
                status = await self._status(name)
                if not await attempt.stands():
                    await self._delete_if_pending(name, status)
                    return
                if status is None and exists:
                    raise StepError(f"RebootNode {name} was deleted before it ended")
                if status is None:
                    await self._create(name, attempt.node)
                elif status.completion_time:
                    _judge(name, status)
                    return
                exists, denials = True, 0
            except ApiError as error:
                denials += error.status in _DENIED
                if not (error.may_pass or (error.status in _DENIED and denials < _DENIALS)):
                    raise StepError(f"RebootNode {name}: {error}") from None
            await asyncio.sleep(self._period)

    async def call_off(self, node: str, order: RepairOrder) -> None:
        async def stands() -> bool:
            return False

        await self.carry_out(Attempt(node, order, stands))

    async def _status(self, name: str) -> _Status | None:
        try:
            return (await self._api.get(REBOOT_NODES.path(name=name), _RebootNode)).status
        except NotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise StepError(f"RebootNode {name} cannot be read: {error}") from None

    async def _create(self, name: str, node: str) -> None:
        body = {
            "apiVersion": _VERSION,
            "kind": REBOOT_NODES.kind,
            "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "clusterd"}},
            "spec": {"nodeName": node, "force": False},
        }
        try:
            await self._api.request("POST", REBOOT_NODES.path(), body)
        except NotFoundError:
            raise StepError("the cluster has no RebootNode: is the janitor installed?") from None

    async def _delete_if_pending(self, name: str, status: _Status | None) -> None:
        """Or the janitor might reboot the node later, when it is back in service."""
        if status and not (status.completion_time or status.holds("SignalSent")):
            with suppress(NotFoundError):
                await self._api.request("DELETE", REBOOT_NODES.path(name=name))


def _judge(name: str, status: _Status) -> None:
    if not status.holds("NodeReady"):
        causes = (one.message or one.reason for one in status.conditions if one.status == "False")
        raise StepError(f"RebootNode {name} has failed: {next(causes, 'it does not say why')}")
