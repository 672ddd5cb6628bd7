"""`clusterd diagnose` as a user runs it."""

import gzip
import json
import random

import pytest
import typer
from typer.testing import CliRunner

from clusterd.cli.commands.diagnose import diagnose
from tests.support.logs import steps, traceback

app = typer.Typer()
app.command()(diagnose)


def run(*arguments, stdin=None):
    return CliRunner().invoke(app, list(map(str, arguments)), input=stdin, catch_exceptions=False)


def test_a_folder_with_archives_code_and_checkpoints(tmp_path):
    (tmp_path / "rank3").mkdir()
    (tmp_path / "rank3" / "err.gz").write_bytes(gzip.compress(traceback("KeyError: 1").encode()))
    (tmp_path / "train.py").write_text("HELP = 'No space left on device'")
    (tmp_path / "weights").write_bytes(random.Random(1).randbytes(9000))
    (tmp_path / "loop").symlink_to(tmp_path)
    result = run(tmp_path, "--json")
    verdict = json.loads(result.stdout)
    assert (result.exit_code, verdict["cause"], verdict["blames"]) == (1, "user_code", "user")
    assert verdict["rank"] == 3
    assert "weights was not read in full: it is not text" in verdict["notes"][0]


def test_standard_input():
    assert run("-", stdin=steps(3)).exit_code == 0
    assert "the log is empty" in run("-", stdin="").stdout
    shown = run("-", stdin="\x1b]0;title\x07 Segmentation fault").stdout
    assert "not known" in shown
    assert "-:1: ]0;title  Segmentation fault" in shown


def test_a_cut_archive_gives_what_it_holds_and_is_never_healthy(tmp_path):
    for start, cause in (("Disk quota exceeded\n", "storage_full"), ("", "unknown")):
        (tmp_path / "cut.gz").write_bytes(gzip.compress((start + steps(900)).encode())[:-200])
        verdict = json.loads(run(tmp_path / "cut.gz", "--json").stdout)
        assert verdict["cause"] == cause
        assert "was not read in full" in verdict["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["absent.log"], "cannot read absent.log: No such file"),
        (["."], "there are no logs in ."),
        (["-", "--rules-file", "absent.toml"], "cannot use the rules in absent.toml"),
    ],
)
def test_wrong_use(tmp_path, monkeypatch, arguments, complaint):
    monkeypatch.chdir(tmp_path)
    result = run(*arguments)
    assert result.exit_code == 2
    assert complaint in result.stderr
