from clusterd.mindcluster.hccl.checking import read_table
from tests.support.manifests import ascend_job
from tests.support.runs import Run, lines_of


def test_pods_get_a_table_that_follows_them_and_the_page_gets_the_findings(tmp_path):
    job = ascend_job(labels={"fault-scheduling": "force", "pod-rescheduling": "on"}, image="any")
    script = 'echo "$(cat $RANK_TABLE_FILE)" >> tables-$RANK; until [ -e end ]; do sleep 0.1; done'
    with Run.of(tmp_path, job, script) as run:
        run.when(lambda: lines_of(tmp_path / "tables-0") and lines_of(tmp_path / "tables-1"))
        (listed,) = run.when(lambda: run.get("api/v1/jobs")["items"])
        assert [one["rule"] for one in run.get(f"api/v1/jobs/{listed['id']}")["findings"]] == [35]
        run.lose_device("virtual-1")
        run.when(lambda: len(lines_of(tmp_path / "tables-1")) == 2)
        (tmp_path / "end").touch()
        assert run.finish()[0] == 0
    before, after = (read_table(line.encode()) for line in lines_of(tmp_path / "tables-1"))
    assert (before.flaws, after.flaws, after.ranks) == ([], [], 4)
    assert before.table.servers[0] == after.table.servers[0]
    assert before.table.servers[1].host_ip != after.table.servers[1].host_ip
