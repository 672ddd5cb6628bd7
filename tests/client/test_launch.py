"""`clusterd launch` as a user starts it: unchanged scripts, sharded state, and a manifest."""

import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import sys
import textwrap
from pathlib import Path

import grpc
import httpx
import psutil
import pytest
from typer.testing import CliRunner

from clusterd.cli.app import app
from clusterd.client.launch import plan
from clusterd.client.launch.output import Output
from clusterd.client.launch.pod import Pod
from clusterd.wire.launch_pb2 import LauncherOrders
from tests.support.launches import PATIENCE, TRAPPED, Launches
from tests.support.ports import free_port
from tests.support.reach import OPEN, all_routes, check_reach, routes_reached
from tests.support.runs import Run, is_gone, lines_of
from tests.support.security import DIRECT
from tests.support.waiting import until

pytestmark = pytest.mark.timeout(900)

EXAMPLES = Path(__file__).parents[2] / "examples"
UNCHANGED = """
    import json, os, sys, time, torch, torch.distributed as dist

    dist.init_process_group("gloo")
    seen = {"pid": os.getpid(), "argv": sys.argv[1:], "random": torch.rand(1).item(), **os.environ}
    with open("started", "a") as file:
        file.write(json.dumps(seen) + "\\n")
    if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0" and dist.get_rank() != 1:
        time.sleep(1000)
    dist.barrier()
"""


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Launches(tmp_path_factory.mktemp("served")) as run:
        run.serve()
        yield run


def latest_incident(run, job):
    return run.incident(run.get(f"incidents?job={job}")["items"][0]["id"])


def test_an_unchanged_script_is_restarted_while_a_rank_waits_in_a_collective(served):
    (served.folder / "train.py").write_text(textwrap.dedent(UNCHANGED))
    launcher = served.launch(
        *("--server", served.address, "--rdzv_id", "plain", "--nproc-per-node", 3, "--nnodes=1:1"),
        *("--master_port=1", "--rdzv-backend=c10d", "train.py", "--role", "mine", "--help"),
    )

    def started():
        return [json.loads(line) for line in lines_of(served.folder / "started")]

    until(lambda: len(started()) == 3, "the ranks", PATIENCE)
    first = {int(seen["RANK"]): seen for seen in started()}
    os.kill(first[2]["pid"], signal.SIGSTOP)
    os.kill(first[0]["pid"], signal.SIGKILL)
    assert launcher.wait(PATIENCE) == 0
    assert len({seen["random"] for seen in started()}) == 6
    expected = {
        "argv": ["--role", "mine", "--help"],
        "LOCAL_RANK": "1",
        "ROLE_RANK": "1",
        "GROUP_RANK": "0",
        "WORLD_SIZE": "3",
        "LOCAL_WORLD_SIZE": "3",
        "ROLE_NAME": "default",
        "TORCHELASTIC_RUN_ID": "plain",
        "TORCHELASTIC_MAX_RESTARTS": "3",
    }
    assert {name: first[1][name] for name in expected} == expected
    incident = latest_incident(served, "plain")
    assert (incident["cause"], incident["action"]) == ("rank 0 was killed by signal 9", "exit")


def test_a_program_that_keeps_failing_spends_its_budget_and_leaves_nothing_behind(served):
    script = "sleep 1000 & echo $! >> orphans; exit 7"
    flags = "--server", served.address, "--max-restarts=2", "--no-python"
    launcher = served.launch(*flags, "sh", "-c", script)
    assert launcher.wait(PATIENCE) == 1
    assert "rank 0 exited with code 7; its budget is spent" in served.output(launcher)
    orphans = [int(line) for line in lines_of(served.folder / "orphans")]
    assert len(orphans) == 3
    for orphan in filter(psutil.pid_exists, orphans):
        until(lambda pid=orphan: not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)))


def test_sigterm_reaches_an_unchanged_script(served):
    script = "trap 'echo saved; exit' TERM; echo ready; while :; do sleep 0.1; done"
    flags = "--server", served.address, "--rdzv-id=term", "--no-python"
    launcher = served.launch(*flags, "sh", "-c", script)
    served.said(launcher, "ready")
    launcher.terminate()
    assert launcher.wait(PATIENCE) == 128 + signal.SIGTERM
    assert "saved" in served.output(launcher)
    until(lambda: served.get("jobs/term")["status"] == "deleted", "the job to go")


def test_it_gives_up_on_a_server_that_is_not_there(served):
    flags = f"--server=127.0.0.1:{free_port()}", "--server-timeout=0.5", "--no-python"
    launcher = served.launch(*flags, "true")
    assert launcher.wait(PATIENCE) == 1
    assert "gave up on the server at 127.0.0.1" in served.output(launcher)


def test_a_launcher_that_is_refused_says_so_and_so_does_the_first(served):
    flags = "--server", served.address, "--rdzv-id=sizes", "--no-python"
    served.await_server()
    first = served.launch("--nnodes=3", "--node-rank=0", *flags, "true")
    until(lambda: any(job["name"] == "sizes" for job in served.get("jobs")["items"]), "the job")
    second = served.launch("--nnodes=2", "--node-rank=1", *flags, "true")
    served.said(second, "turned away by the server at .*other launchers have --nnodes 3")
    served.said(first, "a launcher with --nnodes 2 .* was turned away")
    why = " ".join(served.get("why?subject=sizes")["sentences"])
    assert "was turned away" in why
    assert "own log" not in why
    for launcher in (second, first):
        launcher.terminate()
        launcher.wait(PATIENCE)


def test_a_launcher_with_a_wrong_token_does_not_blame_the_server(tmp_path):
    (tmp_path / "secrets").write_text("s" * 64)
    with Launches(tmp_path) as run:
        run.serve("token_secrets_file=secrets")
        run.await_server()
        flags = "--server", run.address, "--server-timeout=6", "--no-python"
        launcher = run.launch(*flags, "true", CLUSTERD_TOKEN="wrong")
        assert launcher.wait(PATIENCE) == 1
        assert re.search("still turned away by the server at .*token", run.output(launcher))


@pytest.mark.parametrize(
    ("host_name", "pods", "given", "seen"),
    [
        ("127.0.1.1", 2, "", "lo"),
        ("127.0.1.1", 2, "ib0", "ib0"),
        ("127.0.1.1", 1, "", ""),
        ("192.0.2.7", 2, "", ""),
    ],
)
def test_gloo_is_shown_an_interface_if_the_host_name_is_loopback(
    monkeypatch, tmp_path, host_name, pods, given, seen
):
    monkeypatch.setattr(socket, "gethostname", lambda: host_name)
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", given)
    command = "sh", "-c", "echo is $GLOO_SOCKET_IFNAME."
    flags = plan.Flags(command, None, str(pods), 0, "llm", "127.0.0.1", no_python=True)
    made, file = plan.make(flags, {}), tmp_path / "output"
    with file.open("w") as stdout:
        pod = Pod(made, lambda _: None, Output(made, stdout.fileno()))
        with contextlib.closing(pod):
            pod.run(LauncherOrders(generation=1, store_address="127.0.0.1", store_port=1))
            assert until(lambda: lines_of(file), "the rank", PATIENCE) == [f"is {seen}."]


def test_output_goes_where_torchrun_would_put_it(served):
    script = "echo out$RANK; printf err$RANK >&2"
    launcher = served.launch(
        *("--server", served.address, "--nproc-per-node=5", "--log_dir", "logs/new"),
        *("-r", "1:3,2:1", "--tee=0:3,3:1", "--local-ranks-filter=0,1,2"),
        *("--no-python", "sh", "-c", script),
    )
    assert launcher.wait(PATIENCE) == 0
    (attempt,) = served.folder.glob("logs/new/*/attempt_0")
    assert {str(log.relative_to(attempt)): log.read_text() for log in attempt.glob("*/*")} == {
        "0/stdout.log": "out0\n",
        "0/stderr.log": "err0",
        "1/stdout.log": "out1\n",
        "1/stderr.log": "err1",
        "2/stdout.log": "out2\n",
        "3/stdout.log": "out3\n",
    }
    shown = re.findall(
        r"(?:\[default\d\]:)?(?:out|err)\d", served.output(launcher).split("\n", 1)[1]
    )
    assert sorted(shown) == ["[default0]:err0", "[default0]:out0", "err2"]


def test_each_restart_has_logs_of_its_own(served):
    flags = "--server", served.address, "--max-restarts=1", "--log-dir=restarts", "--tee=3"
    launcher = served.launch(*flags, "--no-python", "sh", "-c", "seq 50000; exit 1")
    assert launcher.wait(PATIENCE) == 1
    logs = sorted(served.folder.glob("restarts/*/attempt_*/0/stdout.log"))
    assert [len(lines_of(log)) for log in logs] == [50_000, 50_000]
    assert served.output(launcher).count("[default0]:") == 100_000


def test_sharded_state_comes_from_memory(served):
    trap, flags = served.trap(1, 6, "backward"), ("--server", served.address, "--rdzv-id=shards")
    launcher = served.launch(*flags, "--nproc-per-node=2", TRAPPED, 8, "sharded")
    trap.kill()
    assert launcher.wait(PATIENCE) == 0
    assert "the state is sharded" in served.output(launcher)
    assert served.repeats() == {6: 1}
    assert served.results()[0][1:] == ("64", "8")
    incident = latest_incident(served, "shards")
    assert (incident["action"], incident["redone_steps"]) == ("exit", 1)


def test_the_example_survives_the_loss_of_rank_0s_device(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    script = (EXAMPLES / "train.py").read_text()
    # It waits once, so that the fault comes in the middle of the run.
    wait = "while step.number == 10 and not os.path.exists('go'): "
    wait += "open(f'waiting-{os.getpid()}', 'w').close(); __import__('time').sleep(0.1)"
    last_line = "        schedule.step()\n"
    (tmp_path / "examples").mkdir()
    (tmp_path / "examples/train.py").write_text(
        script.replace("default=3000", "default=20").replace(
            last_line, f"{last_line}        {wait}\n"
        )
    )
    with Run(tmp_path, "run", EXAMPLES / "local.yaml", "--json") as run:
        until(lambda: len(list(tmp_path.glob("waiting-*"))) == 4, "step 10", PATIENCE)
        run.lose_device("virtual-0")
        run.said("incident 1, evidence")
        (tmp_path / "go").touch()
        assert run.process.wait(PATIENCE) == 0
        summary = json.loads(run.stdout)
    assert [pod["runs"] for pod in summary["pods"]] == [2, 1]
    (incident,) = (each for each in summary["incidents"] if each["job"])
    assert (incident["action"], incident["outcome"]) == ("recover", "recovered")
    assert incident["redone_steps"] <= 1


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ("missing.py", "missing.py: no such file"),
        ("--no-python no-such-program", "no such program"),
        ("--nproc-per-node 0 -m x", "must be a whole number from 1"),
        ("--nproc-per-node 999 -m x", "at most 256 ranks"),
        ("--nnodes 4:2 -m x", "the MAX of --nnodes is '2'"),
        ("--nnodes 2 --server 127.0.0.1 -m x", "--node-rank or RANK"),
        ("--nnodes 2 --node-rank 2 -m x", "rank is 2, but --nnodes is 2"),
        ("--nnodes 2 --rdzv-backend etcd -m x", "etcd needs --server"),
        ("--nnodes 2 --rdzv-endpoint 127.0.0.1:0 -m x", "meet at HOST or HOST:PORT"),
        ("--signals-to-handle SIGKILL -m x", "'SIGKILL' is no signal that can be handled"),
        ("--numa-binding far -m x", "there are node, socket"),
        ("--numa-binding node --devices none -m x", "finds no processors"),
        ("--nnodes 2 --node-rank 1 --server 127.0.0.1 -m x", "give --rdzv-id"),
        ("--server http://127.0.0.1/ -m x", "HOST or HOST:PORT"),
        ("--server a..b -m x", "HOST or HOST:PORT"),
        ("--tee 4 -m x", "--tee is '4', but must be 0 to 3"),
        ("--local-ranks-filter first -m x", "--local-ranks-filter is 'first'"),
        ("--log-dir /dev/null/logs -r 3 -m x", "cannot keep logs in /dev/null/logs"),
        ("--recover-strategy retry,pray -m x", "'pray' is no strategy"),
    ],
)
def test_wrong_use_is_named(arguments, complaint):
    result = CliRunner().invoke(app, ["launch", *arguments.split()])
    assert result.exit_code == 2
    assert complaint in result.output


def test_the_operators_variables_describe_the_pod():
    variables = {
        "MINDX_SERVER_IP": "::1",
        "MINDX_TASK_ID": "4f1c",
        "WORLD_SIZE": "8",
        "LOCAL_WORLD_SIZE": "2",
        "RANK": "2",
        "ASCEND_RT_VISIBLE_DEVICES": "4,5",
    }
    made = plan.make(plan.Flags(["x"], module=True), variables)
    pod = made.identity
    assert (pod.pods, pod.pod_rank, made.ranks, pod.devices) == (4, 2, range(4, 6), ["4", "5"])
    assert (made.server, made.job) == ("[::1]:8899", "4f1c")
    alone = plan.make(plan.Flags(["x"], module=True, standalone=True), variables)
    assert (alone.identity.pods, alone.server) == (1, "")


def test_its_own_server_admits_only_its_job(tmp_path):
    async def try_every_method(target):
        async with grpc.aio.insecure_channel(target, DIRECT) as channel:
            await check_reach(channel, "own", set())

    (tmp_path / "wait.py").write_text("import time; print('running', flush=True); time.sleep(1000)")
    with Launches(tmp_path) as run:
        flags = "--no-standby", "--rdzv-id=own", "wait.py"
        launcher = run.launch(*flags, XDG_STATE_HOME=str(tmp_path), TMPDIR=str(tmp_path))
        link = run.said(launcher, r"status at (\S+)")[1]
        run.said(launcher, "running")
        (log,) = tmp_path.glob("clusterd-launch-*/server.log")
        asyncio.run(try_every_method(re.search(r"gRPC on (\S+),", log.read_text())[1]))
        with httpx.Client(base_url=link.partition("/sign-in")[0], trust_env=False) as browser:
            assert routes_reached(browser, all_routes()) == OPEN
            assert browser.get(link, follow_redirects=True).is_success
            assert browser.get("/api/v1/jobs").json()["items"][0]["name"] == "own"
