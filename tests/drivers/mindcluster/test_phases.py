from clusterd.drivers.mindcluster.reconcile import HANDLERS
from clusterd.drivers.mindcluster.state import NEXT, Phase


def test_every_phase_can_be_reached_and_has_a_handler():
    assert set().union(*NEXT.values()) == HANDLERS.keys() == set(Phase) - {Phase.IDLE}
