"""Which rank a GPU's fault hits, when the launcher and the agent name the GPU differently."""

import pytest

from clusterd.core.model import events
from clusterd.core.model.config import NO_PLATFORM
from clusterd.core.model.faults import Device, Fault, Level, Report
from tests.support.story import Story
from tests.support.story_launchers import Launchers

GPUS = tuple(Device(str(n), bus=f"0000:4{n}:00", uuid=f"GPU-aaaa-{n}") for n in range(3))


@pytest.mark.parametrize(
    ("devices", "replaced"),
    [
        (("0000:42:00", "0000:40:00"), (1,)),
        (("GPU-aaaa-0", "GPU-aaaa-1"), (0,)),
        (("0000:40:00", "0000:40:00"), (0, 1)),
        (("0000:41:00", "0000:42:00"), ()),
    ],
)
def test_a_fault_hits_the_rank_on_that_gpu(devices, replaced):
    story = Story(platform=NO_PLATFORM)
    group = Launchers(story, pods=1, start=False)
    group.join(0, devices=devices)
    group.train()
    lost = Fault("79", Level.SEPARATE, unit="0")
    story.post(events.AgentReported("node-0", Report((lost,), GPUS)))
    assert (group.orders.kind, group.orders.replace) == ("halt" if replaced else "run", replaced)
