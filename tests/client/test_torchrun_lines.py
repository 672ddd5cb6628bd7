"""torchrun's command lines mean the same to `clusterd launch`."""

import contextlib
import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
import typer

from clusterd.cli.app import app
from clusterd.client.launch import numa, plan
from clusterd.client.launch.fork_server import ForkServer
from clusterd.client.launch.fork_server_main import CPUS
from tests.support.launches import PATIENCE, Launches
from tests.support.process import clean_environment
from tests.support.runs import lines_of
from tests.support.waiting import until

# Writes down what torch's parser makes of each option: by each name, start of a name, and variable.
ASK_TORCH = """
import contextlib, io, json, os, sys
from torch.distributed.run import get_args_parser

cases, parser = [], get_args_parser()
def note(words, parser, dest, variables={}):
    with contextlib.suppress(SystemExit), contextlib.redirect_stderr(io.StringIO()):
        parsed = parser.parse_args([*words, "x.py", "--nnode", "-m"])
        if getattr(parsed, dest) != default:
            command = [parsed.training_script, *parsed.training_script_args]
            cases.append([words, variables, dest, getattr(parsed, dest), command])

for action in parser._actions[1:]:
    value, default = (action.choices or ["2"])[-1], action.default
    for name in action.option_strings:
        for end in range(3 if name[1] == "-" else 2, len(name) + 1):
            start = name[:end]
            for words in [[start]] if action.nargs == 0 else [[start, value], [f"{start}={value}"]]:
                note(words, parser, action.dest)
    if action.option_strings:
        variables = {f"PET_{action.dest.upper()}": "1" if action.nargs == 0 else value}
        os.environ.update(variables)
        note([], get_args_parser(), action.dest, variables)
        del os.environ[next(iter(variables))]
print(json.dumps([cases, [action.dest for action in parser._actions[1:-2]]]))
"""


def parse(words):
    return typer.main.get_command(app).commands["launch"].make_context("launch", words).params


def test_every_option_of_torchs_parser_is_read_as_it_reads_it(monkeypatch):
    asked = [sys.executable, "-c", ASK_TORCH]
    cases, options = json.loads(subprocess.check_output(asked, env=clean_environment()))
    assert {dest for _, _, dest, _, _ in cases} == set(options) > {"nnodes", "shutdown_timeout"}
    command = typer.main.get_command(app).commands["launch"]
    for words, variables, dest, value, script in cases:
        with monkeypatch.context() as patch:
            for name, text in variables.items():
                patch.setenv(name, text)
            read = command.make_context("launch", [*words, *script]).params
        ours = read["job" if dest == "rdzv_id" else dest]
        theirs = ",".join(value) if isinstance(value, list) else str(value).removesuffix(".0")
        assert (str(ours), list(read["command"])) == (theirs, script), (words, variables)


def plan_of(line, **variables):
    read = parse([*shlex.split(line), "-m", "x"])
    return plan.make(plan.Flags(**{n: read[n] for n in plan.Flags.__annotations__}), variables)


@pytest.mark.parametrize(
    ("line", "endpoint", "hosts", "any_rank"),
    [
        ("--nnodes 2 --node_rank 1 --master_addr [::1] --master_port 6000", "[::1]:6000", 0, 0),
        ("--nnodes 2", "127.0.0.1:29500", 1, 0),
        ("--nnode 2 --node-rank 1 --rdzv_endpoint [::1]:7", "[::1]:7", 0, 0),
        ("--nnodes 1:4 --rdzv-backend c10d --node-rank 9", "localhost:29400", 1, 1),
        ("--nnodes 2 --rdzv-backend c10d --rdzv-conf is_host=0", "localhost:29400", 0, 1),
        ("--rdzv-backend c10d --rdzv-endpoint localhost:0", "None", 0, 0),
        ("--nnodes 2 --node-rank 0 --rdzv-id a --server ::1 --master-addr ::1", "None", 0, 0),
    ],
)
def test_where_launchers_meet(line, endpoint, hosts, any_rank):
    made = plan_of(line)
    may_host = bool(made.endpoint and made.endpoint.may_host)
    assert (str(made.endpoint), may_host, made.identity.any_rank) == (endpoint, hosts, any_rank)


@pytest.mark.parametrize(
    ("mode", "cpus"),
    [
        ("node", [{0, 1, 4, 5}, {0, 1, 4, 5}, {2, 3, 6}]),
        ("socket", [set(range(7))] * 3),
        ("exclusive", [{0, 4}, {1, 5}, {2, 3, 6}]),
        ("core-complex", [{0, 4}, {1, 5}, {2, 6}]),
    ],
)
def test_ranks_get_the_processors_near_their_devices(tmp_path, monkeypatch, mode, cpus):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(7)))
    near = {"a": "0-1,4-5", "b": "0-1,4-5", "c": "2-3,6-7"}
    files = {f"bus/pci/devices/{bus}.0/local_cpulist": text for bus, text in near.items()}
    for cpu in range(8):
        folder, core = f"devices/system/cpu/cpu{cpu}", f"{cpu % 4},{cpu % 4 + 4}"
        files[f"{folder}/topology/core_siblings_list"] = "0-7"
        files[f"{folder}/topology/thread_siblings_list"] = core
        files[f"{folder}/cache/index0/shared_cpu_list"] = str(cpu)
        files[f"{folder}/cache/index3/shared_cpu_list"] = core
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert list(numa.cpus_of(mode, list(near), tmp_path)) == cpus


def test_a_rank_runs_on_the_processors_of_its_plan(tmp_path, monkeypatch):
    cpu = max(os.sched_getaffinity(0))
    monkeypatch.setattr(numa, "cpus_of", lambda *_: ({cpu},))
    variables = plan_of("--numa-binding node").rank_variables(0)
    assert variables[CPUS] == str(cpu)
    server, file = ForkServer(lambda _: None, dict(os.environ)), tmp_path / "output"
    with contextlib.closing(server), file.open("w") as output:
        command = "grep", "Cpus_allowed_list", "/proc/self/status"
        server.spawn("program", command, variables, {1: output.fileno()}, print)
        assert until(lambda: lines_of(file), "the rank", PATIENCE)[0].split()[1] == str(cpu)


def test_the_newer_options_take_effect(tmp_path):
    (tmp_path / "wait.py").write_text(
        "import os, signal, time\n"
        "signal.signal(signal.SIGUSR2, lambda *_: print('warned'))\n"
        "print('a pear')\n"
        "print('sees,', os.environ['LOCAL_RANK'], os.environ['CUDA_VISIBLE_DEVICES'])\n"
        "time.sleep(1000)\n"
    )
    with Launches(tmp_path) as run:
        launcher = run.launch(
            *("--nproc=2", "--no-standby", "--run-path", "--no-python", "--virtual-local-rank"),
            *("--signals-to-handle=SIGUSR2", "--shutdown-timeout=1", "--log-dir=logs", "-t3"),
            *("--duplicate-stdout-filters=sees,,,plum", "wait.py"),
            CUDA_VISIBLE_DEVICES="GPU-a,GPU-b",
        )
        run.said(launcher, "(?s)sees.*sees")
        launcher.send_signal(signal.SIGUSR2)
        assert launcher.wait(PATIENCE) == 128 + signal.SIGUSR2
        assert run.output(launcher).count("warned") == 2
    (filtered,) = tmp_path.glob("logs/*/attempt_0/filtered_stdout.log")
    assert sorted(lines_of(filtered)) == ["[default0]:sees, 0 GPU-a", "[default1]:sees, 0 GPU-b"]
