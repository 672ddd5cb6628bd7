"""Each executor with a stand-in for what it talks to.

A rig has `executor`, `step` and `kind`. `acted()` counts the times that the step was set off,
`serve()` lets the other side answer, and after `refuse()` that side says "in lockdown".
"""

import itertools
from contextlib import asynccontextmanager

from clusterd.core.model.repairs import Executor, RepairOrder, Step
from clusterd.executors.base import Attempt
from clusterd.executors.bmc_access import BmcAccess
from clusterd.executors.command import Command
from clusterd.executors.reboot_node import RebootNode
from clusterd.executors.redfish import Redfish
from clusterd.kubeclient.api import Api
from clusterd.kubeclient.credentials import load_credentials
from clusterd.settings import Settings
from tests.support.redfish import SYSTEMS, MockBmc

PAUSE = 0.001
_numbers = itertools.count()


def new_node():
    return f"node-{next(_numbers)}.example"


def attempt(node, stands=lambda: True, **facts):
    async def answer():
        return stands()

    return Attempt(node, RepairOrder("1a-1", Step.REBOOT, Executor.COMMAND, "b-1"), answer, **facts)


def script(folder, text):
    path = folder / "stand-in"
    path.write_text(f'#!/bin/sh\ncd "{folder}"\n{text}\n')
    path.chmod(0o755)
    return str(path)


def redfish(bmc, annotation="", others=(), **changes):
    """`others` are the UUIDs of other nodes."""
    settings = {"redfish_credentials_file": bmc.credentials, "redfish_ca_file": bmc.ca}
    settings |= {"redfish_url": f"{bmc.url}/#{{node}}"} | changes
    access = BmcAccess(Settings(**settings), lambda node: annotation)
    return Redfish(access, lambda uuids: ["other"] * len({*uuids} & {*others}), PAUSE)


class CommandRig:
    step, kind = Step.REBOOT, Executor.COMMAND

    def __init__(self, folder):
        self.node, self._folder = new_node(), folder
        (folder / "calls").touch()
        text = "if [ -e refusal ]; then cat refusal; exit 1; fi; echo $1 >> calls"
        self.executor = Command([script(folder, text), "{node}"], 60)

    def refuse(self):
        (self._folder / "refusal").write_text("in lockdown")

    def serve(self):
        pass

    def acted(self):
        return (self._folder / "calls").read_text().split().count(self.node)


class RedfishRig:
    step, kind = Step.POWER_CYCLE, Executor.REDFISH

    def __init__(self, bmc):
        self.node = new_node()
        self._system = bmc.add(self.node.partition(".")[0])
        self.executor = redfish(bmc, redfish_url=f"{bmc.url}{SYSTEMS}/{{host}}")

    def refuse(self):
        self._system.answer = 500

    def serve(self):
        pass

    def acted(self):
        return self._system.boots


class JanitorRig:
    step, kind = Step.REBOOT, Executor.REBOOT_NODE

    def __init__(self, api, janitor):
        self.node, self.janitor, self._refuses = new_node(), janitor, False
        self.executor = RebootNode(api, 0.02)

    def refuse(self):
        self._refuses = True

    def serve(self):
        for found in self.janitor.asked_for(self.node):
            if self._refuses:
                self.janitor.fail(found, "in lockdown")
            else:
                self.janitor.succeed(found)

    def acted(self):
        return 0 if self._refuses else len(self.janitor.asked_for(self.node))


@asynccontextmanager
async def rig_for(kind, folder, request):
    """A `RebootNode` needs the fixtures `plane` and `janitor`."""
    if kind is Executor.COMMAND:
        yield CommandRig(folder)
    elif kind is Executor.REDFISH:
        with MockBmc(folder) as bmc:
            yield RedfishRig(bmc)
    else:
        assert kind is Executor.REBOOT_NODE, f"{kind} has no rig"
        kubeconfig = request.getfixturevalue("plane").kubeconfig
        api = Api(await load_credentials({"KUBECONFIG": str(kubeconfig)}))
        try:
            yield JanitorRig(api, request.getfixturevalue("janitor"))
        finally:
            await api.aclose()
