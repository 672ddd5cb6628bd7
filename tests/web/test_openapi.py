import subprocess
import sys

from tests.support.process import clean_environment
from tests.support.status_view import fail_job, reschedule


def test_schemathesis_finds_nothing(server, tmp_path):
    reschedule(server, "train")
    fail_job(server, "doomed")
    # A feed that follows never ends.
    (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.follow" = "false"\n')
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/api/v1/openapi.json"]
    command += ["--checks=all", "--phases=fuzzing", "--max-examples=3", "--seed=1", "--no-color"]
    command += ["--suppress-health-check=all"]  # these time the generator, not the server
    environment = clean_environment(NO_PROXY="*")
    ran = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert " passed" in ran.stdout
