import pytest

from clusterd.core.model.config import Waits
from clusterd.lint.forecast import forecast
from tests.support.manifests import ascend_job, deployment, template, volcano_job, workload_of

FORCE = {"fault-scheduling": "force", "fault-retry-times": "3"}
FAILS, STUCK = ("none", "failed", "none"), ("none", "open", "none")
RESTARTS = ("none", "recovered", "none")
POD, JOB = ("reschedule-pod", "recovered", "some"), ("reschedule-job", "recovered", "all")


def told(job, rank=1, **waits):
    """For a crash, a broken device and a lost node, in that order."""
    workload = workload_of(job)
    (pod,) = (replica.name for replica in workload.replicas if replica.rank == rank)
    return [one for one in forecast(workload, Waits(**waits)) if one.pod == pod]


def outcomes(job, rank=1):
    return [(one.action, one.outcome, one.replaced) for one in told(job, rank)]


def recovering(strategies, **options):
    return ascend_job(labels=FORCE, annotations={"recover-strategy": strategies}, **options)


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        (ascend_job(), [FAILS, FAILS, STUCK]),
        (ascend_job(restart="OnFailure"), [RESTARTS, STUCK, STUCK]),
        (ascend_job(labels={"fault-scheduling": "force"}), [FAILS, JOB, JOB]),
        (ascend_job(labels=FORCE), [JOB, JOB, JOB]),
        (ascend_job(labels=FORCE | {"pod-rescheduling": "on"}), [POD, POD, POD]),
        (ascend_job(labels=FORCE | {"pod-rescheduling": "on"}, workers=20_000), [POD, POD, POD]),
        (volcano_job(policies=[{"event": "PodFailed", "action": "RestartJob"}]), [JOB, JOB, STUCK]),
        (deployment(2), [RESTARTS, STUCK, STUCK]),
        (recovering("recover"), [("recover", "recovered", "some")] * 3),
        (recovering("recover", framework="tensorflow"), [POD, POD, POD]),
    ],
)
def test_what_happens_to_a_worker(job, expected):
    assert outcomes(job) == expected


def test_only_a_crash_is_mended_in_place():
    crash, device, node = outcomes(recovering("recover-in-place,recover"))
    assert crash == ("recover-in-place", "recovered", "none")
    assert device == node == ("recover", "recovered", "some")


@pytest.mark.parametrize("strategies", ["dump", "exit", "retry", "elastic-training"])
def test_every_strategy_is_played_to_its_end(strategies):
    for rank in (0, 1):
        assert {outcome for _, outcome, _ in outcomes(recovering(strategies), rank)} == {
            "recovered"
        }


def test_under_launch_rank_0_fares_like_any_other():
    job = recovering("recover-in-place,recover", command=["clusterd", "launch", "train.py"])
    moved = ("recover", "recovered", "some")
    assert outcomes(job, 0) == [("recover-in-place", "recovered", "none"), moved, moved]
    assert outcomes(job, 1) == outcomes(job, 0)


def test_under_launch_a_crash_is_survived_with_no_policy_at_all():
    crash, device, node = outcomes(ascend_job(command=["clusterd", "launch", "train.py"]))
    assert (crash[1:], device[1], node[1]) == (("recovered", "none"), "failed", "failed")


def test_a_job_that_stays_scaled_in_is_not_called_stuck():
    notes = {"recover-strategy": "elastic-training"}
    crash = told(ascend_job(labels={"fault-scheduling": "force"}, annotations=notes))[0]
    assert (crash.action, crash.outcome, crash.replaced) == ("downgrade", "open", "none")
    assert crash.summary.startswith("training goes on")


def test_the_leader_takes_the_whole_job_with_it():
    job = ascend_job(labels=FORCE | {"pod-rescheduling": "on"})
    assert outcomes(job, rank=0) == [JOB] * 3
    assert "rank 0" in told(job, rank=0)[0].decisions[0]


def test_grace_waits_for_a_lost_node():
    job = ascend_job(labels={"fault-scheduling": "grace"})
    assert told(job, grace_over_time=300)[2].summary.endswith("after a wait of 5 min")


@pytest.mark.parametrize(
    ("limit", "expected"), [(6, ("none", "recovered", "some")), (0, FAILS)], ids=["room", "no room"]
)
def test_a_batch_jobs_controller_deals_with_a_failed_pod(limit, expected):
    spec = {"parallelism": 2, "backoffLimit": limit, "template": template()}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "llm"}, "spec": spec}
    assert outcomes(job)[0] == expected


def test_a_job_without_devices_has_no_device_fault():
    assert [one.fault for one in told(ascend_job(chips=0))] == ["process-crash", "lost-node"]
