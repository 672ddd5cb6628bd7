"""Node conditions and a device plugin's shortfall, from a node's JSON to the core's decisions."""

from types import SimpleNamespace

import msgspec
import pytest

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Health, Level
from clusterd.core.model.policy import Eviction, SubHealth
from clusterd.platforms.kubernetes.node_faults import NodeFaultWatch
from clusterd.platforms.kubernetes.objects import Node
from clusterd.settings.model import Settings
from clusterd.settings.node_conditions import read_conditions
from tests.support.story import Story

GPU = "nvidia.com/gpu"
CLOSES, EVICTS = Level.PRE_SEPARATE_NODE, Level.SEPARATE_NODE
EKS = "AcceleratedHardwareReady"


class Watched:
    """A node with no agent, under a job that is evicted for as little as can be."""

    def __init__(self, setting=""):
        self.story, self.posted, self._node = Story(rescheduling=Rescheduling.ON), [], None
        self.job = self.story.job(pods=1, eviction=Eviction.FORCE, sub_health=SubHealth.FORCE_EXIT)
        self.job.update(0, devices=(), devices_unnamed=True, resource=GPU)
        cluster = SimpleNamespace(post=lambda e: (self.posted.append(e), self.story.post(e)))
        self.watch = NodeFaultWatch(cluster, read_conditions(setting))

    def write(self, *conditions, ready="True", **status):
        listed = (f"Ready {ready}", *conditions)
        keys = "type", "status", "reason"
        status["conditions"] = [dict(zip(keys, one.split(), strict=False)) for one in listed]
        body = {"metadata": {"name": "node-0"}, "status": status}
        old, self._node = self._node, msgspec.json.decode(msgspec.json.encode(body), type=Node)
        self.watch.on_node(old, self._node)
        self.story.wait(5)
        return self.story.view("node-0")

    def offer(self, offered, total, resource=GPU, **more):
        capacity, allocatable = {"cpu": "64", resource: total}, {"cpu": "63", resource: offered}
        return self.write(capacity=capacity, allocatable=allocatable, **more)


@pytest.mark.parametrize(
    ("setting", "condition", "level"),
    [
        ("", "KernelDeadlock True DockerHung", CLOSES),
        ("", "KernelDeadlock False", None),
        ("", "KernelDeadlock Unknown", None),
        ("", "ReadonlyFilesystem True", None),
        ("", "CperHardwareErrorFatal True", None),
        ("", f"{EKS} True", None),
        ("", f"{EKS} False NvidiaXID79Error", CLOSES),
        ("", f"{EKS} False NvidiaXID109Error", None),
        ("", f"{EKS} False DCGMError", None),
        ("", "NetworkingReady False IPAMDNotReady", None),
        ("", "NetworkingReady False InterfaceNotUp", CLOSES),
        ("", "GPUMissing True", CLOSES),
        ("", "XIDErrors True", None),
        ("", 'XidCriticalError True {"79":true}', CLOSES),
        ("", "SysLogsGPUFallenOff True", CLOSES),
        ("", "SomethingNew True", None),
        (" gpumissing = separatefault ,", "GPUMissing True", EVICTS),
        (f"{EKS}=SeparateFault", f"{EKS} True", None),
        (f"{EKS}=SeparateFault", f"{EKS} False NvidiaXID79Error", EVICTS),
        ("NetworkingReady=off", "NetworkingReady False InterfaceNotUp", None),
        ("example.com/Cooled:False=PreSeparateFault", "example.com/Cooled False", CLOSES),
        ("off", "GPUMissing True", None),
        ("ClusterdIsolated=SeparateFault", "ClusterdIsolated True Faulty", None),
        (f"off,{EKS}=PreSeparateFault", f"{EKS} True", None),
    ],
)
def test_a_condition_counts_as_the_table_says(setting, condition, level):
    node = Watched(setting)
    view = node.write(condition)
    assert [finding.fault.level for finding in view.findings] == ([level] if level else [])
    assert (bool(view.closed), bool(node.job.deleted())) == (bool(level), level is EVICTS)
    assert view.health is not Health.HEALTHY


def test_a_fault_lasts_until_its_condition_ends_and_the_node_is_then_unknown():
    node = Watched()
    node.write(f"{EKS} False NvidiaXID79Error")
    assert node.write(f"{EKS} False DCGMError").findings
    assert len(node.posted) == 1
    assert not node.write(f"{EKS} True").findings
    node.story.wait(86400)
    assert node.story.view("node-0").health is Health.UNKNOWN


def test_a_deleted_node_leaves_no_report():
    node = Watched()
    node.write("GPUMissing True")
    node.watch.on_node(node._node, None)
    assert node.story.view("node-0").reports == {}


def test_a_shortfall_is_shown_and_neither_evicts_nor_closes():
    node = Watched()
    view = node.offer("7", "8")
    assert view.health is Health.DEGRADED
    assert [finding.fault.message for finding in view.findings] == ["only 7 of 8 can be allocated"]
    for offered, total in [("0", "8"), ("0", "0"), ("8", "8")] * 5:  # its plugin restarts
        assert node.offer(offered, total).lifecycle.in_service
    assert (node.job.deleted(), node.story.incidents) == ([], [])


def test_what_is_no_shortfall():
    node = Watched()
    node.offer("8", "8")
    node.offer("0", "8", ready="False")
    node.offer("7", "8", "huawei.com/Ascend910")
    node.offer("0", "8", "rdma/hca")
    node.offer("1k", "2k", "nvidia.com/gpu.shared")
    assert node.posted == []


@pytest.mark.parametrize("text", ["GPUMissing", "A=SeparateNPU", "A:Maybe=off", "=off"])
def test_a_wrong_setting_is_refused(text):
    with pytest.raises(ValueError, match=r"TYPE\[:STATUS"):
        Settings(node_conditions=text)


def test_a_shortfall_that_outlasts_a_contained_error_keeps_no_node_closed():
    node = Watched()
    node.story.fault("node-0", "0", Level.RESTART_BUSINESS, "94")
    assert node.offer("7", "8").closed
    node.story.clear("node-0")
    assert not node.story.view("node-0").closed


def test_a_harmless_condition_shows_no_node_healthy():
    assert Watched("Warm=NotHandleFault").write("Warm True").health is Health.UNKNOWN
