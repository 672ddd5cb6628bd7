"""Plays NVSentinel's janitor, when a test says so."""

from clusterd.executors.reboot_node import REBOOT_NODES
from tests.support.control_loops import condition, name_of, now

_GROUP, _VERSION = REBOOT_NODES.prefix.split("/")[2:]


class Janitor:
    def __init__(self, plane):
        self._http = plane.admin.http
        plane.install_crds([(_GROUP, _VERSION, "rebootnodes", "RebootNode", True)], "Cluster")

    def asked_for(self, node):
        items = self._http.get(REBOOT_NODES.path()).raise_for_status().json()["items"]
        return [one for one in items if one["spec"] == {"nodeName": node, "force": False}]

    def delete(self, found):
        self._http.delete(REBOOT_NODES.path(name=name_of(found))).raise_for_status()

    def _report(self, found, *conditions, **status):
        self._http.patch(
            f"{REBOOT_NODES.path(name=name_of(found))}/status",
            json={"status": {"conditions": conditions, **status}},
            headers={"Content-Type": "application/merge-patch+json"},
        ).raise_for_status()

    def signal(self, found):
        self._report(found, condition("SignalSent"), condition("NodeReady", "Unknown"))

    def succeed(self, found):
        self._report(found, condition("SignalSent"), condition("NodeReady"), completionTime=now())

    def fail(self, found, message):
        failed = condition("SignalSent", "False", reason="Failed", message=message)
        self._report(found, failed, condition("NodeReady", "Unknown"), completionTime=now())
