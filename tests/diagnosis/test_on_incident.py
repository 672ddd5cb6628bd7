"""From a container's last words to the incident, under `clusterd run`."""

from tests.support.manifests import ascend_job
from tests.support.runs import Run

SCRIPT = """
if [ $RANK = 1 ] && [ ! -e failed ]; then
    touch failed; seq 60000 >&2; echo 'LustreError: 7: client was evicted' >&2; exit 1
fi
until [ -e end ]; do sleep 0.1; done
"""
RULES = "[rule.lustre]\ncause = 'storage_full'\nmatch = 'LustreError: .*evicted'"


def test_a_failed_pod_is_diagnosed_by_the_rules_of_the_site(tmp_path):
    (tmp_path / "site.toml").write_text(RULES)
    job = ascend_job(labels={"fault-scheduling": "force", "fault-retry-times": "2"})
    with Run.of(
        tmp_path, job, SCRIPT, "--set", f"diagnosis_rules_file={tmp_path}/site.toml"
    ) as run:
        run.said("the log of llm-worker-0 points to storage_full")
        (tmp_path / "end").touch()
        status, result = run.finish()
    (incident,) = result["incidents"]
    (diagnosis,) = incident["diagnoses"]
    assert (status, diagnosis["node"], diagnosis["blames"]) == (0, "virtual-1", "infrastructure")
    assert diagnosis["lines"] == ["LustreError: 7: client was evicted"]
