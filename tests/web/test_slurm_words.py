"""Slurm's words replace the server's, and never a person's."""

import pytest

from clusterd.core.model.faults import Fault, Level, Part
from clusterd.slurm_words import reword
from clusterd.web.rewording import in_body
from tests.support import loopback
from tests.support.status_view import RESCHEDULED, api, fail_job, latest_incident, report
from tests.support.waiting import until

THEIRS = "Pod 7 is cordoned; no new pods in that namespace"


def shown(server, path):
    """Returns the answer as it is, and as it is on Slurm."""
    is_page = not path.startswith("/api")
    answer = loopback.get(server.url + path, headers={"Accept": "text/html"} if is_page else {})
    return answer.raise_for_status().text, in_body(answer.content, reword, is_page).decode()


def test_reasons_and_messages_stay_as_they_were_written(server):
    server.add_job("moved", RESCHEDULED)
    report(server, "moved-n1")
    report(server, "held")
    report(server, "ill", Fault("PDU", Level.SEPARATE_NODE, Part.HOST, message=THEIRS))
    with api(server) as opened:

        def order(name, **fields):
            opened.post(name, json={"reason": THEIRS, **fields}).raise_for_status()

        order("isolate", node="moved-n1", device=3, evict=True)
        number = latest_incident(server, job="moved", action="reschedule-pod")["id"]
        order("acknowledge", incident=number)
        order("isolate", node="held")
        order("release", node="ill")
        for name in ("pause", "resume", "pause"):
            order(name)
    until(lambda: server.get("/api/v1/summary")["pause"], "the pause")

    nodes = "moved-n1", "held", "ill"
    paths = ["nodes", "journal", "report", f"incidents/{number}", *(f"nodes/{n}" for n in nodes)]
    questions = [f"why?subject={subject}" for subject in (*nodes, "moved")]
    answers = [f"api/v1/{path}" for path in (*paths, *questions, "summary", "faults")]
    for path in ("", *paths, *answers):
        plain, reworded = shown(server, f"/{path}")
        assert reworded.count(THEIRS) == plain.count(THEIRS) > 0, path


def test_the_reports_causes_name_no_pod(server):
    fail_job(server, "pod")
    plain, reworded = shown(server, "/api/v1/report")
    assert "process or pod failure" in plain
    assert '"process failure"' in reworded and '"default/pod"' in reworded


@pytest.mark.parametrize(
    "text",
    [
        f"rank 3 raised ValueError: {THEIRS} in step 4",
        f"a repair was ordered by ada: {THEIRS}",
        "Job ada/7-pod in partition pod is running",
        "there is no node, job or incident 'pod'",
    ],
)
def test_what_is_quoted_stays(text):
    assert reword(text) == text


def test_the_servers_words_around_a_quote_are_slurms():
    text = "No pod is replaced: rank 0 raised pod, and the job restarts whenever a pod is evicted"
    assert reword(text) == (
        "The job is not requeued: rank 0 raised pod, and Slurm gives a running job no new node"
    )
