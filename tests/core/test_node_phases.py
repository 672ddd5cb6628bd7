"""A node's stored phase, through every row of the table."""

from unittest import mock

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import Limits, NodeCount, Rescheduling
from clusterd.core.model.faults import Level
from clusterd.core.nodes import phases
from tests.support.story import Story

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


def test_every_transition_is_taken():
    table = mock.MagicMock()
    table.__getitem__.side_effect = phases.NEXT.__getitem__
    with mock.patch.object(phases, "NEXT", table):
        for path in PATHS:
            played(path)
        for path in OUT_OF_SERVICE:
            assert played(f"{path} remove").core.world.isolated == set()
    assert {call.args[0] for call in table.__getitem__.call_args_list} == phases.NEXT.keys()
