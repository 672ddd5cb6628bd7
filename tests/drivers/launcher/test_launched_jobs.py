"""What the core tells launchers, given what they state."""

from collections import Counter
from dataclasses import replace as replace_fields

import pytest
from msgspec.structs import replace

from clusterd.core.model import events
from clusterd.core.model.config import NO_PLATFORM
from clusterd.core.model.faults import Level
from clusterd.drivers.launcher import indexing, protocol, reconcile
from clusterd.drivers.launcher.index import connections
from clusterd.drivers.launcher.protocol import Rank, RankState
from clusterd.drivers.launcher.state import GroupPhase
from clusterd.rpc.launcher_codec import OrderMessages
from clusterd.store.derived import outage
from tests.support.simulation import BrokenInvariantError, run
from tests.support.simulation_launchers import STRATEGIES, LaunchedSimulation
from tests.support.story import Story
from tests.support.story_launchers import Launchers, dead, on_a_platform, parked


@pytest.fixture
def plain():
    return Story(platform=NO_PLATFORM)


def test_a_dead_rank_is_replaced_without_any_wait(plain):
    group, began = Launchers(plain), plain.now
    group.state(0, dead(), Rank(RankState.TRAINING))
    assert (group.orders.kind, group.view.phase) == ("halt", "stopping")
    group.halt(dead(), parked(), parked(), parked())
    assert (group.orders.generation, group.orders.keep_processes) == (2, True)
    assert group.incident.outcome == "open"
    group.train(first_step=5)
    incident = group.incident
    assert (incident.action, incident.outcome) == ("recover-in-place", "recovered")
    assert (incident.closed, incident.redone_steps) == (began, 1)
    assert group.passed_over == {"retry": "rank 0 must start anew"}


def test_a_hardware_fault_stops_the_job_at_once_and_moves_only_the_pod_of_rank_0():
    story, job, group = on_a_platform()
    story.fault("node-0", "1")
    assert (group.orders.kind, group.orders.replace) == ("halt", (1,))
    group.halt(parked(), Rank(RankState.STOPPED), parked(), parked())
    assert job.deleted() == ["train-0"]
    job.replace(0)
    assert group.orders.kind == "halt"
    group.join(0, "spare")
    assert (group.orders.store, group.orders.keep_processes) == (("spare", 1000), True)
    group.train(first_step=5)
    assert (job.incident.action, job.incident.outcome) == ("recover", "recovered")
    assert (job.deleted(), job.view.reschedulings) == ([], 1)


def test_a_death_in_a_new_pod_is_not_laid_on_the_node_of_the_old_one():
    _, job, group = on_a_platform()
    group.leave(1)
    job.replace(1)
    group.state(0, parked(), parked())
    group.join(1, "spare")
    group.state(1, dead(), dead(), generation=2)
    assert job.incident.evidence[-1].node == "spare"


def test_a_pod_with_the_only_copy_of_the_state_goes_after_it_has_saved():
    story, job, group = on_a_platform(pods=1)
    story.fault("node-0", "0")
    group.halt(Rank(RankState.STOPPED), parked())
    assert (group.orders.kind, group.orders.saver, job.deleted()) == ("save", 1, [])
    group.state(0, Rank(RankState.STOPPED), parked(save_error=""))
    assert job.deleted() == ["train-0"]
    assert group.passed_over["recover"] == "the state is only in pods that must go"


def test_a_fault_that_a_restart_mends_costs_no_pod():
    story, job, group = on_a_platform()
    story.fault("node-1", "0", Level.RESTART_BUSINESS)
    group.halt(parked(), parked(), Rank(RankState.STOPPED), parked())
    group.train(first_step=5)
    story.wait(5)
    story.clear("node-1")
    assert (group.orders.generation, job.deleted()) == (2, [])
    assert (job.incident.action, job.incident.outcome) == ("recover-in-place", "recovered")


def test_while_the_server_is_paused_the_job_waits_and_loses_no_pod():
    story, job, group = on_a_platform()
    story.post(events.Pause("ann", "maintenance"))
    story.fault("node-1", "0")
    group.halt(parked(), parked(), Rank(RankState.STOPPED), parked())
    story.wait(300)
    group.state(0, parked(save_error=""), parked())
    story.wait(3000)
    assert (job.deleted(), job.view.status) == ([], "recovering")
    story.post(events.Resume("ann", ""))
    assert job.deleted() == ["train-1"]


@pytest.mark.parametrize(
    ("traits", "why"),
    [
        ({"marks_steps": False}, "does not name its state"),
        ({"why_restarts": "the state is sharded"}, "is sharded"),
    ],
)
def test_without_a_peers_copy_all_restart_until_the_budget_is_spent(plain, traits, why):
    group, stopped = Launchers(plain, max_restarts=2, **traits), Rank(RankState.STOPPED)
    for generation in (2, 3):
        group.halt(stopped, dead(), stopped, stopped)
        assert (group.orders.generation, group.orders.keep_processes) == (generation, False)
        assert why in group.passed_over["recover-in-place"]
        group.train()
    group.halt(stopped, dead(), stopped, stopped)
    assert (group.orders.kind, group.view.status) == ("end", "failed")
    assert "--max-restarts allows 2 restarts" in group.view.reason


def test_recoveries_are_free_only_while_training_gets_on(plain):
    group = Launchers(plain, max_restarts=1)
    for steps in (1, 2, 3, 4, 4):
        group.halt(dead(steps), *[parked(steps)] * 3)
        group.train(steps)
    group.halt(dead(4), *[parked(4)] * 3)
    assert group.incident.rule == "budget-spent"


def test_the_same_exception_twice_is_a_bug_and_harms_no_node():
    story, job, group = on_a_platform(retries=5)
    raising = parked(error="KeyError: 'label'", stack=("train.py, line 9",))
    group.halt(parked(), parked(), raising, parked())
    assert (job.incident.action, group.orders.replace) == ("retry", ())
    group.state(1, raising, parked(), generation=2)
    group.state(0, generation=2)
    assert (group.orders.kind, job.incident.rule) == ("end", "script-bug")
    assert job.incident.diagnoses[0].lines == ("train.py, line 9",)
    job.crash(0)
    job.crash(1)
    story.wait(600)
    assert (job.deleted(), job.view.status, story.view("node-1").lifecycle.phase) == (
        [],
        "failed",
        "in-service",
    )


def test_a_retry_that_fails_in_another_way_gives_way_to_a_new_process(plain):
    group = Launchers(plain, pods=1)
    group.halt(parked(), parked(error="A"))
    group.state(0, parked(), parked(error="B"), generation=2)
    assert (group.incident.action, group.orders.replace) == ("recover-in-place", (1,))


def test_it_is_a_hang_only_when_every_pod_is_overdue(plain):
    group = Launchers(plain)
    group.state(1, stalled_seconds=200)
    assert group.orders.kind == "run"
    group.state(0, stalled_seconds=100)
    group.halt(parked(), Rank(RankState.HUNG, 5, 6, stack=("loader.py",)), parked(), parked())
    assert group.incident.cause == "rank 1 hangs, with 5 steps finished"
    assert (group.incident.diagnoses[0].lines, group.incident.began) == (
        ("loader.py",),
        plain.now - 100,
    )


def test_a_hang_inside_collectives_names_the_rank_that_is_behind(plain):
    group = Launchers(plain)
    for pod_rank in (0, 1):
        group.state(pod_rank, stalled_seconds=100)
    group.halt(parked(6), parked(6), parked(5), parked(6))
    assert group.incident.cause == "a collective hangs on rank 2, with 5 steps finished"


def test_a_rank_that_is_slow_to_stop_is_not_waited_for_if_a_peer_has_the_state(plain):
    group, busy = Launchers(plain), Rank(RankState.TRAINING)
    group.halt(busy, busy, dead(), busy)
    plain.wait(100)
    group.halt(busy, parked(), dead(), parked())
    assert group.orders.replace == ()
    plain.wait(20)
    assert (group.orders.kind, group.orders.replace) == ("halt", (0,))
    group.state(0, Rank(RankState.STOPPED), parked())
    assert (group.orders.kind, group.incident.action) == ("run", "recover-in-place")


def test_a_launcher_that_may_yet_start_a_generation_has_not_halted(plain):
    group = Launchers(plain)
    group.halt(dead(), parked(), parked(), parked())
    group.state(0, dead(), parked(), generation=2)
    assert (group.orders.kind, group.orders.generation) == ("halt", 2)
    group.state(1, skipped=2)
    assert (group.orders.kind, group.orders.generation) == ("run", 3)


def test_redone_steps_lengthen_the_outage(plain):
    group = Launchers(plain, pods=1, strategies="")
    group.state(0, dead(150), parked(150), step_seconds=2)
    plain.wait(7)
    group.train(first_step=100)
    times = outage(group.incident)
    assert (group.incident.redone_steps, times.ended - times.began) == (51, 7 + 50 * 2)


def test_a_lost_stream_alone_stops_nothing(plain):
    group = Launchers(plain)
    group.leave(1)
    plain.wait(3000)
    assert (group.orders.kind, plain.incidents) == ("run", [])


def test_without_a_replacement_the_job_saves_and_then_fails(plain):
    group = Launchers(plain)
    group.leave(1)
    group.state(0, parked(4), parked(5))
    assert (group.incident.action, group.view.phase) == ("recover", "awaiting-pods")
    plain.wait(270)
    assert (group.orders.kind, group.orders.saver) == ("save", 1)
    group.state(0, parked(4), parked(5, save_error=""))
    assert "no replacement for pod train-1" in group.orders.reason
    assert group.view.status == "failed"


def test_without_a_platform_a_person_is_asked_for_the_replacement(plain):
    group = Launchers(plain)
    plain.fault("node-1", "0")
    need = "start a launcher with --node-rank 1 on another machine by 08:04:30 UTC"
    assert group.incident.needs_person == need
    group.halt(parked(), parked(), Rank(RankState.STOPPED), parked())
    assert group.orders.reason.endswith(f". A person must {need}.")
    plain.restart()
    group.rejoin(0)
    assert group.incident.needs_person == need
    group.join(1)
    peer, told = (
        OrderMessages(group.orders).to(group.identities[pod_rank]).reason for pod_rank in (0, 1)
    )
    assert (peer, group.incident.needs_person) == (group.orders.reason, need)
    assert told.startswith("This launcher's own hardware is faulty: device 0 of node-1 has fault")
    group.join(1, "spare")
    assert (group.orders.kind, group.orders.own_reasons) == ("run", {})
    assert (group.incident.outcome, group.incident.needs_person) == ("open", "")


def test_a_job_that_would_begin_on_faulty_hardware_needs_a_person_too(plain):
    plain.fault("node-1", "0")
    group = Launchers(plain, start=False)
    group.join(1)
    assert "--node-rank 1 on another machine" in group.incident.needs_person
    assert (group.orders.kind, len(group.orders.own_reasons)) == ("wait", 1)
    group.join(1, "spare")
    assert group.incident.needs_person == ""


def test_a_lost_launcher_may_start_anywhere_and_a_pause_lifts_the_deadline(plain):
    group = Launchers(plain)
    group.leave(1)
    group.state(0, parked(), parked())
    assert group.incident.needs_person.startswith("start a launcher with --node-rank 1 by ")
    plain.post(events.Pause("ann", "maintenance"))
    group.rejoin(0)
    assert group.incident.needs_person == "start a launcher with --node-rank 1"


def test_a_platform_replaces_a_pod_without_a_person():
    story, _, group = on_a_platform()
    story.fault("node-1", "0")
    group.halt(parked(), parked(), Rank(RankState.STOPPED), parked())
    assert (group.incident.needs_person, group.orders.own_reasons) == ("", {})


def test_a_launcher_that_ousts_a_sound_one_is_the_cause(plain):
    group = Launchers(plain)
    group.join(1, "spare")
    group.state(0, parked(), parked())
    group.train(first_step=5)
    cause = "a new launcher of pod train-1 takes the place of one that is still connected"
    assert [piece.text for piece in group.incident.evidence] == [cause]
    assert "its own --node-rank" in group.incident.diagnoses[0].remedies[0]
    assert group.incident.outcome == "recovered"


def test_a_new_server_waits_for_the_launchers_that_it_has_not_heard(plain):
    group = Launchers(plain)
    group.state(0, dead(), dead())
    plain.restart(downtime=100)
    group.rejoin(0)
    plain.wait(20)
    assert (group.orders.kind, group.incident.action) == ("halt", "none")
    group.statuses[1] = replace(group.statuses[1], halted=True, ranks=(parked(), parked()))
    group.rejoin(1)
    assert (group.orders.generation, group.orders.keep_processes) == (2, True)


def test_a_server_without_its_database_takes_a_running_job_as_it_is(plain):
    group = Launchers(plain)
    group.story = Story(platform=NO_PLATFORM)
    group.rejoin(0)
    assert group.orders.kind == "wait"
    group.rejoin(1)
    assert (group.orders.kind, group.orders.generation, group.story.incidents) == ("run", 1, [])


@pytest.mark.parametrize(
    ("last_words", "status"),
    [
        ({"ranks": (Rank(RankState.DONE),) * 2}, "succeeded"),
        ({"leaving": True}, "deleted"),
        ({}, "failed"),
    ],
)
def test_a_standalone_job_leaves_the_core(plain, last_words, status):
    group = Launchers(plain)
    for pod_rank in (0, 1):
        group.state(pod_rank, **last_words)
    group.leave(0, 1)
    plain.wait(300)
    world = plain.core.world
    assert group.view.status == status
    assert not (world.jobs or world.pods or world.rosters or world.nodes or world.incidents)


def test_launchers_that_return_together_share_one_pass(plain, monkeypatch):
    group, looks, take = Launchers(plain, pods=40), [], reconcile.refresh
    plain.restart()
    monkeypatch.setattr(reconcile, "refresh", lambda *given: looks.append(given) or take(*given))
    plain.post(*map(group.joining, range(40)))
    assert len(looks) == 1
    assert len(connections(plain.core.world.jobs["train"]).launchers) == 40
    assert (group.orders.kind, group.orders.generation) == ("run", 1)


def test_a_launchers_last_words_count_though_its_successor_comes_with_them(plain):
    group = Launchers(plain)
    group.state(0, parked(), parked())
    last = replace(group.statuses[1], halted=True, ranks=(dead(), dead()))
    last_words = protocol.LauncherStated("train", last, group.streams[1])
    group.renew(1)
    plain.post(last_words, group.joining(1))
    assert group.incident.cause == "rank 2 was killed by signal 9"


def test_launchers_that_do_not_fit_are_refused(plain):
    group = Launchers(plain)
    first = group.identities[1]
    assert "--nproc-per-node 2" in group.join(1, ranks_per_pod=3).text
    assert group.orders.kind == "run"
    assert group.join(1).status == "ok"
    group.identities[1] = first
    assert group.rejoin(1).status == "busy"
    group.story = Story()
    assert group.join(0).status == "unknown-job"


def test_the_journal_names_the_origin_of_what_launchers_say(plain):
    group = Launchers(plain, strategies="dump")
    group.halt(parked(), parked(), dead(), parked())
    group.state(0, parked(save_error=""), parked())
    group.join(1)
    assert [line for line in plain.journal if "10.0.0" in line] == [
        "a launcher starts the job with --nnodes 2 and --nproc-per-node 2 (from 10.0.0.0)",
        "rank 2 was killed by signal 9 (from 10.0.0.1)",
        "rank 0 has saved a checkpoint (from 10.0.0.0)",
        "a new launcher of pod train-1 takes the place of one that is still connected "
        "(from 10.0.0.1)",
    ]


def test_every_invariant_holds_in_a_simulated_storm():
    seen = sum((run(seed, LaunchedSimulation).seen for seed in range(200)), Counter())
    phases = set(GroupPhase) - {GroupPhase.GATHERING, GroupPhase.DONE}
    assert {*phases, *STRATEGIES, "exit", "crash", "deletion"} <= seen.keys()


def test_an_index_that_is_kept_up_equals_one_that_is_built_afresh(monkeypatch):
    def groups(index):
        current = replace_fields(index.current, begun_steps=0)
        node_records = {"last_left": 0, "awaits_missing": True, "quiet_since": 0, "check_due": 0}
        return replace_fields(index, current=current, returned=set(), **node_records)

    def take_both(cx, job, group):
        kept, connections(job).index = indexing.refresh(cx, job, group), None
        assert groups(kept) == groups(indexing.refresh(cx, job, group))
        connections(job).index = kept
        return kept

    monkeypatch.setattr(reconcile, "refresh", take_both)
    for seed in range(100):
        run(seed, LaunchedSimulation)


def test_the_simulation_catches_a_restart_that_does_not_wait_for_the_halt(monkeypatch):
    monkeypatch.setattr(reconcile, "_has_halted", lambda index: True)
    with pytest.raises(BrokenInvariantError, match="while the last one runs"):
        for seed in range(200):
            run(seed, LaunchedSimulation)
