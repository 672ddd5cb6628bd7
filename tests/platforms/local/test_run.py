import signal
import socket
from pathlib import Path

import pytest

from tests.support.manifests import ascend_job, deployment
from tests.support.runs import Run, is_gone, lines_of
from tests.support.waiting import until

RESCHEDULE = {"fault-scheduling": "force", "fault-retry-times": "2"}
SAMPLES = Path(__file__).parents[2] / "workloads/samples"
WAIT = "until [ -e end ]; do sleep 0.1; done"


def test_a_spent_budget_fails_the_job_and_not_the_next_one(tmp_path):
    job, database = ascend_job(labels=RESCHEDULE), ("--database", "sqlite:///history.db")
    with Run.of(tmp_path, job, "echo $RANK >> runs; exit 3", *database) as run:
        status, result = run.finish()
    assert (status, result["status"], result["reschedulings"]) == (1, "failed", 2)
    assert "fault-retry-times" in result["reason"]
    assert sorted(lines_of(tmp_path / "runs")) == ["0"] * 3 + ["1"] * 3
    assert [pod["runs"] for pod in result["pods"]] == [3, 3]

    with Run.of(tmp_path, job, "true", *database) as run:
        status, result = run.finish()
    assert (status, result["reschedulings"], result["incidents"]) == (0, 0, [])


def test_an_mpi_job_ends_with_its_launcher(tmp_path):
    with Run.of(tmp_path, SAMPLES / "mpi_job.yaml", "echo $K_MPI_JOB_ROLE >> runs") as run:
        status, result = run.finish()
    assert (status, result["reason"], result["incidents"]) == (0, "its launcher succeeded", [])
    assert lines_of(tmp_path / "runs") == ["launcher"]


def test_a_train_jobs_pods_find_their_leader_on_this_machine(tmp_path):
    script = "echo $PET_NODE_RANK/$PET_NNODES/$PET_NPROC_PER_NODE $PET_MASTER_ADDR >> runs"
    with Run.of(tmp_path, SAMPLES / "train_job.yaml", script) as run:
        assert run.finish()[0] == 0
    ranks, leaders = zip(*map(str.split, sorted(lines_of(tmp_path / "runs"))), strict=True)
    assert ranks == ("0/4/8", "1/4/8", "2/4/8", "3/4/8")
    assert len(set(leaders)) == 1
    assert leaders[0].startswith("127.")


def test_pods_outlive_the_server_and_a_later_fault_moves_one(tmp_path):
    job = ascend_job(labels={"fault-scheduling": "grace", "pod-rescheduling": "on"})
    script = f"trap 'echo $RANK >> saved; exit 1' TERM; echo $RANK/$WORLD_SIZE >> runs; {WAIT}"
    with Run.of(tmp_path, job, script) as run:
        run.when(lambda: len(lines_of(tmp_path / "runs")) == 2)
        run.child("serve").kill()
        run.child("virtual-0").kill()
        run.said("the server was killed")
        run.said("the agent of virtual-0 was killed")
        run.lose_device("virtual-1")
        run.said("llm-worker-0 starts on virtual-spare")
        run.when(lambda: len(lines_of(tmp_path / "runs")) == 3)
        started = run.descendants()
        (tmp_path / "end").touch()
        status, result = run.finish()
    assert (status, result["status"]) == (0, "succeeded")
    assert sorted(lines_of(tmp_path / "runs")) == ["0/4", "1/4", "1/4"]
    assert lines_of(tmp_path / "saved") == ["1"]
    assert [(one["action"], one["outcome"]) for one in result["incidents"]] == [
        ("reschedule-pod", "recovered")
    ]
    assert all(map(is_gone, started))


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_no_process_is_left_behind(tmp_path, monkeypatch, number, status):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    script = "(setsid sh -c 'sleep 600 & touch ready; wait' &); sleep 600"
    with Run.of(tmp_path, deployment(), script) as run:
        run.when((tmp_path / "ready").exists)
        started = run.descendants()
        assert len(started) >= 7  # server, two agents, shim, command, daemon and its child
        run.process.send_signal(number)
        assert run.finish()[0] == status
    until(lambda: all(map(is_gone, started)))


def refusal(run):
    with run:
        status, result = run.finish()
    assert result is None
    assert run.stderr.count("clusterd: ") == 1
    return status, run.stderr


@pytest.mark.parametrize(
    ("job", "arguments", "message"),
    [
        ("kind: [", [], "job.yaml: line 1: not valid YAML"),
        (ascend_job(), [], "has no `command`"),
        (ascend_job(command=["/job/train.sh"]), [], "/job/train.sh, which this machine lacks"),
        (ascend_job(), ["--", "no-such-program"], "no such program"),
        (ascend_job(workers=20_000), ["--", "true"], "20,001 pods"),
        (deployment(), ["--set", "grace_over_time=soon", "--", "true"], "grace_over_time"),
    ],
)
def test_wrong_use(tmp_path, job, arguments, message):
    (tmp_path / "job.yaml").write_text(str(job))
    status, said = refusal(Run(tmp_path, "run", "job.yaml", *arguments))
    assert status == 2
    assert message in said


def test_a_sites_reboot_command_is_refused(tmp_path):
    settings = ("--set", "repair=on", "--set", "reboot_command=touch rebooted")
    status, said = refusal(Run.of(tmp_path, deployment(), "true", *settings))
    assert status != 0
    assert "runs no reboot or power command" in said


def test_a_database_that_cannot_be_written(tmp_path):
    url = f"sqlite:///{tmp_path}/job.yaml/history.db"
    status, said = refusal(Run.of(tmp_path, deployment(), "touch ran", "--database", url))
    assert status == 1
    assert "the server cannot start" in said
    assert "history.db" in said
    assert not (tmp_path / "ran").exists()


def test_a_taken_port(tmp_path):
    with socket.socket() as holder:
        holder.bind(("", 0))  # the run's address is not known yet; nothing listens here
        port = holder.getsockname()[1]
        status, said = refusal(Run.of(tmp_path, deployment(), "true", "--http-port", port))
    assert status == 1
    assert str(port) in said
