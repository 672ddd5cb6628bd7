"""A node's way from its fault back into service."""

import pytest

from clusterd.core.model import effects, events
from clusterd.core.model.config import Limits, NodeCount, RepairMode, Rescheduling
from clusterd.core.model.faults import Fault, Level, Part
from clusterd.core.model.pods import Controller
from clusterd.core.model.policy import Eviction
from clusterd.core.model.repairs import Step
from tests.support.story_repairs import NEEDS_RESET, OFF_THE_BUS, Machine, repairing

PROTECTED = {
    "protected": True,
    "eviction": Eviction.GRACE,
    "controller": Controller(None, "", True),
}
PHASES = ["draining", "repairing", "verifying"]
DAY = 86400


@pytest.fixture
def story():
    return repairing()


@pytest.fixture
def node(story):
    machine = Machine(story)
    story.wait(60)
    return machine


@pytest.mark.parametrize(
    ("faults", "step"),
    [
        ([NEEDS_RESET], "reset"),
        ([Fault("gpu-remap-pending", Level.PRE_SEPARATE, unit="0")], "reset"),
        ([OFF_THE_BUS], "reboot"),
        ([Fault("20034", Level.SEPARATE_NODE, Part.HOST, "0000:05:00", "NVSwitch")], "reboot"),
        ([NEEDS_RESET, Fault("154", Level.SEPARATE, unit="1")], "reboot"),
    ],
)
def test_it_starts_at_the_step_that_it_needs_and_returns_at_once(story, node, faults, step):
    began = story.now
    node.fail(*faults)
    assert (node.phase, bool(node.view.closed)) == ("draining", True)
    node.obey_until("in-service")
    assert (node.ordered, story.now, node.view.closed) == ([step, "check"], began, "")
    assert [repair.outcome for repair in node.view.repairs] == ["verified"]
    story.wait(2)
    assert [(one.outcome, one.needs_person) for one in story.incidents] == [("cleared", "")]


@pytest.mark.parametrize(
    "fault",
    [
        Fault("gpu-remap-failed", Level.SEPARATE, unit="1"),
        Fault("mount-full", Level.SEPARATE_NODE, Part.HOST),
    ],
)
def test_no_reboot_hides_a_fault_that_needs_a_person(node, fault):
    node.fail(OFF_THE_BUS, fault)
    assert (node.phase, node.ordered, node.view.repair_status.needs_person) == (
        "isolated",
        [],
        True,
    )


@pytest.mark.parametrize(
    "settings", [{"mode": RepairMode.DRY_RUN}, {"rescheduling": Rescheduling.OFF}]
)
def test_a_dry_run_only_says_what_it_would_do(settings):
    story = repairing(**settings)
    node = Machine(story)
    node.fail(OFF_THE_BUS)
    story.wait(DAY)
    assert story.all(effects.RepairOrdered) == []
    assert story.journal.count("it would be drained, and repaired by a reboot") == 1


def test_a_step_that_fails_leads_up_the_ladder_and_then_to_a_person(story, node):
    node.fail(NEEDS_RESET)
    for step, error in (("reset", "it is busy"), ("reboot", "refused"), ("power-cycle", "no BMC")):
        node.answer("drain")
        node.answer(step, error)
    assert node.phase == "needs-operator"
    assert [one.error for one in node.view.repairs[-1].steps] == ["it is busy", "refused", "no BMC"]
    node.fail()
    story.wait(7 * DAY)
    assert (node.phase, len(node.ordered)) == ("needs-operator", 3)


def test_a_node_with_the_same_boot_id_has_not_rebooted(story, node):
    node.fail(OFF_THE_BUS)
    node.answer("drain")
    node.answer("reboot")
    node.fail()
    story.wait(1499)
    assert node.status == "it waits for a new boot ID"
    story.wait(1)
    assert node.view.repair.step == "power-cycle"


def seven_gpus(node):
    node.reboot(gpus=7)


def the_fault_survives(node):
    node.reboot(faults=(OFF_THE_BUS,))


def a_blind_probe(node):
    node.errors = (("nvml", "it hangs"),)
    node.reboot()


def no_agent(node):
    node.story.node(node.name, boot="another")


def a_failed_check(node):
    node.reboot()
    node.answer("check", "every test was skipped")


def an_endless_check(node):
    node.reboot()


@pytest.mark.parametrize(
    "ill",
    [seven_gpus, the_fault_survives, a_blind_probe, no_agent, a_failed_check, an_endless_check],
)
def test_no_node_returns_unverified(ill):
    story = repairing(executors={})
    node = Machine(story)
    node.fail(OFF_THE_BUS)
    node.obey_until("repairing")
    ill(node)
    story.wait(1800)
    assert node.phase == "needs-operator"
    assert "the reboot did not mend it" in node.view.lifecycle.stays_because


@pytest.mark.parametrize("phase", PHASES)
def test_a_restart_in_any_phase_costs_no_second_reboot(story, node, phase):
    node.fail(OFF_THE_BUS)
    node.obey_until(phase)
    story.restart(10)
    node.report()
    node.obey_until("in-service")
    assert node.ordered == ["reboot", "check"]


def test_a_power_order_is_never_repeated(story):
    node = Machine(story, steps=frozenset({Step.CHECK}))
    node.fail(OFF_THE_BUS)
    node.obey_until("repairing")
    story.take(effects.RepairOrdered)
    story.restart(10)
    node.report()
    story.wait(2000)
    assert (story.take(effects.RepairOrdered), node.phase) == ([], "needs-operator")


def test_no_repair_begins_that_the_agent_could_not_verify(story):
    node = Machine(story, steps=frozenset())
    node.fail(OFF_THE_BUS)
    assert (node.phase, node.view.repair_status.needs_person) == ("isolated", True)


def test_a_fault_that_heals_while_it_waits_gets_no_action(story, node):
    node.fail(OFF_THE_BUS)
    node.fail()
    assert (node.phase, node.ordered) == ("probation", [])
    assert story.core.world.repairing == {}


def test_a_node_that_a_person_has_rebooted_is_verified_in_place_of_its_probation(story, node):
    node.fail(Fault("gpu-remap-failed", Level.SEPARATE, unit="1"))
    story.wait(1)
    node.reboot()
    node.obey_until("in-service")
    assert node.ordered == ["check"]


def test_budgets_outlive_releases():
    story = repairing(limits=Limits(NodeCount(100), flap_limit=20))
    node = Machine(story)
    for _ in range(5):
        node.fail(NEEDS_RESET)
        node.obey_until("in-service")
        story.post(events.Release("ops", "", node.name))
        story.wait(700)
    node.fail(NEEDS_RESET)
    steps = [step for step in node.ordered if step != "check"]
    assert steps == ["reset", "reset", "reboot", "reboot", "power-cycle"]
    assert (node.phase, node.view.repair_status.needs_person) == ("isolated", True)


def test_the_cap_holds_and_a_deleted_node_frees_its_slot():
    story = repairing(at_once=2)
    nodes = [Machine(story, f"node-{number}") for number in range(5)]
    for node in nodes:
        node.fail(OFF_THE_BUS)
    assert [node.phase for node in nodes] == ["draining"] * 2 + ["isolated"] * 3
    nodes[0].obey_until("repairing")
    story.post(events.NodeGone("node-0"))
    assert [node.phase for node in nodes[1:]] == ["draining"] * 2 + ["isolated"] * 2


def test_three_failed_repairs_stop_all_until_someone_resumes():
    story = repairing(executors={})
    *failing, last = (Machine(story, f"node-{number}") for number in range(4))
    for node in failing:
        node.fail(OFF_THE_BUS)
        node.answer("drain")
        node.answer("reboot", "refused")
    last.fail(OFF_THE_BUS)
    assert (last.phase, last.view.repair_status.needs_person) == ("isolated", True)
    story.post(events.Resume("ops", ""))
    assert last.phase == "draining"


def test_a_pause_holds_the_drain_however_long_it_lasts(story, node):
    node.fail(OFF_THE_BUS)
    drain = node.order
    story.post(events.Pause("ops", ""))
    assert node.order is None
    story.post(events.RepairAnswered(node.name, drain.id))
    story.wait(DAY)
    assert node.ordered == []
    story.post(events.Resume("ops", ""))
    node.obey_until("in-service")


def test_a_cordoned_node_is_left_to_whoever_cordoned_it(story, node):
    job = story.job(pods=1, **PROTECTED, first_node=0)
    story.node(node.name, cordoned=True)
    node.fail(OFF_THE_BUS)
    job.remove(0)
    assert (node.phase, node.status) == (
        "isolated",
        "its reboot waits, because someone has cordoned or held it",
    )


def test_a_budget_that_blocks_the_drain_is_named_and_nothing_is_forced(story, node):
    node.fail(OFF_THE_BUS)
    node.answer("drain", waits_for="pod shop/web-0, which its disruption budget keeps")
    story.wait(3600)
    assert (node.phase, node.ordered) == ("needs-operator", [])
    assert "shop/web-0" in node.view.lifecycle.stays_because


def neighbour(story, **fields):
    """A job on the node's healthy devices."""
    job = story.job("other", pods=1, devices=0, **fields)
    job.update(0, devices=("6", "7"), wants=2)
    return job


def test_a_reset_waits_only_for_the_devices_holders(story, node):
    job, other = story.job(pods=1, devices=2, **PROTECTED), neighbour(story, **PROTECTED)
    node.fail(NEEDS_RESET)
    job.update(0, terminating=True)
    assert (node.order, node.status) == (None, "it waits for pod train-0 to leave")
    job.remove(0)
    node.obey_until("in-service")
    assert (node.ordered, other.deleted()) == (["reset", "check"], [])


def test_a_reboot_moves_the_jobs_that_consent_at_no_cost_to_them(story, node):
    other = neighbour(story, eviction=Eviction.GRACE, retries=1)
    node.fail(OFF_THE_BUS)
    assert (other.deleted(), node.order) == (["other-0"], None)
    other.replace(0)
    assert other.view.budget - other.view.reschedulings == 1
    node.obey_until("in-service")


@pytest.mark.parametrize(
    ("fault", "fields"),
    [
        (OFF_THE_BUS, {}),
        (OFF_THE_BUS, PROTECTED | {"controller": Controller(objections={"": "it is bare"})}),
        (Fault("gpu-remap-pending", Level.PRE_SEPARATE, unit="7"), PROTECTED),
    ],
)
def test_it_waits_for_a_job_that_need_not_or_may_not_be_moved(story, node, fault, fields):
    other = neighbour(story, **fields)
    node.fail(fault)
    story.wait(DAY)
    assert (node.phase, other.deleted(), other.incidents) == ("isolated", [], [])
    assert "pod other-0 must end first" in node.status
    other.remove(0)
    node.obey_until("in-service")


def test_a_pod_that_comes_during_the_drain_is_waited_for(story, node):
    node.fail(OFF_THE_BUS)
    other = neighbour(story)
    node.answer("drain")
    assert node.ordered == []
    other.remove(0)
    node.obey_until("in-service")


@pytest.mark.parametrize(("is_heard", "step"), [(True, "reboot"), (False, "power-cycle")])
def test_a_node_that_is_not_ready_is_rebooted_by_its_agent_if_that_lives(is_heard, step):
    story = repairing(heartbeat_loss=60)
    node = Machine(story)
    story.wait(10)
    story.node(node.name, ready=False)
    story.wait(35)
    if is_heard:
        node.report()
    story.wait(20)
    node.answer("drain")
    assert node.ordered == [step]


def test_the_device_plugins_own_reset_is_never_raced(story):
    node = Machine(story, plugin_resets=True)
    node.fail(NEEDS_RESET)
    node.answer("drain")
    assert node.order.executor == "device-plugin"
    story.wait(DAY)
    assert (node.phase, node.ordered) == ("needs-operator", ["reset"])


@pytest.mark.parametrize(("gives_up", "steps"), [(False, []), (True, ["reboot"])])
def test_a_reboot_follows_only_once_the_plugin_has_given_up(story, gives_up, steps):
    node = Machine(story, plugin_resets=True)
    node.fail(NEEDS_RESET)
    node.answer("drain")
    if gives_up:
        story.node(node.name, plugin_resets=True, plugin_gave_up=("0",))
    else:
        node.fail()
    node.obey_until("in-service")
    assert node.ordered == ["reset", *steps, "check"]


def test_a_release_cannot_open_a_node_that_is_about_to_reboot(story, node):
    node.fail(OFF_THE_BUS)
    node.obey_until("repairing")
    assert story.post(events.Release("ops", "", node.name)).status == "busy"
    assert node.view.closed


def test_a_planned_repair_waits_for_jobs_and_is_no_fault():
    story = repairing(limits=Limits(NodeCount(1)))
    node, broken, other = Machine(story), Machine(story, "broken"), neighbour(story, **PROTECTED)
    reply = story.post(events.RepairNode("ops", "new firmware", node.name))
    assert (
        reply.text
        == "node-0 will be closed until its jobs have ended, and then drained, and given a reboot"
    )
    story.wait(DAY)
    assert (node.phase, other.deleted(), node.view.planned_work) == ("draining", [], True)
    other.remove(0)
    node.obey_until("repairing")
    story.node(node.name, ready=False)
    story.wait(300)
    assert (story.incidents, story.spans) == ([], {})
    broken.fail(OFF_THE_BUS)
    assert broken.phase == "draining"
    story.node(node.name)
    node.obey_until("in-service")
    assert story.core.world.nodes[node.name].record.returned is None


def test_a_daemon_sets_pod_stays_and_gets_no_incident(story, node):
    daemon = neighbour(story, **PROTECTED)
    daemon.update(0, tied_to_node=True)
    story.post(events.RepairNode("ops", "", node.name, evict=True))
    node.obey_until("repairing")
    story.node(node.name, ready=False)
    story.wait(300)
    assert (daemon.deleted(), story.incidents) == ([], [])


def test_a_node_that_waits_for_its_job_holds_up_no_idle_one_and_then_takes_its_turn(story, node):
    other, idle = neighbour(story, **PROTECTED), Machine(story, "idle")
    for name in (node.name, idle.name):
        story.post(events.RepairNode("ops", "", name))
    idle.obey_until("repairing")
    other.remove(0)
    assert (node.phase, node.order) == ("draining", None)
    idle.obey_until("in-service")
    node.obey_until("in-service")


def test_an_order_that_waits_for_a_job_can_be_told_to_move_it(story, node):
    other = neighbour(story, **PROTECTED)
    story.post(events.RepairNode("ops", "", node.name))
    assert "--evict" in story.post(events.RepairNode("ops", "", node.name)).text
    assert (
        "restart elsewhere" in story.post(events.RepairNode("ops", "", node.name, evict=True)).text
    )
    assert other.deleted() == ["other-0"]
    assert [piece.fault for piece in other.incident.evidence] == [None]


def test_a_check_is_refused_while_the_fault_is_open(story, node):
    node.fail(Fault("gpu-remap-failed", Level.SEPARATE, unit="1"))
    reply = story.post(events.RepairNode("ops", "", node.name, Step.CHECK))
    assert ("gpu-remap-failed" in reply.text, node.phase) == (True, "isolated")


def test_a_failed_repair_is_no_further_fault():
    story = repairing(executors={})
    node = Machine(story)
    node.fail(OFF_THE_BUS)
    node.answer("drain")
    node.answer("reboot", "refused")
    assert node.phase == "needs-operator"
    assert [one.fault.code for one in (*node.view.faults, *story.spans.values())] == ["79", "79"]


def test_a_planned_repair_moves_jobs_if_asked(story, node):
    other = neighbour(story, **PROTECTED)
    story.post(events.RepairNode("ops", "", node.name, Step.REBOOT, evict=True))
    assert other.deleted() == ["other-0"]
