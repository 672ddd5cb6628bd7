"""Checks that repair can work, and starts the executors that the settings ask for."""

import logging
import shutil
from collections.abc import Collection

from clusterd.cli.wiring import StartError, Wiring
from clusterd.core.model.config import Capabilities, RepairMode, Rescheduling
from clusterd.core.model.repairs import Executor, Step
from clusterd.executors.base import StepError, StepExecutor
from clusterd.executors.bmc_access import ANNOTATION, BmcAccess
from clusterd.executors.command import Command
from clusterd.executors.dispatch import Dispatcher
from clusterd.platforms.base import Platform
from clusterd.settings import Settings
from clusterd.settings.executors import read_command

log = logging.getLogger(__name__)


def check(settings: Settings, platform: Capabilities) -> None:
    """Raises StartError now for what would otherwise show only when a node is broken."""
    if settings.repair is RepairMode.ON:
        if not platform.runs_pods:
            raise StartError("repair is on, which needs a platform to drain nodes: see --platform")
        if platform.has_controllers and settings.reschedule is Rescheduling.OFF:
            why = "a node is repaired only once it is tainted and its jobs have moved"
            raise StartError(f"repair is on, which needs --reschedule: {why}")
        # Any but a loopback address turns tokens on.
        if settings.secrets_file is None and platform.has_controllers:
            log.warning("open: with no tokens, any user of this machine can have a node rebooted")
    for step, kind in settings.executors.items():
        if kind is Executor.COMMAND:
            if not shutil.which(program := _command(step, settings)[0]):
                raise StartError(f"the {step} command {program} is missing, or not executable")
        elif kind is not Executor.PLATFORM and settings.platform != "kubernetes":
            raise StartError(f"a {step} by {kind} needs --platform kubernetes")
        elif kind is Executor.REDFISH:
            access = BmcAccess(settings, lambda node: "")
            try:
                access.authorization()
                access.tls()
            except StepError as error:
                raise StartError(str(error)) from None


def attach(wiring: Wiring, platform: Platform) -> None:
    settings = wiring.settings
    if chosen := [one for one in settings.executors.items() if one[1] is not Executor.PLATFORM]:
        made = {(step, kind): _make(step, kind, settings, platform) for step, kind in chosen}
        wiring.spawn(Dispatcher(wiring.engine, wiring.leadership, made).run())


def _command(step: Step, settings: Settings) -> list[str]:
    text = settings.reboot_command if step is Step.REBOOT else settings.power_command
    return read_command(text or "")


def _make(step: Step, kind: Executor, settings: Settings, platform: Platform) -> StepExecutor:
    if kind is Executor.COMMAND:
        return Command(_command(step, settings), settings.waits.reboot_wait)

    # These are slow to load, and only a server on Kubernetes needs them.
    from clusterd.executors.reboot_node import RebootNode
    from clusterd.executors.redfish import Redfish
    from clusterd.platforms.kubernetes.platform import Kubernetes

    assert isinstance(platform, Kubernetes)
    if kind is Executor.REBOOT_NODE:
        return RebootNode(platform.cluster.api)
    nodes = platform.cluster.nodes

    def annotation_of(name: str) -> str:
        node = nodes.objects.get(name)
        return node.metadata.annotations.get(ANNOTATION, "") if node else ""

    def nodes_with(uuids: Collection[str]) -> list[str]:
        found = nodes.objects.items()
        return [name for name, node in found if node.status.node_info.system_uuid.lower() in uuids]

    return Redfish(BmcAccess(settings, annotation_of), nodes_with)
