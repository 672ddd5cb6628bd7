"""What a launcher makes of srun's variables."""

import pytest

from clusterd.client.launch import plan, slurm
from clusterd.slurm_words import reword

# As 22.05.8 sets them for the second of three nodes, under device cgroups.
SRUN = {
    "SLURM_JOB_ID": "4217",
    "SLURM_STEP_ID": "2",
    "SLURM_RESTART_COUNT": "1",
    "SLURM_NODEID": "1",
    "SLURM_STEP_NUM_NODES": "3",
    "SLURM_STEP_NUM_TASKS": "3",
    "SLURM_STEP_NODELIST": "localhost,n[08-09]",
    "SLURMD_NODENAME": "n08",
    "SLURM_GPUS_ON_NODE": "2",
    "SLURM_STEP_GPUS": "4,6",
    "CUDA_VISIBLE_DEVICES": "0,1",
}


@pytest.fixture(autouse=True)
def no_real_parts(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(plan, "identify", lambda words, variables: words)


def make(variables=(), **flags):
    return plan.make(plan.Flags([__file__], **flags), SRUN | dict(variables))


def test_it_needs_no_flag():
    made = make()
    pod = made.identity
    assert (pod.job, pod.step, pod.attempt, pod.node) == ("4217", "2", 1, "n08")
    assert (pod.pod_rank, pod.pods, pod.ranks_per_pod, pod.is_spare) == (1, 3, 2, False)
    assert (made.endpoint.host, made.endpoint.may_host) == ("localhost", False)
    assert make({"SLURM_JOB_ID": "4218"}).endpoint.port != made.endpoint.port


def scontrol(folder, **answers):
    """Puts a stand-in on the path. It answers `show WHAT`, and notes other commands in `calls`."""
    cases = "".join(f"{what}) echo '{text}';; " for what, text in answers.items())
    script = f'#!/bin/sh\ncase "$2" in {cases}*) echo "$@" >> {folder}/calls;; esac\n'
    (folder / "scontrol").write_text(script)
    (folder / "scontrol").chmod(0o755)


def test_the_launchers_meet_at_the_address_that_slurm_has_for_the_first_node(tmp_path):
    scontrol(tmp_path, node="NodeName=n08\n   NodeAddr=127.0.0.8 NodeHostName=h")
    assert slurm.find(SRUN | {"SLURM_STEP_NODELIST": "n[08-09]"}).first_host() == "127.0.0.8"


@pytest.mark.parametrize(
    ("nodes", "state", "is_over"),
    [(3, "ALLOCATED", False), (2, "DOWN+NOT_RESPONDING", False), (2, "ALLOCATED", True)],
)
def test_the_job_is_requeued_once_slurm_has_given_up_its_dead_node(tmp_path, nodes, state, is_over):
    job = f"JobName=a Requeue=0\n   Requeue=1 Restarts=1 BatchFlag=1\n   NumNodes={nodes}"
    config = "Configuration data\nSlurmdTimeout           = 300 sec"
    scontrol(tmp_path, job=job, config=config, node=f"NodeName=n08\n   State={state}")
    assert slurm.Requeue(slurm.find(SRUN), needed=3).attempt() is is_over
    assert [file.read_text() for file in tmp_path.glob("calls")] == ["requeue 4217\n"] * is_over


def test_gpus_are_never_named_by_slurms_renumbering(monkeypatch):
    assert make().identity.devices == ["4", "6"]
    assert make({"CUDA_VISIBLE_DEVICES": "1"}).identity.devices == []
    addresses = ["0000:9a:00", "0000:ba:00"]
    monkeypatch.setattr(plan, "identify", lambda words, variables: addresses)
    assert make().identity.devices == addresses


def test_the_last_nodes_are_the_spares():
    pods = [make({"SLURM_NODEID": place}, spares=1).identity for place in "012"]
    assert [(pod.pods, pod.is_spare) for pod in pods] == [(2, False), (2, False), (2, True)]


def test_torchruns_flags_still_hold():
    same = make(nnodes="3", job="mine", rdzv_backend="c10d", rdzv_endpoint="localhost:29400")
    assert (same.identity.step, str(same.endpoint)) == ("2", "localhost:29400")
    assert (make(nnodes="1", node_rank=0).step, make(standalone=True).step) == (None, None)
    site = {"MINDX_SERVER_IP": "127.0.0.1"}
    assert make(site, job="mine").job == "4217"
    assert make(site | {"CLUSTERD_TOKEN": "for mine"}, job="mine").job == "mine"


@pytest.mark.parametrize(
    ("variables", "flags", "cause"),
    [
        ({"SLURM_STEP_NUM_TASKS": "6"}, {}, "--ntasks-per-node=1"),
        ({}, {"spares": 3}, "leaves none"),
        ({"SLURMD_NODENAME": ""}, {"spares": 1}, "under srun"),
        ({"SLURM_NODEID": "x"}, {}, "SLURM_NODEID"),
    ],
)
def test_wrong_use(variables, flags, cause):
    with pytest.raises((plan.UsageError, ValueError), match=cause):
        make(variables, **flags)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("the launcher of pod n2 was lost", "the launcher of node n2 was lost"),
        ("It gets no new pods.", "It gets no new jobs."),
        ("pod n1 failed with exit code 3", "the job's script on n1 failed with exit code 3"),
        ("Job ada/7 is deleted: it was cancelled", "Job ada/7 has ended: it was cancelled"),
        (
            "It is not protected, because this server only watches.",
            "This server only watches, so nothing but the job's own launchers would recover it.",
        ),
        ("Pods up", "Nodes up"),
        ("pod pod-3 of pod/7-pod, in pod.py", "node pod-3 of pod/7-pod, in pod.py"),
    ],
)
def test_sentences_speak_of_nodes_and_names_stay(text, said):
    assert reword(text) == said
