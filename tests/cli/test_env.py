import json
import shlex

import pytest
import yaml
from typer.testing import CliRunner

from clusterd.cli.app import app
from clusterd.workloads.variables import CHECKS
from tests.support.manifests import ascend_job, template


def env(*arguments, job=None, **variables):
    only = dict.fromkeys(CHECKS) | variables
    return CliRunner().invoke(app, ["env", *arguments], yaml.dump(job), only, False)


def test_a_pods_variables():
    own = [
        {"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        {"name": "NOTE", "value": "it's at $(POD_IP)"},
    ]
    job = ascend_job(workers=3, env=own)
    found = json.loads(env("-", "--pod", "2", "--json", job=job).stdout)
    assert (found["pod"], found["rank"], found["container"]) == ("llm-worker-1", 2, "ascend")
    assert found["variables"].items() >= {
        ("MASTER_ADDR", "<IP of Service llm-master-0>"),
        ("WORLD_SIZE", "8"),
        ("RANK", "2"),
        ("LOCAL_RANK", "0,1"),
        ("NOTE", "it's at <pod IP>"),
    }
    words = shlex.split(env("-", "--pod", "2", job=job).stdout, comments=True)
    assert dict(word.split("=", 1) for word in words) == found["variables"]


def test_a_pod_without_a_rank_goes_by_its_name():
    job = ascend_job("mindspore")
    job["spec"]["replicaSpecs"]["Scheduler"]["template"] = template(chips=0)
    assert "MS_ROLE=MS_WORKER" in env("-", "--pod", "0", job=job).stdout
    assert "MS_SCHED_HOST='<pod IP>'" in env("-", "--pod", "scheduler-0", job=job).stdout
    assert "pod llm-scheduler-0 without one" in env("-", "--pod", "1", job=job).stderr


@pytest.mark.parametrize(
    "arguments", [[], ["-", "--check"], ["-", "--pod", "-1"], ["-", "--container", "other"]]
)
def test_wrong_use(arguments):
    result = env(*arguments, job=ascend_job())
    assert (result.exit_code, result.stderr[:10]) == (2, "clusterd: ")


def test_check():
    assert env("--check", POD_IP="fd00::a", MASTER_ADDR="leader").exit_code == 0
    result = env("--check", "--json", POD_IP="[fd00::a]", RANK="0")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["checked"]) == (1, ["POD_IP", "RANK"])
    assert [finding["variable"] for finding in report["findings"]] == ["POD_IP"]
