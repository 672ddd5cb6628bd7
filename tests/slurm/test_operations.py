"""Nodes, and jobs whose ranks are shell scripts."""

import re
from contextlib import suppress

import grpc
import pytest

from clusterd.wire.launch_pb2 import LauncherIdentity, LauncherMessage, LauncherStatus
from clusterd.wire.launch_pb2_grpc import LaunchersStub
from tests.support.runs import lines_of
from tests.support.slurm_site import Site
from tests.support.waiting import until

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(400)]

NOBODY = 65534
# It fails once a peer has, as a collective would make it.
RANK = """
echo $SLURM_JOB_ID ${SLURM_RESTART_COUNT:-0} $SLURMD_NODENAME $RANK >> started
until [ -e finish ]; do [ -e fail ] && rm fail && exit 1; sleep 0.1; done
"""


def launch(slurm, *flags, spares=0, script=RANK, before=()):
    words = "clusterd", "launch", f"--spares={spares}", "--no-python", "sh", "-c", script
    return slurm.submit(("srun", "--no-kill", *before, *words), "--no-kill", *flags)


def starts(slurm, count):
    def found():
        lines = lines_of(slurm.folder / "started")
        return len(lines) >= count and lines

    return until(found, f"{count} starts", 150)


def finish(slurm, *jobs):
    (slurm.folder / "finish").touch()
    for job in jobs:
        slurm.await_job(job, "COMPLETED")


def drained(slurm):
    return [node for node in slurm.nodes if "DRAIN" in slurm.state(node)]


def test_a_faulty_node_is_drained_until_its_probation_ends_and_the_cap_holds(slurm):
    with Site(slurm, probation=4, isolation_cap=1) as site:
        site.xid_79("n1")
        until(lambda: drained(slurm) == ["n1"], "the drain")
        assert slurm.reason("n1").startswith("clusterd: GPU 0 of n1 fell off the bus")
        site.boot("n1")
        site.await_node("n1", phase="probation")
        assert drained(slurm) == ["n1"]
        until(lambda: not drained(slurm), "its return")

    with Site(slurm, isolation_cap=2, isolation_rate=4) as site:
        for node in slurm.nodes:
            site.xid_79(node)
        for node in slurm.nodes:
            site.await_node(node, health="faulty")
        until(lambda: len(drained(slurm)) == 2, "two drains")
        refused = [site.find(f"nodes/{node}") for node in slurm.nodes if node not in drained(slurm)]
        assert ["the cap" in node["unenforced"] for node in refused] == [True, True]


def test_an_administrators_drain_is_never_undone(slurm):
    with Site(slurm, probation=0, isolation_cap=3) as site:
        slurm.scontrol("update", "NodeName=n1", "State=DRAIN", "Reason=new fans")
        for node in ("n1", "n2", "n3"):
            site.xid_79(node)
            site.await_node(node, health="faulty")
        until(lambda: len(drained(slurm)) == 3, "our drains")
        slurm.scontrol("update", "NodeName=n2", "State=DRAIN", "Reason=mine now")
        for node in ("n1", "n2", "n3"):
            site.boot(node)
            site.await_node(node, health="healthy", phase="in-service")

        until(lambda: drained(slurm) == ["n1", "n2"], "the return of the node that is ours")
        assert (slurm.reason("n1"), slurm.reason("n2")) == ("new fans", "mine now")
        assert site.find("nodes/n1")["planned_work"]


def test_a_rebooted_node_stays_closed_until_it_is_verified(slurm):
    with Site(slurm, agents=["n1"], repair="on") as site:
        job = slurm.submit("until [ -e finish ]; do sleep 0.1; done", "--nodelist=n1")
        slurm.await_job(job, "RUNNING")
        site.xid_79("n1")
        site.await_node("n1", repair_status="it waits for its jobs to end")
        finish(slurm, job)
        until(lambda: lines_of(slurm.folder / "reboots"), "the reboot")

        slurm.lose("n1")
        slurm.start_node("n1", "-b")
        until(lambda: slurm.state("n1") == "DOWN+DRAIN", "slurmd to be back")
        site.await_node("n1", ready=True, phase="repairing")
        site.boot("n1")
        until(lambda: slurm.state("n1") == "IDLE", "its return")
        [repair] = site.await_node("n1", phase="in-service")["repairs"]
        assert (repair["step"], repair["outcome"]) == ("reboot", "verified")
        assert len(lines_of(slurm.folder / "reboots")) == 1


def test_of_two_jobs_on_a_node_only_the_holder_of_the_faulty_gpu_moves(slurm):
    with Site(slurm, agents=["n1"]) as site:
        for node in slurm.nodes[1:]:
            slurm.scontrol("update", f"NodeName={node}", "State=DRAIN", "Reason=later")
        renumbered = "env", "CUDA_VISIBLE_DEVICES=0"  # as under device cgroups
        bystander, holder = (launch(slurm, "--gpus=1", before=renumbered) for _ in range(2))
        starts(slurm, 2)
        slurm.scontrol("update", "NodeName=n2", "State=UNDRAIN")
        site.xid_79("n1", gpu=1)

        assert starts(slurm, 3)[2:] == [f"{holder} 1 n2 0"]
        assert site.incidents(bystander) == []
        finish(slurm, bystander, holder)
        assert len(starts(slurm, 3)) == 3


def test_a_spare_takes_over_from_a_faulty_gpu_even_on_the_batch_host(slurm):
    with Site(slurm) as site:
        job = launch(slurm, "--nodes=3", "--gpus-per-node=1", spares=1)
        assert sorted(starts(slurm, 2)) == [f"{job} 0 n1 0", f"{job} 0 n2 1"]
        site.xid_79("n1")
        assert sorted(starts(slurm, 4)[2:]) == [f"{job} 0 n2 1", f"{job} 0 n3 0"]
        site.restart()
        site.await_job(job, status="running", reschedulings=0)
        assert drained(slurm) == ["n1"]
        pages = "/", "/jobs", f"/jobs/{job}", "/nodes", "/nodes/n1", "/incidents", "/incidents/1"
        shown = [re.sub("<[^>]*>", "", site.page(path)) for path in (*pages, "/costs", "/journal")]
        for words in (
            ("why", job),
            ("why", "n1"),
            ("jobs",),
            ("incidents",),
            ("lemons",),
            ("status",),
        ):
            shown.append(site.command_line(*words).stdout)
        assert f"Job root/{job}-wrap in partition train is running" in shown[9]
        assert "partition train" in shown[2]
        assert not re.findall(
            r".{0,60}(?<!-)\b(?:pods?|namespace)\b.{0,60}", "\n".join(shown), re.I
        )
        finish(slurm, job)
        assert len(starts(slurm, 4)) == 4


def test_a_job_that_loses_its_batch_host_is_requeued_though_it_has_a_spare(slurm):
    with Site(slurm):
        job = launch(slurm, "--nodes=3", "--gpus-per-node=1", spares=1)
        starts(slurm, 2)
        slurm.lose("n1")
        (slurm.folder / "fail").touch()
        assert sorted(starts(slurm, 4)[2:]) == [f"{job} 1 n2 0", f"{job} 1 n3 1"]
        finish(slurm, job)


@pytest.mark.parametrize("lost", ["n2", "n1"])
def test_with_no_server_and_no_spare_the_launchers_requeue_their_job(slurm, lost):
    job = launch(slurm, "--nodes=2", "--gpus-per-node=1")
    starts(slurm, 2)
    slurm.lose(lost)
    (slurm.folder / "fail").touch()
    assert lost not in " ".join(starts(slurm, 4)[2:])
    finish(slurm, job)
    assert slurm.job(job, "RestartCnt") == "1"


def test_a_job_that_its_launchers_requeued_is_shown_as_waiting(slurm):
    with Site(slurm, agents=[], reschedule="off") as site:
        job = launch(slurm, "--nodes=2", "--gpus-per-node=1")
        starts(slurm, 2)
        slurm.scontrol("update", "NodeName=n[3-4]", "State=DRAIN", "Reason=new fans")
        slurm.lose("n2")
        (slurm.folder / "fail").touch()
        slurm.await_job(job, "PENDING")
        assert site.await_job(job, status="pending")["reason"].startswith("it is requeued")


def test_a_users_bug_fails_the_job_and_drains_nothing(slurm):
    with Site(slurm, reschedule="all") as site:
        launched = launch(slurm, "--nodes=2", "--gpus-per-node=1", script="exit 1")
        plain = slurm.submit("echo CUDA out of memory; exit 3", "--gpus=1", "--job-name=a b")
        for job in (launched, plain):
            slurm.await_job(job, "FAILED")
            assert slurm.job(job, "RestartCnt") == "0"
        assert "its budget is spent" in site.await_job(launched, status="failed")["reason"]
        shown = site.await_job(plain, status="failed", namespace="root", name=f"{plain}-a-b")
        assert shown["reason"].endswith("its script failed, with exit code 3")
        [diagnosis] = until(lambda: site.incidents(plain)[0]["diagnoses"], "a diagnosis")
        assert diagnosis["cause"] == "device_oom"
        assert drained(slurm) == []
        assert "device_oom" in slurm.run("clusterd", "diagnose", plain).stdout


def test_without_slurmctld_no_job_ends_and_writes_wait(slurm):
    with Site(slurm) as site:
        job = slurm.submit("until [ -e finish ]; do sleep 0.1; done", "--gpus=1")
        site.await_job(job, status="running")
        slurm.stop_controller()
        cause = until(lambda: site.problems().get("Slurm"), "the problem")
        assert "slurmctld does not list its" in cause
        site.xid_79("n4")
        until(lambda: "Node n4 drain" in site.problems(), "the drain to wait")
        assert site.find(f"jobs/{job}")["status"] == "running"
        assert len(site.find("nodes")["items"]) == 4

        slurm.start_controller()
        until(lambda: drained(slurm) == ["n4"] and not site.problems(), "the drain")
        finish(slurm, job)
        site.await_job(job, status="succeeded")


def test_a_user_speaks_only_for_their_own_job(slurm):
    def credential(claim, **user):
        return slurm.run("munge", f"--string=clusterd {claim}", **user).stdout.strip()

    def attend(job, token):
        shape = {"pods": 1, "ranks_per_pod": 1, "node": "n1", "step": "0", "address": "127.0.0.1"}
        who = LauncherIdentity(job=job, launcher="test", job_name=job, **shape)
        first = LauncherMessage(identity=who, status=LauncherStatus(port=1))
        with grpc.insecure_channel(site.grpc) as channel:
            metadata = [("authorization", f"Bearer {token}")] if token else []
            call = LaunchersStub(channel).Attend(iter([first]), metadata=metadata, timeout=60)
            with suppress(grpc.RpcError):
                list(call)
            return call.code().name

    with Site(slurm, agents=[]) as site:
        flags = "--gpus=1", "--nodelist=n1", "--output=/dev/null"
        roots = slurm.submit("sleep 300", *flags)
        command = "sbatch", "--parsable", *flags, "--wrap=sleep 300"
        theirs = slurm.run(*command, user=NOBODY, group=NOBODY).stdout.strip()
        site.await_job(theirs, status="running", namespace="nobody")

        own = credential(f"job {theirs} 0", user=NOBODY)
        assert attend(theirs, own) == "OK"
        assert attend(theirs, own) == "UNAUTHENTICATED"  # it is good for one call
        assert attend(roots, credential(f"job {theirs} 0", user=NOBODY)) == "PERMISSION_DENIED"
        assert attend(roots, credential(f"job {roots} 0", user=NOBODY)) == "UNAUTHENTICATED"
        assert attend(roots, credential("agent n1", user=NOBODY)) == "UNAUTHENTICATED"
        assert attend(roots, "") == "UNAUTHENTICATED"
