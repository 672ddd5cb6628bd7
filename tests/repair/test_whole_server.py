"""Cases that need a server to themselves: it is killed, or its limits are reached."""

import pytest

from clusterd.platforms.kubernetes.gpu_operator import PAUSED
from tests.support.kubernetes_cluster import indexed_job
from tests.support.machines import xid
from tests.support.waiting import until

PLUGIN = "nvidia.com/gpu.deploy.device-plugin"


def alone(**settings):
    return pytest.mark.repair(alone=True, **settings)


@alone()
def test_a_server_that_is_killed_in_each_phase_has_the_agent_reboot_once(scene):
    machine = scene.machine()
    [pod] = scene.run(indexed_job(scene.space, 1, {}))  # it does not consent to be moved
    scene.service("Deployment", "web")
    unprotect = scene.protect("web")
    machine.hold("reboot")
    machine.hold("check")

    machine.log(xid(79))
    scene.says(machine, "must end first")
    scene.server.restart(lambda: scene.cluster.kubelet.set_phase(pod, "Succeeded"))
    scene.says(machine, "to be evicted")
    scene.server.restart(unprotect)
    until(lambda: machine.calls == ["reboot"])
    scene.server.restart()
    scene.until(lambda: scene.shown(machine).get("agent") == "reporting", "the agent")
    machine.let_go("reboot")
    until(lambda: machine.calls == ["reboot", "check"])
    scene.server.restart(lambda: machine.let_go("check"))
    scene.returns(machine)
    assert (machine.calls, machine.boots, machine.system.resets) == (["reboot", "check"], 1, [])


@alone(reboot_command=True)
def test_no_command_and_no_power_cycle_is_repeated_and_no_label_is_forgotten(scene):
    rebooted, cycled, reset = scene.machine(), scene.machine(), scene.machine({PLUGIN: "true"})
    rebooted.hold("reboot")
    cycled.on("reboot", "exit 1")
    cycled.system.on_boot = lambda: None
    reset.hold("reset")
    for machine, number in ((rebooted, 79), (cycled, 79), (reset, 119)):
        machine.log(xid(number))
    until(lambda: rebooted.calls and cycled.system.resets and reset.calls)
    assert scene.node(reset)["metadata"]["labels"][PLUGIN] == PAUSED

    scene.server.restart(lambda: reset.let_go("reset"))
    scene.returns(reset)
    until(lambda: scene.node(reset)["metadata"]["labels"][PLUGIN] == "true", "its label")
    rebooted.let_go("reboot")  # the command has outlived the server
    cycled.press_button()
    for machine in (rebooted, cycled):
        scene.returns(machine)
        assert (machine.calls, machine.boots) == (["reboot", "check"], 1)
    assert (cycled.system.resets, reset.calls) == (["ForceRestart"], ["reset", "check"])


@alone(reboot_by_janitor=True)
def test_the_janitor_is_asked_once_and_its_failure_ends_the_attempt(scene):
    janitor, well, failing = scene.stage.janitor, scene.machine(), scene.machine()
    failing.system.allowed = ["Nmi"]
    for machine in (well, failing):
        machine.log(xid(79))
    asked = [until(lambda m=m: janitor.asked_for(m.name))[0] for m in (well, failing)]
    scene.server.restart(lambda: janitor.fail(asked[1], "the provider has no such instance"))
    scene.reaches(failing, "needs-operator")
    scene.says(failing, "the provider has no such instance")
    janitor.signal(asked[0])
    well.press_button()
    scene.returns(well)
    assert [len(janitor.asked_for(machine.name)) for machine in (well, failing)] == [1, 1]
    assert (well.calls, failing.calls) == (["check"], [])


@alone(isolation_cap=3, isolation_rate=10, repair_cap=1)
def test_the_caps_hold_when_all_are_faulty_and_a_deleted_node_frees_its_slot(scene):
    machines = [scene.machine() for _ in range(4)]

    def resetting():
        return [machine for machine in machines if machine.calls == ["reset"]]

    for machine in machines:
        machine.hold("reset")
        machine.log(xid(119))
    [first] = until(resetting)
    scene.until(lambda: all(scene.shown(m)["health"] == "faulty" for m in machines), "the faults")
    until(lambda: sum(map(scene.is_tainted, machines)) == 3, "the taints")
    for machine in filter(scene.is_tainted, machines):
        scene.says(machine, "the reset by the" if machine is first else "the cap on repairs (1)")
    assert sum(map(scene.is_tainted, machines)) == 3 and resetting() == [first]

    first.stop_agent()
    scene.admin.delete("Node", None, first.name)
    machines.remove(first)
    while machines:
        [machine] = until(resetting)
        machine.let_go("reset")
        scene.returns(machine)
        machines.remove(machine)
        assert machine.calls == ["reset", "check"]
