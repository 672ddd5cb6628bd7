"""Cycles a machine's power through its BMC, once it is sure that it is the right machine."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any
from uuid import UUID

from clusterd.executors.base import Attempt, StepError, StepExecutor
from clusterd.executors.bmc import Bmc, NoAnswerError, as_list, connect, dig
from clusterd.executors.bmc_access import BmcAccess

_SYSTEMS, _MOST_SYSTEMS = "/redfish/v1/Systems", 64
_CYCLES = ("PowerCycle", "ForceRestart", "ForceOff")  # the first that it allows is taken
# How often the power is read after the reset, and after how many readings of `Off` it is turned on.
_READINGS, _OFF_FOR_GOOD = 60, 15
# What firmware says when its maker has filled nothing in.
_BLANK_UUIDS = (UUID(int=0), UUID(int=2**128 - 1), UUID("03000200-0400-0500-0006-000700080009"))
_BLANK_SERIALS = ("", "0123456789", "n/a", "none", "unknown", "to be filled by o.e.m.")


def _uuids(text: Any) -> set[UUID]:
    """Returns both readings, since BMCs and kernels disagree on the order of the first bytes."""
    with suppress(ValueError):
        uuid = UUID(str(text).strip())
        both = {uuid, UUID(bytes_le=uuid.bytes)}
        return both if both.isdisjoint(_BLANK_UUIDS) else set()
    return set()


def _serials(*texts: Any) -> set[str]:
    return {text.strip().lower() for text in texts if isinstance(text, str)} - {*_BLANK_SERIALS}


def _serials_of(system: Any) -> set[str]:
    return _serials(dig(system, "SerialNumber"), dig(system, "SKU"))  # Dell's is under `SKU`


def _choose(bmc: Bmc, systems: list[Any], attempt: Attempt, needs_proof: bool) -> Any:
    uuids, serials = _uuids(attempt.uuid), _serials(attempt.serial)
    found = [one for one in systems if uuids & _uuids(dig(one, "UUID"))]
    found = found or [one for one in systems if serials & _serials_of(one)]
    if len(found) == 1:
        return found[0]
    if len(systems) != 1:
        raise StepError(f"{bmc.name} has {len(systems)} systems, and none is surely this node")
    [only] = systems
    if (uuids and _uuids(dig(only, "UUID"))) or (serials and _serials_of(only)):
        theirs = f"serial {dig(only, 'SerialNumber')}, UUID {dig(only, 'UUID')}"
        raise StepError(f"{bmc.name} is another machine's ({theirs})")
    if needs_proof:
        raise StepError(f"no serial or UUID shows that {bmc.name}, from its annotation, is its own")
    return only


class _Power:
    """The power of one system."""

    def __init__(self, bmc: Bmc, link: str, action: Any, pause: float) -> None:
        self._bmc, self._link, self._action, self._pause = bmc, link, action, pause

    async def cycle(self, attempt: Attempt) -> None:
        allowed = await self._allowed()
        on = "ForceOn" if "ForceOn" in allowed and "On" not in allowed else "On"
        kind = on if await self._state() == "Off" else next(filter(allowed.count, _CYCLES), None)
        if kind is None:
            raise StepError(f"{self._bmc.name} allows only {', '.join(map(str, allowed))}")
        if await attempt.stands():
            await self._reset(kind)
            await self._see_it_on(attempt, kind, on)

    async def _allowed(self) -> list[Any]:
        allowed = as_list(dig(self._action, "ResetType@Redfish.AllowableValues"))
        if not allowed and (link := dig(self._action, "@Redfish.ActionInfo")):
            with suppress(StepError):
                for parameter in as_list(dig(await self._bmc.get(link), "Parameters")):
                    if dig(parameter, "Name") == "ResetType":
                        allowed = as_list(dig(parameter, "AllowableValues"))
        return allowed or ["On", "ForceRestart"]

    async def _state(self) -> Any:
        return dig(await self._bmc.get(self._link), "PowerState")

    async def _reset(self, kind: str) -> None:
        with suppress(NoAnswerError):  # a BMC may drop its connections as the power goes
            await self._bmc.post(dig(self._action, "target"), {"ResetType": kind})

    async def _see_it_on(self, attempt: Attempt, sent: str, on: str) -> None:
        """It reads `On` for a while before the power goes, and some machines then stay off."""
        state, off = None, 0
        for _ in range(_READINGS):
            await asyncio.sleep(self._pause)
            # What we have turned off, we turn on again.
            if not await attempt.stands() and sent != "ForceOff":
                return
            with suppress(StepError):
                state = await self._state()
            off = off + 1 if state == "Off" else 0
            if sent != on and off >= (1 if sent == "ForceOff" else _OFF_FOR_GOOD):
                await self._reset(sent := on)
        if state == "Off" or sent == "ForceOff":
            raise StepError(f"after {sent}, {self._bmc.name} says that the power is {state}")


class Redfish(StepExecutor):
    """`nodes_with` returns the nodes that have any of some machines' UUIDs."""

    def __init__(
        self,
        access: BmcAccess,
        nodes_with: Callable[[Collection[str]], Collection[str]],
        pause: float = 2,
    ) -> None:
        self._access, self._nodes_with, self._pause = access, nodes_with, pause

    async def carry_out(self, attempt: Attempt) -> None:
        access = self._access
        url, is_nodes_word = access.locate(attempt.node)
        tls = await asyncio.to_thread(access.tls)
        async with connect(url, access.authorization(), tls, self._pause) as bmc:
            links = [url.raw_path]
            if not url.path.partition(f"{_SYSTEMS}/")[2]:
                members = as_list(dig(await bmc.get(_SYSTEMS), "Members"))[:_MOST_SYSTEMS]
                links = [dig(member, "@odata.id") for member in members]
            systems = [await bmc.get(link) for link in links]
            system = _choose(bmc, systems, attempt, needs_proof=is_nodes_word)
            # A machine may have joined again under a new name, and have jobs.
            uuids = [str(uuid) for uuid in _uuids(dig(system, "UUID"))]
            if others := sorted({*self._nodes_with(uuids)} - {attempt.node}):
                raise StepError(f"the machine behind {bmc.name} is also node {others[0]}")
            if not (action := dig(system, "Actions", "#ComputerSystem.Reset")):
                raise StepError(f"{bmc.name} offers no reset")
            await _Power(bmc, links[systems.index(system)], action, self._pause).cycle(attempt)
