"""Follows the manual as a reader would, typing each command. See tests/support/manual.py."""

import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import httpx
import psutil
import pytest

from clusterd.client import example
from tests.support import chart
from tests.support import kubernetes_objects as make
from tests.support.kubernetes import ControlPlane
from tests.support.manual import PAGES, ROOT, Terminal, blocks, commands, entry_for
from tests.support.ports import free_port
from tests.support.tools import programs
from tests.support.waiting import until

NO_KUBELET = "no kubelet runs the pods; tests/deploy runs their containers as processes"
ON_SLURM = "it takes root; tests/slurm runs it on a real Slurm"
NOT_RUN = {
    "srun ": ON_SLURM,
    "sbatch ": ON_SLURM,
    "sudo -u slurm": ON_SLURM,
    "make run": "it installs packages, then runs `clusterd demo`, as docs/try-it.md does",
    "make test": "this is part of it",
    "python3 -m venv": "the tests run in such an environment; scripts/check-install.sh makes one",
    "source .venv/": "the terminal has that environment on its path",
    "pip install": "it needs a package index; scripts/check-install.sh installs the package",
    "docker ": "there is no container engine; tests/deploy runs the Dockerfile's Python steps",
    "kubectl -n mindx-dl exec": NO_KUBELET,
    "export CLUSTERD_TOKEN=$(kubectl": NO_KUBELET,
    "kubectl -n mindx-dl port-forward": NO_KUBELET,
    "python -m benchmarks.": "a benchmark takes minutes, and a quiet machine",
}
STATUSES = {
    "clusterd status": (0, 1),  # its first line tells which
    "echo 'torch": (1,),
}


def reference(*names):
    return [f"docs/reference/{name}.md" for name in names]


BESIDE_THE_DEMO = ["docs/try-it.md", *reference("api"), "docs/operate.md"]
ON_ITS_DATABASE = reference("database", "replay")
ON_KUBERNETES = ["docs/install.md"]
BESIDE_MINDCLUSTER = ["docs/mindcluster.md", *reference("services")]
WITH_PYTORCH = ["docs/pytorch.md"]
ON_A_CLOSED_SERVER = reference("security")
ANYWHERE = reference("diagnosis")
FOLLOWED = {
    *BESIDE_THE_DEMO,
    *ON_ITS_DATABASE,
    *ON_KUBERNETES,
    *BESIDE_MINDCLUSTER,
    *WITH_PYTORCH,
    *ON_A_CLOSED_SERVER,
    *ANYWHERE,
}


def test_each_command_is_run_or_has_a_reason():
    found = [(page, one.text) for page in PAGES for b in blocks(page) for one in commands(b)]
    left_out = [(page, text) for page, text in found if page not in FOLLOWED]
    assert not [(page, text) for page, text in left_out if not entry_for(text, NOT_RUN)]


def follow(terminal, pages):
    for page in pages:
        terminal.follow(page)


def the_demo_and_the_runbook(checkout):
    def note_what_differs(demo):
        url = demo.said(r"Still serving at (\S+)/ ")[1]
        with httpx.Client(base_url=f"{url}/api/v1/", trust_env=False, timeout=30) as api:
            until(lambda: "out of memory" in api.get("why?subject=too-big").text, "a diagnosis")
            node, job, *_ = (one["id"] for one in api.get("incidents").json()["items"])
        terminal.stand_ins[r"http://127[\d.]+:8080"] = url
        terminal.stand_ins[r"incident 5\b"] = f"incident {node}"
        terminal.stand_ins[r"([Ii]ncident|acknowledge) 4\b"] = rf"\1 {job}"
        run_folder.append(Path(demo.said(r"logs in (\S+)")[1]))
        return True

    run_folder = []
    # tests/store copies to a real Postgres.
    with Terminal(checkout, NOT_RUN, STATUSES, POSTGRES_URL="sqlite:///other.db") as terminal:
        terminal.meanwhile["clusterd demo"] = note_what_differs
        follow(terminal, BESIDE_THE_DEMO)
        with (
            closing(sqlite3.connect(next(run_folder[0].glob("*.db")))) as live,
            closing(sqlite3.connect(checkout / "clusterd.db")) as copy,
        ):
            live.backup(copy)
        follow(terminal, ON_ITS_DATABASE)


def remove_namespace(plane, name):
    """No controller runs, so this finishes the deletion too."""
    body = plane.admin.http.delete(f"/api/v1/namespaces/{name}").json() | {"spec": {}}
    plane.admin.http.put(f"/api/v1/namespaces/{name}/finalize", json=body).raise_for_status()
    until(lambda: not plane.admin.get("Namespace", None, name), "the namespace to go")


def play_mindcluster(plane):
    """ClusterD's Deployment, a job, and what a server would have left. The Service is there."""
    labels = {"app": "clusterd"}
    pod = {"containers": [{"name": "clusterd", "image": "stock"}]}
    spec = {"selector": {"matchLabels": labels}}
    spec["template"] = {"metadata": {"labels": labels}, "spec": pod}
    metadata = {"name": "clusterd", "namespace": "mindx-dl"}
    stock = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
    chart.apply(plane, stock)
    for name in ("device-0", "switch-0", "node-cm"):
        shard = make.config_map("mindx-dl", f"cluster-info-{name}", {})
        shard["metadata"]["labels"] = {"mx-consumer-volcano": "true"}
        plane.admin.create(shard)
    nodes = [make.Node(f"n{number}", f"192.0.2.{number}") for number in (1, 2)]
    for rank in range(len(nodes)):
        plane.admin.run_pod(make.Job("default", "llm", nodes, kind="Job"), rank)


def installing_and_switching(checkout):
    tools = programs("kubernetes-helm"), programs("kubernetes-client")
    (checkout / "plane").mkdir()
    with ControlPlane(checkout / "plane", crds=False) as plane:
        for name in ("mindx-dl", "cluster-system"):
            remove_namespace(plane, name)
        plane.install_crds(
            [
                ("monitoring.coreos.com", "v1", f"{kind.lower()}s", kind, False)
                for kind in ("ServiceMonitor", "PrometheusRule")
            ]
        )
        variables = {"KUBECONFIG": plane.kubeconfig, "POSTGRES_URL": "postgresql:///unused"}
        variables["GOGC"] = "800"  # Helm spends much of its time collecting garbage
        with Terminal(checkout, NOT_RUN, STATUSES, *tools, **variables) as terminal:
            follow(terminal, ON_KUBERNETES)
            play_mindcluster(plane)
            follow(terminal, BESIDE_MINDCLUSTER)
        left = plane.admin.items("ConfigMap", "mindx-dl", "mx-consumer-volcano=true")
    assert [one["metadata"]["name"] for one in left] == ["cluster-info-node-cm"]
    assert json.loads((checkout / "hccl.json").read_text())["server_count"] == "2"


def protecting_a_pytorch_job(checkout):
    script, last_line = checkout / "examples/train.py", "        schedule.step()\n"
    # It is shorter, and waits for the reader, so that the kill comes in the middle of the run.
    wait = "while step.number == 101 and not os.path.exists('go'): __import__('time').sleep(0.05)"
    text = script.read_text().replace("default=3000", "default=110")
    script.write_text(text.replace(last_line, f"{last_line}        {wait}\n"))

    def kill_a_rank(launch):
        launch.said("step 100: ")
        pid = int(launch.said(r"rank 1 is process (\d+)")[1])
        started = psutil.Process(launch.process.pid).children(recursive=True)
        (rank,) = (process for process in started if process.pid == pid)
        rank.kill()
        (checkout / "go").touch()

    with Terminal(checkout, NOT_RUN, STATUSES) as terminal:
        terminal.meanwhile["clusterd launch"] = kill_a_rank
        follow(terminal, WITH_PYTORCH)


def using_a_closed_server(checkout):
    (checkout / "secrets").write_text("s" * 32)
    ports = {f"CLUSTERD_{name}_PORT": free_port() for name in ("HTTP", "GRPC")}
    with Terminal(checkout, NOT_RUN, STATUSES, **ports) as terminal:
        # Another address would take root, as in tests/security/test_stranger.py.
        terminal.stand_ins[r"address=\S+"] = "token_secrets_file=secrets"
        terminal.meanwhile["clusterd serve"] = lambda server: server.said("http://")
        follow(terminal, ON_A_CLOSED_SERVER)


def the_commands_that_need_no_server(checkout):
    with Terminal(checkout, NOT_RUN, STATUSES) as terminal:
        follow(terminal, ANYWHERE)


# What docs/reference/client.md calls "your code": it loses rank 0 once, and ends when it is back.
TRAINER = """\
import os, time
from unittest.mock import Mock
from clusterd.client import Client

if os.environ["RANK"] != "0":
    while not os.path.exists("done"):
        time.sleep(0.05)
    raise SystemExit

trainer = Mock(on_dead_ranks=lambda report: report([0]))
report_result = Client.report_result
Client.report_result = lambda self, *result: (report_result(self, *result), self.close())
{block}
open("done", "w").close()
print("restarted", *trainer.restart.call_args.args[0])
"""


def the_python_clients_example(checkout):
    (block,) = blocks("docs/reference/client.md")
    (checkout / "job.py").write_text(TRAINER.format(block=block.text))
    shutil.copy(Path(example.__file__).with_name("job.yaml"), checkout)
    with Terminal(checkout, NOT_RUN, STATUSES) as terminal:
        run = terminal.type("clusterd run job.yaml --json -- python job.py > result.json")
        assert run.finish() == 0, run.output
    assert "restarted 0" in run.output
    (incident,) = json.loads((checkout / "result.json").read_text())["incidents"]
    assert (incident["action"], incident["outcome"]) == ("recover-in-place", "recovered")


WALKS = [
    installing_and_switching,
    the_demo_and_the_runbook,
    protecting_a_pytorch_job,
    the_python_clients_example,
    using_a_closed_server,
    the_commands_that_need_no_server,
]


@pytest.fixture(scope="module")
def walks(request, tmp_path_factory):
    """Those that were selected. They run side by side, since each spends much time waiting."""
    cases = (getattr(item, "callspec", None) for item in request.session.items)
    selected = [case.params["walk"] for case in cases if case and "walk" in case.params]
    with ThreadPoolExecutor(3) as pool:
        started = {}
        for walk in filter(selected.__contains__, WALKS):
            checkout = tmp_path_factory.mktemp("checkout")
            for name in ("deploy", "examples"):
                shutil.copytree(ROOT / name, checkout / name)
            started[walk] = pool.submit(walk, checkout)
        yield started


@pytest.mark.timeout(400)  # the first shares its time with the others
@pytest.mark.parametrize("walk", WALKS)
def test_a_reader_can_follow(walk, walks):
    walks[walk].result()
