"""A broken node is drained, repaired and verified, or else left to a person."""

import json

import pytest

from clusterd.platforms.kubernetes.gpu_operator import PAUSED
from tests.support.control_loops import condition, name_of, node_of, uid_of
from tests.support.kubernetes_cluster import GPU, indexed_job, replicated
from tests.support.machines import xid
from tests.support.waiting import until

pytestmark = pytest.mark.repair

PLUGIN = "nvidia.com/gpu.deploy.device-plugin"
GIVEN_UP = "needs-operator"


def diagnostic(status):
    tests = [{"name": "memory", "results": [{"entity_id": 0, "status": status}]}]
    return json.dumps({"DCGM Diagnostic": {"test_categories": [{"tests": tests}]}})


def with_plugin(scene, **hardware):
    """A machine under the GPU Operator, whose DaemonSets do not tolerate our taint."""
    machine = scene.machine({PLUGIN: "true"}, **hardware)
    scene.service("DaemonSet", "plugin", nodeSelector={"pool": scene.space, PLUGIN: "true"})
    return machine


def offer(scene, machine, gpus):
    change = {"status": {"allocatable": {GPU: str(gpus)}}}
    scene.admin.patch("Node", None, f"{machine.name}/status", change)


def cordon(scene, machine):
    scene.admin.patch("Node", None, machine.name, {"spec": {"unschedulable": True}})


def test_a_gpu_is_reset_with_no_client_and_its_node_returns(scene):
    machine = with_plugin(scene, driver="nvml")
    web = scene.service("Deployment", "web")
    scene.run(indexed_job(scene.space, 1, {"fault-scheduling": "force"}))
    other = scene.machine()
    machine.hold("reset")
    machine.on("reset", "flock --nonblock knobs/open.0 touch closed")
    machine.log(xid(119, "40"))
    scene.reaches(machine, "repairing")
    until(lambda: machine.calls == ["reset"])
    assert scene.node(machine)["metadata"]["labels"][PLUGIN] == PAUSED
    there = [pod for pod in scene.admin.items("Pod", scene.space) if node_of(pod) == machine.name]
    assert [uid_of(pod) for pod in there if pod["status"]["phase"] == "Running"] == [uid_of(web)]
    offer(scene, machine, 0)  # as the kubelet does once the plugin has gone
    scene.says(machine, "only 0 of 2 can be allocated")
    machine.let_go("reset")
    scene.returns(machine)
    assert (machine.calls, machine.boots) == (["reset", "check"], 0)
    assert (machine.root / "closed").exists() and (machine.root / "knobs/open.0").read_text()
    until(lambda: scene.ready("plugin"), "the plugin")
    until(lambda: list(map(node_of, scene.ready("train"))) == [other.name], "the job")


def test_a_reset_that_is_refused_is_undone_and_a_reboot_follows(scene):
    machine = with_plugin(scene)
    scene.service("Deployment", "web")
    machine.on("reset", "echo In use by another client; exit 255")
    machine.hold("reboot")
    machine.log(xid(119))
    scene.says(machine, "In use by another client")
    until(lambda: machine.calls == ["reset", "reboot"])
    until(lambda: scene.node(machine)["metadata"]["labels"][PLUGIN] == "true", "its label")
    assert not scene.ready("web")
    machine.let_go("reboot")
    scene.returns(machine)
    assert (machine.calls, machine.boots) == (["reset", "reboot", "check"], 1)
    until(lambda: scene.ready("web") and scene.ready("plugin"), "its pods")


def test_when_the_reboot_and_the_bmc_fail_a_person_is_told_of_both(scene):
    machine = scene.machine()
    machine.on("reboot", "echo Failed to connect to bus; exit 1")
    machine.system.answer = 500
    machine.log(xid(79))
    scene.reaches(machine, GIVEN_UP)
    scene.says(machine, "Failed to connect to bus")
    scene.says(machine, "The chassis is in lockdown")
    assert (machine.calls, machine.system.resets) == (["reboot"], ["ForceRestart"])
    assert scene.is_tainted(machine) and not machine.boots


def test_a_dead_node_has_its_power_cycled(scene):
    machine = scene.machine()
    scene.service("Deployment", "web")
    machine.system.answer = None
    machine.stop_agent()
    scene.cluster.kubelet.die(machine.name)
    scene.returns(machine)
    assert (machine.calls, machine.system.resets, machine.boots) == (["check"], ["ForceRestart"], 1)
    assert not scene.requests("delete")


def test_a_fault_that_survives_stops_at_the_budget(scene):
    machine = scene.machine()
    machine.on("check", f"echo '{xid(119)}' >> dev/kmsg")
    machine.log(xid(119))
    scene.reaches(machine, GIVEN_UP)
    ladder = ["reset", "check", "reboot", "check"]
    assert (machine.calls, machine.system.resets) == ([*ladder, "check"], ["ForceRestart"])
    scene.order("release", node=machine.name)
    scene.reaches(machine, "in-service")
    machine.log(xid(120, "11"))
    scene.reaches(machine, GIVEN_UP)
    scene.says(machine, "it has had its 1 in a week")
    assert (machine.calls, machine.system.resets) == ([*ladder, "check", *ladder], ["ForceRestart"])
    assert scene.is_tainted(machine)


def test_a_fault_that_heals_while_the_drain_waits_leads_to_no_step(scene):
    def deadlock(status):
        conditions = [condition("KernelDeadlock", status)]
        scene.cluster.admin.http.patch(
            f"/api/v1/nodes/{machine.name}/status",
            json={"status": {"conditions": conditions}},
            headers={"Content-Type": "application/strategic-merge-patch+json"},
        ).raise_for_status()

    machine = scene.machine()
    web = scene.service("Deployment", "web")
    unprotect = scene.protect("web")
    deadlock("True")
    scene.says(machine, name_of(web))
    deadlock("False")
    scene.reaches(machine, "probation")
    unprotect()
    scene.order("release", node=machine.name)
    scene.reaches(machine, "in-service")
    assert not machine.calls and list(map(uid_of, scene.ready())) == [uid_of(web)]


def test_a_node_that_is_ready_again_with_the_same_boot_id_has_not_rebooted(scene):
    machine = scene.machine()
    machine.on("reboot", "")
    machine.log(xid(79))
    scene.says(machine, "a new boot ID")
    machine.start(is_new_boot=False)
    machine.log(xid(92, "11"))  # once this shows, the server has heard the new agent
    scene.until(lambda: any(f["code"] == "92" for f in scene.shown(machine)["faults"]), "Xid 92")
    scene.says(machine, "a new boot ID")
    assert (scene.shown(machine)["phase"], machine.calls) == ("repairing", ["reboot"])
    machine.press_button()
    scene.returns(machine)
    assert machine.calls == ["reboot", "check"]


def test_a_cordon_from_during_the_repair_stays(scene):
    machine = scene.machine()
    machine.hold("reboot")
    machine.log(xid(79))
    scene.reaches(machine, "repairing")
    cordon(scene, machine)
    machine.let_go("reboot")
    scene.returns(machine)
    assert scene.node(machine)["spec"]["unschedulable"]
    patches = [entry["requestObject"] for entry in scene.requests("patch", "nodes")]
    assert patches and not any("unschedulable" in patch.get("spec", {}) for patch in patches)


def test_a_node_that_a_person_has_cordoned_is_theirs(scene):
    machine = scene.machine()
    cordon(scene, machine)
    scene.until(lambda: scene.shown(machine)["planned_work"], "the cordon")
    machine.log(xid(79))
    scene.until(lambda: scene.shown(machine)["health"] == "faulty", "the fault")
    other = scene.machine()  # its whole repair is time enough for a wrong step
    other.log(xid(119))
    scene.returns(other)
    assert scene.node(machine)["spec"]["unschedulable"] and not machine.calls


def test_seven_of_eight_gpus_are_not_enough(scene):
    machine = scene.machine(devices=8)
    machine.devices = 7
    machine.system.allowed = ["Nmi"]  # or there would be a second wait for the eighth
    machine.log(xid(79))
    scene.reaches(machine, GIVEN_UP)
    scene.says(machine, "0000:17:00 has not appeared")
    assert scene.is_tainted(machine) and machine.calls == ["reboot"]


@pytest.mark.parametrize(
    ("output", "why"),
    [(diagnostic("Skip"), "skipped every test"), (diagnostic("Pass")[:-9], "cut short")],
    ids=["skipped", "cut-short"],
)
def test_a_diagnostic_that_proves_nothing_releases_nothing(scene, output, why):
    machine = scene.machine()
    machine.on("check", f"echo '{output}'")
    machine.log(xid(79))
    scene.reaches(machine, GIVEN_UP)
    scene.says(machine, why)
    assert scene.is_tainted(machine) and machine.calls == ["reboot", "check", "check"]


def test_a_pod_that_a_budget_keeps_is_named_and_never_forced(scene):
    machine = scene.machine()
    machine.on("check", f"echo '{diagnostic('Pass')}'")
    web, daemon = scene.service("Deployment", "web"), scene.service("DaemonSet", "logs")
    unprotect = scene.protect("web")
    machine.log(xid(79))
    scene.says(machine, f"{name_of(web)} to be evicted")
    scene.until(lambda: len(scene.requests("create")) > 2, "more tries")
    assert {entry["responseStatus"]["code"] for entry in scene.requests("create")} == {429}
    assert scene.ready("web") and not machine.calls
    unprotect()
    scene.returns(machine)
    assert not scene.requests("delete")
    assert list(map(uid_of, scene.ready("logs"))) == [uid_of(daemon)]


def test_a_pod_that_the_server_knows_but_that_is_of_no_job_is_evicted(scene):
    machine = scene.machine()
    manifest = replicated("Deployment", scene.space, 1, {}, "web", gpus=0)
    manifest["spec"]["template"]["metadata"]["labels"]["jobID"] = "web"
    [pod] = scene.run(manifest)
    machine.log(xid(79))
    scene.returns(machine)
    assert [entry["objectRef"]["name"] for entry in scene.requests("create")] == [name_of(pod)]


@pytest.mark.parametrize("gives_up", [False, True])
def test_ascends_plugin_resets_its_own_chips(scene, gives_up):
    def heal():
        machine.write("knobs/status.4", "0")

    machine = scene.machine(capacity={"huawei.com/Ascend910": "4"}, driver="dcmi")
    machine.write("knobs/status.4", "-8012")
    scene.says(machine, "the reset by the device-plugin")
    assert not machine.calls
    if gives_up:
        machine.on_boot = heal
        listed = {"ResetInfo": json.dumps({"ManualResetDevs": [{"PhyID": 4, "LogicID": 0}]})}
        scene.admin.patch("Node", None, machine.name, {"metadata": {"annotations": listed}})
    else:
        heal()
    scene.returns(machine)
    assert machine.calls == ["reboot"] * gives_up + ["check"]
