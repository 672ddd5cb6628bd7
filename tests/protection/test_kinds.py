"""Every kind of job, with no label, meets every kind of fault."""

import time

import pytest

from tests.support.control_loops import name_of, node_of, restarts_of
from tests.support.ordinary_jobs import CRASH, DEAD, FAULTS, KINDS, XID
from tests.support.scenes import QUIET

pytestmark = [pytest.mark.parametrize("fault", FAULTS), pytest.mark.parametrize("name", KINDS)]


def start(scene, kind, fault):
    scene.start(kind.manifest(scene.space), kind.pods)
    scene.meet(fault, kind.victim)


@pytest.mark.protection("off")
def test_by_default_the_job_is_named_and_nothing_is_touched(scene, name, fault):
    start(scene, KINDS[name], fault)
    scene.until(scene.incidents, "an incident that names the job")
    if fault in (XID, DEAD):
        scene.until(lambda: any(one["needs_person"] for one in scene.incidents()), "a call")
    time.sleep(QUIET)
    assert scene.writes_to_pods() == []
    assert scene.requests("patch", "nodes") == []
    if fault in (XID, DEAD):
        assert scene.replaced() == []
        assert [one["outcome"] for one in scene.incidents() if one["needs_person"]] == ["open"]


@pytest.mark.protection("all")
def test_with_one_switch_the_job_runs_again(scene, name, fault):
    kind, is_hardware = KINDS[name], fault in (XID, DEAD)
    start(scene, kind, fault)
    scene.until(lambda: scene.runs_again(kind.peers), "the job to run again")
    time.sleep(QUIET)
    assert scene.runs_again(kind.peers)
    assert not scene.has_failed()

    needed = {name_of(pod) for pod in (scene.victim, *scene.among(kind.peers))}
    if fault == CRASH and not kind.peers:
        needed = set()  # its container restarts in place
    in_place = {name_of(pod) for pod in scene.ready() if restarts_of(pod) and not is_hardware}
    assert needed - in_place <= set(scene.replaced()) <= needed
    # A successor that came before its peers were restarted may have joined the old ones.
    may_be_early = not is_hardware or name == "LeaderWorkerSet"  # two controllers race there
    assert scene.successors() <= len(needed) + (len(needed) > 1 and may_be_early)
    assert scene.budget_spent() <= (0 if is_hardware else kind.unavoidable)
    assert scene.tainted() == [node_of(scene.victim)] * is_hardware

    scene.until(lambda: scene.statuses() == ["running"], "the server to see it run")
    incidents = [(one["outcome"], one["needs_person"]) for one in scene.incidents()]
    assert incidents == [("recovered", None)] or not (incidents or is_hardware or kind.peers)
