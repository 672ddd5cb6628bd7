"""Each example in CONTRIBUTING.md, put in its one place in a copy of the package, works."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from clusterd.noded import probes
from tests.support.process import clean_environment

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"```\w+\n# (clusterd/\S+)\n(.*?)```", re.DOTALL)

POD = {"spec": {"containers": [{"name": "jax", "image": "jax"}]}}
JAX_JOB = {
    "apiVersion": "kubeflow.org/v1",
    "kind": "JAXJob",
    "metadata": {
        "name": "llm",
        "namespace": "default",
        "uid": "job",
        "labels": {"fault-scheduling": "force", "fault-retry-times": "3"},
    },
    "spec": {"jaxReplicaSpecs": {"Worker": {"replicas": 3, "template": POD}}},
}


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs Python with the extended package, and returns what it prints."""
    folder = tmp_path_factory.mktemp("extended")
    shutil.copytree(ROOT / "clusterd", folder / "clusterd")
    examples = EXAMPLE.findall((ROOT / "CONTRIBUTING.md").read_text())
    assert len(examples) == 4
    for place, text in examples:
        with (folder / place).open("a") as file:
            file.write(text)

    def run(*arguments, stdin=""):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=folder,
            env=clean_environment(PYTHONPATH=f"{folder}:{ROOT}"),
            input=stdin,
            capture_output=True,
            text=True,
            check=False,
        )
        assert not done.stderr
        return done.stdout

    return run


def test_the_probe_raises_its_fault_at_the_level_that_a_site_gives_it(python, tmp_path):
    (tmp_path / "proc/sys/fs").mkdir(parents=True)
    (tmp_path / "proc/sys/fs/file-nr").write_text("99\t0\t100\n")

    def faults(**site):
        (tmp_path / "site.yaml").write_text(yaml.dump({"disable": list(probes.modules()), **site}))
        places = f"--host-root={tmp_path}", f"--state-dir={tmp_path}"
        found = python(
            "-m", "clusterd", "probe", "--json", *places, "--config", tmp_path / "site.yaml"
        )
        return [(fault["code"], fault["level"]) for fault in json.loads(found)["faults"]]

    code = "file-handles-scarce"
    assert faults() == [(code, "SubHealthFault")]
    assert faults(levels={code: "SeparateFault"}) == [(code, "SeparateFault")]


def test_the_fault_rule_evicts_a_pod_whose_own_device_is_sound(python):
    story = """
from clusterd.core.model.config import Rescheduling
from clusterd.core.model.policy import Eviction
from tests.support.story import Story

story = Story(rescheduling=Rescheduling.ON)
job = story.job(pods=1, devices=1, eviction=Eviction.FORCE)
for device in "1234":
    story.fault("node-0", device)
    story.wait(5)
    print(len(job.deleted()))
"""
    assert python("-c", story).split() == ["0", "0", "0", "1"]


def test_the_job_kind_is_linted(python):
    printed = python("-m", "clusterd", "lint", "--json", "-", stdin=json.dumps(JAX_JOB))
    [job] = json.loads(printed)["jobs"]
    lost = next(one for one in job["forecast"] if one["fault"] == "lost-node")
    assert (lost["pod"], lost["action"]) == ("llm-worker-1", "reschedule-job")


def test_the_job_kind_is_watched_and_granted(python):
    script = """
import sys, msgspec
from unittest.mock import Mock
from clusterd.platforms.kubernetes.cluster import Cluster
from deploy import render

[kind] = [one for one in Cluster(Mock(), Mock(), 1).kinds if one.resource.kind == "JAXJob"]
print("size:", msgspec.json.decode(sys.stdin.read(), type=kind).size())
print("rules:", render.job_kinds(), sep="\\n")
"""
    found = yaml.safe_load(python("-c", script, stdin=json.dumps(JAX_JOB)))
    rule = {"apiGroups": ["kubeflow.org"], "resources": ["jaxjobs"], "verbs": ["list", "watch"]}
    assert found["size"] == 3
    assert rule in found["rules"]


def test_the_diagnosis_rule_names_its_cause(python):
    log = "step 10\nFLEXnet Licensing error:-15,570\n"
    verdict = json.loads(python("-m", "clusterd", "diagnose", "--json", "-", stdin=log))
    assert (verdict["cause"], verdict["evidence"][0]["rule"]) == ("licence", "flexlm")
