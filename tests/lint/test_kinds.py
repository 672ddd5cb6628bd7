"""What `lint` says of the kinds of job that are not MindCluster's."""

from pathlib import Path

import pytest
import yaml

from clusterd.lint.report import review

SAMPLES = Path(__file__).parents[1] / "workloads/samples"
GRACE, FORCE = {"fault-scheduling": "grace"}, {"fault-scheduling": "force"}
IGNORE = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget"}]}
KILLED = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [137]}}
CRASHED = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [1]}}


def sample(name, labels=None, **spec):
    """A sample on NVIDIA GPUs, without MindCluster's settings or Volcano."""
    text = (SAMPLES / f"{name}.yaml").read_text().replace("huawei.com/Ascend910", "nvidia.com/gpu")
    job, *others = yaml.safe_load_all(text)
    job["metadata"]["labels"] = labels or {}
    if template := job["spec"].get("template"):
        template.pop("metadata", None)
        template["spec"].pop("schedulerName", None)
    job["spec"] |= spec
    return [job, *others]


def pytorch(policy):
    (job,) = sample("pytorch_job")
    job["spec"]["pytorchReplicaSpecs"]["Worker"]["restartPolicy"] = policy
    return [job]


def rules(*them):
    return {"podFailurePolicy": {"rules": list(them)}}


def linted(objects):
    (report,) = review({"job": yaml.safe_dump_all(objects).encode()}, 900)
    return report


def told(objects, fault):
    """What happens when the fault strikes the pod of rank 1."""
    return next(one for one in linted(objects).jobs[0].forecast if one.fault == fault)


@pytest.mark.parametrize(
    ("name", "crash", "hardware"),
    [
        ("batch_job", "every pod", "every pod"),
        ("job_set", "every pod", "every pod"),
        ("train_job", "every pod", "every pod"),
        ("pytorch_job", "every pod", "every pod"),
        ("mpi_job", "no pod", "llm-launcher and llm-worker-0"),
        ("leader_worker_set", "llm-1 and 2 more pods", "llm-1 and 2 more pods"),
        ("ray_job", "no pod", "llm-gpu-0"),
        ("ray_cluster", "no pod", "llm-gpu-0"),
        ("stateful_set", "no pod", "llm-1"),
        ("deployment", "no pod", "llm-1"),
    ],
)
def test_an_unlabelled_job_is_forecast_as_protected_and_not_nagged(name, crash, hardware):
    report = linted(sample(name))
    assert [one.rule for one in report.findings] == ([42] if name == "ray_job" else [])
    assert report.jobs[0].assumes == ["the server runs with reschedule=all", "a spare node is free"]
    for fault, pods in (
        ("process-crash", crash),
        ("device-fault", hardware),
        ("lost-node", hardware),
    ):
        assert told(sample(name), fault).summary.startswith(
            f"the job runs again with {pods} replaced"
        )


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        (sample("batch_job", **rules(KILLED, IGNORE)), [42]),
        (sample("batch_job", **rules(IGNORE, KILLED)), []),
        (sample("batch_job", {"clusterd/protect": "off"}, **rules(KILLED)), []),
        (sample("ray_job", backoffLimit=1), []),
        (sample("ray_job", rayClusterSpec=None, clusterSelector={"ray.io/cluster": "a"}), []),
        (pytorch("Never"), [42]),
        (pytorch("ExitCode"), [45]),
        (sample("batch_job", GRACE, backoffLimit=2), [43]),
        (sample("batch_job", GRACE, backoffLimit=3), []),
        (sample("batch_job", backoffLimit=0), []),
        (sample("batch_job", GRACE, **rules(IGNORE)), [44]),
        (sample("batch_job", FORCE, **rules(IGNORE)), []),
        (sample("stateful_set", GRACE), [44]),
        (sample("deployment", {"clusterd/protect": "pods"}), []),
        (sample("deployment", {"clusterd/protect": "pod"}), [19]),
        (sample("batch_job", FORCE | {"clusterd/protect": "off"}), [19]),
        (sample("deployment", {"clusterd/protected": "off"}), [41]),
        (sample("deployment", {"clusterd-protect": "off"}), [41]),
        (sample("deployment", {"protected": "yes", "example.com/protect": "on"}), []),
        (sample("mpi_job", mpiReplicaSpecs={}), [3, 5]),
        (sample("train_job", runtimeRef={}), [0]),
    ],
)
def test_findings(objects, expected):
    assert sorted(one.rule for one in linted(objects).findings) == expected


def test_an_objection_is_reported_with_its_fix_and_shows_in_the_forecast():
    job = sample("batch_job", **rules(KILLED, IGNORE))
    (finding,) = linted(job).findings
    assert finding.fix == "Put a rule that ignores DisruptionTarget before it"
    assert any("rule 1 of its podFailurePolicy" in one for one in told(job, "lost-node").decisions)


@pytest.mark.parametrize(("spec", "waits"), [(rules(IGNORE), True), ({}, False)])
def test_grace_waits_on_a_dead_node_only_where_a_successor_does(spec, waits):
    lost = told(sample("batch_job", GRACE, **spec), "lost-node")
    assert lost.outcome == "recovered"
    assert ("after a wait of 15" in lost.summary) is waits


@pytest.mark.parametrize(
    "objects",
    [
        pytorch("ExitCode"),
        sample("batch_job", backoffLimit=0),
        sample("batch_job", **rules(IGNORE, CRASHED)),
        sample("mpi_job", runPolicy={"backoffLimit": 0}),
    ],
)
def test_a_controller_that_allows_no_crash_fails_the_job(objects):
    assert told(objects, "process-crash").summary == "the job fails"


def test_a_job_that_refuses_protection_is_left_on_its_dead_node():
    lost = told(sample("stateful_set", {"clusterd/protect": "off"}), "lost-node")
    assert (lost.outcome, lost.replaced) == ("open", "none")


def test_a_train_job_is_forecast_without_its_runtime():
    alone = sample("train_job")[:1]
    assert "its runtime, which is not in the file" in linted(alone).jobs[0].assumes[-1]
    assert told(alone, "device-fault").replaced == "all"


def paths(value, path=()):
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from paths(value[key], (*path, key))


@pytest.mark.parametrize("name", ["train_job", "mpi_job", "leader_worker_set", "ray_job"])
def test_a_wrong_value_in_any_place_is_a_finding_or_harmless(name):
    errors = 0
    for *parents, last in paths(sample(name)):
        for junk in (None, -1, {"a": [[]]}):
            parent = objects = sample(name)
            for key in parents:
                parent = parent[key]
            parent[last] = junk
            errors += any(one.level == "error" for one in linted(objects).findings)
    assert errors > 20


def test_a_namespace_in_the_file_can_refuse_protection():
    (job,) = sample("batch_job")
    metadata = {
        "name": job["metadata"].get("namespace", "default"),
        "labels": {"clusterd/protect": "off"},
    }
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}
    (report,) = review({"job": yaml.safe_dump_all([space, job]).encode()}, 900)
    decisions = [text for one in report.jobs[0].forecast for text in one.decisions]
    assert any("not protected" in text for text in decisions)
    assert not any("Rescheduling" in text for text in decisions)
