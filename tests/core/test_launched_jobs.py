"""What the core tells launchers, given what they state."""

from collections import Counter
from dataclasses import replace as replace_fields

import pytest
from msgspec.structs import replace

from clusterd.core import events
from clusterd.core.faults import Level
from clusterd.core.gang import conduct, survey
from clusterd.core.gang.model import GangPhase, Rank, RankState
from clusterd.rpc.launcher_dialect import orders_message
from clusterd.store.derived import outage
from tests.support.simulation import BrokenInvariantError, run
from tests.support.simulation_launchers import STRATEGIES, LaunchedSimulation
from tests.support.story import Story
from tests.support.story_launchers import Launchers, dead, on_a_platform, parked


@pytest.fixture
def plain():
    return Story(has_platform=False)


def test_a_dead_rank_is_replaced_without_any_wait(plain):
    gang, began = Launchers(plain), plain.now
    gang.state(0, dead(), Rank(RankState.TRAINING))
    assert (gang.orders.kind, gang.view.phase) == ("halt", "stopping")
    gang.halt(dead(), parked(), parked(), parked())
    assert (gang.orders.generation, gang.orders.keep_processes) == (2, True)
    assert gang.incident.outcome == "open"
    gang.train(first_step=5)
    incident = gang.incident
    assert (incident.action, incident.outcome) == ("recover-in-place", "recovered")
    assert (incident.closed, incident.redone_steps) == (began, 1)
    assert gang.passed_over == {"retry": "rank 0 must start anew"}


def test_a_hardware_fault_stops_the_job_at_once_and_moves_only_the_pod_of_rank_0():
    story, job, gang = on_a_platform()
    story.fault("node-0", "1")
    assert (gang.orders.kind, gang.orders.replace) == ("halt", (1,))
    gang.halt(parked(), Rank(RankState.STOPPED), parked(), parked())
    assert job.deleted() == ["train-0"]
    job.replace(0)
    assert gang.orders.kind == "halt"
    gang.join(0, "spare")
    assert (gang.orders.store, gang.orders.keep_processes) == (("spare", 1000), True)
    gang.train(first_step=5)
    assert (job.incident.action, job.incident.outcome) == ("recover", "recovered")
    assert (job.deleted(), job.view.reschedulings) == ([], 1)


def test_a_death_in_a_new_pod_is_not_laid_on_the_node_of_the_old_one():
    _, job, gang = on_a_platform()
    gang.leave(1)
    job.replace(1)
    gang.state(0, parked(), parked())
    gang.join(1, "spare")
    gang.state(1, dead(), dead(), generation=2)
    assert job.incident.evidence[-1].node == "spare"


def test_a_pod_with_the_only_copy_of_the_state_goes_after_it_has_saved():
    story, job, gang = on_a_platform(pods=1)
    story.fault("node-0", "0")
    gang.halt(Rank(RankState.STOPPED), parked())
    assert (gang.orders.kind, gang.orders.saver, job.deleted()) == ("save", 1, [])
    gang.state(0, Rank(RankState.STOPPED), parked(save_error=""))
    assert job.deleted() == ["train-0"]
    assert gang.passed_over["recover"] == "the state is only in pods that must go"


def test_a_fault_that_a_restart_mends_costs_no_pod():
    story, job, gang = on_a_platform()
    story.fault("node-1", "0", Level.RESTART_BUSINESS)
    gang.halt(parked(), parked(), Rank(RankState.STOPPED), parked())
    gang.train(first_step=5)
    story.wait(5)
    story.clear("node-1")
    assert (gang.orders.generation, job.deleted()) == (2, [])
    assert (job.incident.action, job.incident.outcome) == ("recover-in-place", "recovered")


def test_while_the_server_is_paused_the_job_waits_and_loses_no_pod():
    story, job, gang = on_a_platform()
    story.post(events.Pause("ann", "maintenance"))
    story.fault("node-1", "0")
    gang.halt(parked(), parked(), Rank(RankState.STOPPED), parked())
    story.wait(300)
    gang.state(0, parked(save_error=""), parked())
    story.wait(3000)
    assert (job.deleted(), job.view.status) == ([], "recovering")
    story.post(events.Resume("ann", ""))
    assert job.deleted() == ["train-1"]


@pytest.mark.parametrize(
    ("traits", "why"),
    [({"marks_steps": False}, "does not name its state"), ({"sharded": True}, "is sharded")],
)
def test_without_a_peers_copy_all_restart_until_the_budget_is_spent(plain, traits, why):
    gang, stopped = Launchers(plain, max_restarts=2, **traits), Rank(RankState.STOPPED)
    for generation in (2, 3):
        gang.halt(stopped, dead(), stopped, stopped)
        assert (gang.orders.generation, gang.orders.keep_processes) == (generation, False)
        assert why in gang.passed_over["recover-in-place"]
        gang.train()
    gang.halt(stopped, dead(), stopped, stopped)
    assert (gang.orders.kind, gang.view.status) == ("end", "failed")
    assert "--max-restarts allows 2 restarts" in gang.view.reason


def test_recoveries_are_free_only_while_training_gets_on(plain):
    gang = Launchers(plain, max_restarts=1)
    for steps in (1, 2, 3, 4, 4):
        gang.halt(dead(steps), *[parked(steps)] * 3)
        gang.train(steps)
    gang.halt(dead(4), *[parked(4)] * 3)
    assert gang.incident.rule == "budget-spent"


def test_the_same_exception_twice_is_a_bug_and_harms_no_node():
    story, job, gang = on_a_platform(retries=5)
    raising = parked(error="KeyError: 'label'", stack=("train.py, line 9",))
    gang.halt(parked(), parked(), raising, parked())
    assert (job.incident.action, gang.orders.replace) == ("retry", ())
    gang.state(1, raising, parked(), generation=2)
    gang.state(0, generation=2)
    assert (gang.orders.kind, job.incident.rule) == ("end", "script-bug")
    assert job.incident.diagnoses[0].lines == ("train.py, line 9",)
    job.crash(0)
    job.crash(1)
    story.wait(600)
    assert (job.deleted(), job.view.status, story.view("node-1").quarantine) == ([], "failed", None)


def test_a_retry_that_fails_in_another_way_gives_way_to_a_new_process(plain):
    gang = Launchers(plain, pods=1)
    gang.halt(parked(), parked(error="A"))
    gang.state(0, parked(), parked(error="B"), generation=2)
    assert (gang.incident.action, gang.orders.replace) == ("recover-in-place", (1,))


def test_it_is_a_hang_only_when_every_pod_is_overdue(plain):
    gang = Launchers(plain)
    gang.state(1, stalled_seconds=200)
    assert gang.orders.kind == "run"
    gang.state(0, stalled_seconds=100)
    gang.halt(parked(), Rank(RankState.HUNG, 5, 6, stack=("loader.py",)), parked(), parked())
    assert gang.incident.cause == "rank 1 hangs, with 5 steps finished"
    assert (gang.incident.diagnoses[0].lines, gang.incident.began) == (
        ("loader.py",),
        plain.now - 100,
    )


def test_a_hang_inside_collectives_names_the_rank_that_is_behind(plain):
    gang = Launchers(plain)
    for seat in (0, 1):
        gang.state(seat, stalled_seconds=100)
    gang.halt(parked(6), parked(6), parked(5), parked(6))
    assert gang.incident.cause == "a collective hangs on rank 2, with 5 steps finished"


def test_a_rank_that_is_slow_to_stop_is_not_waited_for_if_a_peer_has_the_state(plain):
    gang, busy = Launchers(plain), Rank(RankState.TRAINING)
    gang.halt(busy, busy, dead(), busy)
    plain.wait(100)
    gang.halt(busy, parked(), dead(), parked())
    assert gang.orders.replace == ()
    plain.wait(20)
    assert (gang.orders.kind, gang.orders.replace) == ("halt", (0,))
    gang.state(0, Rank(RankState.STOPPED), parked())
    assert (gang.orders.kind, gang.incident.action) == ("run", "recover-in-place")


def test_a_launcher_that_may_yet_start_a_generation_has_not_halted(plain):
    gang = Launchers(plain)
    gang.halt(dead(), parked(), parked(), parked())
    gang.state(0, dead(), parked(), generation=2)
    assert (gang.orders.kind, gang.orders.generation) == ("halt", 2)
    gang.state(1, skipped=2)
    assert (gang.orders.kind, gang.orders.generation) == ("run", 3)


def test_redone_steps_lengthen_the_outage(plain):
    gang = Launchers(plain, pods=1, strategies="")
    gang.state(0, dead(150), parked(150), step_seconds=2)
    plain.wait(7)
    gang.train(first_step=100)
    times = outage(gang.incident)
    assert (gang.incident.redone_steps, times.ended - times.began) == (51, 7 + 50 * 2)


def test_a_lost_stream_alone_stops_nothing(plain):
    gang = Launchers(plain)
    gang.leave(1)
    plain.wait(3000)
    assert (gang.orders.kind, plain.incidents) == ("run", [])


def test_without_a_replacement_the_job_saves_and_then_fails(plain):
    gang = Launchers(plain)
    gang.leave(1)
    gang.state(0, parked(4), parked(5))
    assert (gang.incident.action, gang.view.phase) == ("recover", "awaiting-pods")
    plain.wait(270)
    assert (gang.orders.kind, gang.orders.saver) == ("save", 1)
    gang.state(0, parked(4), parked(5, save_error=""))
    assert "no replacement for pod train-1" in gang.orders.reason
    assert gang.view.status == "failed"


def test_without_a_platform_a_person_is_asked_for_the_replacement(plain):
    gang = Launchers(plain)
    plain.fault("node-1", "0")
    need = "start a launcher with --node-rank 1 on another machine by 08:04:30 UTC"
    assert gang.incident.needs_person == need
    gang.halt(parked(), parked(), Rank(RankState.STOPPED), parked())
    assert gang.orders.reason.endswith(f". A person must {need}.")
    plain.restart()
    gang.rejoin(0)
    assert gang.incident.needs_person == need
    gang.join(1)
    peer, told = (orders_message(gang.orders, gang.identities[seat]).reason for seat in (0, 1))
    assert (peer, gang.incident.needs_person) == (gang.orders.reason, need)
    assert told.startswith("This launcher's own hardware is faulty: device 0 of node-1 has fault")
    gang.join(1, "spare")
    assert (gang.orders.kind, gang.orders.own_reasons) == ("run", {})
    assert (gang.incident.outcome, gang.incident.needs_person) == ("open", "")


def test_a_job_that_would_begin_on_faulty_hardware_needs_a_person_too(plain):
    plain.fault("node-1", "0")
    gang = Launchers(plain, start=False)
    gang.join(1)
    assert "--node-rank 1 on another machine" in gang.incident.needs_person
    assert (gang.orders.kind, len(gang.orders.own_reasons)) == ("wait", 1)
    gang.join(1, "spare")
    assert gang.incident.needs_person == ""


def test_a_lost_launcher_may_start_anywhere_and_a_pause_lifts_the_deadline(plain):
    gang = Launchers(plain)
    gang.leave(1)
    gang.state(0, parked(), parked())
    assert gang.incident.needs_person.startswith("start a launcher with --node-rank 1 by ")
    plain.post(events.Pause("ann", "maintenance"))
    gang.rejoin(0)
    assert gang.incident.needs_person == "start a launcher with --node-rank 1"


def test_a_platform_replaces_a_pod_without_a_person():
    story, _, gang = on_a_platform()
    story.fault("node-1", "0")
    gang.halt(parked(), parked(), Rank(RankState.STOPPED), parked())
    assert (gang.incident.needs_person, gang.orders.own_reasons) == ("", {})


def test_a_launcher_that_ousts_a_sound_one_is_the_cause(plain):
    gang = Launchers(plain)
    gang.join(1, "spare")
    gang.state(0, parked(), parked())
    gang.train(first_step=5)
    cause = "a new launcher of pod train-1 takes the place of one that is still connected"
    assert [piece.text for piece in gang.incident.evidence] == [cause]
    assert "its own --node-rank" in gang.incident.diagnoses[0].remedies[0]
    assert gang.incident.outcome == "recovered"


def test_a_new_server_waits_for_the_launchers_that_it_has_not_heard(plain):
    gang = Launchers(plain)
    gang.state(0, dead(), dead())
    plain.restart(downtime=100)
    gang.rejoin(0)
    plain.wait(20)
    assert (gang.orders.kind, gang.incident.action) == ("halt", "none")
    gang.standings[1] = replace(gang.standings[1], halted=True, ranks=(parked(), parked()))
    gang.rejoin(1)
    assert (gang.orders.generation, gang.orders.keep_processes) == (2, True)


def test_a_server_without_its_database_takes_a_running_job_as_it_is(plain):
    gang = Launchers(plain)
    gang.story = Story(has_platform=False)
    gang.rejoin(0)
    assert gang.orders.kind == "wait"
    gang.rejoin(1)
    assert (gang.orders.kind, gang.orders.generation, gang.story.incidents) == ("run", 1, [])


@pytest.mark.parametrize(
    ("last_words", "status"),
    [
        ({"ranks": (Rank(RankState.DONE),) * 2}, "succeeded"),
        ({"leaving": True}, "deleted"),
        ({}, "failed"),
    ],
)
def test_an_announced_job_leaves_the_core(plain, last_words, status):
    gang = Launchers(plain)
    for seat in (0, 1):
        gang.state(seat, **last_words)
    gang.leave(0, 1)
    plain.wait(300)
    world = plain.core.world
    assert gang.view.status == status
    assert not (world.jobs or world.pods or world.rosters or world.nodes or world.incidents)


def test_launchers_that_return_together_share_one_look_at_their_job(plain, monkeypatch):
    gang, looks, take = Launchers(plain, pods=40), [], conduct.take
    plain.restart()
    monkeypatch.setattr(conduct, "take", lambda *given: looks.append(given) or take(*given))
    plain.post(*map(gang.joining, range(40)))
    assert len(looks) == 1
    assert len(plain.core.world.jobs["train"].launchers) == 40
    assert (gang.orders.kind, gang.orders.generation) == ("run", 1)


def test_a_launchers_last_words_count_though_its_successor_comes_with_them(plain):
    gang = Launchers(plain)
    gang.state(0, parked(), parked())
    last = replace(gang.standings[1], halted=True, ranks=(dead(), dead()))
    last_words = events.LauncherStated("train", 1, last, gang.streams[1])
    gang.renew(1)
    plain.post(last_words, gang.joining(1))
    assert gang.incident.cause == "rank 2 was killed by signal 9"


def test_launchers_that_do_not_fit_are_refused(plain):
    gang = Launchers(plain)
    first = gang.identities[1]
    assert "--nproc-per-node 2" in gang.join(1, ranks_per_pod=3).text
    assert gang.orders.kind == "run"
    assert gang.join(1).status == "ok"
    gang.identities[1] = first
    assert gang.rejoin(1).status == "busy"
    gang.story = Story()
    assert gang.join(0).status == "unknown-job"


def test_the_journal_names_the_origin_of_what_launchers_say(plain):
    gang = Launchers(plain, strategies="dump")
    gang.halt(parked(), parked(), dead(), parked())
    gang.state(0, parked(save_error=""), parked())
    gang.join(1)
    assert [line for line in plain.journal if "10.0.0" in line] == [
        "a launcher starts the job with --nnodes 2 and --nproc-per-node 2 (from 10.0.0.0)",
        "rank 2 was killed by signal 9 (from 10.0.0.1)",
        "rank 0 has saved a checkpoint (from 10.0.0.0)",
        "a new launcher of pod train-1 takes the place of one that is still connected "
        "(from 10.0.0.1)",
    ]


def test_every_invariant_holds_in_a_simulated_storm():
    seen = sum((run(seed, LaunchedSimulation).seen for seed in range(200)), Counter())
    phases = set(GangPhase) - {GangPhase.GATHERING, GangPhase.DONE}
    assert {*phases, *STRATEGIES, "exit", "crash", "deletion"} <= seen.keys()


def test_a_tally_that_is_kept_up_equals_one_that_is_taken_afresh(monkeypatch):
    def groups(tally):
        current = replace_fields(tally.current, begun_steps=0)
        memories = {"last_left": 0, "awaits_missing": True, "quiet_since": 0, "look_due": 0}
        return replace_fields(tally, current=current, returned=set(), **memories)

    def take_both(cx, job, gang):
        kept, job.tally = survey.take(cx, job, gang), None
        assert groups(kept) == groups(survey.take(cx, job, gang))
        job.tally = kept
        return kept

    monkeypatch.setattr(conduct, "take", take_both)
    for seed in range(100):
        run(seed, LaunchedSimulation)


def test_the_simulation_catches_a_restart_that_does_not_wait_for_the_halt(monkeypatch):
    monkeypatch.setattr(conduct, "_has_halted", lambda tally: True)
    with pytest.raises(BrokenInvariantError, match="while the last one runs"):
        for seed in range(200):
            run(seed, LaunchedSimulation)
