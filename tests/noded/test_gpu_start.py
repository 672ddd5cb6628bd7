"""What NVML ends of the kernel log's faults."""

import pytest

from clusterd.noded.probes.kernel_log import read_saved
from clusterd.noded.rules import Rules
from clusterd.noded.state import SavedState
from clusterd.noded.tracker import FaultTracker
from clusterd.probing.config import Config
from clusterd.probing.readings import Reading
from clusterd.vendors.nvidia.probes._health import Health, judge

FAILED = "NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x62:0x40:2028)\n"
IMEX = "NVRM: Xid (PCI:0000:3b:00): 154, GPU recovery action changed from 0x0 (a) to 0x5 (b)\n"


@pytest.mark.parametrize("line", [FAILED, IMEX])
@pytest.mark.parametrize(("health", "left"), [(Health(), 1), (Health(action=0), 0)])
def test_a_logged_fault_ends_only_when_the_gpu_answers_well(line, health, left):
    tracker, reading = FaultTracker(Rules(Config()), SavedState()), Reading()
    tracker.take("kernel-log", read_saved(line), 1)
    judge("0000:3b:00", health, {"action": 5}, reading)
    tracker.take("nvml", reading, 2)
    assert len(tracker.report().faults) == left
