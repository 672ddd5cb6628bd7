"""A server that only watches says what it would have done, and claims nothing."""

import pytest

from clusterd.web import protection
from tests.support import loopback
from tests.support.chart import collection
from tests.support.kubernetes_cluster import Agent, gpu_node, indexed_job, pod_of
from tests.support.kubernetes_server import ChartServer
from tests.support.waiting import until

SUM = (
    "This server only watches. 1 node would be isolated, as far as the limits on harm allow. "
    "In the last 7 days, 2 pods of 1 job "
    "would have been replaced. Set reschedule=all to turn protection on."
)


def run_job(plane, name, pods):
    """Pod `i` of an unlabelled Indexed Job runs on the node `<name>-n<i>`."""
    admin, body = plane.admin, indexed_job("default", pods, {}, name)
    job = admin.http.post(collection(body), json=body).raise_for_status().json()
    for rank in range(pods):
        admin.create(gpu_node(f"{name}-n{rank}", "default"))
        index = {"batch.kubernetes.io/job-completion-index": str(rank)}
        pod = pod_of(job, f"{name}-{rank}", job["spec"]["template"], index, index)
        pod["spec"]["nodeName"] = f"{name}-n{rank}"
        admin.create(pod)
        admin.patch("Pod", "default", f"{name}-{rank}/status", {"status": {"phase": "Running"}})


@pytest.fixture(scope="module")
def server(plane, tmp_path_factory):
    run_job(plane, "train", 2)
    run_job(plane, "other", 1)
    rebooting = {"spec": {"unschedulable": True}, "status": {}}
    plane.admin.create(gpu_node("rebooting", "default") | rebooting)
    server = ChartServer(tmp_path_factory.mktemp("server"), plane)
    try:
        server.use("off")
        Agent(server.grpc, "train-n1").report(1)
        until(lambda: server.get("/api/v1/summary")["needs_person"])
        until(lambda: server.get("/api/v1/nodes/rebooting"))
        yield server
    finally:
        server.stop()


def page(server, path):
    return loopback.get(server.url + path).raise_for_status().text


def test_status_and_the_front_page_sum_what_protection_would_have_done(server):
    status = server.command_line("status")
    assert status.returncode == 1
    lines = status.stdout.splitlines()
    assert SUM in lines
    assert "Withheld   1 of them, in whole or part" in lines  # the one that is not ready
    assert "Planned    1 of them, cordoned or in an ordered repair" in lines
    assert SUM in page(server, "/")
    assert server.get("/api/v1/summary")["would_have"] == {
        "nodes": 1,
        "jobs": 1,
        "pods": 2,
        "text": SUM,
    }
    metrics = page(server, "/metrics").splitlines()
    assert "clusterd_nodes_unenforced 1.0" in metrics
    assert 'clusterd_nodes_in_planned_work{health="unknown"} 1.0' in metrics


def test_a_broken_node_only_would_be_isolated(server):
    assert server.get("/api/v1/why?subject=train-n1")["sentences"][-3:] == [
        "It would be isolated, but this server only watches.",
        "New pods can still get all of its devices.",
        protection.SWITCH,
    ]
    node = server.get("/api/v1/nodes/train-n1")
    assert (node["unenforced"], node["withheld_devices"]) == ("this server only watches", ["1"])
    listed = server.command_line("nodes", "--withheld").stdout.splitlines()
    assert "in planned work: the node is not ready" in listed[1]
    assert listed[2].split()[:5] == ["train-n1", "faulty", "2", "would", "be"]
    for path in ("/nodes/train-n1", "/nodes?search=train", "/journal"):
        text = page(server, path)
        assert "would be isolated" in text
        assert not any(claim in text for claim in ("is isolated", ">withheld<", ">Isolated<"))


def test_a_jobs_page_shows_nothing_that_does_not_apply_to_it(server):
    told = f"It is not protected, because this server only watches. {protection.SWITCH}"
    assert told in server.get("/api/v1/why?subject=train")["sentences"]
    text = page(server, "/jobs/train")
    assert told in text
    assert "are a gang" in text
    assert not any(word in text for word in ("Reschedulings left", "Pod rescheduling"))


def test_an_order_to_evict_says_what_stays(server):
    answer = server.command_line("isolate", "other-n0", "--evict").stdout
    assert answer.startswith(
        "Node other-n0 is isolated. Job default/other is not evicted. This server deletes no pod, "
        "because it runs with --reschedule off."
    )
    assert server.command_line("release", "other-n0").returncode == 0
