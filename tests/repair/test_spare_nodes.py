"""A protected job's replacement takes a spare, and nothing else can."""

import time
from contextlib import closing

import pytest

from tests.support.chart import apply
from tests.support.control_loops import POD, name_of, node_of
from tests.support.kubernetes_cluster import gpu_node, indexed_job
from tests.support.machines import xid
from tests.support.spares import Pool
from tests.support.waiting import until

pytestmark = pytest.mark.repair(alone=True)

LONGEST_BACKOFF = 10  # kube-scheduler's
PROTECTED = {"clusterd/protect": "on"}


def add_node(scene, suffix, **labels):
    """It has no agent."""
    node = gpu_node(f"{scene.space}-{suffix}", scene.space)
    node["metadata"]["labels"] |= labels
    scene.admin.create(node)
    return name_of(node)


def spares(scene):
    counts = scene.server.get("/api/v1/summary").get("spares", {})
    return {state: count for state, count in counts.items() if count}


def fill(scene, pool, *nodes):
    pool.resize(len(nodes))
    until(lambda: pool.tainted() == sorted(nodes) and spares(scene) == {"ready": len(nodes)})


def nodes_of(scene, job):
    return sorted(map(node_of, scene.ready(job)))


def unschedulable(scene):
    pods = scene.cluster.cache.items(POD, scene.space)
    return [name_of(pod) for pod in pods if "Unschedulable" in str(pod["status"])]


def queue(scene, name, priority, policy):
    """Submits a job that finds no place."""
    rank = {"value": priority, "preemptionPolicy": policy, "metadata": {"name": name}}
    apply(scene.cluster, {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", **rank})
    job = indexed_job(scene.space, 1, PROTECTED, name)
    job["spec"]["template"]["spec"]["priorityClassName"] = name
    scene.cluster.submit(job)
    until(lambda: any(pod.startswith(name) for pod in unschedulable(scene)), f"{name} to wait")


def test_a_job_takes_the_spare_ahead_of_the_queue_and_its_repaired_node_refills_the_pool(scene):
    machine = scene.machine()
    scene.run(indexed_job(scene.space, 1, PROTECTED))
    spare = add_node(scene, "spare")
    with closing(Pool(scene.cluster, {"pool": scene.space})) as pool:
        fill(scene, pool, spare)
        queue(scene, "earlier", 0, "PreemptLowerPriority")
        queue(scene, "higher", 1000, "Never")  # or it would preempt the job itself
        machine.hold("check")
        machine.log(xid(79))
        until(lambda: nodes_of(scene, "train") == [spare], "the job to run on the spare")
        until(lambda: pool.tainted() == [] and spares(scene) == {})
        assert len(scene.ready()) == 1

        until(lambda: "check" in machine.calls)
        time.sleep(LONGEST_BACKOFF + 1)  # a pod that backs off can lose a free node to any other
        machine.let_go("check")
        fill(scene, pool, machine.name)
        assert len(unschedulable(scene)) == 2

        for name in ("earlier", "higher"):
            scene.admin.http.delete(
                f"/apis/batch/v1/namespaces/{scene.space}/jobs/{name}",
                params={"propagationPolicy": "Background"},
            ).raise_for_status()
        until(lambda: not unschedulable(scene))
        # A spare that breaks is repaired like any idle node, and comes back.
        machine.log(xid(79))
        until(lambda: machine.calls.count("check") == 2, "the spare's repair")
        fill(scene, pool, machine.name)
        assert scene.server.get("/api/v1/jobs?namespace=mindx-dl")["items"] == []


def test_a_gang_takes_the_spares_that_it_fits_though_the_server_is_killed(scene):
    job = indexed_job(scene.space, 2, PROTECTED)
    job["spec"]["template"]["spec"]["nodeSelector"]["model"] = "new"
    first = [add_node(scene, name, model="new") for name in "xy"]
    scene.run(job, 2)
    unfit = add_node(scene, "a", model="old")
    fit = [add_node(scene, name, model="new") for name in "bc"]
    with closing(Pool(scene.cluster, {"pool": scene.space})) as pool:
        fill(scene, pool, unfit, *fit)
        scene.order("isolate", node=first[0])
        scene.order("isolate", node=first[1], evict=True)
        until(lambda: len(pool.held()) < 3, "a placeholder to go")
        scene.server.stop()
        scene.server.start()
        until(lambda: nodes_of(scene, "train") == fit, "the gang to run on the spares")
        until(lambda: pool.tainted() == pool.held() == [unfit])
        journal = str(scene.server.get(f"/api/v1/journal?node={unfit}"))
        assert "its node selector does not match" in journal

        scene.server.stop()
        pool.resize(0)
        until(lambda: not pool.held())
        scene.server.start()
        until(lambda: not pool.tainted(), "the last taint to go")


def test_a_placeholders_labels_make_no_spare_in_another_namespace(scene):
    add_node(scene, "a")
    job = indexed_job(scene.space, 1, {})
    labels = {"app.kubernetes.io/name": "clusterd", "app.kubernetes.io/component": "spare"}
    job["spec"]["template"]["metadata"]["labels"] = labels
    scene.run(job)
    until(lambda: "running" in str(scene.server.get(f"/api/v1/jobs?namespace={scene.space}")))
    assert spares(scene) == {}
