"""A node's stored phase, through every row of the table."""

from unittest import mock

import pytest
from msgspec.structs import replace

from clusterd.core.model import events
from clusterd.core.model.config import Limits, NodeCount, Rescheduling
from clusterd.core.model.faults import Level
from clusterd.core.model.repairs import Step
from clusterd.core.nodes import phases
from tests.support.story import Story
from tests.support.story_repairs import OFF_THE_BUS, Machine, repairing

STEPS = {
    "break": lambda story: story.fault("n", "0"),
    "glitch": lambda story: story.fault("n", "0", Level.RESTART_REQUEST),
    "heal": lambda story: story.clear("n"),
    "rest": lambda story: story.wait(700),
    "serve": lambda story: story.wait(3 * 3600),
    "crowd": lambda story: story.fault("other", "0"),
    "release": lambda story: story.post(events.Release("ops", "", "n")),
    "remove": lambda story: story.post(
        events.FaultsReported("n", "device-plugin", None), events.NodeGone("n")
    ),
}
RELAPSE = "break heal rest break"
PATHS = {
    "break": "isolated",
    "glitch heal": "in-service",
    "break heal": "probation",
    "break heal serve": "in-service",
    "break heal crowd": "in-service",
    "break heal rest glitch": "probation",
    RELAPSE: "isolated",
    f"{RELAPSE} heal rest break": "needs-operator",
    f"{RELAPSE} heal serve serve break": "needs-operator",
    f"{RELAPSE} heal rest break heal serve serve serve": "needs-operator",
}
OUT_OF_SERVICE = [path for path, phase in PATHS.items() if phase != "in-service"]
PATHS |= {f"{path} release": "in-service" for path in ["heal", *OUT_OF_SERVICE]}


def played(path):
    story = Story(
        rescheduling=Rescheduling.ON, limits=Limits(NodeCount(1), NodeCount(9), flap_limit=2)
    )
    story.node("n")
    story.node("other")
    for step in path.split():
        STEPS[step](story)
    return story


@pytest.mark.parametrize(("path", "phase"), PATHS.items())
def test_the_phase_is_stored_with_its_reason_and_deadline(path, phase):
    story = played(path)
    lifecycle = story.view("n").lifecycle
    assert lifecycle.phase == phase
    assert ("device 0 of n" in lifecycle.reason) == (phase != "in-service")
    assert (lifecycle.deadline is not None) == (phase == "probation")
    story.restart()
    assert story.core.world.nodes["n"].record.lifecycle == lifecycle


def played_with_repair(path):
    story = repairing(executors={} if "alone" in path else None)
    node = Machine(story, "n")
    steps = STEPS | {
        "alone": lambda _: None,  # there is no step after a reboot
        "break": lambda _: node.fail(OFF_THE_BUS),
        "wear": lambda _: node.fail(replace(OFF_THE_BUS, code="64")),
        "heal": lambda _: node.fail(),
        "reboot": lambda _: (story.wait(1), node.reboot()),
        "obey": lambda _: node.obey(),
        "fail": lambda _: node.answer(node.order.step, "no"),
        "forbid": lambda _: (setattr(node, "steps", frozenset({Step.CHECK})), node.report()),
        "order": lambda _: story.post(events.RepairNode("ops", "", "n")),
        "check": lambda _: story.post(events.RepairNode("ops", "", "n", Step.CHECK)),
    }
    for step in path.split():
        steps[step](story)
    return story


IN_REPAIR = {"break": "draining", "break obey": "repairing", "break obey obey": "verifying"}
REPAIRS = IN_REPAIR | {
    "break obey obey obey": "in-service",
    "break heal": "probation",
    "break heal order": "draining",
    "break release": "in-service",
    "break forbid obey": "draining",
    "break fail": "needs-operator",
    "break fail order": "draining",
    "break obey fail": "draining",
    "break obey obey fail": "draining",
    "break obey obey release": "in-service",
    "alone break obey fail": "needs-operator",
    "alone break obey obey fail": "needs-operator",
    "wear reboot": "verifying",
    "check obey": "verifying",
}


@pytest.mark.parametrize(("path", "phase"), REPAIRS.items())
def test_a_repairs_phase_is_stored_with_its_deadline(path, phase):
    story = played_with_repair(path)
    lifecycle = story.view("n").lifecycle
    assert lifecycle.phase == phase
    assert (lifecycle.deadline is not None) == (phase in (*IN_REPAIR.values(), "probation"))
    story.restart()
    assert story.core.world.nodes["n"].record.lifecycle == lifecycle


def test_every_transition_is_taken():
    table = mock.MagicMock()
    table.__getitem__.side_effect = phases.NEXT.__getitem__
    with mock.patch.object(phases, "NEXT", table):
        for path in PATHS:
            played(path)
        for path in OUT_OF_SERVICE:
            assert played(f"{path} remove").core.world.isolated == set()
        for path in REPAIRS:
            played_with_repair(path)
        for path in IN_REPAIR:
            assert played_with_repair(f"{path} remove").core.world.repairing == {}
    assert {call.args[0] for call in table.__getitem__.call_args_list} == phases.NEXT.keys()
