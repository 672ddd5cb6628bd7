import gc
import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

# The tests start hundreds of processes, each of which would compile clusterd anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
os.environ.setdefault("GOGC", "400")  # Helm and Kubernetes trade memory for processor time

# The longest files go first and the quick folders last, so that the workers finish together.
LONGEST = (
    "client/test_training.py",
    "kube/test_rescheduling.py",
    "docs/test_commands.py",
    "core/test_simulation.py",
    "client/test_launch.py",
    "noded/test_whole_agent.py",
)
QUICK = ("core", "codes", "engine", "manifest", "mindcluster", "rpc")

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of third-party samples, for tests marked `shared`."""
    return Path(__file__).resolve().parents[2] / "shared"


def pytest_collection_modifyitems(items):
    def place(item):
        folder = item.path.parent.name
        name = f"{folder}/{item.path.name}"
        return LONGEST.index(name) if name in LONGEST else len(LONGEST) + (folder in QUICK)

    items.sort(key=place)
    gc.freeze()  # or every full collection would walk all that the test files import


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("accelerator"):
        report.outcome, report.longrepr = "failed", f"no test may skip in CI: {report.longrepr}"
    return report


@pytest.fixture(scope="session")
def postgres():
    from tests.support.postgres import running

    with running() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/clusterd.db"
    return request.getfixturevalue("postgres").new_database()
