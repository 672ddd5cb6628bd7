import json
import textwrap

import pytest
import yaml

from clusterd.workloads.documents import MAX_BYTES, ManifestError, parse_documents
from clusterd.workloads.manifests import load_workload

CLEAN = """\
apiVersion: mindxdl.gitee.com/v1
kind: AscendJob
metadata:
  name: llm
  labels:
    framework: pytorch
    pod-rescheduling: "on"
    fault-retry-times: "3"
spec:
  replicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &pod
        spec:
          containers: [{name: ascend, resources: {limits: {huawei.com/Ascend910: 8}}}]
    Worker:
      replicas: 3
      template: *pod
"""
BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)
CHAIN = "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {{<<: *a{n - 1}}}\n" for n in range(1, 300))
FORMS = {
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "chinese comment": f"# 训练任务\n{CLEAN}".encode(),
    "beside a helper": f"{CLEAN}---\n{{kind: StatefulSet, metadata: {{name: db}}}}".encode(),
    "joined": f"\ufeff---\nkind: ConfigMap\n---\n\ufeff{CLEAN}---\n# end\n".encode(),
    "list": f"kind: List\nitems:\n-\n{textwrap.indent(CLEAN, '  ')}".encode(),
    "json": json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(),
    "json with an emoji": json.dumps(
        yaml.safe_load(CLEAN) | {"note": "🚀 \\ud83d\\ude80"}
    ).encode(),
    "json objects": f'{{"kind": "ConfigMap"}}\n{json.dumps(yaml.safe_load(CLEAN))}'.encode(),
    "colour": CLEAN.replace(": ", "\x1b[0m: \x1b[1;32m").encode(),
    "bare": CLEAN.replace('"on"', "On").replace('"3"', "3").encode(),
    "quoted": CLEAN.replace(": 3", ': "3"').replace(": 8", ": '8'").encode(),
    "letter case": CLEAN.replace("Master", "master").replace("Never", "never").encode(),
    "merge": CLEAN.replace("template: *pod", "template: {<<: *pod}").encode(),
    "from a cluster": CLEAN.replace(
        "  name: llm",
        "  name: llm\n  creationTimestamp: null\n  annotations:\n"
        """    kubectl.kubernetes.io/last-applied-configuration: '{"a":{"b":"$HOME"}}'""",
    ).encode()
    + b"status: {conditions: [{type: Running}]}\n",
}


def load(tmp_path, data):
    path = tmp_path / "job.yaml"
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    return load_workload(path)


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_file_reads_like_a_clean_one(tmp_path, form):
    workload = load(tmp_path, FORMS[form])
    assert (workload.policy.pod_rescheduling, workload.policy.retries) == (True, 3)
    assert [(one.name, one.replicas, one.chips, one.restart) for one in workload.roles] == [
        ("Master", 1, 8, "Never"),
        ("Worker", 3, 8, "Never"),
    ]


def test_fields_know_their_line_and_type():
    _, job = parse_documents(b"kind: ConfigMap\n---\n" + FORMS["bare"])
    labels = job["metadata"]["labels"]
    assert (labels["framework"].line, labels["framework"].is_string) == (8, True)
    assert (labels["pod-rescheduling"].line, labels["pod-rescheduling"].is_string) == (9, False)
    assert (labels["absent"]["deeper"].line, labels["absent"].present) == (7, False)


BROKEN = {
    "indent": (CLEAN.replace("  labels", " labels"), "line 5: not valid YAML"),
    "cr": (CLEAN.replace("  labels", " labels").replace("\n", "\r"), "line 5: not valid YAML"),
    "tab": (CLEAN.replace("  name", "\tname"), "line 4: .*tab"),
    "fence": (f"```yaml\n{CLEAN}```", "line 1: .*Markdown fence"),
    "pasted": (CLEAN.replace("Version: ", "Version:\xa0"), "line 1: .*no-break space"),
    "helm value": (CLEAN.replace(": 3", ": {{ .Values.n }}"), "line 18: .*unrendered"),
    "helm name": (CLEAN.replace("llm", "{{ .Release.Name }}-llm"), "line 4: .*unrendered"),
    "helm block": ("{{- if .Values.on }}\n" + CLEAN, "line 1: .*unrendered"),
    "jinja": (CLEAN.replace("spec:", "{% if x %}\nspec:", 1), "line 9: .*unrendered"),
    "envsubst": (CLEAN.replace('"3"', "${RETRIES}"), "line 8: .*unrendered"),
    "word": (
        CLEAN.replace(": 3", ": many"),
        r"line 18: spec.replicaSpecs.Worker.replicas .*'many'",
    ),
    "negative": (CLEAN.replace(": 3", ": -3"), "line 18: .*from 0 to 20,000"),
    "restart": (CLEAN.replace("Never", "Often"), "line 13: .*'Never' or .*not 'Often'"),
    "framework": (CLEAN.replace("pytorch", "jax"), "line 6: .*'pytorch' or"),
    "role": (CLEAN.replace("Master", "Chief"), "line 11: .*pytorch job has no role"),
    "two leaders": (CLEAN.replace("replicas: 1", "replicas: 2"), "line 12: .*has 2 replicas"),
    "name": (CLEAN.replace("llm", "../llm"), "line 4: metadata.name must be"),
    "two jobs": (f"{CLEAN}---\n{CLEAN}", "line 21: a second job"),
    "other kind": ("apiVersion: other/v1\nkind: Job\n", "holds no .*only other/v1 Job"),
    "empty": ("", "holds no AscendJob"),
    "prose": ("hello", "line 1: a document must be a mapping"),
    "binary": (b"\x7fELF\x02\x01\x01\x00", "control character"),
    "latin-1": (CLEAN.replace("llm", "llé").encode("latin-1"), "line 4: .*not UTF-8"),
    "bomb": (BOMB, "more than 200,000 values"),
    "alias chain": (CHAIN, "levels deep"),
    "loop": ("a: &a [*a]", "line 1: .*anchor"),
    "deep": ("[" * 100_000, "levels deep|nesting depth"),
    "huge": (b"#" * (MAX_BYTES + 1), "larger than 4 MiB"),
}


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_file_gets_its_line_and_cause(tmp_path, case):
    data, message = BROKEN[case]
    with pytest.raises(ManifestError, match=message):
        load(tmp_path, data)


def test_a_missing_file(tmp_path):
    with pytest.raises(ManifestError, match="cannot be read: No such file"):
        load_workload(tmp_path / "absent.yaml")
