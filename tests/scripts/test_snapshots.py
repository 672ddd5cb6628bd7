import pytest

from scripts import snapshots, write_reference


@pytest.mark.parametrize("name", snapshots.SNAPSHOTS)
def test_the_snapshot_is_fresh(name):
    committed = (snapshots.FOLDER / f"{name}.yaml").read_text("utf-8")
    advice = "run `make docs`, and judge the diff by docs/reference/compatibility.md"
    assert committed.splitlines() == snapshots.rendered(name).splitlines(), advice


def test_every_json_output_is_listed():
    with_json = {
        name.removeprefix("clusterd ")
        for name, command in write_reference.commands()
        if any("--json" in parameter.opts for parameter in command.params)
    }
    assert with_json == {name.partition(" --")[0] for name in snapshots.JSON_OUTPUT}
