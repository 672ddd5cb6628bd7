from clusterd.core.flows import NEXT, Phase
from clusterd.core.recovery.advance import HANDLERS


def test_every_phase_can_be_reached_and_has_a_handler():
    assert set().union(*NEXT.values()) == HANDLERS.keys() == set(Phase) - {Phase.IDLE}
