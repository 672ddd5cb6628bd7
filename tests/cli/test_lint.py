import json
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

from clusterd.cli.app import app

EXAMPLES = Path(__file__).parents[2] / "examples"
JOB = """\
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob  # 训练任务
metadata:
  name: llm
  labels:
    framework: pytorch
    fault-scheduling: force
spec:
  replicaSpecs:
    Master:
      template:
        spec:
          terminationGracePeriodSeconds: 60
          containers: [{name: ascend, image: training}]
"""
BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
SAMPLES = {
    "acjob-mindspore-pangu-grace": set(),
    "acjob-mindspore-qwen3-superpod": {28},
    "acjob-pytorch-qwen3-process-recovery": {28, 29},
    "acjob-pytorch-verl-retry": {28},
    "acjob-tensorflow-grace-910b": set(),
    "deployment-mindspore-950-superpod": {21},
    "deployment-pytorch-resnet50-force": {21, 38},
    "vcjob-mindspore-resnet50-card": {21},
    "vcjob-pytorch-gpt3-grace": {27, 38},
    "vcjob-tensorflow-force": {38},
}


def run(*arguments, data=None):
    return CliRunner().invoke(app, ["lint", *map(str, arguments)], data, catch_exceptions=False)


def lint(data):
    result = run("-", "--json", data=data)
    return result.exit_code, json.loads(result.stdout)


def test_a_warning_has_its_place_and_does_not_fail(tmp_path):
    (path := tmp_path / "job.yaml").write_text(JOB)
    (finding,) = json.loads(run(path, "--json").stdout)["findings"]
    assert (finding["rule"], finding["level"]) == (28, "warning")
    assert (finding["file"], finding["line"]) == (str(path), 13)
    result = run(path)
    assert result.exit_code == 0
    assert f"{path}:13: warning: {finding['message']} [rule 28]" in result.stdout
    assert "A process crashes in llm-master-0 (rank 0): the job fails." in result.stdout


@pytest.mark.parametrize("bare", ["on", "off", "null", "3", "y", "1.5"])
def test_an_error_fails(bare):
    status, report = lint(JOB.replace("  labels:\n", f"  labels:\n    team: {bare}\n"))
    first = report["findings"][0]
    assert (status, first["rule"], first["line"], first["fix"]) == (1, 1, 6, f'Quote it: "{bare}"')


def from_kubectl():
    job = yaml.safe_load(JOB) | {"status": {"conditions": []}}
    job["metadata"] |= {"uid": "1", "annotations": {"applied": json.dumps({"a": {"b": "${X}"}})}}
    return {"apiVersion": "v1", "kind": "List", "items": [job]}


@pytest.mark.parametrize(
    "data",
    [
        JOB.encode("utf-8-sig"),
        JOB.encode("utf-16"),
        JOB.replace("\n", "\r\n"),
        f"---\nkind: Service\n---\n{JOB}---\n",
        yaml.dump(from_kubectl()),
        json.dumps(from_kubectl(), indent="\t"),
    ],
    ids=["bom", "utf-16", "crlf", "documents", "list", "json"],
)
def test_a_file_as_people_save_it(data):
    status, report = lint(data)
    assert (status, [finding["rule"] for finding in report["findings"]]) == (0, [28])
    assert report["jobs"][0]["forecast"] == lint(JOB)[1]["jobs"][0]["forecast"]


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (JOB.replace("llm", "{{ .Values.name }}"), 4, "unrendered template"),
        (JOB.replace("force", "${MODE}"), 7, "unrendered template"),
        (JOB.replace("training", "'{{ image }}'"), 14, "unrendered template"),
        (JOB.replace("  name", "\tname"), 4, "tab"),
        (JOB.replace("60", "soon"), 13, "whole number"),
        (BOMB, 16, "aliases"),
        ("kind: Service\n", 0, "holds no AscendJob"),
        ("", 0, "holds no AscendJob"),
    ],
    ids=["helm", "envsubst", "quoted", "tab", "type", "bomb", "no job", "empty"],
)
def test_what_cannot_be_read_has_its_line_and_cause(text, line, cause):
    status, report = lint(text)
    (finding,) = (one for one in report["findings"] if one["level"] == "error")
    assert (status, finding["rule"], finding["line"]) == (1, 0, line)
    assert cause in finding["message"]


def test_several_files(tmp_path):
    (tmp_path / "jobs.yaml").write_text(f"{JOB}---\n{JOB.replace('llm', 'other')}")
    (tmp_path / "service.yaml").write_text("kind: Service\n")
    result = run(*sorted(tmp_path.iterdir()), "--json")
    assert result.exit_code == 0
    assert [job["name"] for job in json.loads(result.stdout)["jobs"]] == [
        "default/llm",
        "default/other",
    ]
    assert run(tmp_path / "absent.yaml").exit_code == 2


@pytest.mark.shared
def test_the_real_manifests(shared):
    paths = sorted((shared / "data" / "jobs").glob("*.yaml"))
    result = run(*paths, "--json")
    report = json.loads(result.stdout)
    assert result.exit_code == 0
    assert {
        path.stem: {one["rule"] for one in report["findings"] if one["file"] == str(path)}
        for path in paths
    } == SAMPLES
    assert all(len(job["forecast"]) >= 3 for job in report["jobs"])


@pytest.mark.parametrize("field", ["command: python train.py", "args: {a: b}", "env: [{value: x}]"])
def test_a_malformed_field_that_no_rule_reads_is_an_error(field):
    result = run("-", "--json", data=JOB.replace("image: training", f"image: training, {field}"))
    errors = [one for one in json.loads(result.stdout)["findings"] if one["level"] == "error"]
    assert (result.exit_code, [(one["rule"], one["line"]) for one in errors]) == (1, [(0, 14)])


@pytest.mark.parametrize("example", sorted(EXAMPLES.glob("*.yaml")), ids=lambda path: path.name)
def test_the_examples_need_none_of_mindios_plumbing(example):
    findings = json.loads(CliRunner().invoke(app, ["lint", "--json", str(example)]).stdout)
    assert {finding["rule"] for finding in findings["findings"]} & {34, 35} == set()
