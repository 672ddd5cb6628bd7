"""Real ranks whose work is sleep, and what the server makes of their times."""

import sys
from pathlib import Path

import pytest
import yaml

from tests.support.launches import PATIENCE, TRAPPED, Launches
from tests.support.runs import Run
from tests.support.waiting import until

pytestmark = [pytest.mark.training, pytest.mark.timeout(900)]

SCRIPT = TRAPPED.with_name("slow_training.py")


@pytest.fixture
def run(tmp_path):
    with Launches(tmp_path) as launches:
        launches.serve()
        launches.await_server()
        yield launches


def launch(run, pods, *arguments, ranks=1):
    job = (
        f"--server={run.address}",
        "--rdzv-id=llm",
        f"--nnodes={pods}",
        f"--nproc-per-node={ranks}",
    )
    return [
        run.launch(*job, f"--node-rank={pod}", *arguments, NODE_NAME=f"node-{pod}")
        for pod in range(pods)
    ]


def slowdown(run, is_over):
    def found():
        every = run.get("jobs/llm")["slowdowns"] if run.get("jobs")["items"] else []
        return [each for each in every if bool(each["ended"]) == is_over]

    (only,) = until(found, "a verdict", PATIENCE)
    return only


def named_by_65_and_cleared_by_125(run, loop, slow, pods, ranks=1):
    gates = [run.folder / f"gate-{step}" for step in (65, 125)]
    for gate in gates:
        gate.touch()
    launchers = launch(run, pods, SCRIPT, loop, slow, ranks=ranks)
    found, why = slowdown(run, is_over=False), " ".join(run.get("why?subject=llm")["sentences"])
    gates[0].unlink()
    assert slowdown(run, is_over=True)["incident"] == found["incident"]
    gates[1].unlink()
    assert [each.wait(PATIENCE) for each in launchers] == [0] * pods
    assert "the job's page has the figures" in run.output(launchers[0])
    return found, why


def test_a_slow_rank_is_named_and_cleared_and_the_weights_are_the_same(run, tmp_path):
    found, why = named_by_65_and_cleared_by_125(run, "training", "rank-2", pods=2, ranks=2)
    assert (found["kind"], found["ranks"], found["node"]) == ("node", [2], "node-1")
    assert "rank 2 on node-1 takes 1." in why
    with Launches(tmp_path / "untimed") as other:
        flags = "--nproc-per-node=4", SCRIPT, "training", "none"
        assert other.launch(*flags, CLUSTERD_TIME_STEPS="0").wait(PATIENCE) == 0
    assert (tmp_path / "weights-2").read_text() == (other.folder / "weights-2").read_text()


@pytest.mark.parametrize("loop", ["unchanged", "fsdp", "trainer", "lightning"])
def test_it_is_so_in_every_kind_of_loop(run, loop):
    found, _ = named_by_65_and_cleared_by_125(run, loop, "rank-1", pods=1, ranks=2)
    assert (found["kind"], found["ranks"]) == ("node", [1])


def test_if_every_collective_is_delayed_no_rank_is_blamed(run):
    found, why = named_by_65_and_cleared_by_125(run, "unchanged", "links", pods=2)
    assert (found["kind"], found["ranks"], found["node"]) == ("communication", [], None)
    assert "communication is slow" in why


@pytest.mark.parametrize(
    ("slow", "outcome", "takes_pods"),
    [("virtual-1", "the move has helped", False), ("rank-1", "virtual-1 is cleared", True)],
)
def test_a_job_that_asks_for_it_is_moved_once(tmp_path, slow, outcome, takes_pods):
    job = yaml.safe_load((Path(__file__).parents[2] / "examples/local.yaml").read_text())
    job["metadata"]["labels"]["subHealthyStrategy"] = "graceExit"
    (container,) = job["spec"]["replicaSpecs"]["Master"]["template"]["spec"]["containers"]
    node = {"name": "NODE_NAME", "valueFrom": {"fieldRef": {"fieldPath": "spec.nodeName"}}}
    container["env"] = [node, {"name": "ENDLESS", "value": "1"}]
    container["resources"]["limits"]["nvidia.com/gpu"] = 1
    with Run.of(
        tmp_path,
        job,
        f"exec {sys.executable} -m clusterd launch {SCRIPT} training {slow}",
        "--set=slow_node_wait=0",
    ) as run:
        until(lambda: outcome in run.stderr or run.process.poll() is not None, outcome, PATIENCE)
        until(lambda: run.get("api/v1/nodes/virtual-1")["takes_pods"] is takes_pods)
        found = run.get("api/v1/jobs/chars")
    assert found["reschedulings"] == 1
    left = [each["kind"] for each in found["slowdowns"] if not each["ended"]]
    assert left == ["imbalance"] * takes_pods


@pytest.mark.parametrize(("part", "said"), [("exchange", "all-reduce"), ("multiply", "products")])
def test_the_check_names_the_bad_node_of_four_in_two_rounds(run, part, said):
    launchers = launch(run, 4, SCRIPT.with_name("slow_check.py"), part, "node-2")
    assert [each.wait(PATIENCE) for each in launchers] == [0] * 4
    assert "checked 4 pods in two rounds: 1 failed" in run.output(launchers[0])
    assert "pod 2 on node-2 fails the check" in run.output(launchers[2])
    texts = (entry["text"] for entry in run.get("journal?node=node-2")["items"])
    assert any("node-2 failed its check" in text and said in text for text in texts)


def test_the_script_gets_its_port_after_the_check_and_the_check_needs_no_script(run):
    trains = run.launch(
        "--check", "--nproc-per-node=2", SCRIPT.with_name("unchanged_training.py"), ""
    )
    alone = run.launch("--check")
    assert (trains.wait(PATIENCE), alone.wait(PATIENCE)) == (0, 0)
    assert "checked 2 ranks in two rounds" in run.output(trains)
    assert "one rank has no other to compare" in run.output(alone)
