from clusterd.core.model.faults import Device, Fault, Finding, Health, Level, Part, Report
from clusterd.core.model.nodes import NodeFacts, NodeView
from clusterd.core.model.pods import Pod
from clusterd.platforms.local.nodes import may_have_devices
from clusterd.platforms.local.scheduler import place
from tests.support.manifests import ascend_job, workload_of

GPU = "nvidia.com/gpu"


def node(name, fault=None, devices=2, virtual=True):
    found = tuple(
        Device(str(n), resource=GPU, virtual=virtual, uuid=f"GPU-{n}abc") for n in range(devices)
    )
    return NodeView(
        name,
        Health.FAULTY if fault else Health.HEALTHY,
        facts=NodeFacts(virtual=virtual),
        reports={"agent": Report(devices=found)},
        findings=(Finding(fault, "agent", 0, True),) if fault else (),
    )


def pod(name, wants=2, **fields):
    return Pod(name, "job", "default", name, wants=wants, resource=GPU if wants else "", **fields)


def nodes_of(assigned):
    return assigned and {name: node for name, (node, _) in assigned.items()}


def test_only_the_pod_on_the_broken_node_moves():
    nodes = [node("n0", Fault("79", Level.SEPARATE, unit="1")), node("n1"), node("spare")]
    assigned = place([pod("a"), pod("b")], [], nodes, {"a": "n0", "b": "n1"}, False)
    assert assigned == {"a": ("spare", ("0", "1")), "b": ("n1", ("0", "1"))}


def test_a_gang_is_placed_whole_or_not_at_all():
    nodes = [node("n0", Fault("disk", Level.SEPARATE_NODE, Part.HOST)), node("n1")]
    assert place([pod("a"), pod("b")], [], nodes, {}, False) is None


def test_a_pod_without_devices_leaves_the_good_node_to_one_with():
    nodes = [node("n0"), node("n1", Fault("79", Level.SEPARATE, unit="1"))]
    assigned = place([pod("a", wants=0), pod("b")], [], nodes, {"a": "n0", "b": "n1"}, False)
    assert nodes_of(assigned) == {"a": "n1", "b": "n0"}


def test_sub_health_bars_a_node_only_if_the_job_says_so():
    nodes = [node("n0", Fault("92", Level.SUB_HEALTH, unit="0"))]
    assert nodes_of(place([pod("a")], [], nodes, {}, False)) == {"a": "n0"}
    assert place([pod("a")], [], nodes, {}, True) is None


def test_a_real_node_takes_as_many_pods_as_it_has_devices_for(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,GPU-4a,5,6")
    nodes = [node("real", devices=8, virtual=False), node("spare")]
    assigned = place(
        [pod("b"), pod("c")], [pod("a", node="real", devices=("0", "1"))], nodes, {}, False
    )
    assert assigned == {"b": ("real", ("4", "5")), "c": ("spare", ("0", "1"))}


def test_device_files_tell_whether_the_machine_is_worth_an_agent(tmp_path):
    for name in ("nvidia0", "nvidia1", "nvidiactl", "davinci0", "davinci_manager"):
        (tmp_path / name).touch()
    assert may_have_devices(workload_of(ascend_job(resource=GPU)), tmp_path)
    assert not may_have_devices(workload_of(ascend_job(resource=GPU, chips=3)), tmp_path)
    assert not may_have_devices(workload_of(ascend_job()), tmp_path)
    assert not may_have_devices(workload_of(ascend_job(chips=0)), tmp_path)
