"""Which pods a device's fault hits, however they name the device and whoever shares it."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.faults import Device, Fault, Level, Report
from clusterd.core.model.policy import Eviction
from clusterd.noded.holders import resolve
from clusterd.probing.readings import Allocation, ProbedDevice
from tests.support.story import Story

GPU = "nvidia.com/gpu"
GPUS = (
    Device("0", bus="0000:3b:00", resource=GPU, uuid="GPU-aaaa-0"),
    Device("1", bus="0000:5e:00", resource=GPU, uuid="GPU-bbbb-1"),
)
AMD = Device("2", bus="0000:c1:00", resource="amd.com/gpu")
SEEN = [
    ProbedDevice(GPUS[0], "0000:3b:00", {"gpu-1": "", "MIG-a": "5", "MIG-b": "13"}),
    ProbedDevice(GPUS[1], "0000:5e:00", {"gpu-0": "", "MIG-c": "5"}),
    ProbedDevice(AMD, "0000:c1:00", {"amdgpu_xcp_1": "1"}),
]
LOST = Fault("79", Level.SEPARATE, unit="0")


def contained(instance=""):
    return Fault("94", Level.RESTART_BUSINESS, unit="0", instance=instance)


class Tenants:
    """One node, with a job of one pod for each name."""

    def __init__(self, **pods):
        self.story = Story(rescheduling=Rescheduling.ON)
        self.jobs = {name: self.story.job(name, 1, 1, eviction=Eviction.FORCE) for name in pods}
        for name, fields in pods.items():
            self.jobs[name].update(0, **fields)

    @classmethod
    def unnamed(cls, *names, resource=GPU):
        fields = {"devices": (), "devices_unnamed": True, "resource": resource}
        return cls(**dict.fromkeys(names, fields))

    def report(self, fault, **held):
        allocations = [Allocation("default", f"{job}-0", GPU, (id_,)) for job, id_ in held.items()]
        holders, instances = resolve(allocations, SEEN)
        report = Report((fault,), (*GPUS, AMD), holders=holders, instances=instances)
        self.story.post(events.AgentReported("node-0", report))
        self.story.wait(5)
        return {name for name, job in self.jobs.items() if job.deleted()}


@pytest.mark.parametrize(
    ("resource", "name", "devices", "instances"),
    [
        (GPU, "1", "1", ""),
        (GPU, "gpu-BBBB-1", "1", ""),
        (GPU, "gpu-1", "0", ""),
        (GPU, "MIG-b", "0", "0/13"),
        ("nvidia.com/mig-1g.10gb", "MIG-c", "1", "1/5"),
        (GPU, "gpu-0-mig-1g10gb-19-0", "1", "1/?"),
        (GPU, "gpu-10", "0 1", "0/? 1/?"),
        (GPU, "MIG-unheard-of", "0 1", "0/? 1/?"),
        ("amd.com/gpu", "0000:C1:00.0", "2", ""),
        ("amd.com/gpu", "amdgpu_xcp_1", "2", "2/1"),
        ("huawei.com/Ascend910", "0", "", ""),
    ],
)
def test_the_agent_maps_each_name_to_its_device(resource, name, devices, instances):
    found = resolve([Allocation("ml", "pod", resource, (name,))], SEEN)
    assert [" ".join(rows[0][2]) if rows else "" for rows in found] == [devices, instances]


def test_an_alias_from_an_older_state_still_names_its_device():
    seen = [ProbedDevice(Device("3", resource=GPU), "0000:3b:00", alias="GPU-cccc")]
    held = Allocation("ml", "pod", GPU, ("GPU-cccc",))
    assert resolve([held], seen) == ((("ml", "pod", ("3",)),), ())


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("0", "1"),
        ("0000:3b:00", "0000:5e:00"),
        ("00000000:3B:00.0", "0000:af:00.0"),
        ("GPU-aaaa-0", "GPU-bbbb-1"),
        ("GPU-aa", "GPU-bb"),
        ("MIG-unheard-of", "1"),
    ],
)
def test_a_platform_or_launcher_may_name_a_device_in_any_way(first, second):
    node = Tenants(a={"devices": (first,)}, b={"devices": (second,)})
    assert node.report(LOST) == {"a"}
    assert "0" in node.story.view("node-0").in_use


@pytest.mark.parametrize(
    ("fault", "hit"),
    [
        (LOST, {"a", "b", "unresolved", "unlisted"}),
        (contained("5"), {"a"}),
        (contained("1"), set()),
        (contained(), set()),
    ],
)
def test_mig(fault, hit):
    node = Tenants.unnamed("a", "b", "c", "unresolved", "unlisted", resource="nvidia.com/mig-1g")
    assert node.report(fault, a="MIG-a", b="MIG-b", c="MIG-c", unresolved="MIG-z") == hit


def test_the_reason_says_when_a_pod_only_may_hold_the_device():
    node = Tenants.unnamed("a", "unresolved", "unlisted")
    node.report(LOST, a="MIG-a", unresolved="MIG-z")
    doubted = {name for name, job in node.jobs.items() if "is unknown which" in str(job.incident)}
    assert doubted == {"unresolved", "unlisted"}


def test_a_contained_error_hits_the_only_holder():
    node = Tenants.unnamed("a", "b", "unresolved")
    assert node.report(contained(), a="0", b="1", unresolved="MIG-z") == {"a"}
    assert Tenants.unnamed("a").report(contained()) == {"a"}


@pytest.mark.parametrize(
    ("fault", "held"), [(contained(), "0"), (contained("5"), "MIG-a"), (contained(), None)]
)
def test_a_contained_error_on_a_shared_device_evicts_nobody_even_once_its_victim_has_gone(
    fault, held
):
    node = Tenants.unnamed("victim", "other")
    other = {"other": held} if held else {}
    assert node.report(fault, **other, **({"victim": held} if held else {})) == set()
    node.jobs["victim"].remove(0)
    node.story.post(events.JobGone("victim"))
    assert node.report(fault, **other) == set()
    node.story.restart()
    assert node.report(fault, **other) == set()
    assert node.report(LOST, **other) == {"other"}


def test_a_pod_that_only_the_agent_knows_shares_the_device_too():
    assert Tenants.unnamed("a").report(contained(), a="0", notebook="0") == set()


def test_a_pod_that_asks_for_no_accelerator_holds_only_what_the_agent_says():
    claims = {"devices": (), "devices_unnamed": True, "wants": 0}
    assert Tenants(gpu=claims, nic=claims).report(LOST, gpu="gpu-1") == {"gpu"}


def test_a_pod_of_another_vendor_is_not_suspected():
    assert Tenants.unnamed("a", resource="amd.com/gpu").report(LOST) == set()


@pytest.mark.parametrize(
    ("devices", "ranks"), [(("0000:5e:00", "GPU-aaaa-0"), "3"), (("0", "0000:3b:00"), "2-3")]
)
def test_a_fault_hits_the_rank_on_its_device(devices, ranks):
    story = Story()
    job = story.job(devices=2, strategies="recover", eviction=Eviction.FORCE)
    job.update(1, devices=devices)
    job.connect()
    story.post(events.AgentReported("node-1", Report((LOST,), GPUS)))
    story.wait(10)
    assert job.heard()[0].split()[1] == f"ranks={ranks}"
