"""What a reset, a reboot and a check do on this node."""

import asyncio
import logging
import signal
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from types import ModuleType

from clusterd import vendors
from clusterd.core.model.faults import Device
from clusterd.core.model.repairs import Step
from clusterd.core.prose import listing
from clusterd.noded import holders, probes
from clusterd.noded.runner import ProbeRunner, in_thread
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.commands import Commands, RepairError
from clusterd.probing.config import BUILT_IN
from clusterd.probing.machine import Machine
from clusterd.probing.readings import AbsentError, Allocation, ProbeError

HOLDER_WAIT = 3  # the kubelet may list a pod for a moment after it has gone

log = logging.getLogger(__name__)


def _resets() -> dict[str, ModuleType]:
    return {module.__name__.split(".")[-2]: module for module in vendors.modules("reset")}


def _vendor(device: Device) -> str:
    return owner.name if (owner := vendors.owner_of(device.resource)) else ""


def _filled(command: Sequence[str], devices: Sequence[Device]) -> list[str]:
    """The values are the probes' own, so nothing that the server sent reaches a command."""
    lists = {
        "{ids}": [device.id for device in devices],
        "{uuids}": [device.uuid for device in devices],
        "{addresses}": [device.bus and f"{device.bus}.0" for device in devices],
    }
    filled = list(command)
    for name, values in lists.items():
        if any(name in argument for argument in command) and not (values and all(values)):
            raise RepairError(f"the command needs {name}, which is not known for every device")
        filled = [argument.replace(name, ",".join(values)) for argument in filled]
    return filled


class Steps:
    """Each step raises `RepairError` if it fails. So does `save`."""

    def __init__(
        self,
        machine: Machine,
        tracker: FaultTracker,
        runner: ProbeRunner,
        save: Callable[[], Awaitable[None]],
    ) -> None:
        self._machine, self._site = machine, machine.config.repair
        self._tracker, self._runner, self._save = tracker, runner, save

    def permitted(self, devices: Sequence[Device]) -> frozenset[Step]:
        can_reset = bool(self._site.reset)
        if self._site.reset == BUILT_IN:
            can_reset = any(_vendor(device) in _resets() for device in devices)
        permits = {Step.RESET: can_reset, Step.REBOOT: self._site.reboot, Step.CHECK: True}
        return frozenset(step for step in permits if permits[step])

    async def reset(self, ids: Sequence[str], confirm: Callable[[], None]) -> None:
        """`confirm` is called at the last moment, and raises if the reset is no longer wanted."""
        known = {seen.device.id: seen for seen in self._tracker.seen}
        if unknown := [id_ for id_ in ids if id_ not in known]:
            raise RepairError(f"the node has no {listing('device', unknown)}")
        if not ids:
            raise RepairError("the order names no device")
        chosen = [seen for id_, seen in known.items() if id_ in ids]
        await self._runner.read_afresh("kernel-log")  # or an old line would pass for a new fault
        async with self._runner.devices_closed():
            await self._require_idle(ids)
            confirm()
            began = time.time()
            await self._reset([seen.device for seen in chosen])
            self._tracker.take_reset({seen.unit for seen in chosen}, began)
        await self._runner.read_afresh()

    async def _reset(self, devices: Sequence[Device]) -> None:
        commands = Commands(self._machine, self._site.reset_timeout)
        if not isinstance(self._site.reset, str):
            (await commands.run(_filled(self._site.reset, devices))).require_success()
            return
        by_vendor: dict[str, list[Device]] = defaultdict(list)
        for device in devices:
            if _vendor(device) not in _resets():
                raise RepairError(f"there is no built-in reset for {device.resource}")
            by_vendor[_vendor(device)].append(device)
        try:
            for vendor, own in by_vendor.items():
                await _resets()[vendor].reset(commands, own, partial(self._to_restore, vendor))
        finally:
            unrestored = await self.restore()
        if unrestored:
            raise RepairError(unrestored)

    async def _to_restore(self, vendor: str, what: str) -> None:
        if (vendor, what) not in self._tracker.state.to_restore:
            self._tracker.state.to_restore.append((vendor, what))
        await self._save()

    async def restore(self) -> str:
        """Puts back what a vendor's reset has turned off. Returns the last error, if any."""
        commands, problem = Commands(self._machine, self._site.reset_timeout), ""
        pending = self._tracker.state.to_restore
        for vendor, what in list(pending):
            try:
                await _resets()[vendor].restore(commands, what)
                pending.remove((vendor, what))
            except RepairError as error:
                problem = f"the settings of {what} are not restored: {error}"
                log.warning("%s", problem)
        return problem

    async def _require_idle(self, ids: Sequence[str]) -> None:
        deadline = time.monotonic() + HOLDER_WAIT
        while True:
            held, _ = holders.resolve(await in_thread(self._allocations), self._tracker.seen)
            pods = [f"{namespace}/{pod}" for namespace, pod, own in held if {*own} & {*ids}]
            if not pods:
                return
            if time.monotonic() > deadline:
                raise RepairError(f"the device is still held by {listing('pod', pods)}")
            await asyncio.sleep(0.2)

    def _allocations(self) -> list[Allocation]:
        if "kubelet" in self._machine.config.disable:
            return []
        try:
            (kubelet,) = probes.find("kubelet", self._machine)
            try:
                return kubelet.read({}).allocations or []
            finally:
                kubelet.close()
        except (AbsentError, ProbeError) as error:
            if isinstance(error, AbsentError) and self._machine.kubelet_socket is None:
                return []
            raise RepairError(f"cannot tell whether a pod holds the device: {error}") from None

    async def reboot(self) -> None:
        commands = Commands(self._machine, self._site.reboot_timeout)
        if isinstance(self._site.reboot, str):
            finished = await commands.on_host("systemctl", "reboot")
        else:
            finished = await commands.run(self._site.reboot)
        if finished.status != -signal.SIGTERM:  # the shutdown may end its own cause
            finished.require_success()

    async def check(self) -> None:
        """The reading comes last, so that it shows the faults that the site's test brings out."""
        try:
            if self._site.check:
                await self._test()
        except RepairError:
            await self._runner.read_afresh()
            raise
        if silent := await self._runner.read_afresh():
            raise RepairError(f"no reading came from {listing('probe', silent)}")

    async def _test(self) -> None:
        command = _filled(self._site.check, self._tracker.report().devices)
        finished = await Commands(self._machine, self._site.check_timeout).run(command)
        for module in vendors.modules("check"):
            if failure := module.failure(command, finished.output):
                raise RepairError(failure)
        finished.require_success()
