"""What a job's page and `why` say of its protection."""

import pytest

from clusterd.core.model.config import Rescheduling
from clusterd.core.model.pods import Controller, JobSpec
from clusterd.core.model.policy import Eviction, Policy
from clusterd.web import protection

PROTECTED = Policy(protected=True, eviction=Eviction.GRACE)


@pytest.mark.parametrize(
    ("mode", "policy", "fields", "told"),
    [
        ("all", PROTECTED, {}, "as a gang: after a fault, all its workers start again."),
        ("on", Policy(protected=True, is_gang=False), {}, "only its faulty pods are replaced."),
        ("all", Policy(protected=False), {}, "on it or its namespace, is off."),
        ("on", Policy(protected=False), {}, "reschedule=all, or the label clusterd/protect=on."),
        ("all", PROTECTED, {"controller": Controller(objections={"": "X"})}, "deleted, because X."),
        ("all", PROTECTED, {"other_rescheduler": "X"}, "deletes none of its pods, because X."),
        ("all", Policy(), {}, "allow no eviction, so its pods are never deleted."),
        ("all", Policy(eviction=Eviction.GRACE), {}, "decide which of its pods are replaced."),
        ("off", Policy(eviction=Eviction.GRACE), {}, "but this server only watches."),
    ],
)
def test_a_job_is_told_whether_it_is_protected(mode, policy, fields, told):
    spec = JobSpec("id", "default", "train", "Job", 2, policy, **fields)
    assert protection.of_job(spec, Rescheduling(mode)).endswith(told)


def test_a_server_whose_jobs_have_no_controller_does_not_claim_to_only_watch(server):
    summary = server.get("/api/v1/summary")
    assert (summary["server"]["reschedule"], summary["would_have"]["text"]) == ("on", "")
