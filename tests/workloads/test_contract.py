"""What every workload kind in the folder must do. Each has a sample named after its module."""

import json
import re
from pathlib import Path

import msgspec
import pytest
import yaml

from clusterd.lint import check
from clusterd.lint.report import review
from clusterd.platforms.local.launcher import check_runnable
from clusterd.workloads.documents import parse_documents, read_documents
from clusterd.workloads.kinds import KINDS
from clusterd.workloads.manifests import load_workload, manifests_in
from clusterd.workloads.preview import preview

pytestmark = pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)


def sample(kind):
    return Path(__file__).with_name("samples") / f"{kind.__module__.rpartition('.')[2]}.yaml"


def decoded(kind, value):
    return msgspec.json.decode(json.dumps(value), type=kind)


def test_a_file_gives_the_struct_that_the_server_decodes(kind):
    (manifest,) = manifests_in(read_documents(sample(kind)))
    job, *runtime = yaml.safe_load_all(sample(kind).read_text())
    if runtime:  # the server reads the roles from the JobSet instead
        assert manifest.job.metadata == decoded(kind, job).metadata
    else:
        assert manifest.job == decoded(kind, job)
    assert all(manifest.field_of(role.template)["spec"].present for role in manifest.roles)


def test_an_object_with_only_a_name_has_an_answer_for_everything(kind):
    job = decoded(kind, {"metadata": {"name": "bare"}})
    assert job.size() == sum(role.replicas for role in job.roles())
    assert job.rank(job.metadata) is None
    assert job.halt() == (None, "")
    assert job.controller_behaviour().halt is None
    assert not job.policy(job.settings({}), 0).process_recovery


def test_lint_finds_no_error_and_makes_a_forecast(kind):
    (report,) = review({"job": sample(kind).read_bytes()}, 900)
    assert [one for one in report.findings if one.level == "error" and one.rule != 20] == []
    assert len({one.fault for one in report.jobs[0].forecast}) == 3


def test_env_and_run_read_it_and_its_ranks_have_no_gap(kind):
    workload = load_workload(sample(kind))
    check_runnable(workload, ["true"])
    ranked = sum(role.pods for role in workload.spec("", 0).roles)
    assert len({preview(workload, str(rank)).pod for rank in range(ranked)}) == ranked > 1


def test_lint_gives_the_line_of_a_count_that_is_no_number(kind):
    lines = sample(kind).read_text().splitlines()
    at = next(
        n for n, line in enumerate(lines) if re.search("(replicas|parallelism|numNodes):", line)
    )
    lines[at] = f"{lines[at].partition(':')[0]}: many"
    found = check(parse_documents("\n".join(lines).encode()))
    assert [one.line for one in found if one.rule == 0] == [at + 1]


def test_the_chart_grants_it(kind):
    rules = yaml.safe_load((Path(__file__).parents[2] / "deploy/chart/job-kinds.yaml").read_text())
    granted = [(rule["apiGroups"], rule["resources"]) for rule in rules]
    assert ([kind.resource.group], [kind.resource.plural]) in granted
