"""Runs this folder's tests side by side, since each spends most of its time waiting.

A test is marked `protection(MODE)`, and gets a `scene` on the cluster whose server has that mode.
All the selected tests start with the first, and each then reports its own result in its turn.
"""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.scenes import staged

# Labelled jobs wait 15 minutes for force, and 5 more until they are given up.
SETTINGS = {"on": {"grace_over_time": 15, "replacement_wait": 20}}


def _mode(item):
    return item.get_closest_marker("protection").args[0]


def _play(item, stage):
    scene = stage.result()()
    parameters = item.callspec.params if hasattr(item, "callspec") else {}
    try:
        item.function(scene, **parameters)
    except Exception as error:
        error.add_note(scene.story())
        raise


@pytest.fixture(scope="session")
def scene(request, tmp_path_factory):
    """Here it holds every test's result."""
    items = [item for item in request.session.items if item.get_closest_marker("protection")]
    modes = {_mode(item) for item in items}
    with ExitStack() as stack, ThreadPoolExecutor(len(items) + len(modes)) as pool:
        stages = {
            mode: pool.submit(
                stack.enter_context,
                staged(tmp_path_factory.mktemp(mode), mode, **SETTINGS.get(mode, {})),
            )
            for mode in modes
        }
        yield {item: pool.submit(_play, item, stages[_mode(item)]) for item in items}


def pytest_pyfunc_call(pyfuncitem):
    pyfuncitem.funcargs["scene"][pyfuncitem].result()
    return True
