import json

from tests.support.manifests import template
from tests.support.runs import Run, lines_of


def test_run_adds_up_the_ranks_of_a_job_set(tmp_path):
    def jobs(name, chips):
        pods = template(chips, "nvidia.com/gpu", image="any")
        return {"name": name, "template": {"spec": {"template": pods}}}

    job = {
        "apiVersion": "jobset.x-k8s.io/v1alpha2",
        "kind": "JobSet",
        "metadata": {"name": "llm", "labels": {"framework": "pytorch"}},
        "spec": {"replicatedJobs": [jobs("small", 1), jobs("large", 3)]},
    }
    script = "echo $WORLD_SIZE $LOCAL_WORLD_SIZE > sizes-$RANK; cp $RANK_TABLE_FILE table-$RANK"
    with Run.of(tmp_path, job, script) as run:
        assert run.finish()[0] == 0
    assert [lines_of(tmp_path / f"sizes-{rank}") for rank in (0, 1)] == [["4 1"], ["4 3"]]
    servers = json.loads((tmp_path / "table-1").read_text())["server_list"]
    ranks = [[chip["rank_id"] for chip in server["device"]] for server in servers]
    assert ranks == [["0"], ["1", "2", "3"]]
