import psutil
import pytest

from clusterd.executors.base import StepError
from clusterd.executors.command import Command
from tests.support.executors import attempt, script
from tests.support.waiting import eventually


async def test_it_gets_the_facts_as_they_are_and_none_of_the_servers_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("CLUSTERD_OPERATOR_TOKEN", "secret")
    monkeypatch.setenv("SITE_REGION", "north")
    tool = script(tmp_path, 'printf "%s\\n" "$@" > arguments; env > variables')
    command = Command([tool, "--at={host}-bmc", "{node}", "$REPAIR_SERIAL; {}"], 60)
    await command.carry_out(attempt("n1.example", serial="-f $(touch x)\0", uuid="u"))
    arguments = (tmp_path / "arguments").read_text().splitlines()
    assert arguments == ["--at=n1-bmc", "n1.example", "$REPAIR_SERIAL; {}"]
    variables = (tmp_path / "variables").read_text()
    assert {*variables.splitlines()} >= {
        "REPAIR_NODE=n1.example",
        "REPAIR_STEP=reboot",
        "REPAIR_ORDER=1a-1",
        "REPAIR_BOOT_ID=b-1",
        "REPAIR_SERIAL=-f $(touch x) ",
        "REPAIR_UUID=u",
        "SITE_REGION=north",
    }
    assert "CLUSTERD_" not in variables and not (tmp_path / "x").exists()


@pytest.mark.parametrize(
    ("text", "node", "error"),
    [
        ("seq 99999; echo no >&2; exit 3", "n1", r"exited with 3: 99998 \| 99999 \| no$"),
        ("kill -9 $$", "n1", "stand-in got signal 9$"),
        ("true", "--all", "is not a host's name"),
        ("true", "a;b", "is not a host's name"),
    ],
)
async def test_failures(tmp_path, text, node, error):
    with pytest.raises(StepError, match=error):
        await Command([script(tmp_path, text), "{node}"], 60).carry_out(attempt(node))


async def test_one_that_hangs_is_killed_with_its_children(tmp_path):
    def children():
        found = psutil.process_iter(["cwd", "name"])
        return [one for one in found if one.info == {"cwd": str(tmp_path), "name": "sleep"}]

    with pytest.raises(StepError, match="did not finish within 1 s"):
        await Command([script(tmp_path, "sleep 100 & wait")], 1).carry_out(attempt("n1"))
    await eventually(lambda: not children())
