"""Runs this folder's tests side by side, since each spends most of its time waiting.

A test is marked `repair`, and gets a `scene`. Those with no arguments share one server.
`repair(alone=True, **settings)` gets a new server, in its turn on a second cluster.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.repair_scenes import staged

# Each is the time after which some case is given up on.
SHARED = {"boot_wait": 30, "heartbeat_period": 2, "heartbeat_loss": 20, "not_ready_wait": 10}


def _options(item):
    return dict(item.get_closest_marker("repair").kwargs)


def _play(item, stage, server):
    with stage.scene(server) as scene:
        try:
            item.function(scene, **(item.callspec.params if hasattr(item, "callspec") else {}))
        except Exception as error:
            error.add_note(scene.story())
            raise


def _play_alone(item, stage):
    settings, stage = _options(item), stage.result()
    del settings["alone"]
    if settings.get("reboot_command"):
        settings["reboot_command"] = stage.reboot_command
    with stage.server(**settings) as server:
        _play(item, stage, server)


@pytest.fixture(scope="session")
def scene(request, tmp_path_factory):
    """Here it holds every test's result."""
    items = [item for item in request.session.items if item.get_closest_marker("repair")]
    alone = [item for item in items if _options(item).get("alone")]
    with ExitStack() as stack:
        stacks = [stack.enter_context(ExitStack()) for _ in range(2)]
        in_turn = stack.enter_context(ThreadPoolExecutor(1))
        at_once = stack.enter_context(ThreadPoolExecutor(len(items)))
        results = {}
        if alone:
            own = in_turn.submit(stacks[0].enter_context, staged(tmp_path_factory.mktemp("alone")))
            results |= {item: in_turn.submit(_play_alone, item, own) for item in alone}
        if others := [item for item in items if item not in alone]:
            stage = stacks[1].enter_context(staged(tmp_path_factory.mktemp("shared")))
            server = stacks[1].enter_context(stage.server(**SHARED))
            results |= {item: at_once.submit(_play, item, stage, server) for item in others}
        yield results


def pytest_pyfunc_call(pyfuncitem):
    pyfuncitem.funcargs["scene"][pyfuncitem].result()
    return True
