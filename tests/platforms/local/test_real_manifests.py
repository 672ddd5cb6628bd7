import collections
import signal

import pytest

from tests.support.runs import Run, lines_of

pytestmark = pytest.mark.shared

FAIL = "echo $HOSTNAME $MINDX_TASK_ID >> runs; exit 1"
RETRIES = {
    "acjob-mindspore-qwen3-superpod": 10,
    "acjob-pytorch-qwen3-process-recovery": 10,
    "acjob-pytorch-verl-retry": 100,
}
RESTART_IN_PLACE = {
    "acjob-mindspore-pangu-grace": 3,
    "acjob-tensorflow-grace-910b": 2,
    "deployment-mindspore-950-superpod": 1,
    "deployment-pytorch-resnet50-force": 1,
    "vcjob-mindspore-resnet50-card": 1,
    "vcjob-pytorch-gpt3-grace": 1,
    "vcjob-tensorflow-force": 1,
}


def runs_per_pod(folder):
    return list(collections.Counter(lines_of(folder / "runs")).values())


@pytest.mark.parametrize(("name", "retries"), RETRIES.items())
def test_a_failing_job_gets_exactly_its_retries(shared, tmp_path, name, retries):
    with Run.of(tmp_path, shared / f"data/jobs/{name}.yaml", FAIL) as run:
        status, result = run.finish()
    assert (status, result["reschedulings"]) == (1, retries)
    assert runs_per_pod(tmp_path) == [retries + 1] * 2


@pytest.mark.parametrize(("name", "pods"), RESTART_IN_PLACE.items())
def test_the_others_restart_in_place_until_interrupted(shared, tmp_path, name, pods):
    with Run.of(tmp_path, shared / f"data/jobs/{name}.yaml", FAIL) as run:
        run.when(lambda: run.stderr.count("after a back-off of 10 s") == pods)
        run.process.send_signal(signal.SIGINT)
        status, result = run.finish()
    assert (status, result["status"], result["reschedulings"]) == (130, "interrupted", 0)
    assert len(runs_per_pod(tmp_path)) == pods
    assert min(runs_per_pod(tmp_path)) >= 2
